"""The plan of a sweep: a table of results, with the config that will fill each cell."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from jaxnoise import config as configs
from jaxnoise.errors import UserError
from jaxnoise.reports.figures import Drawing
from jaxnoise.training.folder import FREE_KEYS


class Published(NamedTuple):
    """The result that a paper reports, in the paper's units."""

    mean: float
    std: float | None = None


@dataclasses.dataclass(frozen=True)
class Cell:
    """One entry of a table: a config, and which of its results to show.

    Cells with the same settings share their runs.

    Attributes:
      row: The row's label, usually the loss.
      column: The column's label, usually the noise.
      settings: The config by dotted key. Its `note` says what the paper leaves open.
      part: The title of the sub-table that the cell is in.
      metric: The key of `summary.json` to show.
      percent: Whether that is a fraction, to be shown in percent.
      published: What the paper reports for these settings.
      tags: Words that select the cell, in place of its labels.
    """

    row: str
    column: str
    settings: Mapping[str, Any]
    part: str = ""
    metric: str = "test_accuracy"
    percent: bool = True
    published: Published | None = None
    tags: tuple[str, ...] = ()

    @property
    def position(self) -> tuple[str, str, str]:
        return self.part, self.row, self.column

    @property
    def label(self) -> str:
        return ", ".join(filter(None, self.position))

    @property
    def keywords(self) -> list[str]:
        """The words by which `--only` selects the cell."""
        return [word.lower() for word in self.tags or self.position if word]

    def override(self, overrides: configs.Settings) -> Self:
        """Returns the cell with other settings; without `published`, if they affect the result."""
        before = configs.flatten(configs.resolve(self.settings))
        after = configs.flatten(configs.resolve(before, overrides))
        same = all(before[key] == after[key] for key in after.keys() - FREE_KEYS)
        return dataclasses.replace(self, settings=after, published=self.published if same else None)


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """The cells of a table or figure, before any has been trained.

    Attributes:
      title: What it shows.
      cells: In reading order.
      seeds: The number of runs to average in each cell.
      reports: Whether each run also draws its own page.
      figure: How its cells are drawn as `figure.pdf`, if it is a figure of a paper.
    """

    title: str
    cells: tuple[Cell, ...]
    seeds: int = 1
    reports: bool = False
    figure: Drawing | None = None

    def override(self, overrides: configs.Settings) -> Self:
        """Returns the plan with these settings in every cell."""
        cells = tuple(cell.override(overrides) for cell in self.cells)
        return dataclasses.replace(self, cells=cells)

    def only(self, selections: Sequence[str]) -> Self:
        """Keeps the cells that have every word of some selection, such as `cifar10,vce`."""
        if not selections:
            return self
        kept: set[int] = set()
        for selection in selections:
            wanted = {word.lower() for word in split_commas(selection)}
            matches = {i for i, cell in enumerate(self.cells) if wanted <= set(cell.keywords)}
            if not matches:
                known = dict.fromkeys(word for cell in self.cells for word in cell.keywords)
                raise UserError(f"No cell matches {selection!r}. Combine: {', '.join(known)}.")
            kept |= matches
        return dataclasses.replace(self, cells=tuple(self.cells[i] for i in sorted(kept)))


def cross(
    config: configs.Settings, losses: Sequence[str] = (), noises: Sequence[str] = ()
) -> SweepPlan:
    """Returns a row per loss and a column per noise; without any, the config's own.

    >>> [cell.row for cell in cross({}, losses=["mae()", "gce()"]).cells]
    ['mae()', 'gce()']
    """
    base = configs.flatten(configs.resolve(config))
    cells = (
        Cell(loss, noise, {**base, "loss": loss, "noise": noise})
        for loss in dict.fromkeys(losses or [base["loss"]])
        for noise in dict.fromkeys(noises or [base["noise"]])
    )
    return SweepPlan(f"Sweep of {base['name']}", tuple(cells))


def split_commas(text: str) -> list[str]:
    """Splits at the commas that are outside brackets.

    >>> split_commas("mlp(widths=(8, 8)), cnn4")
    ['mlp(widths=(8, 8))', 'cnn4']
    """
    parts = [""]
    depth = 0
    open_quote = None
    for character in text:
        if open_quote:
            if character == open_quote:
                open_quote = None
        elif character in "'\"" and depth:  # Outside brackets it is part of a name: o'brien.npz.
            open_quote = character
        elif character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1

        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    if depth:
        raise UserError(f"The brackets or quotes of {text[:200]!r} do not pair up.")
    return [part.strip() for part in parts if part.strip()]
