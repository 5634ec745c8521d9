"""Logistic regression per fold. It is the best kind of model for few rows and many features."""

import dataclasses
import warnings
from typing import Any, Self

import numpy as np

from jaxnoise.audit import Smoothing
from jaxnoise.data.dataset import Slots
from jaxnoise.tasks.classification.auto.networks import FOLDS, log_shares
from jaxnoise.tasks.classification.classifier import ClassifierSpec, Scaling

MAX_WEIGHTS = 2**22  # Of one member. L-BFGS keeps twenty copies.

_PENALTIES = 1 / 40 / 4.0 ** np.arange(9)  # As shares of the inputs' summed variance.
_MIN_GAIN = 1e-3


@dataclasses.dataclass(frozen=True)
class FoldRegressions:
    """Linear models of a row's numbers, embeddings and tokens, fitted on balanced classes.

    Attributes:
      slots: The inputs that name tokens.
      tokens: The tokens that have weights.
      kernels: `[member, input, class]`.
      biases: `[member, class]`.
      offset: The log of each class's share, which undoes the balancing.
      smoothing: The fields of the `Smoothing` from logits to the probabilities of labels.
    """

    slots: Slots
    tokens: np.ndarray
    kernels: np.ndarray
    biases: np.ndarray
    offset: np.ndarray
    smoothing: np.ndarray

    @staticmethod
    def suits(spec: ClassifierSpec, labels: np.ndarray, folds: np.ndarray) -> bool:
        dense = spec.input_shape[-1] - spec.slots.size
        small = len(spec.input_shape) == 1 and dense * len(spec.class_names) <= MAX_WEIGHTS
        return small and all(len(np.unique(labels[folds != fold])) > 1 for fold in range(FOLDS))

    @classmethod
    def fit(
        cls,
        spec: ClassifierSpec,
        inputs: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        scaling: Scaling,
    ) -> Self:
        """Lowers the L2 penalty for as long as the out-of-fold likelihood rises."""
        num_classes, dense = len(spec.class_names), inputs.shape[1] - spec.slots.size
        mean, std = (np.array(part, np.float32) for part in scaling[:2])
        # An embedding as a whole weighs as much as one number, or one set of words.
        std[dense - spec.embedded : dense] *= np.sqrt(spec.embedded)
        counts = np.asarray((spec.slots.unpack(inputs) > 0).sum(axis=0))
        commonest = np.argsort(-counts, kind="stable")[: MAX_WEIGHTS // num_classes]
        tokens = np.sort(commonest[counts[commonest] > 0])
        x = _design_matrix((inputs - mean) / std, spec.slots, tokens)

        offset, best = log_shares(labels, num_classes), None
        for kernels, biases, logits in _regularization_path(x, labels, folds, num_classes):
            smoothing = Smoothing.fit(labels, logits, offset)
            if best and smoothing.log_likelihood < best[0].log_likelihood + _MIN_GAIN:
                break
            best = smoothing, kernels, biases
        assert best is not None
        smoothing, kernels, biases = best
        # The scaling goes into the weights, so that they apply to rows as they are.
        kernels[:, :dense] /= std[:dense, None]
        biases -= mean[:dense] @ kernels[:, :dense]
        return cls(spec.slots, tokens, kernels, biases, offset, np.array(smoothing))

    def __call__(self, inputs: np.ndarray, members: list[int]) -> np.ndarray:
        x, smoothing = _design_matrix(inputs, self.slots, self.tokens), Smoothing(*self.smoothing)
        each = [smoothing(x @ self.kernels[m] + self.biases[m], self.offset) for m in members]
        return np.mean(each, axis=0, dtype=np.float32)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if name != "slots"}

    @classmethod
    def from_arrays(cls, spec: ClassifierSpec, arrays: dict[str, np.ndarray]) -> Self:
        return cls(spec.slots, **arrays)


def _design_matrix(inputs: np.ndarray, slots: Slots, tokens: np.ndarray) -> Any:
    from scipy import sparse

    dense = np.asarray(inputs[:, : inputs.shape[1] - slots.size], np.float32)
    if not len(tokens):
        return dense
    return sparse.hstack([sparse.csr_array(dense), slots.unpack(inputs)[:, tokens]], format="csr")


def _regularization_path(x: Any, labels: np.ndarray, folds: np.ndarray, num_classes: int) -> Any:
    """Yields the members' kernels, biases and out-of-fold logits under ever weaker penalties."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import ThreadpoolController

    threads = ThreadpoolController()
    settings = {"class_weight": "balanced", "warm_start": True, "tol": 1e-3}
    members = [LogisticRegression(**settings) for _ in range(FOLDS)]
    for penalty in max(float((x * x).sum()), 1) * _PENALTIES:
        kernels = np.zeros((FOLDS, x.shape[1], num_classes), np.float32)
        biases = np.zeros((FOLDS, num_classes), np.float32)
        logits = np.empty((len(labels), num_classes), np.float32)
        for fold, member in enumerate(members):
            seen, unseen = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            # Held-out likelihood judges the fit, whether or not it has converged.
            quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
            with quiet, threads.limit(limits=1):  # Products this small only lose by more.
                member.set_params(alpha=penalty).fit(x[seen], labels[seen])
            # A fold may lack a class; and of two classes, scikit-learn scores only the second.
            scored = member.classes_[-len(member.coef_) :]
            kernels[fold][:, scored], biases[fold, scored] = member.coef_.T, member.intercept_
            logits[unseen] = x[unseen] @ kernels[fold] + biases[fold]
        yield kernels, biases, logits
