"""On `jax.make_mesh`'s explicit axes, the core gives what it gives on one device."""

import contextlib

import chex
import jax
import numpy as np
import pytest

import jaxnoise as jn

KEY, MATRIX = jax.random.key(0), jn.noise.symmetric(5, 0.6)
ROWS = np.arange(16, dtype=np.int32)[::-1].copy()
LABELS = ROWS % 5
PROBABILITIES = np.random.default_rng(0).dirichlet(np.ones(5), 16).astype(np.float32)

CALLS = {
    "corrupt": lambda rows, labels, p: jn.noise.corrupt(KEY, labels, MATRIX),
    "corrupt by id": lambda rows, labels, p: jn.noise.corrupt(KEY, labels, MATRIX, ids=rows),
    "sharded ids": lambda rows, labels, p: jn.noise.corrupt(KEY, LABELS, MATRIX, ids=rows),
    "dense tally": lambda *batch: jn.audit.Tally.empty(20, 5).add(*batch),
    "sparse tally": lambda *batch: jn.audit.Tally.empty(20, 5, candidates=2).add(*batch),
    "normalize": lambda rows, labels, p: jn.labels.normalize(labels, 5),
    "soft labels": lambda rows, labels, p: jn.losses.nce()(p, p),
    "binary": lambda rows, labels, p: jn.losses.binary(jn.losses.mae())(p, p, labels > 0),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "mode",
    [
        "jit under set_mesh",
        pytest.param("jit", marks=pytest.mark.slow),
        pytest.param("eager under set_mesh", marks=pytest.mark.slow),
    ],
)
def test_a_sharded_batch(name, mode):
    call = jax.jit(CALLS[name]) if "jit" in mode else CALLS[name]
    batch = ROWS, LABELS, PROBABILITIES
    expected = jax.device_get(call(*batch))
    mesh = jax.make_mesh((4,), ("d",))
    sharded = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("d")))
    with jax.set_mesh(mesh) if "set_mesh" in mode else contextlib.nullcontext():
        found = jax.device_get(call(*sharded))
    chex.assert_trees_all_close(found, expected)
