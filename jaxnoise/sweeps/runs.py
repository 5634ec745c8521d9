"""The runs behind a plan: one for each cell, setting to tune over and seed."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

from jaxnoise import config as configs
from jaxnoise import expressions
from jaxnoise.errors import UserError
from jaxnoise.sweeps.plan import Cell, SweepPlan
from jaxnoise.tasks import settings as task_settings
from jaxnoise.training.folder import FREE_KEYS

type Grid = Mapping[str, Sequence[Any]]

MAX_RUNS = 100_000
VALIDATION_SHARE = 0.1

# These change the held-out examples or their labels, so their values cannot compete on them.
_COLUMN_KEYS = {
    "noise",
    "data.source",
    "data.test_source",
    "data.label_column",
    "data.test_label_column",
    "data.ignore_labels",
    "data.merge_labels",
    "data.verified",
    "data.train_size",
    "data.validation_share",
    "language.task",
    "language.response_field",
}
# These hardly change what an epoch costs.
_VALUE_KEYS = {
    *("seed", "epochs", "loss", "method", "noise", "patience"),
    *("optimizer.learning_rate", "optimizer.l1", "optimizer.l2", "optimizer.momentum"),
    *("name", "note", "report", "checkpoint_minutes"),
}


@dataclasses.dataclass(frozen=True)
class Run:
    """One training.

    Attributes:
      cell: Where its result goes.
      candidate: Its values of the keys that its cell tunes, from the grid and from sets.
      settings: Its whole config, by dotted key.
      stage: Where a paper's protocol holds no examples out, candidates compete in a `search` that
        does. Only the winner's `final` runs, which follow the protocol, are then trained.
    """

    cell: Cell
    candidate: Mapping[str, Any]
    settings: Mapping[str, Any]
    stage: Literal["", "search", "final"] = ""

    @property
    def shape(self) -> Hashable:
        """What runs have in common whose epochs take about the same time and memory."""
        method = self.settings["method"].partition("(")[0].strip()
        sizes = frozenset(item for item in self.settings.items() if item[0] not in _VALUE_KEYS)
        return (
            sizes,
            method,
            task_settings.is_auto(self.settings["loss"]),
            not self.settings["epochs"],
        )

    @property
    def folder(self) -> str:
        """A name that follows from the settings, so that sweeps in one folder share their runs.

        The name is format: it is how a sweep finds its finished runs. Keys at their defaults are
        left out, so adding a key to the config renames nothing.
        """
        non_default = {
            key: value
            for key, value in self.settings.items()
            if key not in FREE_KEYS and value != configs.DEFAULTS[key]
        }
        digest = hashlib.sha256(json.dumps(non_default, sort_keys=True).encode()).hexdigest()
        loss, noise = (_slug(self.settings[key]) for key in ("loss", "noise"))
        return f"{loss}_{noise}_seed{self.settings['seed']}_{digest[:10]}"

    def __str__(self) -> str:
        seed = f"seed {self.settings['seed']}"
        labels = self.cell.label, describe(self.candidate), self.stage, seed
        return ", ".join(filter(None, labels))


def expand(plan: SweepPlan, grid: Grid) -> list[Run]:
    """Returns the runs, cell by cell. Seeds count up from the config's."""
    if plan.seeds < 1:
        raise UserError(f"A sweep needs at least one seed, not {plan.seeds}.")
    _check_count(len(plan.cells) * plan.seeds * math.prod(len(values) for values in grid.values()))

    grid = {key: _checked_values(key, values) for key, values in grid.items()}
    columns = _product({key: grid[key] for key in grid if key in _COLUMN_KEYS})
    grid_points = _product({key: grid[key] for key in grid if key not in _COLUMN_KEYS})
    cells = [_in_column(cell, column) for cell in plan.cells for column in columns]
    if grid:
        cells = [dataclasses.replace(cell, published=None) for cell in cells]
    if "loss" in grid:
        cells = [dataclasses.replace(cell, row="best loss") for cell in cells]
    _check_positions(plan, cells)

    candidates = []
    count = 0
    for cell in cells:
        candidates.append([each for point in grid_points for each in _candidates(cell, point)])
        _check_count(count := count + len(candidates[-1]) * plan.seeds)
    if not plan.protocol and any(len(its_own) > 1 for its_own in candidates):
        cells = [_with_validation(cell) for cell in cells]  # All rows train on the same examples.
    return [
        run
        for cell, its_own in zip(cells, candidates, strict=True)
        for run in _runs(cell, its_own, plan.seeds)
    ]


