"""Lets the core's look-ups by index run on a mesh whose axes are explicit."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def call_with_auto_axes[Result](function: Callable[..., Result], *args: Any, like: Any) -> Result:
    """`function(*args)`, each array of which comes back sharded as the array `like` is.

    On explicit axes, which are `jax.make_mesh`'s default, JAX wants to be told the sharding of
    every gather and scatter. This leaves those inside `function` to the compiler.
    """
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(args)]
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*args)
    sharding = jax.NamedSharding(mesh, jax.typeof(like).sharding.spec)
    with jax.sharding.use_abstract_mesh(mesh):
        return _jitted(function, sharding)(*args)


@functools.cache  # So that a call outside `jit` compiles only once.
def _jitted(function: Callable, out_sharding: jax.NamedSharding) -> Callable:
    return jax.jit(jax.sharding.auto_axes(function, out_sharding=out_sharding))
