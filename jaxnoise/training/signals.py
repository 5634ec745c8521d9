"""When to save or stop: on a signal or by the clock, at the same step in every process."""

import contextlib
import enum
import os
import signal
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnoise import mesh


class Action(enum.IntEnum):
    """What the loop must do next. A stronger action includes the weaker ones."""

    CONTINUE = 0
    SAVE = 1
    STOP = 2


class Signals:
    """While entered, turns SIGTERM and Ctrl-C into a request to stop. A second Ctrl-C aborts."""

    def __init__(self, minutes_between_saves: float) -> None:
        self._interval = 60 * minutes_between_saves
        self._stop = False
        self._handlers: dict[signal.Signals, Any] = {}
        self.saved()

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._handlers[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def saved(self) -> None:
        """Restarts the clock."""
        self._next_save = time.monotonic() + self._interval

    def poll(self) -> int | jax.Array:
        """Returns the strongest `Action` of any process, without waiting for the others."""
        due = Action.SAVE if time.monotonic() >= self._next_save else Action.CONTINUE
        action = Action.STOP if self._stop else due
        if jax.process_count() == 1:
            return action
        votes = np.full(mesh.size() // jax.process_count(), action, np.int32)
        return jnp.max(mesh.shard_batch(votes))

    def _receive(self, number: int, _: object) -> None:
        if self._stop and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._stop = True
        # A step can take minutes. `print` is not safe in a handler, and the reader may have gone.
        with contextlib.suppress(OSError):
            os.write(2, b"\nSaving and stopping within two steps.\n")
