"""The runs behind a plan: one for each cell, grid setting and seed."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxnoise import config as configs
from jaxnoise.errors import UserError
from jaxnoise.sweeps.plan import Cell, Plan
from jaxnoise.training.folder import FREE_KEYS

Grid = Mapping[str, Sequence[Any]]

MAX_RUNS = 100_000
VALIDATION_SHARE = 0.1

# These change the held-out examples or their labels, so their values cannot compete on them.
_COLUMN_KEYS = {
    "noise",
    "data.source",
    "data.test_source",
    "data.label_column",
    "data.test_label_column",
    "data.train_size",
    "data.validation_share",
    "language.task",
    "language.response_field",
}


@dataclasses.dataclass(frozen=True)
class Run:
    """One training.

    Attributes:
      cell: Where its result goes.
      choice: Its values of the grid keys that compete on validation labels.
      settings: Its whole config, by dotted key.
    """

    cell: Cell
    choice: Mapping[str, Any]
    settings: Mapping[str, Any]

    @property
    def folder(self) -> str:
        """A name that follows from the settings, so that sweeps in one folder share their runs."""
        decisive = {
            key: value
            for key, value in self.settings.items()
            if key not in FREE_KEYS and value != configs.DEFAULTS[key]
        }
        digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
        loss, noise = (_slug(self.settings[key]) for key in ("loss", "noise"))
        return f"{loss}_{noise}_seed{self.settings['seed']}_{digest[:10]}"

    def __str__(self) -> str:
        labels = self.cell.label, spell(self.choice), f"seed {self.settings['seed']}"
        return ", ".join(filter(None, labels))


def expand(plan: Plan, grid: Grid) -> list[Run]:
    """Returns the runs, cell by cell. Seeds count up from the config's."""
    if plan.seeds < 1:
        raise UserError(f"A sweep needs at least one seed, not {plan.seeds}.")
    if (count := len(plan.cells) * plan.seeds * math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise UserError(f"That makes {count:,} runs. Keep a sweep within {MAX_RUNS:,}.")
    grid = {key: _values(key, values) for key, values in grid.items()}
    columns = _points({key: grid[key] for key in grid if key in _COLUMN_KEYS})
    choices = _points({key: grid[key] for key in grid if key not in _COLUMN_KEYS})
    runs = []
    for planned, column in itertools.product(plan.cells, columns):
        cell = _in_column(planned, column)
        if len(choices) > 1 and not cell.settings["data.validation_share"]:
            cell = cell.override({"data.validation_share": VALIDATION_SHARE})
        if grid:
            cell = dataclasses.replace(cell, published=None)
        if "loss" in grid:
            cell = dataclasses.replace(cell, row="best loss")
        first = cell.settings["seed"]
        for choice, seed in itertools.product(choices, range(first, first + plan.seeds)):
            runs.append(Run(cell, choice, {**cell.settings, **choice, "seed": seed}))
    return runs


def check_overlap(plan: Plan, overrides: Mapping[str, Any], grid: Grid) -> None:
    """Refuses to replace the losses or noises that rows and columns are named after."""
    for key, label in (("loss", "row"), ("noise", "column")):
        planned = {cell.settings.get(key, configs.DEFAULTS[key]) for cell in plan.cells}
        # A grid renames the rows or columns, which would merge any that differ in something else.
        several = len(planned) > 1 or len({getattr(cell, label) for cell in plan.cells}) > 1
        if (key in overrides and planned != {overrides[key]}) or (key in grid and several):
            raise UserError(
                f"The cells each have their {key}, which --grid and --config.{key} cannot replace. "
                f"Use --config with a --{key} for each."
            )


def spell(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def _values(key: str, values: Sequence[Any]) -> list[Any]:
    """Returns a grid key's distinct values, checked and of the key's type."""
    if key == "seed":
        raise UserError("Seeds are averaged, not chosen. Use --seeds in place of a grid.")
    if isinstance(values, str) or not values:
        raise UserError(f"The grid needs a list of values for {key}, as in --grid {key}=V1,V2.")
    return list(dict.fromkeys(configs.flatten(configs.resolve({key: v}))[key] for v in values))


def _points(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _in_column(cell: Cell, settings: Mapping[str, Any]) -> Cell:
    others = {key: value for key, value in settings.items() if key != "noise"}
    label = ", ".join(filter(None, [settings.get("noise", cell.column), spell(others)]))
    return dataclasses.replace(cell.override(settings), column=label)


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+(?:\.\d+)?", text))[:32].rstrip("-.") or "x"
