"""What the one step and the one loop need from a task."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from flax import nnx

from jaxnoise.mesh import Tree

MAX_FEATURE_ROWS = 2000  # The most examples whose features a run saves for its report.

# Arrays with examples on the leading axis. `weight` is 1, or 0 for a row that fills a short batch.
type Arrays = dict[str, jax.Array]


class StepInfo(NamedTuple):
    """Where a step stands in its run.

    Attributes:
      key: A random key that is new in each step.
      epoch_key: One that is new in each epoch. Folded with an example's row, it gives draws that
        do not depend on the batch size.
      progress: The share of the run's steps that are done, from 0 to 1.
    """

    key: jax.Array
    epoch_key: jax.Array
    progress: jax.Array


class Objective(Protocol):
    """The part of a task that runs inside the step.

    It is a pytree and an argument of the step, so that new values of its leaves (a loss's
    hyperparameters, resident data, labels) need no new compilation. It never holds clean labels.
    """

    def init(self, weights: Tree) -> dict[str, Tree]:
        """Returns its state before the first step. Each entry becomes an item of the checkpoint."""

    def count(self, batch: Arrays) -> jax.Array:
        """Returns what the summed loss is divided by: the batch's examples, or its tokens."""

    def __call__(
        self, state: Tree, model: Any, batch: Arrays, info: StepInfo
    ) -> tuple[jax.Array, Tree]:
        """Returns the summed loss, and any per-example outputs that `update` needs."""

    def update(
        self, state: Tree, batch: Arrays, outputs: Tree, weights: Tree, info: StepInfo
    ) -> dict[str, Tree]:
        """Returns its next state. `weights` are those after the optimizer's step."""


@dataclasses.dataclass(frozen=True)
class Results:
    """What a finished task adds to the run folder.

    Attributes:
      summary: Entries of `summary.json`.
      files: Contents by path within the folder.
      lines: What the run prints last.
      export: Gives more files, in the first process. It may need much memory, so it is called
        only when the rest is written.
    """

    summary: dict[str, Any]
    files: Mapping[str, bytes | str]
    lines: list[str]
    export: Callable[[], Mapping[str, bytes]] | None = None


class Task(Protocol):
    """A model, its training data and the way to score it. Every process calls every method."""

    @property
    def model(self) -> nnx.Module:
        """The model before training."""

    @property
    def trainable(self) -> nnx.filterlib.Filter:
        """The parameters to train. The others are frozen, and are left out of checkpoints."""

    @property
    def objective(self) -> Objective: ...

    @property
    def size(self) -> int:
        """The number of examples in an epoch."""

    @property
    def fingerprint(self) -> dict[str, str]:
        """Its parts of the run's fingerprint: `data` as it is learnt, and `source` as read."""

    @property
    def least_loss(self) -> float | None:
        """What the loss would be if the model repeated every label with certainty, if known."""

    @property
    def overrides(self) -> Mapping[str, Any]:
        """The settings that the task decides for itself, by dotted key."""

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        """Yields this process's share of an epoch's batches, from its step `start` on."""

    def evaluate(self, model: Any, state: Tree) -> dict[str, float]:
        """Returns an epoch's metrics. `state` is the objective's.

        An epoch is chosen on `validation_score` if there is one, else `validation_accuracy`.
        """

    def next_epoch(self, state: Tree, metrics: dict[str, Any]) -> Tree:
        """Returns the objective's state for the next epoch, which may depend on these metrics."""

    def finish(self, model: Any, state: Tree) -> Results:
        """Returns the results for the chosen model."""