def check_overlap(plan: SweepPlan, overrides: Mapping[str, Any], grid: Grid) -> None:
    """Refuses to replace the losses, methods or noises that rows and columns are named after."""
    for key, label in (("loss", "row"), ("method", "row"), ("noise", "column")):
        planned = {cell.settings.get(key, configs.DEFAULTS[key]) for cell in plan.cells}
        if key == "method" and len(planned) == 1:
            continue
        labels = {getattr(cell, label) for cell in plan.cells}
        overridden = key in overrides and planned != {overrides[key]}
        # A grid renames the rows or columns, which would merge any that differ in something else.
        merged = key in grid and (len(planned) > 1 or len(labels) > 1)
        if overridden or merged:
            raise UserError(
                f"The cells each have their {key}, which --grid and --config.{key} cannot replace. "
                f"Give a --{key} for each."
            )


def describe(settings: Mapping[str, Any]) -> str:
    """Returns settings as a table's notes show them: `epochs=5, optimizer.l2=0.1`."""
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def _check_count(count: int) -> None:
    if count > MAX_RUNS:
        raise UserError(f"That makes {count:,} runs or more. Keep a sweep within {MAX_RUNS:,}.")


def _candidates(cell: Cell, grid_point: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Returns the grid's point with each choice from the sets in the loss and the method."""
    settings = {**cell.settings, **grid_point}
    choices = {key: expressions.alternatives(settings[key]) for key in ("loss", "method")}
    sets = {key: texts for key, texts in choices.items() if texts != [settings[key]]}
    return [{**grid_point, **choice} for choice in _product(sets)]


def _runs(cell: Cell, candidates: Sequence[Mapping[str, Any]], seeds: int) -> list[Run]:
    stages: dict[Any, dict[str, Any]] = {"": {}}
    if len(candidates) > 1 and not cell.settings["data.validation_share"]:
        search = {"data.validation_share": VALIDATION_SHARE}
        holds_out = cell.settings["select"] == "validation"
        stages = {"": search} if holds_out else {"search": search, "final": {}}
    runs = []
    for stage, candidate, offset in itertools.product(stages, candidates, range(seeds)):
        seed = cell.settings["seed"] + offset
        settings = {**cell.settings, **stages[stage], **candidate, "seed": seed}
        runs.append(Run(cell, candidate, settings, stage))
    return runs


def _check_positions(plan: SweepPlan, cells: Sequence[Cell]) -> None:
    """Refuses two cells at one position, whose runs would be averaged as if they were seeds."""
    taken = set()
    for cell in cells:
        part, row, column = map(plan.printed, cell.position)
        if (part, row, column) in taken:
            raise UserError(
                f"Two cells have the row {row!r} and the column {column!r}. "
                "Give each a row label of its own."
            )
        taken.add((part, row, column))


def _checked_values(key: str, values: Sequence[Any]) -> list[Any]:
    """Returns a grid key's distinct values, checked and of the key's type."""
    if key == "seed":
        raise UserError("Seeds are averaged, not chosen. Use --seeds in place of a grid.")
    if isinstance(values, str) or not values:
        raise UserError(f"The grid needs a list of values for {key}, as in --grid {key}=V1,V2.")
    converted = [configs.flatten(configs.resolve({key: value}))[key] for value in values]
    return list(dict.fromkeys(converted))


def _product(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _with_validation(cell: Cell) -> Cell:
    if cell.settings["data.validation_share"]:
        return cell
    return cell.override({"data.validation_share": VALIDATION_SHARE})


def _in_column(cell: Cell, settings: Mapping[str, Any]) -> Cell:
    """Returns the cell with these values of `_COLUMN_KEYS`, in a column named after them."""
    others = {key: value for key, value in settings.items() if key != "noise"}
    label = ", ".join(filter(None, [settings.get("noise", cell.column), describe(others)]))
    return dataclasses.replace(cell.override(settings), column=label)


def _slug(text: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+(?:\.\d+)?", text)
    return "-".join(words)[:32].rstrip("-.") or "x"
