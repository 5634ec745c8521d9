"""What users pass to a loss and to its constructor: checking it, and printing it back."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

Scalar = float | Float[Array, ""]
Axis = int | tuple[int, ...]

_USE_BINARY = "For one logit per example or per label, use jaxnoise.losses.binary(loss)."


def number(
    name: str,
    value: ArrayLike,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
) -> Scalar:
    """A hyperparameter as a leaf. Out of range, it is an error, or NaN if it is traced.

    Scalars become Python floats, so `a=4` and `a=4.5` share one compiled program.
    """
    bounds = [
        (words, holds, limit)
        for words, holds, limit in (
            ("above", operator.gt, above),
            ("at least", operator.ge, at_least),
            ("below", operator.lt, below),
        )
        if limit is not None
    ]
    if unwrap := getattr(value, "__jax_array__", None):  # Such as Flax's `nnx.Param`.
        value = unwrap()
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        traced = jnp.asarray(value, float)
        valid = jnp.isfinite(traced)
        for _, holds, limit in bounds:
            valid &= holds(traced, limit)
        return traced * jnp.where(valid, 1, jnp.nan)

    array = np.asarray(value)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.integer, jnp.floating)):
        raise ValueError(f"{name} must be a number, not {value!r}.")
    array = array.astype(np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, not {array[~np.isfinite(array)][0]}.")
    for words, holds, limit in bounds:
        if not (fine := holds(array, limit)).all():
            raise ValueError(f"{name} must be {words} {limit:g}, not {array[~fine][0]:g}.")
    array.setflags(write=False)
    return array if array.ndim else float(array)  # type: ignore[return-value]


def flag(name: str, value: bool) -> bool:
    """A static switch; a string such as 'false' would count as true."""
    if value not in (False, True):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def mask(where: ArrayLike) -> Array:
    """A `where` argument as a boolean array."""
    where = jnp.asarray(where)
    if where.dtype != bool:
        raise ValueError(f"where must be boolean, not {where.dtype}; pass `where != 0`.")
    return where


def refuse_binary_labels(logits: Array, labels: Array) -> Array:
    """Catches a batch of binary logits, which has the shape of one example with a soft label.

    The labels tell them apart: no soft label is zeros and several ones. Traced ones become NaN.
    """
    soft = jnp.issubdtype(labels.dtype, jnp.floating) and labels.shape == logits.shape
    if logits.ndim != 1 or not soft:
        return labels
    ones, zeros = labels == 1, labels == 0
    is_binary = (ones | zeros).all() & zeros.any() & (ones.sum() > 1)
    if not isinstance(is_binary, jax.core.Tracer) and is_binary:
        raise ValueError(
            f"logits of shape {logits.shape} are the classes of one example, but several of its "
            f"labels are 1. {_USE_BINARY}"
        )
    return jnp.where(is_binary, jnp.nan, labels)


def classes_last(
    logits: Array, labels: Array, axis: Axis, where: Array | None
) -> tuple[Array, Array]:
    """Logits of at least float32 with -inf where masked, and labels, both with classes last.

    Integer labels come back with a last axis of size 1.
    """
    if not jnp.issubdtype(logits.dtype, jnp.floating):
        raise ValueError(f"logits must be floating, not {logits.dtype}; they come before labels.")
    axes = np.lib.array_utils.normalize_axis_tuple(axis, logits.ndim, "axis")
    batch = tuple(size for i, size in enumerate(logits.shape) if i not in axes)
    size = math.prod(logits.shape[i] for i in axes)
    if size == 0:
        raise ValueError(f"logits of shape {logits.shape} have no classes along axis {axis}.")
    if size == 1:
        raise ValueError(
            f"logits of shape {logits.shape} have one class, whose softmax is always 1. "
            + _USE_BINARY
        )

    def move(x: Array) -> Array:
        return jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*batch, size)

    dtype = jnp.float64 if logits.dtype == jnp.float64 else jnp.float32
    if jnp.issubdtype(labels.dtype, jnp.integer) and labels.shape == batch:
        labels = labels[..., None]
    elif jnp.issubdtype(labels.dtype, jnp.floating) and labels.shape == logits.shape:
        labels = move(labels).astype(dtype)
    else:
        hint = f" {_USE_BINARY}" if labels.shape == logits.shape else ""
        raise ValueError(
            f"labels must be integers of shape {batch} or floating soft labels of shape "
            f"{logits.shape}, not {labels.dtype} of shape {labels.shape}.{hint}"
        )

    logits = logits.astype(dtype)
    if where is not None:
        shape = logits.shape if where.ndim == logits.ndim else batch
        if where.ndim != len(shape) or any(
            given not in (1, wanted) for given, wanted in zip(where.shape, shape, strict=True)
        ):
            raise ValueError(
                f"where must have shape {batch} to mask examples or {logits.shape} to mask "
                f"classes (any size may be 1), not {where.shape}."
            )
        where = where if where.ndim == logits.ndim else jnp.expand_dims(where, axes)
        logits = jnp.where(where, logits, -jnp.inf)
    return move(logits), labels


def format_call(name: str, **arguments: Any) -> str:
    """A constructor call, as in a config. Arguments that are None or False are left out."""
    shown = [
        f"{key}={format_value(value)}"
        for key, value in arguments.items()
        if value is not None and value is not False
    ]
    return f"{name}({', '.join(shown)})"


def format_value(value: Any) -> str:
    """A hyperparameter, a function or a loss, kept short."""
    if isinstance(value, jax.core.Tracer):
        return "..."
    if isinstance(value, jax.Array | np.ndarray):
        if value.size > 20:
            return f"<{value.size} values>"
        if value.ndim:
            return f"[{', '.join(map(format_value, value))}]"
        return format_value(value.item())
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    return getattr(value, "__name__", None) or repr(value)
