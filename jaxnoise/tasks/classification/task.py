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

from jaxnoise import audit, files, mesh
from jaxnoise.audit import Issues, Tally
from jaxnoise.data import batching, splitting
from jaxnoise.data.dataset import Dataset
from jaxnoise.losses import Loss
from jaxnoise.mesh import Tree
from jaxnoise.methods import Method
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification import results
from jaxnoise.tasks.classification.classifier import Standardized
from jaxnoise.tasks.classification.inputs import InputPipeline
from jaxnoise.tasks.classification.label_issues import LabelIssues
from jaxnoise.tasks.classification.objective import ClassificationObjective
from jaxnoise.theory import Tolerance
from jaxnoise.training import fingerprint
from jaxnoise.training.task import MAX_FEATURE_ROWS, Results

MAX_RESIDENT_BYTES = 2**31  # Larger arrays stay on the host, and go to the devices in batches.
_UNDERFIT = 0.5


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
      pipeline: How inputs are batched and augmented.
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
    pipeline: InputPipeline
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
            self.pipeline.augmentation,
        )

    @property
    def fingerprint(self) -> dict[str, str]:
        dataset = self.dataset
        parts = [self.given, np.array([*dataset.class_names, str(dataset.digest)])]
        for split in (dataset.train, *dataset.tests.values()):
            parts += [split.ids.astype(np.int64), split.labels]
            if isinstance(split.inputs, np.ndarray) and dataset.digest is None:
                parts.append(split.inputs)
            elif split.names is not None and dataset.digest is None:  # Pictures, by their paths.
                parts.append(np.frombuffer(os.fsencode("\0".join(split.names)), np.uint8))
        return {"data": batching.fingerprint(*parts), **fingerprint.of_dataset(dataset)}

    @functools.cached_property
    def least_loss(self) -> float | None:
        if type(self.method) is not Method:  # Any other adds terms or weights of its own.
            return None
        return settings.least_loss(self.method.loss, self.dataset.num_classes)

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        order = self.train_rows[batching.shuffled(self.size, self.seed, epoch)]
        whole = batching.in_batches(order, self.pipeline.batch_size)
        rows, weights = (mesh.local_share(part[start:]) for part in whole)
        columns: dict[str, Any] = {"row": rows, "weight": weights}
        if self.objective.inputs is None:
            columns["inputs"] = self.pipeline.read(
                self.dataset.train.inputs, rows, (self.seed, epoch)
            )
        for values in zip(*columns.values(), strict=True):
            yield dict(zip(columns, values, strict=True))

    def evaluate(self, model: Any, state: Tree) -> dict[str, float]:
        metrics = self._fit_metrics(mesh.fetch(state["memory"]["predicted"])[self.train_rows])
        if len(rows := self.validation_rows):
            scores = [_scores(self.method.loss, *batch[1:]) for batch in self._logits(model, rows)]
            hits, loss = (np.concatenate(part) for part in zip(*scores, strict=True))
            metrics["validation_accuracy"] = float(hits.mean())
            if self.select_on_loss:
                metrics["validation_score"] = -float(loss.mean())
        for name, split in self.dataset.tests.items():
            predicted = self.pipeline.predict(model, split.inputs)
            metrics[f"{name}_accuracy"] = float(np.mean(predicted == split.labels))
        return metrics

    def finish(self, model: Any, state: Tree) -> Results:
        train, rows, held_out = self.dataset.train, self.train_rows, self.validation_rows
        tally = mesh.fetch(state["memory"]["tally"]).take(rows)
        issues, rate = self._audit(model, tally)
        summary: dict[str, Any] = {
            "noise_rate": float(np.mean(self.given != train.labels)),
            "estimated_noise_rate": rate,
            "flagged": int(issues.flagged.sum()),
            **self._fit_metrics(self.pipeline.predict(model, train.inputs, rows)),
            "train_size": self.size,
            "num_classes": self.dataset.num_classes,
        }
        # Where labels may be wrong in ways we do not know, repeating few of them can be right.
        known = "fitted" in summary or self.plan is None
        summary["underfit"] = known and summary.get("fitted", summary["train_accuracy"]) < _UNDERFIT
        if self.verdict is not None:
            summary.update(guaranteed=self.verdict.guaranteed, guarantee=self.verdict.reason)
        if self.plan is not None:
            summary["auto"] = list(self.plan.reasons)
        predicted = self.pipeline.predict(model, train.inputs, held_out)
        by_class = results.class_accuracies(
            predicted, self.given[held_out], self.dataset.class_names
        )
        saved: dict[str, bytes | str] = {
            **self.dataset.files,
            "evidence.npz": self._report_arrays(model),
            "label_issues.csv": issues.csv(),
            "audit.json": issues.json(rate, by_class),
        }
        if tally.classes is None:
            mean = np.asarray(tally.sums / tally.sums.sum(axis=1, keepdims=True))
            saved["predictions.npz"] = files.to_npz(ids=train.ids[rows], probabilities=mean)
        lines = results.closing_lines(summary, [] if self.dataset.tests else by_class)
        return Results(summary, saved, lines)

    def _fit_metrics(self, predicted: np.ndarray) -> dict[str, float]:
        rows = self.train_rows
        return results.fit_metrics(predicted, self.given[rows], self.dataset.train.labels[rows])

    def _audit(self, model: Any, tally: Tally) -> tuple[LabelIssues, float | None]:
        """Audits the training rows, then the held-out rows under the same estimate of the noise."""
        size, rows, held_out = self.dataset.num_classes, self.train_rows, self.validation_rows
        if self.plan is None:
            parts = [(rows, audit.find_issues(self.given[rows], tally, num_classes=size))]
        else:
            parts = [(rows, self.plan.issues)]
        noise = parts[0][1].noise
        if len(held_out):
            unseen = self.tally(model, held_out)
            issues = audit.find_issues(self.given[held_out], unseen, num_classes=size, noise=noise)
            parts.append((held_out, issues))
        suggested, score = np.empty_like(self.given), np.empty(len(self.given))
        for where, issues in parts:
            suggested[where], score[where] = issues.suggested, issues.score
        rate = noise.rate if noise.informative else None
        return LabelIssues(self.dataset, self.given, suggested, score), rate

    def _report_arrays(self, model: Any) -> bytes:
        dataset = self.dataset
        split = next(iter(dataset.tests.values()), None) or dataset.train.take(self.validation_rows)
        rows = splitting.fixed_sample(len(split), MAX_FEATURE_ROWS)
        features = np.concatenate(list(self.pipeline.apply(model, split.inputs, rows, "features")))
        return results.report_arrays(
            self.method.loss,
            dataset.class_names,
            features,
            split.labels[rows],
            dataset.train.labels,
            self.given,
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
        batches = np.split(
            rows, range(self.pipeline.batch_size, len(rows), self.pipeline.batch_size)
        )
        outputs = self.pipeline.apply(model, self.dataset.train.inputs, rows)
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
