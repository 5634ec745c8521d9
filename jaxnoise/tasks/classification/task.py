"""The classification task: its batches and its metrics."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxnoise import audit, files, mesh
from jaxnoise.data import batching, splitting
from jaxnoise.data.dataset import Dataset
from jaxnoise.mesh import Tree
from jaxnoise.methods import Method
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification import label_issues, results
from jaxnoise.tasks.classification.inputs import InputPipeline, softmax
from jaxnoise.tasks.classification.objective import ClassificationObjective
from jaxnoise.tasks.classification.verified import Verified
from jaxnoise.theory import Tolerance
from jaxnoise.training import fingerprint
from jaxnoise.training.task import MAX_FEATURE_ROWS, Results

MAX_RESIDENT_BYTES = 2**31  # Larger arrays stay on the host, and go to the devices in batches.
_UNDERFIT = 0.5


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
      verified: The labels that a person has checked, if any.
      pictures: The data before an encoder turned its pictures into vectors, if one did.
      overrides: The settings that the task decides for itself.
    """

    build_model: Callable[[jax.Array], Any]
    method: Method
    dataset: Dataset
    given: np.ndarray
    train_rows: np.ndarray
    validation_rows: np.ndarray
    pipeline: InputPipeline
    seed: int
    verdict: Tolerance | None = None
    verified: Verified | None = None
    pictures: Dataset | None = None
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    trainable: nnx.filterlib.Filter = nnx.Param

    @functools.cached_property
    def model(self) -> Any:
        return self.build_model(jax.random.split(jax.random.key(self.seed))[1])

    @property
    def size(self) -> int:
        return len(self.train_rows)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The labels to learn: the checked ones, and elsewhere the given ones."""
        return self.verified.over(self.given) if self.verified else self.given

    @functools.cached_property
    def objective(self) -> ClassificationObjective:
        inputs = self.dataset.train.inputs
        resident = isinstance(inputs, np.ndarray) and inputs.nbytes <= MAX_RESIDENT_BYTES
        return ClassificationObjective(
            self.method,
            inputs if resident else None,
            self.labels,
            self.dataset.num_classes,
            self.pipeline.augmentation,
            self.verified.checked if self.verified else None,
        )

    @property
    def fingerprint(self) -> dict[str, str]:
        # Vectors may round otherwise on another machine, so their pictures stand for them.
        dataset = self.pictures or self.dataset
        parts = [self.given, np.array([*dataset.class_names, str(dataset.digest)])]
        for split in (dataset.train, *dataset.tests.values()):
            parts += [split.ids.astype(np.int64), split.labels]
            if isinstance(split.inputs, np.ndarray) and dataset.digest is None:
                parts.append(split.inputs)
            elif split.names is not None and dataset.digest is None:  # Pictures, by their paths.
                parts.append(np.frombuffer(os.fsencode("\0".join(split.names)), np.uint8))
        digests = {"data": batching.fingerprint(*parts), **fingerprint.of_dataset(dataset)}
        if self.verified:  # They may come from a frame, which has no file to digest.
            digests["verified"] = batching.fingerprint(*self.verified)
        return digests

    @functools.cached_property
    def least_loss(self) -> float | None:
        if type(self.method) is not Method:  # Any other adds terms or weights of its own.
            return None
        return settings.least_loss(self.method.loss, self.dataset.num_classes)

    def epoch_rows(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[steps, batch]` rows of an epoch, and their weights."""
        order = self.train_rows[batching.shuffled(self.size, self.seed, epoch)]
        return batching.in_batches(order, self.pipeline.batch_size)

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        rows, weights = (mesh.local_share(part[start:]) for part in self.epoch_rows(epoch))
        columns: dict[str, Any] = {"row": rows, "weight": weights}
        if self.objective.inputs is None:
            columns["inputs"] = self.pipeline.read(
                self.dataset.train.inputs, rows, (self.seed, epoch)
            )
        for values in zip(*columns.values(), strict=True):
            yield dict(zip(columns, values, strict=True))

    def evaluate(self, model: Any, state: Tree) -> dict[str, float]:
        metrics = self.fit_metrics(mesh.fetch(state["memory"]["predicted"])[self.train_rows])
        if len(rows := self.validation_rows):
            predicted = self.pipeline.predict(model, self.dataset.train.inputs, rows)
            metrics["validation_accuracy"] = float(np.mean(predicted == self.labels[rows]))
        return metrics | self.test_metrics(functools.partial(self.pipeline.predict, model))

    def fit_metrics(self, predicted: np.ndarray) -> dict[str, float]:
        """Returns how many given labels of the training rows these predictions repeat."""
        rows = self.train_rows
        return results.fit_metrics(predicted, self.given[rows], self.dataset.train.labels[rows])

    def test_metrics(self, predict: Callable[[Any], np.ndarray]) -> dict[str, float]:
        return {
            f"{name}_accuracy": float(np.mean(predict(split.inputs) == split.labels))
            for name, split in self.dataset.tests.items()
        }

    def next_epoch(self, state: Tree, metrics: dict[str, Any]) -> Tree:
        return {**state, "method": mesh.place(self.method.next_epoch(state["method"]))}

    def finish(self, model: Any, state: Tree) -> Results:
        """Audits training rows by their mean prediction in training, and others by the model's."""
        inputs, rows, held_out = self.dataset.train.inputs, self.train_rows, self.validation_rows
        find_issues = functools.partial(
            audit.find_issues, num_classes=self.dataset.num_classes, cautious=True
        )
        # Finding the duplicates among pictures would read them all again.
        is_table = self.dataset.fields is not None and isinstance(inputs, np.ndarray)
        train = self.dataset.train
        items = splitting.items(self.dataset)[0] if is_table else train.ids
        own = self.method.predictions(state["method"])
        tally = mesh.fetch(state["memory"]["tally"]) if own is None else audit.Tally(own, None)
        tally = tally.take(rows)
        issues = find_issues(self.given[rows], tally, items=items[rows])
        audits, predicted = [(rows, issues)], np.zeros(0, int)
        if len(held_out):
            unseen, labels = self._tally(model, held_out), self.given[held_out]
            audits += [
                (held_out, find_issues(labels, unseen, items=items[held_out], noise=issues.noise))
            ]
            predicted = unseen.most_likely()
        if self.verified:  # The model has learnt them, so only the table can say which are random.
            joined, (checked, sample) = label_issues.join(audits), self.verified
            issues = audit.with_verified(joined, self.given, checked, items=items, sample=sample)
            audits = [(np.arange(len(self.given)), issues)]

        summary: dict[str, Any] = self.fit_metrics(self.pipeline.predict(model, inputs, rows))
        summary["underfit"] = summary.get("fitted", summary["train_accuracy"]) < _UNDERFIT
        if self.verdict is not None:
            summary.update(guaranteed=self.verdict.guaranteed, guarantee=self.verdict.reason)
        predict = functools.partial(self.pipeline.predict, model)
        return self.results(model, predict, audits, tally, (held_out, predicted), summary)

    def results(
        self,
        model: Any,
        predict: Callable[[Any], np.ndarray],
        audits: list[tuple[np.ndarray, audit.Issues]],
        tally: audit.Tally,
        held_out: tuple[np.ndarray, np.ndarray],
        summary: dict[str, Any],
    ) -> Results:
        """Returns what every classification run reports.

        Args:
          model: The trained network, whose features the report draws.
          predict: Gives the classes that the final model predicts for inputs.
          audits: Rows, and the audit of their labels. Together they cover every row.
          tally: The predictions by which the training rows were audited.
          held_out: Rows, and the classes predicted for them by a model that had not seen them.
          summary: This kind of run's own entries.
        """
        dataset, (rows, predicted) = self.dataset, held_out
        issues = label_issues.LabelIssues.of(self.pictures or dataset, self.given, audits)
        split, labels = None, self.labels[rows]
        if dataset.tests:
            split = "test" if "test" in dataset.tests else next(iter(dataset.tests))
            predicted, labels = predict(dataset.tests[split].inputs), dataset.tests[split].labels
        by_class = results.class_accuracies(predicted, labels, dataset.class_names)
        accuracies = {"per_class": by_class, "per_class_test": split}
        summary = {
            "noise_rate": float(np.mean(self.given != dataset.train.labels)),
            **issues.summary,
            "train_size": len(self.train_rows),
            "num_classes": dataset.num_classes,
            **summary,
        }
        saved = {**dataset.files, **issues.files(accuracies, self.verified)}
        saved["evidence.npz"] = self._report_arrays(model, rows)
        if tally.classes is None:
            mean = np.asarray(tally.sums / tally.sums.sum(axis=1, keepdims=True))
            ids = dataset.train.ids[self.train_rows]
            saved["predictions.npz"] = files.to_npz(ids=ids, probabilities=mean)
        lines = results.closing_lines(summary, [] if dataset.tests else by_class)
        return Results(summary, saved, lines)

    def _report_arrays(self, model: Any, held_out: np.ndarray) -> bytes:
        dataset = self.dataset
        split = next(iter(dataset.tests.values()), dataset.train)
        rows = np.arange(len(split)) if dataset.tests else held_out
        rows = rows[splitting.fixed_sample(len(rows), MAX_FEATURE_ROWS)]
        return results.report_arrays(
            self.method.loss,
            dataset.class_names,
            self.pipeline.outputs(model, split.inputs, rows, "features"),
            split.labels[rows],
            dataset.train.labels,
            self.given,
        )

    def _tally(self, model: Any, rows: np.ndarray) -> audit.Tally:
        size = self.pipeline.batch_size
        batches = np.split(np.arange(len(rows)), range(size, len(rows), size))
        logits = self.pipeline.apply(model, self.dataset.train.inputs, rows)
        predictions = zip(batches, map(softmax, logits), strict=True)
        return label_issues.gather(predictions, self.given[rows], self.dataset.num_classes)
