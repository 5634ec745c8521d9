"""A sweep's results so far: which grid setting wins each cell, and the files that show them."""

import dataclasses
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax

from jaxnoise import files, reports
from jaxnoise.reports import figures, markup, metrics
from jaxnoise.reports.markup import ResultsTable
from jaxnoise.sweeps.runs import Run, describe
from jaxnoise.sweeps.training import SweepFolder
from jaxnoise.training.progress import say

_VALIDATION = "validation_accuracy"


@dataclasses.dataclass(frozen=True)
class Result:
    """A run's state.

    Attributes:
      run: The run.
      summary: Its `summary.json`; empty until it has finished.
      metric: The key of `summary` that its cell shows.
      error: Why it failed, if it did.
      chosen: False if another grid setting did better on validation labels.
    """

    run: Run
    summary: Mapping[str, Any]
    metric: str
    error: str = ""
    chosen: bool = True

    @property
    def status(self) -> str:
        if self.summary:
            return "finished"
        return "failed" if self.error else "pending"


def write(
    title: str, runs: Sequence[Run], folder: SweepFolder, figure: figures.Drawing | None = None
) -> list[dict[str, Any]]:
    """Writes the tables and the page from the runs that have finished, on whichever machine.

    Returns:
      The lines of `results.csv`.
    """
    if jax.process_index() != 0:
        return _csv_rows(_read(runs, folder))
    with folder.lock():
        results = _read(runs, folder)
        rows = _csv_rows(results)
        tables = _tables(title, results)
        folder.write("results.csv", files.to_csv(list(rows[0]), (row.values() for row in rows)))
        folder.write("table.md", "\n".join(markup.markdown(table) for table in tables))
        folder.write("table.tex", "\n".join(markup.latex(table) for table in tables))
        say("".join(f"\n{markup.terminal(table)}" for table in tables))

        run_folders = {run.folder: folder.run_folder(run) for run in runs}
        histories = {name: run.metrics() for name, run in run_folders.items()}
        has_page = {name: (run.path / "report.html").exists() for name, run in run_folders.items()}
        page_rows = [{**row, "report": has_page[row["run"]]} for row in rows]
        page = reports.sweep_page(page_rows, histories, title=title, tables=tables)
        folder.write("report.html", page)
        if figure and (pdf := figure.draw(figures.series(rows, folder.path))):
            folder.write("figure.pdf", pdf)
            say(f"The figure is {folder.path / 'figure.pdf'}")
        elif figure:
            folder.remove("figure.pdf")  # It would show other runs than the tables do.
    say(f"The sweep's results are in {folder.path}")
    return rows


def _read(runs: Sequence[Run], folder: SweepFolder) -> list[Result]:
    summaries = [folder.run_folder(run).summary() or {} for run in runs]
    accuracy = metrics.main_accuracy(summaries)
    results = []
    for run, summary in zip(runs, summaries, strict=True):
        metric = accuracy if run.cell.metric == "test_accuracy" else run.cell.metric
        error = "" if summary else folder.error(run)
        results.append(Result(run, summary, metric, error))
    cells = _group_by(results, lambda result: result.run.cell.position)
    return [result for cell in cells.values() for result in _mark_best(cell)]


def _mark_best(cell: Sequence[Result]) -> list[Result]:
    """Marks the grid setting with the best mean accuracy on the held-out noisy labels.

    A setting that lacks seeds loses to one that has them, so that no lucky seed wins alone.
    """

    def rank(seeds: list[Result]) -> tuple[int, float, float]:
        scores = [seed.summary[_VALIDATION] for seed in seeds if _VALIDATION in seed.summary]
        # Free text is hardly ever given whole, so a language run's tokens break ties.
        tokens = sum(seed.summary.get("validation_token_accuracy", 0) for seed in seeds)
        return len(scores), statistics.fmean(scores or [0]), tokens

    settings = _group_by(cell, lambda result: describe(result.run.grid_point))
    best = max(settings.values(), key=rank)[0].run.grid_point
    return [dataclasses.replace(result, chosen=result.run.grid_point == best) for result in cell]


