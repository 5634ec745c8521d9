"""Mixup: training on blends of two examples."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int, Key

from jaxnoise._sharding import call_with_auto_axes
from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Loss, require_loss
from jaxnoise.methods import _rows
from jaxnoise.methods._method import Batch, Method, Network


class Mixup(Method):
    """Its state is the number of examples, by which it tells real rows from filler."""

    mixes_inputs: ClassVar[bool] = True
    alpha: Scalar

    def init(self, labels: Array, num_classes: int, weights: Any) -> Array:
        return jnp.int32(len(labels))

    def losses(self, state: Array, net: Network, batch: Batch) -> tuple[Array, Array]:
        share_key, partner_key = jax.random.split(batch.key)
        share = jax.random.beta(share_key, self.alpha, self.alpha, dtype=jnp.float32)
        real = batch.rows < state
        partners = call_with_auto_axes(_draw_partners, partner_key, real, like=real)

        inputs = batch.view(0)
        logits = net(share * inputs + (1 - share) * _rows.read(inputs, partners))
        own = self.loss(logits, batch.labels)
        other = self.loss(logits, _rows.read(batch.labels, partners))
        # A blend's logits say little about either label, so the audit gets a pass of its own.
        return share * own + (1 - share) * other, net(inputs)


def _draw_partners(key: Key[Array, ""], real: Bool[Array, " B"]) -> Int[Array, " B"]:
    """Positions in the batch: a random permutation of the real examples among themselves."""
    real_ones_first = jnp.argsort(jnp.where(real, jax.random.uniform(key, real.shape), jnp.inf))
    return real_ones_first[jnp.cumsum(real) - 1]


def mixup(loss: Loss, alpha: ArrayLike = 1.0) -> Mixup:
    """Blends each input with another of its batch, and their two losses in the same proportion.

    Each step draws one `s ~ Beta(alpha, alpha)` and a partner `(x', y')` for each example. With
    `z = net(s * x + (1 - s) * x')`, the loss is `s * L(z, y) + (1 - s) * L(z, y')`. The logits that
    it returns are those of the unmixed inputs, which costs one more forward pass if they are used.

    Args:
      loss: Any loss.
      alpha: A larger one blends more evenly. Try 1, and 8 to 32 under heavy noise.

    Reference: Zhang et al. 2018, "mixup: Beyond Empirical Risk Minimization".
    """
    return Mixup(require_loss(loss), number("mixup's alpha", alpha, above=0))
