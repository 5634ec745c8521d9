"""Boosted trees per fold. They are the best kind of model for tables of rules and thresholds."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from jaxnoise.tasks.classification.auto.networks import FOLDS
from jaxnoise.tasks.classification.classifier import ClassifierSpec, Scaling

MAX_CLASSES = 50  # More need more rounds, each of which costs more.
MAX_CELLS = 10_000  # Of columns × classes, to which the time of a split is proportional.

_HISTOGRAM_CELLS = 2**15
_MAX_ROUNDS, _PATIENCE, _MIN_GAIN = 200, 10, 1e-4
_SETTINGS = {
    "objective": "multi:softprob",
    "multi_strategy": "multi_output_tree",  # One tree a round, not one per class.
    "eta": 0.2,
    "max_depth": 6,
    "subsample": 0.8,
    "colsample_bynode": 0.5,
    "min_child_weight": 0.1,
    "reg_lambda": 3,
    # The folds run side by side instead: OpenMP's threads spin on a busy machine, tenfold slower.
    "nthread": 1,
}


@dataclasses.dataclass(frozen=True)
class FoldTrees:
    """XGBoost models of a row's numbers and categories.

    A category is one column, its token. Tokens are in the order of their frequency.

    Attributes:
      spec: The form of the inputs.
      boosters: One per fold.
    """

    spec: ClassifierSpec
    boosters: list[Any]

    @staticmethod
    def suits(spec: ClassifierSpec, labels: np.ndarray, folds: np.ndarray) -> bool:
        columns = spec.numbers + spec.slots.categories
        num_classes = len(spec.class_names)
        return num_classes <= MAX_CLASSES and 0 < columns * num_classes <= MAX_CELLS

    @classmethod
    def fit(
        cls,
        spec: ClassifierSpec,
        inputs: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        scaling: Scaling,
    ) -> Self:
        """Grows all members a round at a time, while the out-of-fold likelihood rises."""
        x = _columns(inputs, spec)
        affordable = _HISTOGRAM_CELLS // (x.shape[1] * len(spec.class_names))
        bins = min(max(len(labels) // 32, 32), max(affordable, 16), 256)
        settings = _SETTINGS | {"num_class": len(spec.class_names), "max_bin": bins}
        members = [_member(x, labels, folds == fold, settings) for fold in range(FOLDS)]

        best, best_round = -np.inf, 0
        with ThreadPoolExecutor() as pool:
            for number in range(_MAX_ROUNDS):
                grown = [pool.submit(_grow, *member, number) for member in members]
                likelihood = sum(each.result() for each in grown) / len(labels)
                if likelihood > best + _MIN_GAIN:
                    best, best_round = likelihood, number
                elif number - best_round >= _PATIENCE:
                    break
        return cls(spec, [booster[: best_round + 1] for booster, _, _ in members])

    def __call__(self, inputs: np.ndarray, members: list[int]) -> np.ndarray:
        x = _columns(inputs, self.spec)
        with ThreadPoolExecutor() as pool:
            each = list(pool.map(lambda member: self.boosters[member].inplace_predict(x), members))
        return np.mean(each, axis=0)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Each booster is saved as the bytes of XGBoost's binary JSON, which holds no code."""
        saved = [np.frombuffer(booster.save_raw("ubj"), np.uint8) for booster in self.boosters]
        return {str(fold): array for fold, array in enumerate(saved)}

    @classmethod
    def from_arrays(cls, spec: ClassifierSpec, arrays: dict[str, np.ndarray]) -> Self:
        import xgboost

        saved = [bytearray(arrays[str(fold)].tobytes()) for fold in range(FOLDS)]
        return cls(
            spec,
            [xgboost.Booster({"nthread": 1}, model_file=raw) for raw in saved],
        )


def _member(
    x: np.ndarray, labels: np.ndarray, held_out: np.ndarray, settings: dict[str, Any]
) -> tuple[Any, Any, Any]:
    """Returns a booster of no trees, the rows that it learns from, and those that it does not."""
    import xgboost

    bins, seed = settings["max_bin"], int(held_out.argmax())
    seen = xgboost.QuantileDMatrix(x[~held_out], labels[~held_out], max_bin=bins, nthread=1)
    unseen = xgboost.DMatrix(x[held_out], labels[held_out], nthread=1)
    # A booster updates its predictions for the matrices that it is made with, tree by tree.
    return xgboost.Booster(settings | {"seed": seed}, [seen, unseen]), seen, unseen


def _grow(booster: Any, seen: Any, unseen: Any, number: int) -> float:
    """Adds a tree, and returns the summed log-likelihood of the labels that it has not seen."""
    booster.update(seen, number)
    probabilities, labels = booster.predict(unseen), unseen.get_label().astype(int)
    return float(np.log(probabilities[np.arange(len(labels)), labels] + 1e-9).sum())


def _columns(inputs: np.ndarray, spec: ClassifierSpec) -> np.ndarray:
    first_slot = spec.numbers + spec.embedded
    categories = inputs[:, first_slot : first_slot + spec.slots.categories]
    return np.hstack([inputs[:, : spec.numbers], categories], dtype=np.float32)
