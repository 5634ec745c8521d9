"""Lays out a sweep's results as tables: one per part, with the notes that say how to read it."""

import statistics
from collections.abc import Iterable, Sequence

from jaxnoise.config import DEFAULTS
from jaxnoise.reports import metrics
from jaxnoise.reports.markup import Entry, ResultsTable
from jaxnoise.sweeps import names
from jaxnoise.sweeps.plan import Cell, SweepPlan
from jaxnoise.sweeps.runs import describe
from jaxnoise.sweeps.selection import Result, group_by

# A row's label, and its entry in each column.
type Rows = dict[str, dict[str, Entry]]


def build(plan: SweepPlan, results: Sequence[Result], *, printed: bool) -> list[ResultsTable]:
    """Returns the tables, with labels as they were typed, or else as a paper prints them."""
    parts = group_by(results, lambda result: result.run.cell.part)
    return [_table(plan, part, its_results, printed) for part, its_results in parts.items()]


def _table(plan: SweepPlan, part: str, results: Sequence[Result], printed: bool) -> ResultsTable:
    name = plan.printed if printed else str
    copied = [cell for cell in plan.copied if cell.part == part]
    published: Rows = {}
    for cell in copied:
        if cell.published:
            entry = Entry(_mean_and_std(*cell.published), cell.published.mean)
            published.setdefault(cell.row, {})[cell.column] = entry
    trained: Rows = {}
    for (_, row, column), seeds in group_by(results, lambda r: r.run.cell.position).items():
        trained.setdefault(row, {})[column] = _entry([seed for seed in seeds if seed.chosen])

    all_rows = [*published.values(), *trained.values()]
    planned = [result.run.cell.column for result in results] + [cell.column for cell in copied]
    columns = list(dict.fromkeys(planned))
    _mark_best(all_rows, {result.run.cell.column: result.metric for result in results})

    def lines(rows: Rows) -> list[list[str | Entry]]:
        return [[name(row), *(rows[row].get(c, Entry("–")) for c in columns)] for row in rows]

    body = lines(trained)
    if published:
        body = [["Published"], *lines(published), ["Our runs"], *body]
    has_method = any(result.run.settings["method"] != DEFAULTS["method"] for result in results)
    header = ["Method" if has_method else "Loss", *map(name, columns)]
    title = name(plan.title)
    if part:
        title = f"{name(part)}. {title}" if printed else f"{title} ({part})"
    cells = [result.run.cell for result in results]
    notes = [
        _legend(results),
        *(_comparison(plan, cells) if published else []),
        *_marks(cells),
        *(_choices_by_row(plan, results) if printed else _choices(results)),
        *_warnings(results),
    ]
    return ResultsTable(title, header, body, list(dict.fromkeys(notes)))


def _entry(seeds: Sequence[Result]) -> Entry:
    cell = seeds[0].run.cell
    scale = 100 if cell.percent else 1
    values = [scale * seed.summary[seed.metric] for seed in seeds if seed.metric in seed.summary]
    mean = None
    if values:
        mean = statistics.fmean(values)
        text = _mean_and_std(mean, statistics.stdev(values) if len(values) > 1 else None)
        if len(values) < len(seeds):
            text += f" (n={len(values)})"
    elif any(seed.error for seed in seeds):
        text = "failed"
    else:
        text = "–"
    published = _mean_and_std(*cell.published) if cell.published else ""
    return Entry(text, mean, published, derived=bool(cell.settings["note"]))


def _mean_and_std(mean: float, std: float | None) -> str:
    return f"{mean:.2f}" if std is None else f"{mean:.2f} ± {std:.2f}"


def _mark_best(rows: Sequence[dict[str, Entry]], metric_by_column: dict[str, str]) -> None:
    """Marks each column's best mean, and any that prints the same. It takes two to compete."""
    for column, metric in metric_by_column.items():
        entries = [(row, row[column]) for row in rows if column in row]
        means = [round(entry.mean, 2) for _, entry in entries if entry.mean is not None]
        if len(means) < 2:
            continue
        best = min(means) if metric.endswith("_loss") or metric == "memorized" else max(means)
        for row, entry in entries:
            if entry.mean is not None and round(entry.mean, 2) == best:
                row[column] = entry._replace(best=True)


def _legend(results: Sequence[Result]) -> str:
    quantities = []
    for result in results:
        unit = " (%)" if result.run.cell.percent else ""
        quantities.append(metrics.title(result.metric).lower() + unit)
    seeds = len({result.run.settings["seed"] for result in results})
    spread = f"mean ± sample standard deviation over {seeds} seeds" if seeds > 1 else "one seed"
    return f"Each cell gives {' or '.join(dict.fromkeys(quantities))}, {spread}."


def _comparison(plan: SweepPlan, cells: Sequence[Cell]) -> list[str]:
    """Returns the notes on how our runs stand to the rows that are copied from the paper."""
    added_to = {(cell.part, cell.column) for cell in cells}
    models = {(c.part, c.column): c for c in reversed(plan.protocol)}
    own_losses = _listing(plan.printed(models[key].row) for key in models if key in added_to)
    departures = {key: value for cell in cells for key, value in cell.departures.items()}
    but = f", except for {describe(departures)}" if departures else ""
    return [
        "Published rows are copied from the paper, and were not trained here.",
        f"Our runs have the paper's training settings for {own_losses}{but}.",
    ]


def _marks(cells: Sequence[Cell]) -> list[str]:
    notes = [f"† {cell.settings['note']}" for cell in cells if cell.settings["note"]]
    if any(cell.published for cell in cells):
        notes.insert(0, "In square brackets: the published figure.")
    return notes


def _winners(results: Sequence[Result]) -> list[Result]:
    return [r for r in results if r.chosen and r.summary and r.run.candidate]


def _choices(results: Sequence[Result]) -> list[str]:
    return [
        f"Chosen on noisy validation labels for {run.cell.label}: {describe(run.candidate)}."
        for run in (result.run for result in _winners(results))
    ]


def _choices_by_row(plan: SweepPlan, results: Sequence[Result]) -> list[str]:
    """Says the same as `_choices` in fewer lines, and under printed names."""

    def setting(result: Result) -> str:
        return ", ".join(
            names.in_full(value)
            if key in ("loss", "method")
            else f"{key.removeprefix('optimizer.').replace('_', ' ')} = {value}"
            for key, value in result.run.candidate.items()
        )

    notes = []
    for row, winners in group_by(_winners(results), lambda result: result.run.cell.row).items():
        choices = [
            f"{choice} for {_listing(plan.printed(result.run.cell.column) for result in where)}"
            for choice, where in group_by(winners, setting).items()
        ]
        notes.append(
            f"{plan.printed(row)} is tuned on noisy validation labels: {'; '.join(choices)}."
        )
    return notes


def _listing(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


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
    return notes
