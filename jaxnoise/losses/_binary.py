"""Any loss for one logit per decision: binary and multi-label classification."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise.losses._arguments import mask
from jaxnoise.losses._loss import Loss, require_loss


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, repr=False)
class Binary:
    """What `binary` returns. It is no `Loss`, because its logits have no class axis."""

    loss: Loss

    def __call__(
        self, logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None = None
    ) -> Float[Array, "..."]:
        logits, labels = jnp.asarray(logits), jnp.asarray(labels)
        if not jnp.issubdtype(logits.dtype, jnp.floating):
            raise ValueError(f"logits must be floating, not {logits.dtype}; they come first.")
        if logits.shape == (*labels.shape, 1):
            logits = logits[..., 0]
        if logits.shape != labels.shape:
            raise ValueError(
                f"A binary loss needs a label for each logit, not labels of shape {labels.shape} "
                f"for logits of shape {logits.shape}."
            )
        kept = None if where is None else _spread(mask(where), labels.shape)

        # A logit of -inf would mask its class, but here it means that the class is improbable.
        dtype = jnp.float64 if logits.dtype == jnp.float64 else jnp.float32
        limits = jnp.finfo(dtype)
        logits = jnp.clip(logits.astype(dtype), limits.min, limits.max)
        two_classes = jnp.stack([jnp.zeros_like(logits), logits], axis=-1)

        positive = labels.astype(dtype)
        positive = positive * jnp.where((positive >= 0) & (positive <= 1), 1, jnp.nan)
        return self.loss(two_classes, jnp.stack([1 - positive, positive], axis=-1), where=kept)

    def __add__(self, other: "Binary") -> "Binary":
        return Binary(self.loss + other.loss) if isinstance(other, Binary) else NotImplemented

    def __mul__(self, weight: ArrayLike) -> "Binary":
        return Binary(self.loss * weight)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"binary({self.loss!r})"

    def tree_flatten(self) -> tuple[tuple[Loss], None]:
        return (self.loss,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Loss]) -> "Binary":
        return cls(*children)


def _spread(where: Array, shape: tuple[int, ...]) -> Array:
    """Aligns a mask with the labels' leading axes, so that one per example covers its labels."""
    where = jnp.expand_dims(where, range(where.ndim, len(shape)))
    return jnp.broadcast_to(where, shape)


def binary(loss: Loss) -> Binary:
    """Adapts a loss to sigmoid outputs: `t * L(1) + (1 - t) * L(0)`, where `p_1 = sigmoid(z)`.

    The result is called as `(logits, labels, where=None)` and gives one value per label. Each
    logit `z` is its own two-class problem, so it serves multi-label targets too.
    `binary(cross_entropy())` is optax's `sigmoid_binary_cross_entropy`.

    Labels are booleans, or numbers `t` from 0 to 1; any other value gives NaN. They have the shape
    of the logits, or `(N,)` for logits of shape `(N, 1)`. `where` is False for each label, or each
    example, to leave out.

    Try `binary(10 * vce(a=4))`.

    >>> from jaxnoise.losses import mae
    >>> print(binary(mae())(jnp.zeros((2, 1)), jnp.array([0.0, 1.0])))
    [1. 1.]
    """
    return Binary(require_loss(loss))
