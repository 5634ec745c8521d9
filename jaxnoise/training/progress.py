"""What a run shows while it trains: a bar on a terminal, lines in a log, TensorBoard scalars."""

import sys
import time
from typing import Any

import jax
import tqdm
from tensorboardX import SummaryWriter

from jaxnoise.training.folder import RunFolder

_LEAST_GAP, _MOST_GAP = 1, 60  # Seconds between lines in a log.
_LEAST_STEPS = 100  # An epoch of this many steps gets its line however fast it was.


def say(line: str) -> None:
    """Prints a line once, however many processes there are."""
    if jax.process_index() == 0:
        tqdm.tqdm.write(line)
        sys.stdout.flush()


class Progress:
    """Reports steps and epochs. `epoch` is the number that had finished before this start."""

    def __init__(self, folder: RunFolder, step: int, steps: int, epoch: int) -> None:
        first = jax.process_index() == 0
        self._terminal = first and sys.stderr.isatty()
        self._bar = tqdm.tqdm(initial=step, total=steps, unit="step", disable=not self._terminal)
        # purge_step hides the epochs that a crashed run had logged past its checkpoint.
        board = str(folder.path / "tensorboard")
        self._board = SummaryWriter(board, purge_step=epoch + 1, write_to_disk=first)
        self._first_step, self._steps = step, steps
        self._started = self._last_line = time.monotonic()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        self._board.close()

    def step(self, step: int) -> None:
        self._bar.update()
        if step == self._first_step + 1:  # It has only begun: the time so far went on compiling.
            self._started = self._last_line = time.monotonic()
        if time.monotonic() - self._last_line > _MOST_GAP:
            self._log(f"step {step:,} of {self._steps:,}", step)

    def epoch(self, metrics: dict[str, Any], step: int) -> None:
        for name, value in metrics.items():
            self._board.add_scalar(name, value, metrics["epoch"])
        names = [name for name in metrics if name.startswith(("train_loss", "validation", "test"))]
        text = "  ".join(f"{name} {metrics[name]:.4f}" for name in names)
        self._bar.set_description_str(f"epoch {metrics['epoch']}  {text}", refresh=False)
        long = step >= _LEAST_STEPS * metrics["epoch"]
        if long or step == self._steps or time.monotonic() - self._last_line > _LEAST_GAP:
            self._log(f"epoch {metrics['epoch']}  {text}", step)

    def _log(self, text: str, step: int) -> None:
        self._last_line = time.monotonic()
        if not self._terminal:
            pace = (self._last_line - self._started) / (step - self._first_step)
            say(f"{text}  left {tqdm.tqdm.format_interval(pace * (self._steps - step))}")
