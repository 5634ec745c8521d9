"""The fold models of every kind, mixed by out-of-fold likelihood: the audit and the final model."""

import dataclasses
import functools
import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, Self

import jax
import numpy as np

from jaxnoise import audit, files
from jaxnoise.data.dataset import take
from jaxnoise.data.splitting import fixed_sample
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification import label_issues
from jaxnoise.tasks.classification.auto.linear import FoldRegressions
from jaxnoise.tasks.classification.auto.networks import FOLDS, FoldNetworks, Member
from jaxnoise.tasks.classification.auto.trees import FoldTrees
from jaxnoise.tasks.classification.classifier import ClassifierSpec, Scaling
from jaxnoise.tasks.classification.inputs import InputPipeline, Inputs
from jaxnoise.tasks.classification.verified import Verified

NETWORKS = "networks"
MAX_FITTED_ROWS = 100_000  # The networks alone learn from more.

_KINDS: dict[str, Any] = {"logistic regression": FoldRegressions, "boosted trees": FoldTrees}
_MAX_CELLS = 2**24  # Of an array of rows × classes, or four times that of rows × inputs.
_MAX_CHUNK = 2**14
_ROWS_PER_CLASS = 100
_MIN_WEIGHT = 0.01


class FoldModels(Protocol):
    """The five models of one kind."""

    def __call__(self, inputs: Any, members: list[int]) -> np.ndarray:
        """Returns `[N, K]` probabilities of the given label: the mean over these members."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns what the run folder must keep of them."""


