"""Sparse over-parameterization: variables per example that absorb the noise in its label."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Loss, require_loss
from jaxnoise.methods import _rows
from jaxnoise.methods._method import Batch, Method, Network

_FLOOR = 1e-4  # The least that a corrected probability can be.

Variables = dict[str, Array]


class SparseOverParameterization(Method):
    """Its state is each example's variables: `u`, `[N, 1]`, and `v`, `[N, K]`."""

    u_rate: Scalar
    v_rate: Scalar
    scale: Scalar

    def init(self, labels: Array, num_classes: int, weights: Any) -> Variables:
        shape = _rows.table_shape("sop", len(labels), num_classes)
        # The draws only have to be small and not 0, so every run has the same.
        u_key, v_key = jax.random.split(jax.random.key(0))
        return {
            "u": self.scale * jax.random.normal(u_key, (len(labels), 1)),
            "v": self.scale * jax.random.normal(v_key, shape),
        }

    def losses(self, state: Variables, net: Network, batch: Batch) -> tuple[Array, Array]:
        logits = net(batch.view(0))
        return self._losses(_of_batch(state, batch), logits, batch.labels), logits

    def update(self, state: Variables, batch: Batch, logits: Array, weights: Any) -> Variables:
        num_real = jnp.maximum((batch.rows < len(state["u"])).sum(), 1)

        def mean_loss(variables: Variables) -> Array:
            return self._losses(variables, logits, batch.labels).sum() / num_real

        variables = _of_batch(state, batch)
        grads = jax.grad(mean_loss)(variables)
        return {
            name: _rows.write(state[name], batch.rows, variables[name] - rate * grads[name])
            for name, rate in (("u", self.u_rate), ("v", self.v_rate))
        }

    def _losses(self, variables: Variables, logits: Array, labels: Array) -> Float[Array, " B"]:
        p = jax.nn.softmax(logits.astype(jnp.float32))
        given = jax.nn.one_hot(labels, p.shape[-1])
        predicted = jax.nn.one_hot(jnp.argmax(logits, axis=-1), p.shape[-1])
        added = jnp.minimum(variables["u"] ** 2, 1) * given
        removed = jnp.minimum(variables["v"] ** 2, 1) * (1 - given)

        # The loss's own softmax rescales the corrected probabilities to a sum of 1.
        corrected = jnp.maximum(p + added - jax.lax.stop_gradient(removed), _FLOOR)
        residual = predicted + added - removed - given
        return self.loss(jnp.log(corrected), labels) + jnp.square(residual).sum(axis=-1)


def _of_batch(state: Variables, batch: Batch) -> Variables:
    return {name: _rows.read(table, batch.rows) for name, table in state.items()}


def sop(
    loss: Loss, u_rate: ArrayLike = 1.0, v_rate: ArrayLike = 10.0, scale: ArrayLike = 1e-8
) -> SparseOverParameterization:
    """Sparse over-parameterization: learns, for each example, the error in its label.

    An example has a number `u` and a vector `v`. With `e` its one-hot label, they add
    `a = min(u**2, 1) * e` to the softmax `p` and remove `b = min(v**2, 1) * (1 - e)`. The loss is
    `L(log(max(p + a - b, 1e-4)), y) + |onehot(argmax p) + a - b - e|**2`, in whose first term `b`
    is a constant. `update` moves `u` and `v` by plain gradient descent on the batch's mean loss.

    They grow by a factor on each visit, fastest where the label is wrong. The defaults are the
    paper's, for hundreds of epochs at a batch of 128. A short run needs a larger `scale`.

    Args:
      loss: Any loss.
      u_rate: The learning rate of `u`.
      v_rate: The learning rate of `v`.
      scale: The standard deviation of both at the start.

    Reference: Liu et al. 2022, "Robust Training under Label Noise by Over-parameterization".
    """
    return SparseOverParameterization(
        require_loss(loss),
        number("sop's u_rate", u_rate, at_least=0),
        number("sop's v_rate", v_rate, at_least=0),
        number("sop's scale", scale, above=0),
    )
