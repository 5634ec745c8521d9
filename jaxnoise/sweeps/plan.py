"""The plan of a sweep: a table of results, with the config that will fill each cell."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, Self

from jaxnoise import config as configs
from jaxnoise import expressions
from jaxnoise.errors import UserError
from jaxnoise.reports.figures import Drawing
from jaxnoise.sweeps import names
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
      settings: The config by dotted key. Its `note` says what the paper leaves open. Sets in its
        `loss` and `method` hold values to tune over.
      part: The title of the sub-table that the cell is in.
      metric: The key of `summary.json` to show.
      percent: Whether that is a fraction, to be shown in percent.
      published: What the paper reports for these settings.
      tags: Words that select the cell, in place of its labels.
      departures: The settings that `override` has changed, if they affect the result.
    """

    row: str
    column: str
    settings: Mapping[str, Any]
    part: str = ""
    metric: str = "test_accuracy"
    percent: bool = True
    published: Published | None = None
    tags: tuple[str, ...] = ()
    departures: Mapping[str, Any] = dataclasses.field(default_factory=dict)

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
        changes = {k: v for k, v in after.items() if v != before[k] and k not in FREE_KEYS}
        return dataclasses.replace(
            self,
            settings=after,
            published=None if changes else self.published,
            departures={**self.departures, **changes},
        )


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """The cells of a table or figure, before any has been trained.

    Attributes:
      title: What it shows.
      cells: In reading order.
      seeds: The number of runs to average in each cell.
      reports: Whether each run also draws its own page.
      figure: How its cells are drawn as `figure.pdf`, if it is a figure of a paper.
      names: What a manuscript prints for the title and the labels, where that differs.
      protocol: In a paper's table, the cells of the paper's own loss. A row that is added takes
        their other settings.
      copied: Cells that show their published figure, and are not trained.
    """

    title: str
    cells: tuple[Cell, ...]
    seeds: int = 1
    reports: bool = False
    figure: Drawing | None = None
    names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    protocol: tuple[Cell, ...] = ()
    copied: tuple[Cell, ...] = ()

    def printed(self, label: str) -> str:
        """Returns a label as a manuscript prints it."""
        return self.names.get(label, label)

    def override(self, overrides: configs.Settings) -> Self:
        """Returns the plan with these settings in every cell."""
        cells = tuple(cell.override(overrides) for cell in self.cells)
        protocol = tuple(cell.override(overrides) for cell in self.protocol)
        return dataclasses.replace(self, cells=cells, protocol=protocol)

    def add_rows(
        self, losses: Sequence[str] = (), methods: Sequence[str] = (), *, reproduce: bool = False
    ) -> Self:
        """Returns a paper's table with these rows, trained as the paper trains its own loss.

        Args:
          losses: Each is an expression, or `NAME=EXPRESSION`. By default, the paper's own.
          methods: Likewise. Each is combined with each loss.
          reproduce: Whether to train the paper's rows too, and not only show their results. A
            figure's always train, as it needs their runs.
        """
        models = {(cell.part, cell.column): cell for cell in reversed(self.protocol)}
        places = dict.fromkeys((cell.part, cell.column) for cell in self.cells)
        kept, copied = (self.cells, ()) if reproduce or self.figure else ((), self.cells)
        taken = {self.printed(cell.row) for cell in kept}
        added, printed = [], dict(self.names)
        for model in (models[place] for place in places if place in models):
            own = _Choice(model.row, self.printed(model.row), model.settings["loss"])
            for label, name, settings in _rows(losses, methods, own, taken):
                printed.setdefault(label, name)
                settings = {**model.settings, **settings}
                added.append(
                    dataclasses.replace(
                        model, row=label, settings=settings, published=None, tags=()
                    )
                )
        if not added:
            raise UserError("These cells have no protocol for a new row. Choose one of the tables.")
        return dataclasses.replace(
            self, cells=(*kept, *added), copied=(*self.copied, *copied), names=printed
        )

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
    config: configs.Settings,
    losses: Sequence[str] = (),
    noises: Sequence[str] = (),
    methods: Sequence[str] = (),
) -> SweepPlan:
    """Returns a row per loss and method, and a column per noise; without any, the config's own.

    Each is an expression, or `NAME=EXPRESSION`. A set in a loss or a method holds values to tune
    over, and a set in a noise gives a column for each value.

    >>> [cell.row for cell in cross({}, losses=["mae()", "Tuned=gce(q={0.3, 0.7})"]).cells]
    ['mae()', 'Tuned']
    """
    base = configs.flatten(configs.resolve(config))
    (own_loss,) = _choices([base["loss"]], names.of_losses)
    rows = _rows(losses, methods, own_loss)
    noises = [each for noise in noises or [base["noise"]] for each in _each_noise(noise)]
    columns = _choices(noises, names.of_noises)
    cells = (
        Cell(label, column.label, {**base, **settings, "noise": column.expression})
        for label, _, settings in rows
        for column in columns
    )
    title = f"Sweep of {base['name']}"
    data = PurePath(base["data.source"].partition("(")[0]).stem or base["name"]
    printed = {label: name for label, name, _ in (*rows, *columns)}
    return SweepPlan(title, tuple(cells), names={title: f"Results on {data}", **printed})


class _Choice(NamedTuple):
    """A loss, a method or a noise: its label, the name to print, and its setting."""

    label: str
    name: str
    expression: str


def _choices(
    texts: Sequence[str],
    namer: Callable[[Iterable[str], Collection[str]], Mapping[str, str]],
    taken: Collection[str] = (),
) -> list[_Choice]:
    pairs = [_split_name(text) for text in dict.fromkeys(texts)]
    unnamed = [expression for name, expression in pairs if not name]
    printed = namer(unnamed, [*taken, *(name for name, _ in pairs if name)])
    return [_Choice(name or text, name or printed[text], text) for name, text in pairs]


def _split_name(text: str) -> tuple[str, str]:
    """Splits NAME=EXPRESSION at the last equals sign outside brackets, if there is one."""
    name, expression = "", text
    depth = 0
    for index, character in enumerate(text):
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth = max(depth - 1, 0)  # A name may begin like "a) Ours".
        elif character == "=" and index > 0 and depth == 0:
            name, expression = text[:index].strip(), text[index + 1 :].strip()
    return name, expression


def _each_noise(text: str) -> list[str]:
    name, expression = _split_name(text)
    noises = expressions.alternatives(expression)
    if name and len(noises) > 1:
        raise UserError(f"{name!r} names several noises. Give a --noise for each, or no name.")
    return [text] if name else noises


def _rows(
    losses: Sequence[str],
    methods: Sequence[str],
    default_loss: _Choice,
    taken: Collection[str] = (),
) -> list[tuple[str, str, dict[str, str]]]:
    """Returns the label, the printed name and the settings of each loss with each method."""
    rows = []
    for loss in _choices(losses, names.of_losses, taken) or [default_loss]:
        if not methods:
            rows.append((loss.label, loss.name, {"loss": loss.expression}))
        for method in _choices(methods, names.of_losses):
            is_named = method.label != method.expression
            if is_named and not losses:
                label, name = method.label, method.name
            elif not is_named and method.expression.strip() in ("plain", "plain()"):
                label, name = loss.label, loss.name
            else:
                label, name = f"{loss.label} + {method.label}", f"{loss.name} + {method.name}"
            rows.append((label, name, {"loss": loss.expression, "method": method.expression}))
    return rows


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
