"""Charts of metrics: by epoch, and by noise."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnoise.reports.canvas import canvas, legend, look, plain, save
from jaxnoise.reports.metrics import is_share, title

if TYPE_CHECKING:
    from matplotlib.axes import Axes

History = list[dict[str, Any]]
# The histories of a sweep's seeds, by noise and then by line.
Histories = Mapping[str, Mapping[str, list[History]]]

_MARKS_PER_CURVE = 6


def run_curves(
    history: History, metrics: Sequence[str], task: str, chosen: int | None, width: float
) -> bytes:
    """Draws metrics of one unit, with a line at the chosen epoch."""
    with canvas(width, 2.7) as figure:
        axes = figure.subplots()
        names, looks = [title(m, task) for m in metrics], [look(i) for i in range(len(metrics))]
        for index, metric in enumerate(metrics):
            _curve(axes, [history], metric, index)
        _frame(axes, metrics[0], len(history))
        if chosen is not None:
            names.append("Epoch chosen on validation")
            looks.append({"color": "black", "linestyle": ":", "linewidth": 1})
            axes.axvline(chosen, **looks[-1])
        legend(figure, names, looks)
        return save(figure)


def sweep_curves(
    histories: Histories, lines: Sequence[str], accuracy: str, format: str = "svg"
) -> bytes:
    """Draws a column per noise, rows of accuracy and memorization, and a curve per line."""
    runs = [run for by_line in histories.values() for seeds in by_line.values() for run in seeds]
    noisy = any("memorized" in epoch for run in runs for epoch in run)
    metrics = [accuracy, "memorized"] if noisy else [accuracy]
    with canvas(max(3.6 * len(histories), 10.8), 2.7 * len(metrics) + 0.3) as figure:
        grid = figure.subplots(len(metrics), len(histories), squeeze=False, sharey="row")
        for column, (noise, by_line) in zip(grid.T, histories.items(), strict=True):
            column[0].set_title(plain(noise, 40))
            epochs = max(len(history) for seeds in by_line.values() for history in seeds)
            for axes, metric in zip(column, metrics, strict=True):
                for line, seeds in by_line.items():
                    _curve(axes, seeds, metric, lines.index(line))
                _frame(axes, metric, epochs)
                if not axes.lines:
                    axes.text(0.5, 0.5, "Not measured", ha="center", transform=axes.transAxes)
        grid[0, 0].set_ylim(bottom=_floor(grid[0]))
        for axes, metric in zip(grid[:, 0], metrics, strict=True):
            axes.set_ylabel(plain(title(metric), 36))
        legend(figure, lines, [look(index) for index in range(len(lines))])
        return save(figure, format)


def by_noise(
    results: Mapping[str, Mapping[str, list[float]]], lines: Sequence[str], metric: str
) -> bytes:
    """Draws each line's mean and standard deviation, side by side within each noise."""
    from matplotlib.ticker import PercentFormatter

    with canvas(10.8, 3.4) as figure:
        axes = figure.subplots()
        for position, by_line in enumerate(results.values()):
            for line, values in by_line.items():
                index = lines.index(line)
                x = position + 0.7 * ((index + 0.5) / len(lines) - 0.5)
                mean, spread = _mean_and_spread(np.array(values))
                axes.errorbar(x, mean, spread, markersize=6.5, linestyle="none", **look(index))
        width = max(120 // len(results), 8)
        names = [plain(noise, 3 * width) for noise in results]
        names = [name.replace("(", " (", 1) if len(name) > width else name for name in names]
        axes.set_xticks(range(len(results)), [textwrap.fill(name, width) for name in names])
        axes.set_xticks(np.arange(len(results) + 1) - 0.5, minor=True)
        axes.tick_params(axis="x", which="both", length=0, pad=6)
        axes.xaxis.grid(False)
        axes.xaxis.grid(True, "minor", color="#b8bfc6")
        axes.set(xlim=(-0.5, len(results) - 0.5), ylabel=plain(title(metric), 40))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend(figure, lines, [{**look(i), "linestyle": "none"} for i in range(len(lines))])
        return save(figure)


def _curve(axes: "Axes", seeds: list[History], metric: str, index: int) -> None:
    """Draws the mean over seeds, as far as the shortest of them went."""
    epochs = min(map(len, seeds))
    values = np.array([[line.get(metric) for line in seed[:epochs]] for seed in seeds], float)
    measured = np.isfinite(values).all(axis=0)
    if not measured.any():
        return
    x = np.flatnonzero(measured) + 1
    mean, spread = _mean_and_spread(values[:, measured])
    every = max(len(x) // _MARKS_PER_CURVE, 1)
    style = look(index)
    axes.plot(x, mean, markevery=(index % every, every), **style)
    if len(seeds) > 1:
        axes.fill_between(x, mean - spread, mean + spread, color=style["color"], alpha=0.15, lw=0)


def _floor(panels: Sequence["Axes"]) -> float:
    """Returns where an accuracy axis starts, so that the first epochs do not squash the rest."""
    curves = [np.asarray(line.get_ydata()) for axes in panels for line in axes.lines]
    lowest = min((curve[len(curve) // 5 :].min() for curve in curves), default=0)
    return max(np.floor(10 * lowest - 0.5) / 10, -0.02)


def _mean_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return values.mean(axis=0), values.std(axis=0, ddof=int(len(values) > 1))


def _frame(axes: "Axes", metric: str, epochs: int) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    margin = max(0.02 * epochs, 0.3)
    axes.set(xlabel="Epoch", xlim=(1 - margin, epochs + margin))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5], min_n_ticks=1))
    if is_share(metric):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
