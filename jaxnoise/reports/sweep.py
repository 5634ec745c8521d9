"""The page of a sweep, with its charts: accuracy by noise, and curves by epoch."""

import math
import os
import textwrap
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnoise.errors import UserError
from jaxnoise.reports import charts, markup, metrics
from jaxnoise.reports.charts import History
from jaxnoise.reports.markup import ResultsTable, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Row = Mapping[str, Any]
# A value for each seed, by noise and then by series.
type BySeed[T] = dict[str, dict[str, list[T]]]


def sweep_page(
    rows: Sequence[Row],
    metrics_by_run: Mapping[str, History],
    *,
    title: str = "",
    tables: Sequence[ResultsTable] = (),
) -> str:
    """Returns a sweep's self-contained `report.html`.

    Args:
      rows: What `jaxnoise.sweep.sweep` returns. Each `part` and `column` is a panel, and each `row`
        a curve in it, averaged over the runs that are `chosen` and whose `status` is `finished`.
        `run` is the folder's name. A row with a true `report` links to the run's own page.
      metrics_by_run: The lines of each run's `metrics.jsonl`.
      title: The page's heading.
      tables: The results, as plain text.
    """
    metric = metrics.main_accuracy(rows)
    parts = {
        part: _charts([row for row in rows if row["part"] == part], metrics_by_run, metric)
        for part in dict.fromkeys(row["part"] for row in _drawn(rows, metric))
    }
    return markup.html(
        "sweep.html",
        title=title or "Sweep",
        tables=tables,
        metric=metric,
        metric_title=metrics.title(metric),
        parts=parts,
        rows=[{**row, "link": _link(row)} for row in rows],
    )


def sweep_figure(
    rows: Sequence[Row], metrics_by_run: Mapping[str, History], *, format: str = "png"
) -> bytes:
    """Returns the accuracy and memorization curves of `sweep_page` as a png, svg or pdf file."""
    metric = metrics.main_accuracy(rows)
    histories = _grouped(_one_part(rows), metric, lambda row: metrics_by_run[row["run"]])
    if not histories:
        raise UserError("No finished run has an accuracy to draw. Run the sweep first.")
    return _by_epoch_chart(histories, _series(rows), metric, format)


