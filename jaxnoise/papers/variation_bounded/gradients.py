"""Draws Figure 1: each loss's accuracy by epoch, above the size of its gradient."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxnoise import theory
from jaxnoise.reports import charts, figures
from jaxnoise.reports.figures import Series
from jaxnoise.reports.markup import shorten
from jaxnoise.tasks.settings import build_loss

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NUM_CLASSES = 10
_PROBABILITIES = np.linspace(0.005, 0.995, 199)
_LINEAR_RANGE = 100  # Gradients that differ by a larger factor get a logarithmic axis.


class AccuracyAndGradients:
    """A column per family of losses. Until a run has finished, it has only the gradients."""

    def check(self) -> None:
        pass

    def draw(self, cells: Sequence[Series]) -> bytes:
        panels = figures.by_panel(cells)
        trained = any(cell.runs for cell in cells)
        rows = 2 if trained else 1
        width = min(charts.PAGE_WIDTH, 3.0 * len(panels))
        legend_height = 0.16 * max(map(len, panels.values()))
        with charts.new_figure(width, 1.9 * rows + legend_height) as figure:
            grid = figure.subplots(rows, len(panels), squeeze=False)
            for index, (title, members) in enumerate(panels.items()):
                top, bottom = grid[0, index], grid[-1, index]
                if trained:
                    top.set_title(figures.lettered(index, title))
                    figures.plot_curves(top, members, "test_accuracy", range(len(members)))
                    top.tick_params(labelleft=index == 0)
                bottom.set_title(figures.lettered(len(panels) + index, title))
                _plot_gradients(bottom, members)
            if trained:
                figures.fit_shares(list(grid[0]))
                grid[0, 0].set_ylabel("Test accuracy")
            grid[-1, 0].set_ylabel("|∇ℓ|, active term")
            return charts.save(figure, "pdf")


def _plot_gradients(axes: "Axes", cells: Sequence[Series]) -> None:
    """Draws each loss as it is trained, with its weight, and names them all below the axes."""
    slopes = np.array([_slopes(cell.loss) for cell in cells])
    lines = []
    for index, values in enumerate(slopes):
        marks = (20 + 12 * index) % 66, 66  # Staggered, so that curves that overlap both show.
        style = charts.series_style(index) | figures.SMALL_PANEL
        lines += axes.plot(_PROBABILITIES, values, markevery=marks, **style)
    positive = slopes[slopes > 0]
    if positive.size and positive.max() > _LINEAR_RANGE * positive.min():
        charts.use_log_scale(axes)
    else:
        axes.set_ylim(bottom=0)
    axes.set(xlim=(0, 1), xlabel="Label's probability")
    axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    names = [shorten(cell.name, 22) for cell in cells]
    axes.legend(lines, names, loc="upper center", bbox_to_anchor=(0.5, -0.33), fontsize=8)


def _slopes(expression: str) -> np.ndarray:
    """Returns NaN for a loss with no one active term, such as NCE, or whose code is elsewhere."""
    try:
        loss = build_loss(expression, np.ones(_NUM_CLASSES))
        return theory.slope(loss, _PROBABILITIES, _NUM_CLASSES)
    except ValueError:
        return np.full_like(_PROBABILITIES, np.nan)
