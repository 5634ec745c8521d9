"""What the one step and the one loop need from a task."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import jax
import numpy as np
from flax import nnx

from jaxnoise.mesh import Tree

# Arrays with examples on the leading axis. `weight` is 1, or 0 for a row that fills a short batch.
Batch = dict[str, jax.Array]


class Objective(Protocol):
    """The part of a task that runs inside the step.

    It is a pytree and an argument of the step, so that new values of its leaves (a loss's
    hyperparameters, resident data, labels) need no new compilation. It never holds clean labels.
    """

    def count(self, batch: Batch) -> jax.Array:
        """Returns what the summed loss is divided by: the batch's examples, or its tokens."""

    def __call__(self, model: Any, batch: Batch, key: jax.Array) -> tuple[jax.Array, Tree]:
        """Returns the summed loss and any per-example outputs. `key` changes with each epoch."""

    def record(self, memory: Tree, batch: Batch, outputs: Tree) -> Tree:
        """Returns the task's running statistics with this batch's outputs added."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a finished task adds to the run folder.

    Attributes:
      summary: Entries of `summary.json`.
      files: Contents by path within the folder.
      lines: What the run prints last.
    """

    summary: dict[str, Any]
    files: Mapping[str, bytes | str]
    lines: list[str]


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
        """The number of training examples."""

    @property
    def fingerprint(self) -> str:
        """A digest of the training data, so that a run does not resume on changed data."""

    def initial_memory(self) -> Tree:
        """Returns the statistics that `Objective.record` starts from. They are checkpointed."""

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        """Yields this process's share of an epoch's batches, from its step `start` on."""

    def evaluate(self, model: Any, memory: Tree) -> dict[str, float]:
        """Returns an epoch's metrics.

        An epoch is chosen on `validation_score` if there is one, else `validation_accuracy`.
        """

    def finish(self, model: Any, memory: Tree) -> Outcome:
        """Returns the results for the chosen model."""