def _csv_rows(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Returns a row per run. What a run lacks is None."""
    shown = dict.fromkeys(result.metric for result in results)
    keys = ["test_accuracy", *shown, _VALIDATION, "noise_rate", "memorized", "epoch"]
    return [
        {
            **{key: result.run.settings[key] for key in ("loss", "noise", "seed")},
            **{key: result.summary.get(key) for key in keys},
            **result.run.grid_point,
            "chosen": result.chosen,
            "status": result.status,
            "error": result.error,
            "part": result.run.cell.part,
            "row": result.run.cell.row,
            "column": result.run.cell.column,
            "run": result.run.folder,
        }
        for result in results
    ]


def _tables(title: str, results: Sequence[Result]) -> list[ResultsTable]:
    """Returns a table per part. The last one carries the notes."""
    parts: dict[str, dict[str, dict[str, str]]] = {}
    cells = _group_by(results, lambda result: result.run.cell.position)
    for (part, row, column), cell in cells.items():
        parts.setdefault(part, {}).setdefault(row, {})[column] = _cell_text(cell)

    tables = []
    for part, rows in parts.items():
        columns = list(dict.fromkeys(column for texts in rows.values() for column in texts))
        body = [[row, *(texts.get(name, "") for name in columns)] for row, texts in rows.items()]
        heading = f"{title} ({part})" if part else title
        tables.append(ResultsTable(heading, ["Loss", *columns], body))
    tables[-1] = tables[-1]._replace(notes=[*_legend(results), *_warnings(results)])
    return tables


def _cell_text(results: Sequence[Result]) -> str:
    """Returns text such as `64.10 ± 0.30 (n=2) [64.25 ± 0.41] †`."""
    seeds = [result for result in results if result.chosen]
    cell = seeds[0].run.cell
    scale = 100 if cell.percent else 1
    values = [scale * seed.summary[seed.metric] for seed in seeds if seed.metric in seed.summary]
    if values:
        std = statistics.stdev(values) if len(values) > 1 else None
        text = _mean_and_std(statistics.fmean(values), std)
        if len(values) < len(seeds):
            text += f" (n={len(values)})"
    elif any(seed.error for seed in seeds):
        text = "failed"
    else:
        text = "–"
    if cell.published:
        text += f" [{_mean_and_std(*cell.published)}]"
    if cell.settings["note"]:
        text += " †"
    return text


def _mean_and_std(mean: float, std: float | None) -> str:
    return f"{mean:.2f}" if std is None else f"{mean:.2f} ± {std:.2f}"


def _legend(results: Sequence[Result]) -> list[str]:
    """Returns the notes that say how to read the cells."""
    quantities = []
    for result in results:
        unit = " (%)" if result.run.cell.percent else ""
        quantities.append(metrics.title(result.metric).lower() + unit)
    seeds = len({result.run.settings["seed"] for result in results})
    spread = f"mean ± sample standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    notes = [f"Each cell gives {' or '.join(dict.fromkeys(quantities))}, {spread}."]

    cells = [result.run.cell for result in results]
    if any(cell.published for cell in cells):
        notes.append("In square brackets: the published figure.")
    notes += [f"† {cell.settings['note']}" for cell in cells if cell.settings["note"]]
    winners = [result.run for result in results if result.chosen and result.summary]
    notes += [
        f"Chosen on noisy validation labels for {run.cell.label}: {describe(run.grid_point)}."
        for run in winners
        if run.grid_point
    ]
    return list(dict.fromkeys(notes))


def _warnings(results: Sequence[Result]) -> list[str]:
    """Returns the notes on what the table lacks."""
    notes = []
    runs = {result.run.folder: result for result in results}.values()
    if pending := sum(result.status == "pending" for result in runs):
        notes.append(f"{pending} of {len(runs)} runs have yet to finish, so this may change.")
    notes += [f"Failed: {result.run}. {result.error}" for result in runs if result.error]
    notes += [
        f"Some runs have no {result.metric}; does the data have that split?"
        for result in results
        if result.summary and result.metric not in result.summary
    ]
    return list(dict.fromkeys(notes))


def _group_by[K: Hashable](
    results: Iterable[Result], key: Callable[[Result], K]
) -> dict[K, list[Result]]:
    groups: dict[K, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups
