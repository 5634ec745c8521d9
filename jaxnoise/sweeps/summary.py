"""Condenses results into mean ± std, beside the published figures."""

import statistics
from collections.abc import Sequence

from jaxnoise.reports import metrics
from jaxnoise.reports.tables import Table
from jaxnoise.sweeps.results import Result, by_cell
from jaxnoise.sweeps.runs import spell

_MISSING = "–"


def tabulate(title: str, results: Sequence[Result]) -> list[Table]:
    """Returns a table per part. The last one carries the notes."""
    parts: dict[str, dict[str, dict[str, str]]] = {}
    for (part, row, column), cell in by_cell(results).items():
        parts.setdefault(part, {}).setdefault(row, {})[column] = _text(cell)
    tables = []
    for part, rows in parts.items():
        columns = list(dict.fromkeys(column for texts in rows.values() for column in texts))
        body = [[row, *(texts.get(c, "") for c in columns)] for row, texts in rows.items()]
        tables.append(Table(f"{title} ({part})" if part else title, ["Loss", *columns], body))
    return [*tables[:-1], tables[-1]._replace(notes=_notes(results))]


def _text(results: Sequence[Result]) -> str:
    chosen = [result for result in results if result.chosen]
    cell = chosen[0].run.cell
    scale = 100 if cell.percent else 1
    values = [scale * r.summary[r.metric] for r in chosen if r.metric in r.summary]
    if values:
        text = _figure(statistics.fmean(values), statistics.stdev(values) if values[1:] else None)
        text += f" (n={len(values)})" if len(values) < len(chosen) else ""
    else:
        text = "failed" if any(result.error for result in chosen) else _MISSING
    text += f" [{_figure(*cell.published)}]" if cell.published else ""
    return text + (" †" if cell.settings["note"] else "")


def _figure(mean: float, std: float | None) -> str:
    return f"{mean:.2f}" if std is None else f"{mean:.2f} ± {std:.2f}"


def _notes(results: Sequence[Result]) -> list[str]:
    cells = [result.run.cell for result in results]
    shown = (metrics.title(r.metric).lower() + " (%)" * r.run.cell.percent for r in results)
    seeds = len({result.run.settings["seed"] for result in results})
    spread = f"mean ± sample standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    notes = [f"Each cell gives {' or '.join(dict.fromkeys(shown))}, {spread}."]
    if any(cell.published for cell in cells):
        notes.append("In square brackets: the published figure.")
    notes += [f"† {c.settings['note']}" for c in cells if c.settings["note"]]
    notes += [
        f"Chosen on noisy validation labels for {r.run.cell.label}: {spell(r.run.choice)}."
        for r in results
        if r.run.choice and r.chosen and r.summary
    ]
    runs = {result.run.folder: result for result in results}.values()
    if pending := sum(result.status == "pending" for result in runs):
        notes.append(f"{pending} of {len(runs)} runs have yet to finish, so this may change.")
    notes += [f"Failed: {result.run}. {result.error}" for result in runs if result.error]
    notes += [
        f"Some runs have no {r.metric}; does the data have that split?"
        for r in results
        if r.summary and r.metric not in r.summary
    ]
    return list(dict.fromkeys(notes))
