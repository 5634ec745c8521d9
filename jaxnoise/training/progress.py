"""What a run shows while it trains: a bar or lines in a log, TensorBoard, the user's callback."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import tqdm

from jaxnoise.command import Output, is_quiet
from jaxnoise.errors import gist
from jaxnoise.training.folder import RunFolder

# Takes metrics by name, and the number of steps done.
type Callback = Callable[[dict[str, Any], int], object]

_LEAST_GAP, _MOST_GAP = 1, 30  # Seconds between lines in a log.
_LEAST_STEPS = 100  # An epoch of this many steps gets its line however fast it was.


def say(line: str) -> None:
    """Prints a line once, however many processes there are."""
    if _speaks():
        with tqdm.tqdm.external_write_mode():
            Output(sys.stdout).write(line + "\n")


def _speaks() -> bool:
    return jax.process_index() == 0 and not is_quiet()


@contextlib.contextmanager
def _hiding(package: str) -> Iterator[None]:
    """Meanwhile, a package that has not been imported yet seems not to be installed."""
    sys.modules.setdefault(package, cast(Any, None))
    try:
        yield
    finally:
        if sys.modules[package] is None:
            del sys.modules[package]


class Board:
    """Writes scalars for TensorBoard, and gives up with one line if it cannot.

    tensorboardX's `SummaryWriter` writes in a thread, and blocks for ever once that has failed.
    """

    def __init__(self, directory: str, first_step: int) -> None:
        with _hiding("torch"):  # It would spend seconds on importing that, for a type hint.
            from tensorboardX.proto.event_pb2 import Event, SessionLog

        self._directory = directory
        self._writer: Any = None
        self._active = jax.process_index() == 0
        # This hides what a crashed run had logged past its checkpoint.
        start = Event(step=first_step, session_log=SessionLog(status=SessionLog.START))
        self._write([Event(file_version="brain.Event:2"), start])

    def add(self, metrics: dict[str, Any], step: int) -> None:
        from tensorboardX import summary
        from tensorboardX.proto.event_pb2 import Event

        scalars = (summary.scalar(name, value) for name, value in metrics.items())
        self._write(Event(step=step, summary=scalar) for scalar in scalars)

    def close(self) -> None:
        if self._writer is not None:
            with contextlib.suppress(Exception):  # Only a write that was reported can be left.
                self._writer.close()

    def _write(self, events: Iterable[Any]) -> None:
        from tensorboardX import record_writer

        if not self._active:
            return
        try:
            if self._writer is None:
                record_writer.directory_check(self._directory)
                name = f"events.out.tfevents.{time.time():.6f}"  # Files are read in this order.
                self._writer = record_writer.RecordWriter(f"{self._directory}/{name}")
            for event in events:
                event.wall_time = time.time()
                self._writer.write(event.SerializeToString())
            self._writer.flush()
        except Exception as error:  # A bucket's client has errors of its own.
            self._active = False
            say(f"Going on without TensorBoard, whose log cannot be written: {gist(error)}")


class RecentLoss:
    """The mean loss between two steps of an epoch, read a step late so that devices stay busy."""

    def __init__(self, totals: jax.Array, least_loss: float | None) -> None:
        self._before = np.array(totals, np.float64)  # Not 0 where a run resumes within an epoch.
        self._least_loss = least_loss
        self._unread: jax.Array | None = None

    def request(self, totals: jax.Array) -> None:
        # The next step donates `totals`. A copy on one device needs no other process to agree.
        with jax.set_mesh(None):
            self._unread = jnp.copy(totals.addressable_data(0))

    def read(self) -> dict[str, float]:
        """Returns the metrics up to the last request, once."""
        if self._unread is None:
            return {}
        totals, self._unread = np.array(self._unread, np.float64), None
        (loss, count), self._before = (totals - self._before).tolist(), totals
        metrics = {"recent_loss": loss / max(count, 1)}
        if self._least_loss:
            metrics["recent_excess_loss"] = metrics["recent_loss"] - self._least_loss
        return metrics


class Progress:
    """Reports steps and epochs. `epoch` is the number that had finished before this start.

    With `may_stop_early`, `steps` is only a limit, and so is the time left.
    """

    def __init__(
        self,
        folder: RunFolder | None,
        step: int,
        steps: int,
        epoch: int,
        may_stop_early: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._left = "left at most" if may_stop_early else "left"
        self._terminal = _speaks() and sys.stderr.isatty()
        self._bar = tqdm.tqdm(initial=step, total=steps, unit="step", disable=not self._terminal)
        self._directory = folder and folder.path / "tensorboard"
        self._by_epoch = Board(str(self._directory), epoch + 1) if folder else None
        self._by_step: Board | None = None  # Its own log, because a resume hides by one axis.
        self._callback = callback if jax.process_index() == 0 else None
        self._callback_failed = False
        self._first_step, self._steps = step, steps
        self._started = self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        for board in filter(None, [self._by_epoch, self._by_step]):
            board.close()

    def step(self, step: int) -> None:
        self._bar.update()
        if step == self._first_step + 1:  # It has only begun: the time so far went on compiling.
            self._started = self._last_line = time.monotonic()

    def is_silent(self) -> bool:
        """Returns whether it has shown no loss for long."""
        return time.monotonic() - self._last_line > _MOST_GAP

    def within_epoch(self, metrics: dict[str, float], step: int) -> None:
        if self._directory:
            self._by_step = self._by_step or Board(f"{self._directory}/steps", self._first_step + 1)
            self._by_step.add(metrics, step)
        self._call(metrics, step)
        name = "recent_excess_loss" if "recent_excess_loss" in metrics else "recent_loss"
        text = f"{name} {metrics[name]:.4f}"
        self._bar.set_postfix_str(text, refresh=False)
        self._log(f"step {step:,} of {self._steps:,}  {text}", step)

    def epoch(self, metrics: dict[str, Any], step: int) -> None:
        if self._by_epoch:
            self._by_epoch.add(metrics, metrics["epoch"])
        self._call(metrics, step)
        self._bar.set_postfix_str("", refresh=False)
        loss = "excess_loss" if "excess_loss" in metrics else "train_loss"
        names = [loss, *(name for name in metrics if name.startswith(("validation", "test")))]
        text = "  ".join(f"{name} {metrics[name]:.4f}" for name in names)
        self._bar.set_description_str(f"epoch {metrics['epoch']}  {text}", refresh=False)
        long = step >= _LEAST_STEPS * metrics["epoch"]
        if long or step == self._steps or time.monotonic() - self._last_line > _LEAST_GAP:
            self._log(f"epoch {metrics['epoch']}  {text}", step)

    def _call(self, metrics: dict[str, Any], step: int) -> None:
        """A logger's fault may pass, as a network's does, so it is called again."""
        if self._callback is None:
            return
        try:
            self._callback(dict(metrics), step)  # A copy: the original goes into checkpoints.
        except Exception as error:
            if not self._callback_failed:
                cause = f"{type(error).__name__}: {gist(error)}"
                say(f"Training goes on, though the callback failed at step {step:,}. {cause}")
            self._callback_failed = True

    def _log(self, text: str, step: int) -> None:
        self._last_line = time.monotonic()
        if not self._terminal:
            pace = (self._last_line - self._started) / (step - self._first_step)
            left = tqdm.tqdm.format_interval(pace * (self._steps - step))
            say(f"{text}  {self._left} {left}")
