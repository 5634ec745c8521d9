"""Early-learning regularization: a pull toward what the model said before it memorized."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Loss, require_loss
from jaxnoise.methods import _rows
from jaxnoise.methods._method import Batch, Method, Network

_MARGIN = 1e-4  # Probabilities stay this far from 0 and 1, so that the logarithm is finite.


class EarlyLearning(Method):
    """Its state is each example's target, `[N, K]`."""

    weight: Scalar
    decay: Scalar

    def init(self, labels: Array, num_classes: int, weights: Any) -> Float[Array, "N K"]:
        return jnp.zeros(_rows.table_shape("elr", len(labels), num_classes), jnp.float32)

    def losses(self, state: Array, net: Network, batch: Batch) -> tuple[Array, Array]:
        logits = net(batch.view(0))
        targets = jax.lax.stop_gradient(self._targets(state, batch, logits))
        agreement = (targets * _probabilities(logits)).sum(axis=-1)
        return self.loss(logits, batch.labels) + self.weight * jnp.log1p(-agreement), logits

    def update(self, state: Array, batch: Batch, logits: Array, weights: Any) -> Array:
        return _rows.write(state, batch.rows, self._targets(state, batch, logits))

    def _targets(self, state: Array, batch: Batch, logits: Array) -> Float[Array, "B K"]:
        """The batch's targets, with this step's predictions already in them."""
        p = _probabilities(logits)
        p = p / p.sum(axis=-1, keepdims=True)
        targets = self.decay * _rows.read(state, batch.rows) + (1 - self.decay) * p
        return targets.astype(state.dtype)


def _probabilities(logits: Array) -> Array:
    return jnp.clip(jax.nn.softmax(logits.astype(jnp.float32)), _MARGIN, 1 - _MARGIN)


def elr(loss: Loss, weight: ArrayLike = 3.0, decay: ArrayLike = 0.7) -> EarlyLearning:
    """Early-learning regularization: `L(z, y) + weight * log(1 - <t, p>)`.

    Each example's target `t` starts at 0, and each visit first sets it to
    `decay * t + (1 - decay) * p`. The gradient does not pass through `t`. The softmax `p` is kept
    between 1e-4 and 1 - 1e-4, and rescaled to a sum of 1 where it enters `t`.

    The defaults are the paper's for symmetric noise on CIFAR-10. It has `weight=1, decay=0.9` for
    asymmetric noise, and `weight=7, decay=0.9` for CIFAR-100.

    Args:
      loss: Any loss.
      weight: The paper's lambda: how hard predictions are pulled toward their targets.
      decay: The paper's beta: how much of a target survives each visit.

    Reference: Liu et al. 2020, "Early-Learning Regularization Prevents Memorization of Noisy
    Labels".
    """
    return EarlyLearning(
        require_loss(loss),
        number("elr's weight", weight, at_least=0),
        number("elr's decay", decay, at_least=0, below=1),
    )
