"""Where arrays live: one mesh axis over every device of every process."""

import collections
import functools
import math
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "data"
MIN_SHARDED_SIZE = 4096  # Gathering a smaller array costs more than its copies do.

Tree = Any


def create(devices: list[jax.Device] | None = None) -> Mesh:
    """Returns the mesh to give to `jax.set_mesh`, which the functions below need."""
    # Ordered by process, so that each process feeds one contiguous part of a batch.
    ordered = sorted(devices or jax.devices(), key=lambda d: (d.process_index, d.id))
    return Mesh(np.array(ordered), (AXIS,))


def size() -> int:
    """Returns the number of devices in the current mesh."""
    return jax.sharding.get_abstract_mesh().size


def describe() -> str:
    """Names the current mesh's devices, such as `8 × NVIDIA H100 in 2 processes`."""
    kinds = collections.Counter(device.device_kind for device in jax.sharding.get_mesh().devices)
    devices = " and ".join(f"{count} × {kind}" for kind, count in kinds.items())
    processes = jax.process_count()
    return devices if processes == 1 else f"{devices} in {processes} processes"


def layout(tree: Tree, sharded: bool) -> Tree:
    """Returns a `PartitionSpec` per array: whole on each device, or cut along its longest axis."""

    def spec(array: jax.Array) -> PartitionSpec:
        even = [axis for axis, length in enumerate(array.shape) if length % size() == 0]
        if not sharded or not even or math.prod(array.shape) < MIN_SHARDED_SIZE:
            return PartitionSpec()
        return PartitionSpec(*[None] * max(even, key=array.shape.__getitem__), AXIS)

    return jax.tree.map(spec, tree)


def place(tree: Tree, sharded: bool = False) -> Tree:
    """Puts arrays that every process holds in full on the devices."""
    tree = jax.tree.map(lambda x: np.asarray(x) if np.isscalar(x) else x, tree)
    return jax.tree.map(_put, tree, layout(tree, sharded))


def _put(array: Any, spec: PartitionSpec) -> jax.Array:
    sharding = NamedSharding(jax.sharding.get_mesh(), spec)
    if isinstance(array, jax.Array):
        return jax.device_put(array, sharding)
    # Unlike device_put, this does not send the array to every process to compare it.
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def local_share(rows: np.ndarray) -> np.ndarray:
    """Returns the part of the last axis, a global batch, that this process reads."""
    return np.split(rows, jax.process_count(), axis=-1)[jax.process_index()]


def shard_batch(local: Tree) -> Tree:
    """Joins each process's share into global arrays that are sharded on the leading axis."""
    sharding = NamedSharding(jax.sharding.get_mesh(), PartitionSpec(AXIS))
    return jax.make_array_from_process_local_data(sharding, local)


def barrier() -> None:
    """Waits for every process."""
    if jax.process_count() > 1:
        multihost_utils.process_allgather(np.zeros(()))


def broadcast(value: np.generic) -> np.generic:
    """Returns the first process's value in every process; every process must call it."""
    return multihost_utils.process_allgather(value)[0] if jax.process_count() > 1 else value


def fetch(tree: Tree, *, everywhere: bool = True) -> Tree:
    """Returns whole NumPy arrays; every process must call it.

    Sharded arrays are gathered one at a time, so that a device never holds more than one whole.

    Args:
      tree: Arrays on the devices.
      everywhere: If false, only the first process gets the arrays, and the others None for each.
    """
    wanted = everywhere or jax.process_index() == 0

    def whole(array: jax.Array) -> np.ndarray | None:
        if not (array.is_fully_addressable or array.is_fully_replicated):
            array = _gather(array).block_until_ready()
        return np.asarray(array) if wanted else None

    return jax.tree.map(whole, tree)


@functools.partial(jax.jit, out_shardings=PartitionSpec())
def _gather(array: jax.Array) -> jax.Array:
    return array
