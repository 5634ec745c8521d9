"""The classification task: its batches and its metrics."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxnoise import mesh
from jaxnoise.audit import Issues, Tally
from jaxnoise.data import batching
from jaxnoise.data.dataset import Dataset
from jaxnoise.losses import Loss
from jaxnoise.mesh import Tree
from jaxnoise.methods import Method
from jaxnoise.tasks.classification import outcome
from jaxnoise.tasks.classification.feed import Feed
from jaxnoise.tasks.classification.objective import ClassificationObjective
from jaxnoise.tasks.classification.standardized import Standardized
from jaxnoise.theory import Tolerance
from jaxnoise.training.task import Results

MAX_RESIDENT_BYTES = 2**31  # Larger arrays stay on the host, and go to the devices in batches.


class Plan(NamedTuple):
    """An audit of the training rows made before training, and what was decided from it."""

    issues: Issues
    reasons: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Classification:
    """Learns given labels, and scores the result against the data set's own.

    Attributes:
      build_model: Makes a new model from a key.
      method: The way to train, with the loss to minimize.
      dataset: The data. Its training labels count as clean, and reach metrics only.
      given: The possibly wrong label of each row of `dataset.train`.
      train_rows: The rows to learn from.
      validation_rows: The rows whose given labels are held out.
      feed: How inputs are batched and augmented.
      seed: Decides the initial weights and the order of examples.
      verdict: Whether the loss tolerates the noise behind `given`, if that is known.
      plan: What `loss='auto'` decided.
      select_on_loss: Whether epochs are compared by their loss on held-out given labels.
    """

    build_model: Callable[[jax.Array], Standardized]
    method: Method
    dataset: Dataset
    given: np.ndarray
    train_rows: np.ndarray
    validation_rows: np.ndarray
    feed: Feed
    seed: int
    verdict: Tolerance | None = None
    plan: Plan | None = None
    select_on_loss: bool = False
    trainable: nnx.filterlib.Filter = nnx.Param

    @functools.cached_property
    def model(self) -> Standardized:
        return self.build_model(jax.random.split(jax.random.key(self.seed))[1])

    @property
    def size(self) -> int:
        return len(self.train_rows)

    @functools.cached_property
    def objective(self) -> ClassificationObjective:
        inputs = self.dataset.train.inputs
        resident = isinstance(inputs, np.ndarray) and inputs.nbytes <= MAX_RESIDENT_BYTES
        return ClassificationObjective(
            self.method,
            inputs if resident else None,
            self.given,
            self.dataset.num_classes,
            self.feed.augmentation,
        )

    @property
    def fingerprint(self) -> str:
        dataset = self.dataset
        parts = [self.given, np.array([*dataset.class_names, str(dataset.digest)])]
        for split in (dataset.train, *dataset.tests.values()):
            parts += [split.ids.astype(np.int64), split.labels]
            if isinstance(split.inputs, np.ndarray) and dataset.digest is None:
                parts.append(split.inputs)
            elif split.names is not None and dataset.digest is None:  # Pictures, by their paths.
                parts.append(np.frombuffer(os.fsencode("\0".join(split.names)), np.uint8))
        return batching.fingerprint(*parts)

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        order = self.train_rows[batching.shuffled(self.size, self.seed, epoch)]
        whole = batching.in_batches(order, self.feed.batch_size)
        rows, weights = (mesh.local_share(part[start:]) for part in whole)
        columns: dict[str, Any] = {"row": rows, "weight": weights}
        if self.objective.inputs is None:
            columns["inputs"] = self.feed.read(self.dataset.train.inputs, rows, (self.seed, epoch))
        for values in zip(*columns.values(), strict=True):
            yield dict(zip(columns, values, strict=True))

    def evaluate(self, model: Any, state: Tree) -> dict[str, float]:
        metrics = self.fit_metrics(mesh.fetch(state["memory"]["predicted"])[self.train_rows])
        if len(rows := self.validation_rows):
            scores = [_scores(self.method.loss, *batch[1:]) for batch in self._logits(model, rows)]
            hits, loss = (np.concatenate(part) for part in zip(*scores, strict=True))
            metrics["validation_accuracy"] = float(hits.mean())
            if self.select_on_loss:
                metrics["validation_score"] = -float(loss.mean())
        for name, split in self.dataset.tests.items():
            predicted = self.feed.predict(model, split.inputs)
            metrics[f"{name}_accuracy"] = float(np.mean(predicted == split.labels))
        return metrics

    def fit_metrics(self, predicted: np.ndarray) -> dict[str, float]:
        """Returns how many given labels the predictions repeat: of all, right and wrong ones."""
        given = self.given[self.train_rows]
        repeated, wrong = predicted == given, given != self.dataset.train.labels[self.train_rows]
        metrics = {"train_accuracy": float(repeated.mean())}
        if wrong.any():
            metrics["memorized"] = float(repeated[wrong].mean())
        if wrong.any() and not wrong.all():
            metrics["fitted"] = float(repeated[~wrong].mean())
        return metrics

    def finish(self, model: Any, state: Tree) -> Results:
        return outcome.describe(
            self, model, mesh.fetch(state["memory"]["tally"]).take(self.train_rows)
        )

    def tally(self, model: Any, rows: np.ndarray, earlier: Tally | None = None) -> Tally:
        """Returns the model's predictions for some rows, or their geometric mean with `earlier`."""
        width = Tally.empty(len(self.given), self.dataset.num_classes).sums.shape[1]
        parts = [
            jax.device_get(_compress(logits, labels, earlier and earlier.take(batch), width))
            for batch, logits, labels in self._logits(model, rows)
        ]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def _logits(self, model: Any, rows: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the rows, logits and given labels of each batch."""
        batches = np.split(rows, range(self.feed.batch_size, len(rows), self.feed.batch_size))
        outputs = self.feed.apply(model, self.dataset.train.inputs, rows)
        for batch, logits in zip(batches, outputs, strict=True):
            yield batch, logits, self.given[batch]


@jax.jit
def _scores(loss: Loss, logits: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    return logits.argmax(axis=-1) == labels, loss(logits, labels)


@functools.partial(jax.jit, static_argnames="width")
def _compress(logits: jax.Array, labels: jax.Array, earlier: Tally | None, width: int) -> Tally:
    (size, num_classes), rows = logits.shape, jnp.arange(len(logits))
    if earlier is not None:
        logits = (logits + jnp.log(earlier.mean(rows, num_classes) + 1e-12)) / 2
    return Tally.empty(size, num_classes, width).add(rows, labels, jax.nn.softmax(logits))
