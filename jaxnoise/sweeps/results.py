"""The files that show a sweep's results so far."""

from collections.abc import Sequence
from typing import Any

import jax

from jaxnoise import files, reports
from jaxnoise.reports import figures, latex, markup
from jaxnoise.reports.sweep import manuscript_figure
from jaxnoise.sweeps import selection, tables
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.plan import SweepPlan
from jaxnoise.sweeps.runs import Run
from jaxnoise.sweeps.selection import Result
from jaxnoise.training.progress import say


def write(plan: SweepPlan, runs: Sequence[Run], folder: SweepFolder) -> list[dict[str, Any]]:
    """Writes the tables, the figure and the page from the runs that have finished, anywhere.

    Returns:
      The lines of `results.csv`.
    """
    if jax.process_index() != 0:
        return csv_rows(selection.read(runs, folder))
    with folder.lock():
        results = selection.read(runs, folder)
        rows = csv_rows(results)
        typed = tables.build(plan, results, printed=False)
        printed = tables.build(plan, results, printed=True)
        folder.write("results.csv", files.to_csv(list(rows[0]), (row.values() for row in rows)))
        folder.write("table.md", "\n".join(markup.markdown(table) for table in typed))
        folder.write("table.tex", latex.tables(printed))
        say("".join(f"\n{markup.terminal(table)}" for table in typed))

        run_folders = {result.run.folder: folder.run_folder(result.run) for result in results}
        histories = {name: run.metrics() for name, run in run_folders.items()}
        has_page = {name: (run.path / "report.html").exists() for name, run in run_folders.items()}
        page_rows = [{**row, "report": has_page[row["run"]]} for row in rows]
        page = reports.sweep_page(page_rows, histories, title=plan.title, tables=typed)
        folder.write("report.html", page)

        labels = ("part", "row", "column")
        named = [{**row, **{key: plan.printed(row[key]) for key in labels}} for row in rows]
        if plan.figure:
            pdf = plan.figure.draw(figures.series(named, folder.path))
        else:
            pdf = manuscript_figure(named, histories)
        if pdf:
            folder.write("figure.pdf", pdf)
            say(f"The figure is {folder.path / 'figure.pdf'}")
        else:
            folder.remove("figure.pdf")  # It would show other runs than the tables do.
    say(f"The sweep's results are in {folder.path}")
    return rows


def csv_rows(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Returns a row per run. What a run lacks is None."""
    shown = dict.fromkeys(result.metric for result in results)
    keys = ["test_accuracy", *shown, selection.MEASURE, "noise_rate", "memorized", "epoch"]
    tuned = dict.fromkeys(key for result in results for key in result.run.candidate)
    return [
        {
            **{key: result.run.settings[key] for key in ("loss", "noise", "seed")},
            **{key: result.summary.get(key) for key in keys},
            **{key: result.run.settings[key] for key in tuned},
            "chosen": result.chosen,
            "status": result.status,
            "error": result.error,
            "part": result.run.cell.part,
            "row": result.run.cell.row,
            "column": result.run.cell.column,
            "run": result.run.folder,
            "method": result.run.settings["method"],
            "stage": result.run.stage,
        }
        for result in results
    ]
