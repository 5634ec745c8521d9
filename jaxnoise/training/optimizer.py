"""The optimizer and its schedule, with hyperparameters as pytree leaves."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxnoise import expressions
from jaxnoise.errors import UserError
from jaxnoise.mesh import Tree

_DIRECTIONS = ("sgd", "adam", "adamw")  # These leave the learning rate to `Optimizer.update`.
BUILT_IN = (*_DIRECTIONS, "muon")
_ADAM_SHARE = 0.25  # Of Muon's learning rate, for the parameters that Adam trains beside it.


@struct.dataclass
class Optimizer:
    """SGD, Adam or AdamW in the order of operations of the papers' PyTorch code, or any of optax's.

    The L1 gradient is added before clipping and the L2 gradient after it. Both cover every trained
    parameter. Under AdamW, `l2` is the decoupled weight decay. `momentum` is Adam's first beta.

    `muon` trains the kernels of hidden layers with Muon, with `l2` as their decoupled weight decay,
    and the other parameters with Adam.

    Any other `name` is a dotted factory, such as `optax.lion(b1=0.95)`. It is given the scheduled
    `learning_rate`, and takes its other arguments from the name.
    """

    name: str = struct.field(pytree_node=False)
    schedule: str = struct.field(pytree_node=False)
    nesterov: bool = struct.field(pytree_node=False)
    learning_rate: float
    momentum: float
    clip: float
    l1: float
    l2: float
    average: float
    warmup_epochs: float
    decay_rate: float
    decay_epochs: int
    epochs: int
    steps_per_epoch: int

    def rate(self, step: jax.Array) -> jax.Array:
        """Returns the learning rate. `cosine` and `step` change once per epoch, as published."""
        epoch = step // self.steps_per_epoch
        factors: dict[str, jax.Array | float] = {
            "cosine": (1 + jnp.cos(jnp.pi * epoch / self.epochs)) / 2,
            "step": self.decay_rate ** (epoch // self.decay_epochs),
            "linear": 1 - step / (self.epochs * self.steps_per_epoch),
            "constant": 1.0,
        }
        warmup = (step + 1) / jnp.maximum(self.warmup_epochs * self.steps_per_epoch, 1)
        return self.learning_rate * factors[self.schedule] * jnp.minimum(warmup, 1)

    def init(self, params: Tree) -> Tree:
        return self._transformation(self.learning_rate).init(params)

    def update(self, params: Tree, grads: Tree, state: Tree, step: jax.Array) -> tuple[Tree, Tree]:
        """Returns the new parameters and optimizer state."""
        # The slope of |p| at 0 is taken as 0; autodiff of jnp.abs would give 1.
        grads = jax.tree.map(lambda g, p: g + self.l1 * jnp.sign(p), grads, params)
        limit = jnp.where(self.clip > 0, self.clip, jnp.inf)
        grads = optax.tree.scale(jnp.minimum(1, limit / optax.tree.norm(grads)), grads)
        if self.name not in ("adamw", "muon"):
            grads = optax.tree.add_scale(grads, self.l2, params)
        rate = self.rate(step)
        updates, state = self._transformation(rate).update(grads, state, params)
        if self.name not in _DIRECTIONS:
            return optax.apply_updates(params, updates), state
        if self.name == "adamw":
            updates = optax.tree.add_scale(updates, self.l2, params)
        return optax.tree.add_scale(params, -rate, updates), state

    def averaged(self, average: Tree, params: Tree, step: jax.Array) -> Tree:
        """Returns the next moving average of the parameters. Early steps are forgotten sooner."""
        decay = jnp.minimum(self.average, (1 + step) / (10 + step))
        return optax.incremental_update(params, average, 1 - decay)

    def penalty(self, params: Tree) -> jax.Array:
        """Returns what L1 adds to the objective."""
        return self.l1 * optax.tree.norm(params, ord=1)

    def _transformation(self, rate: jax.Array | float) -> optax.GradientTransformation:
        """A whole optimizer or, for those of the papers, its direction without the rate."""
        if self.name == "sgd":
            return optax.trace(self.momentum, nesterov=self.nesterov)
        if self.name == "muon":
            return optax.contrib.muon(
                rate,
                beta=self.momentum,
                weight_decay=self.l2,
                adam_learning_rate=_ADAM_SHARE * rate,
                muon_weight_dimension_numbers=_hidden_kernels,
            )
        if self.name in _DIRECTIONS:
            return optax.scale_by_adam(b1=self.momentum, nesterov=self.nesterov)
        return from_factory(self.name, rate)


def _hidden_kernels(params: Tree) -> Tree:
    """Tells Muon to take each kernel but the head's as a matrix, whose last axis is its outputs."""

    def axes(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        if names[-1] != "kernel" or "head" in names or not hasattr(leaf, "ndim"):
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(axes, params)


def from_factory(name: str, rate: jax.Array | float) -> optax.GradientTransformation:
    """Returns the optimizer that a dotted name makes."""
    remedy = f"Use {', '.join(BUILT_IN)}, or a dotted name such as optax.lion."
    if "." not in name.partition("(")[0]:
        raise UserError(f"optimizer.name cannot be {name!r}. {remedy}")
    made = expressions.evaluate(name, {}, learning_rate=rate)
    if not isinstance(made, optax.GradientTransformation):
        raise UserError(f"optimizer.name={name!r} makes no optax optimizer. {remedy}")
    return made
