"""What the runs of a sweep have come to so far, and which grid setting wins each cell."""

import dataclasses
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from jaxnoise import files
from jaxnoise.reports.metrics import main_accuracy
from jaxnoise.sweeps.folder import SweepFolder
from jaxnoise.sweeps.runs import Run, spell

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
        return "finished" if self.summary else "failed" if self.error else "pending"


def read(runs: Sequence[Run], folder: SweepFolder) -> list[Result]:
    """Returns a result per run, whichever machine trained it."""
    summaries = [folder.of(run).summary() or {} for run in runs]
    accuracy, results = main_accuracy(summaries), []
    for run, summary in zip(runs, summaries, strict=True):
        metric = accuracy if run.cell.metric == "test_accuracy" else run.cell.metric
        results.append(Result(run, summary, metric, "" if summary else folder.error(run)))
    return [result for cell in by_cell(results).values() for result in _choose(cell)]


def _choose(cell: Sequence[Result]) -> list[Result]:
    """Marks the setting with the best mean accuracy on the held-out noisy labels.

    A setting that lacks seeds loses to one that has them, so that no lucky seed wins alone.
    """

    def merit(setting: list[Result]) -> tuple[int, float]:
        scores = [
            result.summary[_VALIDATION] for result in setting if _VALIDATION in result.summary
        ]
        return len(scores), statistics.fmean(scores or [0])

    settings = _grouped(cell, lambda result: spell(result.run.choice))
    best = max(settings, key=lambda name: merit(settings[name]))
    return [dataclasses.replace(r, chosen=spell(r.run.choice) == best) for r in cell]


def by_cell(results: Iterable[Result]) -> dict[Any, list[Result]]:
    """Groups results by part, row and column."""
    return _grouped(results, lambda r: (r.run.cell.part, r.run.cell.row, r.run.cell.column))


def rows(results: Sequence[Result]) -> list[dict[str, Any]]:
    """Returns the lines of `results.csv`. What a run lacks is None."""
    metrics = ["test_accuracy", *(result.metric for result in results), _VALIDATION]
    metrics = list(dict.fromkeys([*metrics, "noise_rate", "memorized", "epoch"]))
    return [
        {
            **{key: result.run.settings[key] for key in ("loss", "noise", "seed")},
            **{metric: result.summary.get(metric) for metric in metrics},
            **result.run.choice,
            "chosen": result.chosen,
            "status": result.status,
            "error": result.error,
            **{label: getattr(result.run.cell, label) for label in ("part", "row", "column")},
            "run": result.run.folder,
        }
        for result in results
    ]


def to_csv(results: Sequence[Result]) -> str:
    lines = rows(results)
    return files.to_csv(list(lines[0]), (line.values() for line in lines))


def _grouped(results: Iterable[Result], key: Callable[[Result], Hashable]) -> dict[Any, Any]:
    groups: dict[Hashable, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups
