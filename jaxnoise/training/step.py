"""The one training step, for every task and any number of devices."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx, struct

from jaxnoise import mesh
from jaxnoise.mesh import Tree
from jaxnoise.training.optimizer import Optimizer
from jaxnoise.training.task import Arrays, Objective, StepInfo, Task

_STEP_KEYS = np.uint32(2**32 - 1)  # Folded into the run's key; no epoch has this number.


class TrainState(NamedTuple):
    """All that a step changes."""

    step: jax.Array
    weights: Tree  # "params" are trained; "buffers", such as BatchNorm statistics, are not.
    optimizer: Tree
    objective: dict[str, Tree]
    totals: jax.Array  # This epoch's summed loss, and what it is summed over.
    average: Tree = None  # A moving average of the "params", if the run keeps one.


@struct.dataclass
class Constants:
    """All that stays fixed during training. Only its static fields decide what is compiled."""

    graph: nnx.GraphDef = struct.field(pytree_node=False)
    microbatches: int = struct.field(pytree_node=False)
    sharded: bool = struct.field(pytree_node=False)
    frozen: Tree
    objective: Objective
    optimizer: Optimizer
    key: jax.Array

    def model(self, weights: Tree) -> Any:
        """Returns the model, in training mode, with these weights."""
        return nnx.merge(self.graph, weights["params"], weights["buffers"], self.frozen, copy=True)

    def info(self, step: jax.Array) -> StepInfo:
        steps_per_epoch = self.optimizer.steps_per_epoch
        return StepInfo(
            key=jax.random.fold_in(jax.random.fold_in(self.key, _STEP_KEYS), step),
            epoch_key=jax.random.fold_in(self.key, step // steps_per_epoch),
            progress=step / (self.optimizer.epochs * steps_per_epoch),
        )


def create(
    task: Task,
    optimizer: Optimizer,
    key: jax.Array,
    *,
    microbatches: int = 1,
    sharded: bool = False,
    shapes_only: bool = False,
) -> tuple[Constants, TrainState]:
    """Puts a task on the current mesh. The first step donates the arrays of `task.model`.

    With `shapes_only`, the states of the optimizer and the objective take no memory.
    """
    task.model.train()
    graph, *parts = nnx.split(task.model, task.trainable, nnx.Param, ...)
    params, frozen, buffers = mesh.place([nnx.to_pure_dict(part) for part in parts], sharded)
    average = jax.tree.map(jnp.copy, params) if optimizer.average else None
    objective, optimizer, key = mesh.place((task.objective, optimizer, key))
    constants = Constants(graph, microbatches, sharded, frozen, objective, optimizer, key)
    weights = {"params": params, "buffers": buffers}
    step, totals = mesh.place((np.int32(0), np.zeros(2, np.float32)))
    initial_states = _initial_states.eval_shape if shapes_only else _initial_states
    optimizer_state, objective_state = initial_states(constants, weights)
    return constants, TrainState(step, weights, optimizer_state, objective_state, totals, average)


@jax.jit
def _initial_states(constants: Constants, weights: Tree) -> tuple[Tree, Tree]:
    optimizer = constants.optimizer.init(weights["params"])
    # A copy, because a state that starts as the weights would be donated twice.
    objective = jax.tree.map(jnp.copy, constants.objective.init(weights))
    return _constrain(optimizer, constants.sharded), _constrain(objective, False)


@functools.partial(jax.jit, donate_argnames="state")
def train_step(
    constants: Constants, state: TrainState, batch: Arrays
) -> tuple[TrainState, jax.Array]:
    """Takes one step. Returns the new state, and whether the loss and gradient were finite."""
    info = constants.info(state.step)
    # Counted over the whole batch, so that neither microbatches nor shards give a mean of means.
    count = constants.objective.count(batch)
    (loss, grads, buffers), outputs = _accumulate(constants, state, batch, info, count)
    params, optimizer = constants.optimizer.update(
        state.weights["params"], grads, state.optimizer, state.step
    )
    weights = {"params": params, "buffers": buffers}
    average = state.average and constants.optimizer.averaged(state.average, params, state.step)
    weights, optimizer, average = _constrain((weights, optimizer, average), constants.sharded)
    objective = constants.objective.update(state.objective, batch, outputs, weights, info)
    objective, totals = _constrain((objective, state.totals + jnp.stack([loss, count])), False)
    finite = jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(grads))
    return TrainState(state.step + 1, weights, optimizer, objective, totals, average), finite


def _accumulate(
    constants: Constants, state: TrainState, batch: Arrays, info: StepInfo, count: jax.Array
) -> tuple[tuple[jax.Array, Tree, Tree], Tree]:
    """Returns the summed loss, the gradient of its mean and the new buffers; and the outputs."""
    params, microbatches = state.weights["params"], constants.microbatches

    def mean_loss(params: Tree, buffers: Tree, batch: Arrays) -> tuple[jax.Array, Tree]:
        model = constants.model({"params": params, "buffers": buffers})
        loss, outputs = constants.objective(state.objective, model, batch, info)
        buffers = nnx.to_pure_dict(nnx.state(model, nnx.Not(nnx.Param)))
        return loss / jnp.maximum(count, 1), (loss, buffers, outputs)

    def add(carry: Tree, batch: Arrays) -> tuple[Tree, Tree]:
        total, grads, buffers = carry
        more, (loss, buffers, outputs) = jax.grad(mean_loss, has_aux=True)(params, buffers, batch)
        return (total + loss, optax.tree.add(grads, more), buffers), outputs

    carry = jnp.zeros(()), optax.tree.zeros_like(params), state.weights["buffers"]
    if microbatches == 1:  # On a CPU, convolutions are far slower inside a scan.
        return add(carry, batch)

    def split(array: jax.Array) -> jax.Array:
        # Strided, so that each microbatch takes an equal part of every device's shard.
        return array.reshape(-1, microbatches, *array.shape[1:]).swapaxes(0, 1)

    def join(array: jax.Array) -> jax.Array:
        return array.swapaxes(0, 1).reshape(-1, *array.shape[2:])

    carry, outputs = jax.lax.scan(add, carry, jax.tree.map(split, batch))
    return carry, jax.tree.map(join, outputs)


def _constrain(tree: Tree, sharded: bool) -> Tree:
    return jax.lax.with_sharding_constraint(tree, mesh.layout(tree, sharded))
