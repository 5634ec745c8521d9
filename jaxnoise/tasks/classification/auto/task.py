"""The task that trains the fold networks until their held-out likelihood stops rising."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxnoise import audit, mesh
from jaxnoise.data import batching, splitting
from jaxnoise.data.dataset import Dataset
from jaxnoise.errors import UserError
from jaxnoise.mesh import Tree
from jaxnoise.tasks.classification.auto import ensemble
from jaxnoise.tasks.classification.auto.networks import (
    FOLDS,
    CrossFit,
    FoldNetworks,
    Member,
    bounded_loss,
)
from jaxnoise.tasks.classification.classifier import ClassifierSpec, Scaling
from jaxnoise.tasks.classification.inputs import InputPipeline
from jaxnoise.tasks.classification.objective import ClassificationObjective
from jaxnoise.tasks.classification.task import Classification
from jaxnoise.tasks.classification.verified import Verified
from jaxnoise.training.task import Results

MIN_EXAMPLES = 10

# The share of random labels that the loss allows for: at first, and at least.
_FIRST_UNIFORM, _LEAST_UNIFORM = 0.2, 0.1
_AVERAGE = 0.99
_MIN_STEPS_PER_EPOCH = 10
_VALIDATION_ROWS = 20_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class CrossValidation(Classification):
    """Classification in which every row trains four networks, and is held out from the fifth.

    Attributes:
      spec: The form of the inputs and of one network.
      scaling: The mean and deviation of the inputs.
      folds: Each row's fold.
      items: A number that the rows of one item share.
    """

    spec: ClassifierSpec
    scaling: Scaling
    folds: np.ndarray
    items: np.ndarray

    @classmethod
    def create(
        cls,
        dataset: Dataset,
        given: np.ndarray,
        spec: ClassifierSpec,
        pipeline: InputPipeline,
        config: ConfigDict,
        own: Callable | None = None,
        items: np.ndarray | None = None,
        verified: Verified | None = None,
    ) -> Self:
        """Returns the task for these labels.

        `own` builds a network in place of the spec's, and `items` replaces those that are found.
        """
        if len(given) < MIN_EXAMPLES:
            raise UserError(
                f"loss='auto' needs {MIN_EXAMPLES} training examples. Add some, or name a loss."
            )
        items, related = splitting.items(dataset) if items is None else (items, items)
        folds = splitting.folds(related, given, FOLDS, config.seed)
        if len(np.unique(folds)) < FOLDS:
            raise UserError("Too many rows are duplicates for auto to split them. Name a loss.")
        scaling = spec.scaling(dataset.train.inputs, config.data.mean, config.data.std)
        if dataset.fields is not None:  # A table's numbers come with a scale that outliers spare.
            scaling.std[: spec.numbers] = 1

        labels, trusted = (verified.over(given), verified.checked) if verified else (given, None)

        def build_model(key: jax.Array) -> FoldNetworks:
            networks = FoldNetworks(spec, key, restoring=False, own=own)
            networks.adapt(
                dataset.train.inputs, spec.scaling_for(networks.members, scaling), labels
            )
            return networks

        task = cls(
            build_model=build_model,
            method=CrossFit(bounded_loss(_FIRST_UNIFORM, dataset.num_classes), folds, trusted),
            dataset=dataset,
            given=given,
            train_rows=np.arange(len(given)),
            validation_rows=np.arange(0),
            pipeline=pipeline,
            seed=config.seed,
            verified=verified,
            spec=spec,
            scaling=scaling,
            folds=folds,
            items=items,
        )
        steps = task.size // pipeline.batch_size
        return dataclasses.replace(task, overrides=_schedule(config, steps))

    @functools.cached_property
    def objective(self) -> ClassificationObjective:
        # `CrossFit` trusts the checked labels itself, in every member that sees them.
        return dataclasses.replace(super().objective, trusted=None)

    @property
    def size(self) -> int:
        """The places in an epoch's batches. An epoch passes over a small data set several times."""
        return self._passes * self._steps_per_pass * self.pipeline.batch_size

    @property
    def _steps_per_pass(self) -> int:
        return math.ceil(len(self.given) / self.pipeline.batch_size)

    @property
    def _passes(self) -> int:
        return max(_MIN_STEPS_PER_EPOCH // self._steps_per_pass, 1)

    def epoch_rows(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        passes = range(epoch * self._passes, (epoch + 1) * self._passes)
        orders = (batching.shuffled(len(self.given), self.seed, number) for number in passes)
        batches = [batching.in_batches(order, self.pipeline.batch_size) for order in orders]
        rows, weights = zip(*batches, strict=True)
        return np.concatenate(rows), np.concatenate(weights)

    def evaluate(self, model: FoldNetworks, state: Tree) -> dict[str, float]:
        labels, logits = self._held_out_logits(model)
        smoothing = audit.Smoothing.fit(labels, logits)
        return self.fit_metrics(mesh.fetch(state["memory"]["predicted"])) | {
            "validation_accuracy": float(np.mean(logits.argmax(axis=1) == labels)),
            # Rounded, so that a gain too small to matter does not prolong the training.
            "validation_score": round(smoothing.log_likelihood, 4),
            "uniform_share": smoothing.uniform,
            **self.test_metrics(functools.partial(self.pipeline.predict, Member(model, 0))),
        }

    def next_epoch(self, state: Tree, metrics: dict[str, Any]) -> Tree:
        """Suits the loss to the noise that the held-out labels have shown."""
        uniform = max(metrics["uniform_share"], _LEAST_UNIFORM)
        loss = jax.tree.map(np.float32, bounded_loss(uniform, self.dataset.num_classes))
        return {**state, "method": mesh.place(loss)}

    def combine(self, model: FoldNetworks) -> ensemble.Fitted:
        """Returns the final model and the audit, from the trained networks."""
        smoothing = audit.Smoothing.fit(*self._held_out_logits(model))
        networks = ensemble.SmoothedNetworks(
            model, self.pipeline.for_inference(self.spec.input_shape), smoothing
        )
        inputs = self.dataset.train.inputs
        return ensemble.combine(
            networks,
            self.spec,
            self.scaling,
            inputs,
            self.given,
            self.folds,
            self.items,
            self.verified,
        )

    def finish(self, model: FoldNetworks, state: Tree) -> Results:
        return self.results_of(model, self.combine(model))

    def results_of(self, model: FoldNetworks, fitted: ensemble.Fitted) -> Results:
        final, issues, out_of_fold = fitted
        rows, predicted = self.train_rows, out_of_fold.most_likely()
        summary = {
            "validation_accuracy": float(np.mean(predicted == self.labels)),
            **self.test_metrics(final.predict),
            "auto": (reasons := _reasons(final)),
        }
        common = self.results(
            model, final.predict, [(rows, issues)], out_of_fold, (rows, predicted), summary
        )
        saved = {**common.files, final.FILE: final.to_npz()}
        return Results(common.summary, saved, [*reasons, *common.lines])

    @functools.cached_property
    def _validation_sample(self) -> np.ndarray:
        return ensemble.sample_rows(self.spec, self.given, self.folds, _VALIDATION_ROWS)

    def _held_out_logits(self, model: FoldNetworks) -> tuple[np.ndarray, np.ndarray]:
        """Returns a sample of the labels, and their logits from the members blind to them."""
        sample, pipeline = (
            self._validation_sample,
            self.pipeline.for_inference(self.spec.input_shape),
        )
        by_fold = [sample[self.folds[sample] == fold] for fold in range(FOLDS)]
        logits = [
            pipeline.outputs(Member(model, fold), self.dataset.train.inputs, rows)
            for fold, rows in enumerate(by_fold)
        ]
        if not all(np.isfinite(each).all() for each in logits):
            raise UserError(
                "The networks' held-out predictions are not finite. With another --workdir, use "
                "model.dtype=float32 or a lower optimizer.learning_rate."
            )
        return self.labels[np.concatenate(by_fold)], np.concatenate(logits)


def _schedule(config: ConfigDict, steps_per_epoch: int) -> dict[str, Any]:
    """Returns the settings that `auto` decides, where the config leaves them at 0.

    Small data gets up to 4,000 steps, and stops after 200 without a gain. Larger data gets up to
    30 epochs and waits for four; and very large data, whose epochs are long, gets fewer of both.
    """
    most_steps = np.clip(30 * steps_per_epoch, 4000, 50_000)
    patient_steps = np.clip(4 * steps_per_epoch, 200, 2000)
    return {
        "select": "validation",
        "epochs": config.epochs or max(int(most_steps // steps_per_epoch), 2),
        "patience": config.patience or math.ceil(patient_steps / steps_per_epoch),
        "optimizer.average": config.optimizer.average or _AVERAGE,
    }


def _reasons(final: ensemble.Ensemble) -> list[str]:
    weights = sorted(final.weights.items(), key=lambda pair: -pair[1])
    mixture = ", ".join(f"{kind} {weight:.0%}" for kind, weight in weights)
    return [
        f"Each label was judged by models that had not seen it, in {FOLDS} folds.",
        f"The final model mixes them as best predicts those labels: {mixture}.",
    ]
