"""Writes a sweep's results, tables and page from whichever runs have finished."""

from collections.abc import Sequence

import jax

from jaxnoise import reports
from jaxnoise.reports import tables
from jaxnoise.sweeps import results, summary
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.runs import Run
from jaxnoise.training.progress import say


def gather(title: str, runs: Sequence[Run], folder: SweepFolder) -> list[results.Result]:
    """Fills the folder, prints the table and returns the results."""
    if jax.process_index() != 0:
        return results.read(runs, folder)
    with folder.gathering():
        found = results.read(runs, folder)
        parts = summary.tabulate(title, found)
        folder.write("results.csv", results.to_csv(found))
        folder.write("table.md", "\n".join(map(tables.markdown, parts)))
        folder.write("table.tex", "\n".join(map(tables.latex, parts)))
        say("".join(f"\n{tables.plain(part)}" for part in parts))
        folder.write("report.html", _page(title, found, parts, folder))
    say(f"The sweep's results are in {folder.path}")
    return found


def _page(
    title: str, found: Sequence[results.Result], parts: Sequence[tables.Table], folder: SweepFolder
) -> str:
    folders = {result.run.folder: folder.of(result.run) for result in found}
    rows = [
        {**row, "report": (folders[row["run"]].path / "report.html").exists()}
        for row in results.rows(found)
    ]
    histories = {name: run.metrics() for name, run in folders.items()}
    return reports.sweep_page(rows, histories, title=title, tables=parts)
