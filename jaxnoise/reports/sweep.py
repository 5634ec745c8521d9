"""The page of a sweep, and its main figure."""

import os
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxnoise.errors import UserError
from jaxnoise.reports import curves, metrics, page
from jaxnoise.reports.tables import Table

Row = Mapping[str, Any]


def sweep_page(
    rows: Sequence[Row],
    metrics_by_run: Mapping[str, curves.History],
    *,
    title: str = "",
    tables: Sequence[Table] = (),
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
    return page.render(
        "sweep.html",
        title=title or "Sweep",
        tables=tables,
        metric=metric,
        metric_title=metrics.title(metric),
        parts=parts,
        rows=[{**row, "link": _link(row)} for row in rows],
    )


def sweep_figure(
    rows: Sequence[Row], metrics_by_run: Mapping[str, curves.History], *, format: str = "png"
) -> bytes:
    """Returns the accuracy and memorization curves of `sweep_page` as a png, svg or pdf file."""
    metric = metrics.main_accuracy(rows)
    panels = [{**row, "column": f"{row['part']} {row['column']}".strip()} for row in rows]
    histories = _grouped(panels, metric, lambda row: metrics_by_run[row["run"]])
    if not histories:
        raise UserError("No finished run has an accuracy to draw. Run the sweep first.")
    return curves.sweep_curves(histories, _lines(rows), metric, format)


def _charts(
    rows: list[Row], metrics_by_run: Mapping[str, curves.History], metric: str
) -> dict[str, Any]:
    lines = _lines(rows)
    # A language run is tested once, at its end, and so has no curve.
    followed = [r for r in rows if any(metric in line for line in metrics_by_run.get(r["run"], ()))]
    panels = list(_grouped(followed, metric, lambda row: metrics_by_run[row["run"]]).items())
    across = 2 if len(panels) == 4 else 3
    return {
        "final": curves.by_noise(_grouped(rows, metric, lambda row: row[metric]), lines, metric),
        "curves": [
            curves.sweep_curves(dict(panels[start : start + across]), lines, metric)
            for start in range(0, len(panels), across)
        ],
    }


def _drawn(rows: Sequence[Row], metric: str) -> list[Row]:
    """Returns the rows to draw. A run that fills several columns of a table is drawn once."""
    drawn: dict[tuple[str, str, str], Row] = {}
    for row in rows:
        if row["status"] == "finished" and row["chosen"] and row.get(metric) is not None:
            drawn.setdefault((row["part"], row["row"], row["run"]), row)
    return list(drawn.values())


def _lines(rows: Sequence[Row]) -> list[str]:
    """Includes unfinished lines, so that each keeps its colour while the sweep runs."""
    return list(dict.fromkeys(row["row"] for row in rows if row["chosen"]))


def _grouped[T](
    rows: Sequence[Row], metric: str, value: Callable[[Row], T]
) -> dict[str, dict[str, list[T]]]:
    groups: dict[str, dict[str, list[T]]] = {}
    for row in _drawn(rows, metric):
        groups.setdefault(row["column"], {}).setdefault(row["row"], []).append(value(row))
    return groups


def _link(row: Row) -> str:
    folder = urllib.parse.quote(os.fsencode(row["run"]))
    return f"./{folder}/{'report.html' if row.get('report') else ''}"