@dataclasses.dataclass(frozen=True)
class SmoothedNetworks:
    """The `FoldModels` of the networks. Their weights are in the run's checkpoint."""

    networks: FoldNetworks
    pipeline: InputPipeline
    smoothing: audit.Smoothing
    mesh: Any = dataclasses.field(default_factory=jax.sharding.get_mesh)

    def __call__(self, inputs: Inputs, members: list[int]) -> np.ndarray:
        with jax.set_mesh(self.mesh):
            if len(members) == 1:
                return self.smoothing(
                    self.pipeline.outputs(Member(self.networks, *members), inputs)
                )
            batches = self.pipeline.apply(self.networks, inputs)
            return np.concatenate([self.smoothing(each[:, members]).mean(1) for each in batches])

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"smoothing": np.array(self.smoothing)}


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """The model that `auto` makes: a weighted mean of all fold models, with the noise undone.

    Attributes:
      models: The fold models of each kind.
      weights: The weight of each kind. They sum to 1.
      calibration: From probabilities of the given label to those of the true class.
      spec: The form of its inputs.
    """

    FILE = "ensemble.npz"

    models: dict[str, FoldModels]
    weights: dict[str, float]
    calibration: audit.Calibration
    spec: ClassifierSpec

    def predict_proba(self, inputs: Inputs) -> np.ndarray:
        """Returns `[N, K]` calibrated probabilities of the true class."""
        return np.concatenate(list(self._calibrated(inputs)))

    def predict(self, inputs: Inputs) -> np.ndarray:
        """Returns the likeliest class of each input; close calls go to the rarer class."""
        return np.concatenate([self.calibration.choose(p) for p in self._calibrated(inputs)])

    def _calibrated(self, inputs: Inputs) -> Iterator[np.ndarray]:
        if not self.spec.streamed:
            inputs, shape = np.asarray(inputs), self.spec.input_shape
            if inputs.shape[1:] != shape or not len(inputs) or not np.isfinite(inputs).all():
                raise UserError(
                    f"Give one or more inputs of shape {shape}, without NaN or infinity."
                )
        for rows in _chunks(np.arange(len(inputs)), len(self.calibration.shares)):
            mixed = _mix(self.models, self.weights, take(inputs, rows), list(range(FOLDS)))
            yield self.calibration(mixed)

    def to_npz(self) -> bytes:
        header = {"weights": self.weights, "calibration": self.calibration.to_dict()}
        arrays = {
            f"{kind}/{name}": array
            for kind, models in self.models.items()
            for name, array in models.to_arrays().items()
        }
        return files.to_npz(header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def from_npz(
        cls, spec: ClassifierSpec, networks: FoldNetworks, pipeline: InputPipeline, content: bytes
    ) -> Self:
        saved = np.load(io.BytesIO(content), allow_pickle=False)
        header = json.loads(saved["header"].tobytes())
        models: dict[str, FoldModels] = {}
        for kind in header["weights"]:
            names = [name for name in saved if name.startswith(f"{kind}/")]
            arrays = {name.partition("/")[2]: saved[name] for name in names}
            if kind == NETWORKS:
                smoothing = audit.Smoothing(*arrays["smoothing"].tolist())
                models[kind] = SmoothedNetworks(networks, pipeline, smoothing)
            else:
                models[kind] = _KINDS[kind].from_arrays(spec, arrays)
        calibration = audit.Calibration.from_dict(header["calibration"])
        return cls(models, header["weights"], calibration, spec)


class Fitted(NamedTuple):
    """What `auto` makes of a training set.

    Attributes:
      model: Predicts for new inputs.
      issues: The audit of each training label.
      out_of_fold: Each row's probabilities of the given label, from the models blind to it.
    """

    model: Ensemble
    issues: audit.Issues
    out_of_fold: audit.Tally


def combine(
    networks: SmoothedNetworks,
    spec: ClassifierSpec,
    scaling: Scaling,
    inputs: Inputs,
    given: np.ndarray,
    folds: np.ndarray,
    items: np.ndarray,
    verified: Verified | None,
) -> Fitted:
    """Fits the other kinds of model beside the networks, mixes all, and audits the labels."""
    labels = verified.over(given) if verified else given
    num_classes = len(spec.class_names)
    models: dict[str, FoldModels] = {NETWORKS: networks}
    rows = sample_rows(spec, labels, folds, MAX_FITTED_ROWS)
    for kind, fold_models in _KINDS.items():
        if fold_models.suits(spec, labels[rows], folds[rows]):
            models[kind] = fold_models.fit(
                spec, take(inputs, rows), labels[rows], folds[rows], scaling
            )
    weights = _weights(models, take(inputs, rows), labels[rows], folds[rows])
    models = {kind: models[kind] for kind in weights}

    def out_of_fold() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for fold in range(FOLDS):
            for rows in _chunks(np.flatnonzero(folds == fold), num_classes):
                yield rows, _mix(models, weights, take(inputs, rows), [fold])

    tally = label_issues.gather(out_of_fold(), given, num_classes)
    find_issues = functools.partial(
        audit.find_issues, predictions=tally, items=items, num_classes=num_classes, cautious=True
    )
    issues = find_issues(given, verified=verified.labels if verified else None)
    if verified:  # The noise to undo is what the models have learnt, which is less.
        issues = dataclasses.replace(issues, calibration=find_issues(labels).calibration)
    return Fitted(Ensemble(models, weights, issues.calibration, spec), issues, tally)


def sample_rows(
    spec: ClassifierSpec, labels: np.ndarray, folds: np.ndarray, count: int
) -> np.ndarray:
    """Returns about `count` rows, or fewer if they are wide, with some of every fold and class."""
    num_classes = len(spec.class_names)
    count = min(count, _MAX_CELLS // num_classes, 4 * _MAX_CELLS // spec.input_shape[-1])
    _, first_of_each_fold = np.unique(folds, return_index=True)
    by_class = np.argsort(labels, kind="stable")
    rank_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    first_of_each_class = by_class[rank_in_class < min(_ROWS_PER_CLASS, count // num_classes)]
    parts = fixed_sample(len(folds), count), first_of_each_fold, first_of_each_class
    return np.unique(np.concatenate(parts))


def _weights(
    models: dict[str, FoldModels], inputs: Inputs, labels: np.ndarray, folds: np.ndarray
) -> dict[str, float]:
    """Returns the mixture under which the labels are likeliest, less the kinds that add little."""
    if len(models) == 1:
        return dict.fromkeys(models, 1.0)
    p_label = np.empty((len(models), len(labels)))
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        for index, model in enumerate(models.values()):
            probabilities = model(take(inputs, rows), [fold])
            p_label[index, rows] = probabilities[np.arange(len(rows)), labels[rows]]
    weights = dict(zip(models, audit.mixture_weights(p_label).tolist(), strict=True))
    kept = {kind: weight for kind, weight in weights.items() if weight >= _MIN_WEIGHT}
    return {kind: weight / sum(kept.values()) for kind, weight in kept.items()}


def _mix(
    models: dict[str, FoldModels], weights: dict[str, float], inputs: Inputs, members: list[int]
) -> np.ndarray:
    return np.sum([weights[kind] * models[kind](inputs, members) for kind in weights], axis=0)


def _chunks(rows: np.ndarray, num_classes: int) -> list[np.ndarray]:
    size = min(_MAX_CHUNK, _MAX_CELLS // (FOLDS * num_classes))
    return np.split(rows, range(size, len(rows), size))
