"""Label transforms."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

__all__ = ["normalize"]

_SUM_TOLERANCE = 0.02  # Allows for probabilities that were rounded to bfloat16.


def normalize(labels: ArrayLike, num_classes: int) -> Float[Array, "*batch classes"]:
    """Additive label normalization: `(K * onehot(y) - 1) / (K - 1)`.

    The label's class gets 1 and every other class `-1 / (K - 1)`. Symmetric noise of rate `eta`
    only scales the expectation of this vector, by `1 - K * eta / (K - 1)`, so any objective that is
    linear in it keeps its optimum.

    Args:
        labels: integer class ids, or floating soft labels with the classes last. An id outside
            `[0, num_classes)`, or a soft label that does not sum to 1, gives a row of NaN.
        num_classes: K, at least 2.

    >>> print(normalize(jnp.array([0, 2]), num_classes=3))
    [[ 1.  -0.5 -0.5]
     [-0.5 -0.5  1. ]]

    Reference: "Achieving Noise Robustness by Additive Normalization of Labels", equation 1.
    """
    if num_classes < 2:
        raise ValueError(f"num_classes must be at least 2, not {num_classes}.")
    labels = jnp.asarray(labels)
    if jnp.issubdtype(labels.dtype, jnp.integer):
        soft = jax.nn.one_hot(labels.astype(int), num_classes)
    elif jnp.issubdtype(labels.dtype, jnp.floating) and labels.shape[-1:] == (num_classes,):
        soft = labels if labels.dtype == jnp.float64 else labels.astype(jnp.float32)
    else:
        raise ValueError(
            f"labels must be integer ids or floating soft labels of shape (..., {num_classes}), "
            f"not {labels.dtype} of shape {labels.shape}."
        )
    is_distribution = jnp.abs(soft.sum(-1, keepdims=True) - 1) <= _SUM_TOLERANCE
    return jnp.where(is_distribution, (num_classes * soft - 1) / (num_classes - 1), jnp.nan)
