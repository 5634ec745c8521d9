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
from jaxnoise.training.task import Batch, Objective, Task


class State(NamedTuple):
    """All that a step changes."""

    step: jax.Array
    weights: Tree  # "params" are trained; "buffers", such as BatchNorm statistics, are not.
    optimizer: Tree
    memory: Tree  # The task's running statistics.
    totals: jax.Array  # This epoch's summed loss, and what it is summed over.


@struct.dataclass
class Program:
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


def create(
    task: Task,
    optimizer: Optimizer,
    key: jax.Array,
    *,
    microbatches: int = 1,
    sharded: bool = False,
) -> tuple[Program, State]:
    """Puts a task on the current mesh. The first step donates the arrays of `task.model`."""
    task.model.train()
    graph, *parts = nnx.split(task.model, task.trainable, nnx.Param, ...)
    params, frozen, buffers = mesh.place([nnx.to_pure_dict(part) for part in parts], sharded)
    fixed = mesh.place((task.objective, optimizer, key))
    program = Program(graph, microbatches, sharded, frozen, *fixed)
    weights = {"params": params, "buffers": buffers}
    step, memory, totals = mesh.place((np.int32(0), task.initial_memory(), np.zeros(2, np.float32)))
    return program, State(step, weights, _init_optimizer(program, params), memory, totals)


@jax.jit
def _init_optimizer(program: Program, params: Tree) -> Tree:
    return _constrain(program.optimizer.init(params), program.sharded)


@functools.partial(jax.jit, donate_argnames="state")
def train_step(program: Program, state: State, batch: Batch) -> tuple[State, jax.Array]:
    """Takes one step. Returns the new state, and whether the loss and gradient were finite."""
    key = jax.random.fold_in(program.key, state.step // program.optimizer.steps_per_epoch)
    # Counted over the whole batch, so that neither microbatches nor shards give a mean of means.
    count = program.objective.count(batch)
    loss, grads, buffers, memory = _accumulate(program, state, batch, key, jnp.maximum(count, 1))
    params, optimizer = program.optimizer.update(
        state.weights["params"], grads, state.optimizer, state.step
    )
    weights = {"params": params, "buffers": buffers}
    weights, optimizer = _constrain((weights, optimizer), program.sharded)
    memory, totals = _constrain((memory, state.totals + jnp.stack([loss, count])), False)
    finite = jnp.isfinite(loss) & jnp.isfinite(optax.tree.norm(grads))
    return State(state.step + 1, weights, optimizer, memory, totals), finite


def _accumulate(
    program: Program, state: State, batch: Batch, key: jax.Array, count: jax.Array
) -> tuple[jax.Array, Tree, Tree, Tree]:
    """Returns the summed loss, the gradient of its mean, and the new buffers and memory."""
    params = state.weights["params"]

    def mean_loss(params: Tree, buffers: Tree, batch: Batch) -> tuple[jax.Array, Tree]:
        model = program.model({"params": params, "buffers": buffers})
        loss, outputs = program.objective(model, batch, key)
        return loss / count, (loss, nnx.to_pure_dict(nnx.state(model, nnx.Not(nnx.Param))), outputs)

    def add(carry: Tree, batch: Batch) -> tuple[Tree, None]:
        total, grads, buffers, memory = carry
        more, (loss, buffers, outputs) = jax.grad(mean_loss, has_aux=True)(params, buffers, batch)
        memory = program.objective.record(memory, batch, outputs)
        return (total + loss, optax.tree.add(grads, more), buffers, memory), None

    carry = jnp.zeros(()), optax.tree.zeros_like(params), state.weights["buffers"], state.memory
    if program.microbatches == 1:  # On a CPU, convolutions are far slower inside a scan.
        return add(carry, batch)[0]

    def split(array: jax.Array) -> jax.Array:
        # Strided, so that each microbatch takes an equal part of every device's shard.
        return array.reshape(-1, program.microbatches, *array.shape[1:]).swapaxes(0, 1)

    return jax.lax.scan(add, carry, jax.tree.map(split, batch))[0]


def _constrain(tree: Tree, sharded: bool) -> Tree:
    return jax.lax.with_sharding_constraint(tree, mesh.layout(tree, sharded))
