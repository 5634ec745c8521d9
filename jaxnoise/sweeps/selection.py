"""The state of each run of a sweep, and which of a cell's settings wins on validation labels."""

import dataclasses
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from jaxnoise.reports import metrics
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.runs import Run, describe

# Unlike a validation loss, this means the same under every loss and method.
MEASURE = "validation_accuracy"


@dataclasses.dataclass(frozen=True)
class Result:
    """A run's state.

    Attributes:
      run: The run.
      summary: Its `summary.json`; empty until it has finished.
      metric: The key of `summary` that its cell shows.
      error: Why it failed, if it did.
      chosen: Whether its cell shows it. A setting that lost on validation labels is not shown.
      waits: Whether it is a final run whose search has not ended, so that it may yet be replaced.
    """

    run: Run
    summary: Mapping[str, Any]
    metric: str
    error: str = ""
    chosen: bool = True
    waits: bool = False

    @property
    def status(self) -> str:
        if self.summary:
            return "finished"
        return "failed" if self.error else "pending"


def read(runs: Sequence[Run], folder: SweepFolder) -> list[Result]:
    """Returns the runs' states. Of a cell's final runs, only the leading setting's are there."""
    summaries = [folder.run_folder(run).summary() or {} for run in runs]
    accuracy = metrics.main_accuracy(summaries)
    results = []
    for run, summary in zip(runs, summaries, strict=True):
        metric = accuracy if run.cell.metric == "test_accuracy" else run.cell.metric
        error = "" if summary else folder.error(run)
        results.append(Result(run, summary, metric, error))
    cells = group_by(results, lambda result: result.run.cell.position)
    return [result for cell in cells.values() for result in _choose(cell)]


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _choose(cell: Sequence[Result]) -> list[Result]:
    contenders = [result for result in cell if result.run.stage != "final"]
    settings = group_by(contenders, lambda result: describe(result.run.candidate))
    best = max(settings.values(), key=_rank)[0].run.candidate
    finals = [r for r in cell if r.run.stage == "final" and r.run.candidate == best]
    if not finals:
        return [dataclasses.replace(r, chosen=r.run.candidate == best) for r in cell]

    statuses = {result.status for result in contenders}
    if statuses == {"failed"}:
        return contenders
    if "pending" in statuses:  # A final run may exist from another sweep, but it has not won.
        finals = [Result(result.run, {}, result.metric, waits=True) for result in finals]
    return [*(dataclasses.replace(result, chosen=False) for result in contenders), *finals]


def _rank(seeds: Sequence[Result]) -> tuple[int, float, float]:
    """A setting that lacks seeds loses to one that has them, so that no lucky seed wins alone."""
    scores = [seed.summary[MEASURE] for seed in seeds if MEASURE in seed.summary]
    # Free text is hardly ever given whole, so a language run's tokens break ties.
    tokens = sum(seed.summary.get("validation_token_accuracy", 0) for seed in seeds)
    return len(scores), statistics.fmean(scores or [0]), tokens
