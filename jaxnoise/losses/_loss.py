"""The Loss type, and weighted sums of losses."""

import dataclasses
import functools
import operator
from typing import Any, ClassVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise._pytree import register, static
from jaxnoise.losses._arguments import (
    Axis,
    Scalar,
    classes_last,
    format_call,
    format_value,
    mask,
    number,
    refuse_binary_labels,
)
from jaxnoise.losses._prediction import Classes, Prediction, predict

Terms = Float[Array, "*batch some"]


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Loss:
    """A classification loss: an immutable, callable pytree whose leaves are its hyperparameters.

    Losses can be added and scaled. A subclass lists its hyperparameters as annotated fields and
    defines `per_label`; most should derive from `SeparableLoss` instead.

    >>> from jaxnoise.losses import nce, vce
    >>> loss = 5 * nce() + vce(a=0.4)
    >>> loss
    5*nce()+vce(a=0.4)
    >>> loss(jnp.zeros((8, 10)), jnp.arange(8)).shape
    (8,)
    """

    name: ClassVar[str] = ""  # The constructor's, for `repr`.
    __array_ufunc__ = None  # Sends `numpy.float32(2) * loss` to `__rmul__`.

    def __init_subclass__(cls) -> None:
        if cls.__call__ is not Loss.__call__:
            raise TypeError(
                f"{cls.__name__} overrides __call__, which sums of losses and jaxnoise.theory "
                "would skip. Define `active` in a SeparableLoss, or `per_label` in a Loss."
            )
        if "__init__" in vars(cls) or hasattr(cls, "__post_init__"):
            raise TypeError(
                f"{cls.__name__} has an __init__ or __post_init__, which would run again whenever "
                "JAX rebuilds the loss. Convert and check its arguments in a function instead."
            )
        register(cls, repr=False)

    def __call__(
        self, logits: ArrayLike, labels: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None
    ) -> Float[Array, "*batch"]:
        """The loss of each example, in float32 (float64 for float64 logits).

        Args:
            logits: unnormalized log-probabilities. A logit of -inf masks its class.
            labels: integer class ids, shaped like `logits` without `axis`; or floating soft labels
                `t`, shaped like `logits`, which give the expected loss `sum_k t_k * L(k)`. An
                unmasked id that names no class gives NaN, in the gradient too.
            axis: the class axis. With a tuple, ids index the flattened axes.
            where: a boolean mask of classes if it has the rank of `logits`, else of examples. A
                masked class is deleted, from K too. A masked example has zero loss and gradient.
        """
        where = None if where is None else mask(where)
        logits = jnp.asarray(logits)
        labels = refuse_binary_labels(logits, jnp.asarray(labels))
        return _evaluate(self, logits, labels, axis, where)

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        """The loss that `prediction` would have under each of `labels`."""
        raise NotImplementedError

    def active_term(self, classes: Classes) -> Terms:
        """What each class adds to the loss when it is the label."""
        raise ValueError(
            f"{self!r} is not a sum of one term per class, so it has no active term, slope or "
            "variation ratio."
        )

    def passive_term(self, classes: Classes) -> Terms | None:
        """What each class adds to the loss when it is not the label; None for nothing."""
        return None

    def check(self, num_classes: int) -> None:
        """Raises ValueError unless the hyperparameters' shapes suit `num_classes` classes."""
        for part in jax.tree.leaves(list(self._fields().values()), _is_loss):
            if isinstance(part, Loss):
                part.check(num_classes)
            elif np.ndim(part):
                raise ValueError(
                    f"{self!r} needs scalar hyperparameters; use jax.vmap to try several at once."
                )

    def __add__(self, other: "Loss") -> "Loss":
        if not isinstance(other, Loss):
            return NotImplemented
        left, right = as_sum(self), as_sum(other)
        return WeightedSum(left.weights + right.weights, left.losses + right.losses)

    def __radd__(self, other: int) -> "Loss":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # For `sum`.

    def __mul__(self, weight: ArrayLike) -> "Loss":
        weight = number("A loss's weight", weight, at_least=0)
        parts = as_sum(self)
        return WeightedSum(tuple(weight * w for w in parts.weights), parts.losses)

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> "Loss":
        return self * (1 / number("A loss's divisor", divisor, above=0))

    def __eq__(self, other: object) -> bool:
        structure: Any = jax.tree.structure(self)
        if structure != jax.tree.structure(other):
            return False
        return all(map(_same, jax.tree.leaves(self), jax.tree.leaves(other)))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return format_call(self.name or type(self).__name__, **self._fields())

    def _fields(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class WeightedSum(Loss):
    """What `+` and `*` make of losses."""

    weights: tuple[Scalar, ...]
    losses: tuple[Loss, ...]

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        return self._combine([loss.per_label(labels, prediction) for loss in self.losses])

    def active_term(self, classes: Classes) -> Terms:
        return self._combine([loss.active_term(classes) for loss in self.losses])

    def passive_term(self, classes: Classes) -> Terms | None:
        terms = [loss.passive_term(classes) for loss in self.losses]
        return None if all(term is None for term in terms) else self._combine(terms)

    def _combine(self, terms: list) -> Terms:
        pairs = zip(self.weights, terms, strict=True)
        return functools.reduce(operator.add, (w * term for w, term in pairs if term is not None))

    def __repr__(self) -> str:
        pairs = zip(map(format_value, self.weights), self.losses, strict=True)
        return "+".join(repr(loss) if w == "1" else f"{w}*{loss!r}" for w, loss in pairs)


def as_sum(loss: Loss) -> WeightedSum:
    """Any loss as a weighted sum, perhaps of one."""
    return loss if isinstance(loss, WeightedSum) else WeightedSum((1.0,), (loss,))


def require_loss(loss: object) -> Loss:
    """Catches the commonest slip, a constructor that was never called."""
    if not isinstance(loss, Loss):
        raise ValueError(f"Expected a loss such as vce(a=4), not {format_value(loss)}.")
    return loss


def require_elementwise(terms: Array, log_p: Array) -> Array:
    """Catches a term that sums or averages, which would otherwise be broadcast over the batch."""
    if jnp.shape(terms) != log_p.shape:
        raise ValueError(
            f"A loss's term must be elementwise, but it turned shape {log_p.shape} into "
            f"{jnp.shape(terms)}."
        )
    return terms


def _is_loss(value: object) -> bool:
    return isinstance(value, Loss)


def _same(a: Any, b: Any) -> bool:
    traced = isinstance(a, jax.core.Tracer) or isinstance(b, jax.core.Tracer)
    return a is b or (not traced and np.array_equal(a, b))


@functools.partial(jax.jit, static_argnames="axis", inline=True)
def _evaluate(loss: Loss, logits: Array, labels: Array, axis: Axis, where: Array | None) -> Array:
    logits, labels = classes_last(logits, labels, axis, where)
    loss.check(logits.shape[-1])
    loss = jax.tree.map(lambda leaf: jnp.asarray(leaf, logits.dtype), loss)
    soft = jnp.issubdtype(labels.dtype, jnp.floating)
    labelled, prediction, kept = predict(logits, None if soft else labels)
    values = require_elementwise(loss.per_label(labelled, prediction), labelled.log_p)
    if soft:
        weights = jnp.where(prediction.present, labels, 0)
        # Like an id, a soft label that names masked classes only has no loss.
        names_a_class = (labels > 0).any(-1, keepdims=True)
        lost = kept & names_a_class & (weights == 0).all(-1, keepdims=True)
        values = prediction.total(weights * values) * jnp.where(lost, jnp.nan, 1)
    else:
        # A term that clamps or compares could turn the NaN of a bad label into a number.
        values = values + jnp.where(jnp.isnan(labelled.log_p), jnp.nan, 0)
    return jnp.where(kept, values, 0)[..., 0]
