"""Elementary functions that stay finite at probabilities of 0 and 1, and a fast sum of classes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxnoise.losses._arguments import Scalar

_FOLDS = (8, 5, 4)
_LARGE = 2**16  # Fewer terms than this stay in the cache anyway.


def log_shifted(log_p: Array, shift: Scalar) -> Array:
    """`log(p + shift)`, which for a shift of 0 is `log_p` however small `p` is."""
    p = jnp.exp(log_p)
    underflows = (shift == 0) & (p < jnp.finfo(p.dtype).tiny ** 0.25)
    return jnp.where(underflows, log_p, jnp.log(jnp.where(underflows, 1, p + shift)))


def power(base: Array | Scalar, exponent: Scalar) -> Array:
    """`base ** exponent`, with a derivative of 0 and not infinity where `base` rounds to 0."""
    zero = base <= 0
    at_zero = jnp.where(exponent == 0, 1.0, 0.0)
    # On a CPU `**` is a scalar library call, several times slower than these two together.
    return jnp.where(zero, at_zero, jnp.exp(exponent * jnp.log(jnp.where(zero, 1, base))))


@jax.custom_jvp
def expm1(x: Array) -> Array:
    """`jnp.expm1`, whose own derivative, `expm1(x) + 1`, rounds to 0 for very negative `x`."""
    return jnp.expm1(x)


expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))


def probability(log_p: Array) -> Array:
    """`p` for a user's function: strictly inside (0, 1), where a log or a root is still smooth."""
    p, limits = jnp.exp(log_p), jnp.finfo(log_p.dtype)
    return jnp.where(p < limits.tiny, limits.tiny, jnp.where(p >= 1, 1 - limits.epsneg, p))


def row_sum(terms: Float[Array, "*batch classes"]) -> Float[Array, "*batch 1"]:
    """`terms.sum(-1, keepdims=True)`, in a form that XLA fuses with the terms on a CPU."""
    num_classes = terms.shape[-1]
    large = terms.size >= _LARGE and num_classes >= 64
    foldable = any(num_classes % fold == 0 for fold in _FOLDS)
    return _fused_sum(terms) if large and foldable else _plain_sum(terms)


def _plain_sum(terms: Array) -> Array:
    return terms.sum(-1, keepdims=True)


@jax.custom_jvp
def _fused_sum(terms: Array) -> Array:
    return jax.lax.platform_dependent(terms, cpu=_folded_sum, default=_plain_sum)


_fused_sum.defjvps(lambda tangent, *_: _plain_sum(tangent))


def _folded_sum(terms: Array) -> Array:
    """Adds a few segments of each row together first, in the loop that computes them.

    XLA hands a sum that it recognizes to a library, and so first writes all the terms to memory.
    """
    fold = next(n for n in _FOLDS if terms.shape[-1] % n == 0)
    segments = terms.reshape(*terms.shape[:-1], fold, -1)
    zero = jnp.zeros((), terms.dtype)
    return _plain_sum(jax.lax.reduce(segments, zero, _unrecognized_add, (terms.ndim - 1,)))


def _unrecognized_add(a: Array, b: Array) -> Array:
    return -(-a - b)
