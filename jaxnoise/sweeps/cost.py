"""What a run would take: memory from XLA's analysis of the step, and time from a few steps."""

import contextlib
import functools
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import NamedSharding

from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.mesh import Tree
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification.task import Classification
from jaxnoise.training import step
from jaxnoise.training.task import Task

_SECONDS = 1.0  # How long to read batches for, and how long to take steps for.
_LONG_STEP = 3.0  # Beside a step of this many seconds, warming up makes no difference.
_SAFE_SHARE = 0.8  # Of the free memory. XLA's figure leaves out the buffers of its libraries.
_FORWARD_SHARE = 1 / 3  # The backward pass takes twice as long as the forward one.


class Cost(NamedTuple):
    """The cost of runs of one shape.

    Attributes:
      memory: The bytes that a step needs on a device. On CPUs, on all of them together.
      free: The bytes that there are for it.
      epochs: The measured run's number, which a config may leave to the task.
      compile_seconds: The time to compile the step.
      epoch_seconds: The time of an epoch. None if there is too little memory to try a step.
    """

    memory: int
    free: int
    epochs: int
    compile_seconds: float
    epoch_seconds: float | None


def measure(task: Task, run_settings: configs.Settings) -> Cost:
    """Compiles the task's step from shapes alone, and takes steps only if they fit in memory.

    The steps use up `task.model`. Call it under a mesh.
    """
    config = configs.resolve(run_settings, task.overrides)
    optimizer = settings.build_optimizer(config, task.size)
    create = functools.partial(
        step.create,
        task,
        optimizer,
        jax.random.key(0),
        microbatches=config.microbatches,
        sharded=config.shard_parameters,
    )
    local_batch, fullness, read_seconds = _largest_batch(task)
    batch = mesh.shard_batch(local_batch)

    started = time.perf_counter()
    compiled = step.train_step.lower(*_laid_out(*create(shapes_only=True)), batch).compile()
    compile_seconds = time.perf_counter() - started
    memory, free = _memory(compiled), _free_memory()
    cost = Cost(memory, free, int(optimizer.epochs), compile_seconds, None)
    if memory > _SAFE_SHARE * free:
        return cost

    step_seconds = fullness * _step_seconds(compiled, *create(), batch)
    # Batches are read while the devices compute.
    steps = int(optimizer.steps_per_epoch) * (1 + _FORWARD_SHARE * _scored(task) / task.size)
    return cost._replace(epoch_seconds=steps * max(step_seconds, read_seconds))


def _largest_batch(task: Task) -> tuple[dict[str, np.ndarray], float, float]:
    """Returns the largest of the first batches, their mean size over its, and the time of one.

    Only batches of text differ in size.
    """
    largest: dict[str, np.ndarray] = {}
    sizes, times = [], []
    for batch in task.batches(0, 0):
        sizes.append(sum(array.nbytes for array in batch.values()))
        times.append(time.perf_counter())  # The first is late, as workers have to start.
        if sizes[-1] == max(sizes):
            largest = batch
        if times[-1] - times[0] > _SECONDS:
            break
    seconds = (times[-1] - times[0]) / max(len(times) - 1, 1)
    return largest, statistics.fmean(sizes) / max(sizes), seconds


def _laid_out(constants: step.Constants, state: step.TrainState) -> tuple[Any, step.TrainState]:
    """Gives the states that are only shapes the layout that their arrays would have."""

    def placed(tree: Tree, sharded: bool) -> Tree:
        return jax.tree.map(
            lambda x, spec: x.update(sharding=NamedSharding(jax.sharding.get_mesh(), spec)),
            tree,
            mesh.layout(tree, sharded),
        )

    optimizer, objective = (
        placed(state.optimizer, constants.sharded),
        placed(state.objective, False),
    )
    return constants, state._replace(optimizer=optimizer, objective=objective)


def _memory(compiled: Any) -> int:
    sizes = compiled.memory_analysis()
    new_outputs = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    per_device = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + new_outputs
    return per_device * (jax.local_device_count() if jax.default_backend() == "cpu" else 1)


def _free_memory() -> int:
    if device := jax.local_devices()[0].memory_stats():
        return device["bytes_limit"]
    limits = [psutil.virtual_memory().available]
    # A container or a batch job is killed at its control group's limit, which psutil does not see.
    with contextlib.suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip())
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # Without a limit it says "max".
                limit = int(Path(f"/sys/fs/cgroup{folder}/memory.max").read_text())
                limits.append(limit - psutil.Process().memory_info().rss)
    # The model is loaded already, and the step's memory counts it again.
    return min(limits) + sum(array.nbytes for array in jax.live_arrays())


def _step_seconds(compiled: Any, constants: step.Constants, state: Tree, batch: Tree) -> float:
    durations: list[float] = []
    while sum(durations[1:]) < _SECONDS:
        started = time.perf_counter()
        state, _ = jax.block_until_ready(compiled(constants, state, batch))
        durations.append(time.perf_counter() - started)
        if durations[0] > _LONG_STEP or len(durations) > 20:
            break
    return statistics.fmean(durations[1:] or durations)


def _scored(task: Task) -> int:
    """Returns how many examples are evaluated after each epoch."""
    if isinstance(task, Classification):
        return len(task.validation_rows) + sum(map(len, task.dataset.tests.values()))
    validation = getattr(task, "validation", None)
    return len(validation.sequences) if validation else 0
