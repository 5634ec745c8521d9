"""Co-teaching: two networks, each of which picks the examples that the other learns."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxnoise._sharding import call_with_auto_axes
from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Loss, require_loss
from jaxnoise.methods._method import Batch, Method, Network


class CoTeaching(Method):
    """Its state is the number of examples, by which it tells real rows from filler."""

    networks: ClassVar[int] = 2
    rate: Scalar
    ramp: Scalar

    def init(self, labels: Array, num_classes: int, weights: Any) -> Array:
        return jnp.int32(len(labels))

    def losses(self, state: Array, net: Network, batch: Batch) -> tuple[Array, Array]:
        inputs = batch.view(0)
        logits = net(inputs)
        first = self.loss(logits, batch.labels)
        second = self.loss(net(inputs, member=1), batch.labels)

        real = batch.rows < state
        dropped_share = self.rate * jnp.minimum(batch.progress / self.ramp, 1)
        num_kept = jnp.maximum(jnp.round((1 - dropped_share) * real.sum()), 1)

        def picked_by(losses: Array) -> Array:
            losses = jax.lax.stop_gradient(losses)
            return call_with_auto_axes(_ranks, losses, real, like=losses) < num_kept

        losses = picked_by(second) * first + picked_by(first) * second
        # The mean over the batch is then the mean over the kept examples.
        return losses * real.sum() / num_kept, logits


def _ranks(losses: Float[Array, " B"], real: Bool[Array, " B"]) -> Int[Array, " B"]:
    """Each example's place by rising loss, from 0. Filler comes last."""
    return jnp.argsort(jnp.argsort(jnp.where(real, losses, jnp.inf)))


def co_teaching(loss: Loss, rate: ArrayLike, ramp: ArrayLike = 0.05) -> CoTeaching:
    """Trains two networks, each on the examples of the batch that have the other's least losses.

    Each keeps the share `1 - rate * min(progress / ramp, 1)`, rounded to a whole number of
    examples. The batch's mean loss is the sum of the two networks' means over what they were given.
    It calls the second network as `net(inputs, member=1)`, and returns the logits of the first.

    Args:
      loss: Any loss. It also ranks the examples.
      rate: The share of each batch to drop. Try the share of labels that are wrong.
      ramp: The share of training over which dropping rises to `rate`. The default is the paper's
        10 epochs of 200. A short run needs more, because the networks must first learn to rank.

    Reference: Han et al. 2018, "Co-teaching: Robust Training of Deep Neural Networks with
    Extremely Noisy Labels".
    """
    return CoTeaching(
        require_loss(loss),
        number("co_teaching's rate", rate, at_least=0, below=1),
        number("co_teaching's ramp", ramp, above=0),
    )