def manuscript_figure(rows: Sequence[Row], metrics_by_run: Mapping[str, History]) -> bytes | None:
    """Returns a PDF as wide as a page: accuracy by epoch, with a panel per noise.

    For runs that are tested only at their end, it shows that result. With no result it is None.
    """
    metric, series = metrics.main_accuracy(rows), _series(rows)
    rows = _one_part(rows)
    if not (final_results := _grouped(rows, metric, lambda row: row[metric])):
        return None
    if not (histories := _histories(rows, metrics_by_run, metric)):
        return _by_noise_chart(final_results, series, metric, "pdf", charts.PAGE_WIDTH)

    num_rows = math.ceil(len(histories) / 3)
    num_columns = math.ceil(len(histories) / num_rows)
    with charts.new_figure(charts.PAGE_WIDTH, 1.9 * num_rows + 0.6) as figure:
        grid = figure.subplots(num_rows, num_columns, squeeze=False, sharey="row")
        for axes, (noise, by_series) in zip(grid.flat, histories.items(), strict=False):
            axes.set_title(shorten(noise, 90 // num_columns))
            _plot_panel(axes, by_series, series, metric)
        for axes in grid.flat[len(histories) :]:
            axes.remove()
        for panels in grid:
            panels[0].set_ylim(bottom=_axis_bottom(panels))
            panels[0].set_ylabel(textwrap.fill(metrics.title(metric), 24))
        charts.add_legend(figure, series, [charts.series_style(i) for i in range(len(series))])
        return charts.save(figure, "pdf")


def _one_part(rows: Sequence[Row]) -> list[Row]:
    """Moves the part into the column's name, for a figure that has the panels of all parts."""
    return [{**row, "column": f"{row['part']} {row['column']}".strip()} for row in rows]


def _histories(
    rows: Sequence[Row], metrics_by_run: Mapping[str, History], metric: str
) -> BySeed[History]:
    """A language run is tested once, at its end, and so has no curve."""
    with_curves = [
        row for row in rows if any(metric in line for line in metrics_by_run.get(row["run"], ()))
    ]
    return _grouped(with_curves, metric, lambda row: metrics_by_run[row["run"]])


def _charts(rows: list[Row], metrics_by_run: Mapping[str, History], metric: str) -> dict[str, Any]:
    series = _series(rows)
    panels = list(_histories(rows, metrics_by_run, metric).items())
    per_chart = 2 if len(panels) == 4 else 3
    final_results = _grouped(rows, metric, lambda row: row[metric])
    return {
        "final": _by_noise_chart(final_results, series, metric),
        "curves": [
            _by_epoch_chart(dict(panels[start : start + per_chart]), series, metric)
            for start in range(0, len(panels), per_chart)
        ],
    }


def _drawn(rows: Sequence[Row], metric: str) -> list[Row]:
    """Returns the rows to draw. A run that fills several columns of a table is drawn once."""
    drawn: dict[tuple[str, str, str], Row] = {}
    for row in rows:
        if row["status"] == "finished" and row["chosen"] and row.get(metric) is not None:
            drawn.setdefault((row["part"], row["row"], row["run"]), row)
    return list(drawn.values())


def _series(rows: Sequence[Row]) -> list[str]:
    """Includes unfinished series, so that each keeps its colour while the sweep runs."""
    return list(dict.fromkeys(row["row"] for row in rows if row["chosen"]))


def _grouped[T](rows: Sequence[Row], metric: str, value: Callable[[Row], T]) -> BySeed[T]:
    groups: BySeed[T] = {}
    for row in _drawn(rows, metric):
        groups.setdefault(row["column"], {}).setdefault(row["row"], []).append(value(row))
    return groups


def _link(row: Row) -> str:
    folder = urllib.parse.quote(os.fsencode(row["run"]))
    return f"./{folder}/{'report.html' if row.get('report') else ''}"


def _by_epoch_chart(
    histories: BySeed[History], series: Sequence[str], accuracy: str, format: str = "svg"
) -> bytes:
    """Draws a column per noise, rows of accuracy and memorization, and a curve per series."""
    runs = [
        run for by_series in histories.values() for seeds in by_series.values() for run in seeds
    ]
    noisy = any("memorized" in epoch for run in runs for epoch in run)
    keys = [accuracy, "memorized"] if noisy else [accuracy]
    with charts.new_figure(max(3.6 * len(histories), 10.8), 2.7 * len(keys) + 0.3) as figure:
        grid = figure.subplots(len(keys), len(histories), squeeze=False, sharey="row")
        for column, (noise, by_series) in zip(grid.T, histories.items(), strict=True):
            column[0].set_title(shorten(noise, 40))
            for axes, metric in zip(column, keys, strict=True):
                _plot_panel(axes, by_series, series, metric)
        grid[0, 0].set_ylim(bottom=_axis_bottom(grid[0]))
        for axes, metric in zip(grid[:, 0], keys, strict=True):
            axes.set_ylabel(shorten(metrics.title(metric), 36))
        styles = [charts.series_style(index) for index in range(len(series))]
        charts.add_legend(figure, series, styles)
        return charts.save(figure, format)


def _plot_panel(
    axes: "Axes", by_series: Mapping[str, list[History]], series: Sequence[str], metric: str
) -> None:
    for name, seeds in by_series.items():
        charts.plot_curve(axes, seeds, metric, series.index(name))
    epochs = max(len(history) for seeds in by_series.values() for history in seeds)
    charts.format_axes(axes, metric, epochs)
    if not axes.lines:
        axes.text(0.5, 0.5, "Not measured", ha="center", transform=axes.transAxes)


def _by_noise_chart(
    results: BySeed[float],
    series: Sequence[str],
    metric: str,
    format: str = "svg",
    inches: float = 10.8,
) -> bytes:
    """Draws each series' mean and standard deviation, side by side within each noise."""
    from matplotlib.ticker import PercentFormatter

    styles = [{**charts.series_style(i), "linestyle": "none"} for i in range(len(series))]
    with charts.new_figure(inches, 3.4) as figure:
        axes = figure.subplots()
        for position, by_series in enumerate(results.values()):
            for name, values in by_series.items():
                index = series.index(name)
                offset = (index + 0.5) / len(series) - 0.5
                x = position + 0.7 * offset
                mean, std = charts.mean_and_std(np.array(values))
                axes.errorbar(x, mean, std, markersize=6.5, **styles[index])

        # Long names wrap, and may break before their bracket.
        width = max(int(11 * inches) // len(results), 8)
        names = [shorten(noise, 3 * width) for noise in results]
        names = [name.replace("(", " (", 1) if len(name) > width else name for name in names]
        axes.set_xticks(range(len(results)), [textwrap.fill(name, width) for name in names])
        axes.set_xticks(np.arange(len(results) + 1) - 0.5, minor=True)
        axes.tick_params(axis="x", which="both", length=0, pad=6)
        axes.xaxis.grid(False)
        axes.xaxis.grid(True, "minor", color="#b8bfc6")
        axes.set(xlim=(-0.5, len(results) - 0.5), ylabel=shorten(metrics.title(metric), 40))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        charts.add_legend(figure, series, styles)
        return charts.save(figure, format)


def _axis_bottom(panels: Sequence["Axes"]) -> float:
    """Returns where an accuracy axis starts, so that the first epochs do not squash the rest."""
    curves = [np.asarray(line.get_ydata()) for axes in panels for line in axes.lines]
    after_first_fifth = [curve[len(curve) // 5 :] for curve in curves]
    lowest = min((curve.min() for curve in after_first_fifth), default=0)
    return max(np.floor(10 * lowest - 0.5) / 10, -0.02)
