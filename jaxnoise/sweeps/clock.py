"""How long a running sweep has left, from the pace of its epochs so far."""

import collections
import time
from collections.abc import Sequence
from typing import Any

from jaxnoise.sweeps.runs import Run
from jaxnoise.training.progress import say

_GAP = 60  # Seconds between the lines that a long run adds.
_USUAL_EPOCHS = 20  # For a run that picks its own number.


class Clock:
    """Counts down the runs. One of a shape not yet seen is taken to go at the average pace."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._epochs_left: collections.Counter[Any] = collections.Counter()
        for run in runs:
            self._epochs_left[run.shape] += _epochs(run)
        self._seconds: dict[Any, float] = collections.defaultdict(float)
        self._epochs_timed: collections.Counter[Any] = collections.Counter()
        self._last_epoch = self._last_line = time.monotonic()
        self._epoch = 0

    def left(self) -> str:
        """Returns a sentence, or nothing before the first epoch."""
        if not self._epochs_timed.total():
            return ""
        paces = {
            shape: self._seconds[shape] / count
            for shape, count in self._epochs_timed.items()
            if count
        }
        average = sum(self._seconds.values()) / self._epochs_timed.total()
        seconds = sum(n * paces.get(shape, average) for shape, n in self._epochs_left.items())
        return f"The sweep has about {duration(seconds)} left."

    def on_metrics(self, run: Run, metrics: dict[str, Any], step: int) -> None:
        """The callback of a run in training."""
        if "epoch" not in metrics:
            return
        # The first epoch that is seen includes compiling, and may follow those of an earlier start.
        is_later = self._epoch > 0 or _epochs(run) == 1
        self._advance(run, min(metrics["epoch"], _epochs(run)), timed=is_later)
        if time.monotonic() - self._last_line > _GAP and (line := self.left()):
            self._last_line = time.monotonic()
            say(line)

    def run_ended(self, run: Run, finished: bool) -> None:
        """Epochs that an early stop saved count as taking no time, as later runs may stop too."""
        self._advance(run, _epochs(run), timed=finished)
        self._epoch = 0

    def _advance(self, run: Run, epoch: int, timed: bool) -> None:
        now, epochs = time.monotonic(), epoch - self._epoch
        self._epochs_left[run.shape] -= epochs
        if timed:
            self._epochs_timed[run.shape] += epochs
            self._seconds[run.shape] += now - self._last_epoch
        self._epoch, self._last_epoch = epoch, now


def duration(seconds: float) -> str:
    """Returns a time to the precision of an estimate.

    >>> duration(42), duration(600), duration(9000), duration(400_000)
    ('42 s', '10 min', '2.5 h', '4.6 days')
    """
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} min"
    hours = seconds / 3600
    return f"{hours:.1f} h" if hours < 48 else f"{hours / 24:,.1f} days"


def _epochs(run: Run) -> int:
    return run.settings["epochs"] or _USUAL_EPOCHS
