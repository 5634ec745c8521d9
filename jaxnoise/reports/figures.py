"""A sweep's runs as one figure for a manuscript: curves by epoch, or embeddings of features."""

import dataclasses
import math
import string
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from etils import epath

from jaxnoise.reports import charts, features, metrics
from jaxnoise.reports.markup import shorten
from jaxnoise.training.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SMALL_PANEL: dict[str, Any] = {"linewidth": 1.1, "markersize": 3.2}

_MOST_COLUMNS = 4


class Series(NamedTuple):
    """A cell of a sweep.

    Attributes:
      panel: What it shares with the cells that it is compared to: its part, or its column.
      name: Its row.
      loss: The expression of its loss.
      runs: Its finished seeds, which may be none.
    """

    panel: str
    name: str
    loss: str
    runs: list[RunFolder]


class Drawing(Protocol):
    """How a plan's cells become a figure."""

    def check(self) -> None:
        """Raises a `UserError` if something that it needs is not installed."""

    def draw(self, cells: Sequence[Series]) -> bytes | None:
        """Returns a PDF file, or None if there is nothing to draw yet."""


@dataclasses.dataclass(frozen=True)
class Curves:
    """A column per panel and a row per accuracy, with each series' mean over seeds by epoch.

    Attributes:
      labels: The label of the vertical axis, by key of `metrics.jsonl`.
    """

    labels: Mapping[str, str]

    def check(self) -> None:
        pass

    def draw(self, cells: Sequence[Series]) -> bytes | None:
        if not any(cell.runs for cell in cells):
            return None
        panels = by_panel(cells)
        names = list(dict.fromkeys(cell.name for cell in cells))
        width = min(3.5 * len(panels), charts.PAGE_WIDTH)
        with charts.new_figure(width, 2.2 * len(self.labels)) as figure:
            grid = figure.subplots(len(self.labels), len(panels), squeeze=False)
            for column, (title, members) in zip(grid.T, panels.items(), strict=True):
                column[0].set_title(shorten(title, 40))
                indices = [names.index(cell.name) for cell in members]
                for axes, metric in zip(column, self.labels, strict=True):
                    plot_curves(axes, members, metric, indices)
                    fit_shares([axes])
            for axes, label in zip(grid[:, 0], self.labels.values(), strict=True):
                axes.set_ylabel(label)
            charts.add_legend(figure, names, [charts.series_style(i) for i in range(len(names))])
            return charts.save(figure, "pdf")


@dataclasses.dataclass(frozen=True)
class Embeddings:
    """A panel per cell, with its first seed's test features in the plane, by true class.

    Attributes:
      method: `pca`, `tsne` or `umap`.
      options: Arguments of the method's class in scikit-learn or umap-learn.
      score: The field of `ClusterScores` to print below each panel, if any.
    """

    method: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    score: str = ""

    def check(self) -> None:
        features.check_installed([self.method])

    def draw(self, cells: Sequence[Series]) -> bytes | None:
        saved = [features.saved_arrays(cell.runs[0]) if cell.runs else {} for cell in cells]
        present = (name for arrays in saved for name in _class_names(arrays, distinct=True))
        if not (classes := list(dict.fromkeys(present))):
            return None
        styles = features.class_styles(len(classes))
        rows = math.ceil(len(cells) / _MOST_COLUMNS)
        columns = math.ceil(len(cells) / rows)
        side = min(charts.PAGE_WIDTH / columns, 3.5)
        several = len(by_panel(cells)) > 1
        with charts.new_figure(side * columns, rows * (side + 0.4)) as figure:
            for index, (cell, arrays) in enumerate(zip(cells, saved, strict=True)):
                axes = figure.add_subplot(rows, columns, index + 1)
                title = lettered(index, cell.name)
                axes.set_title(f"{title}\n{shorten(cell.panel, 24)}" if several else title)
                labels = np.array([classes.index(name) for name in _class_names(arrays)])
                self._draw_panel(axes, arrays.get("features"), labels, styles)
            features.add_class_legend(figure, classes, styles)
            return charts.save(figure, "pdf")

    def _draw_panel(
        self, axes: "Axes", points: np.ndarray | None, labels: np.ndarray, styles: features.Styles
    ) -> None:
        features.frame(axes)
        if points is None or not len(points):
            say_in(axes, "Not trained yet")
            return
        points = points.reshape(len(labels), -1).astype(np.float64)
        if not features.can_project(points, self.method):
            say_in(axes, "The features are\ntoo alike or not finite")
            return
        projected = features.project(points, self.method, **self.options)
        features.scatter(axes, projected, labels, styles, size=2.2 if len(labels) > 500 else 4.0)
        if self.score:
            value = getattr(features.cluster_scores(points, labels), self.score)
            number = metrics.number(value).replace("-", "−")
            axes.set_xlabel(f"{features.SCORE_TITLES[self.score]} {number}")


def series(rows: Sequence[Mapping[str, Any]], workdir: epath.Path) -> list[Series]:
    """Returns the cells behind the lines of a sweep's `results.csv`, each at its chosen setting."""
    several_columns = len({row["column"] for row in rows}) > 1
    cells: dict[Hashable, Series] = {}
    for row in rows:
        if row["chosen"]:
            words = row["part"], row["column"] if several_columns else ""
            panel = ", ".join(filter(None, words))
            cell = cells.setdefault((panel, row["row"]), Series(panel, row["row"], row["loss"], []))
            if row["status"] == "finished":
                cell.runs.append(RunFolder(workdir / row["run"]))
    return list(cells.values())


def by_panel(cells: Sequence[Series]) -> dict[str, list[Series]]:
    panels: dict[str, list[Series]] = {}
    for cell in cells:
        panels.setdefault(cell.panel, []).append(cell)
    return panels


def plot_curves(axes: "Axes", cells: Sequence[Series], metric: str, indices: Sequence[int]) -> None:
    """Draws each cell's metric by epoch, in the style of its index."""
    epochs = 1
    for cell, index in zip(cells, indices, strict=True):
        if histories := [run.metrics() for run in cell.runs]:
            charts.plot_curve(axes, histories, metric, index)
            epochs = max(epochs, *map(len, histories))
    charts.format_axes(axes, metric, epochs)
    if not axes.lines:
        say_in(axes, "Not measured" if any(cell.runs for cell in cells) else "Not trained yet")
    for line in axes.lines:
        line.set(**SMALL_PANEL)


def fit_shares(panels: Sequence["Axes"]) -> None:
    """Gives the panels one vertical range: the tens of percent that their curves reach."""
    if ends := [end for axes in panels if axes.lines for end in axes.dataLim.intervaly]:
        low, high = math.floor(10 * min(ends)) / 10, math.floor(10 * max(ends) + 1) / 10
        for axes in panels:
            axes.set_ylim(np.clip(low, 0, 0.9) - 0.005, min(high, 1) + 0.005)


def lettered(index: int, title: str) -> str:
    """Returns a panel's title after its letter.

    >>> lettered(1, "NRFL")
    '(b) NRFL'
    """
    letters = string.ascii_lowercase
    return f"({letters[index] if index < len(letters) else index + 1}) {shorten(title, 20)}"


def say_in(axes: "Axes", text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", transform=axes.transAxes)


def _class_names(arrays: Mapping[str, np.ndarray], distinct: bool = False) -> list[str]:
    """Returns each example's class by name, because two runs may number their classes apart."""
    labels = arrays.get("feature_labels", np.zeros(0, int))
    labels = np.unique(labels) if distinct else labels
    return features.named(labels, arrays.get("class_names", np.zeros(0)).tolist())
