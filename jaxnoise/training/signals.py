"""When to save or stop: on a signal or by the clock, at the same step in every process."""

import contextlib
import enum
import os
import signal
import sys
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxnoise import command, mesh
from jaxnoise.errors import Interrupted


class Action(enum.IntEnum):
    """What the loop must do next. A stronger action includes the weaker ones."""

    CONTINUE = 0
    SAVE = 1
    STOP = 2


class Signals:
    """While entered, turns SIGTERM, a hang-up and Ctrl-C into a request to stop.

    A second Ctrl-C does what it would have done outside.
    """

    def __init__(self, minutes_between_saves: float) -> None:
        self._interval = 60 * minutes_between_saves
        self._stop = False
        self._handlers: dict[int, Any] = {}
        self.saved()

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGTERM, signal.SIGINT]
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                numbers.append(signal.SIGHUP)  # `nohup` ignores it, and means the run to go on.
            for number in numbers:
                self._handlers[number] = signal.signal(number, self._receive) or signal.SIG_DFL
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._stop and error_type is None:  # It came after the last poll.
            raise Interrupted("Stopped. Run the same command again to resume.")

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
        if number == signal.SIGINT:
            signal.signal(number, self._handlers[number])
        self._stop = True
        # A step can take minutes. `print` is not safe in a handler, and the reader may have gone.
        with contextlib.suppress(OSError):
            if command.has_room(sys.__stderr__):
                os.write(2, b"\nSaving and stopping within two steps.\n")
