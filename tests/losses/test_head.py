import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jaxnoise import losses as L
from tests.losses.catalog import every_loss

V = 11
rng = np.random.default_rng(0)
HIDDEN = rng.standard_normal((4, 5, 6), np.float32)
HEAD = rng.standard_normal((V, 6), np.float32) / 2
BIAS = rng.standard_normal(V, np.float32)
WEIGHTS = rng.random((4, 5), np.float32)
KEPT = np.arange(5) < np.array([[5], [0], [2], [4]])
LABELS = np.where(KEPT, rng.integers(9, size=(4, 5)), -100).astype(np.int32)
close = functools.partial(chex.assert_trees_all_close, rtol=1e-4, atol=2e-5)


def chunked(loss, hidden, head, weights=WEIGHTS, labels=LABELS, kept=KEPT, **options):
    options = {"chunk_size": 3, **options}
    return L.linear_head(loss, hidden, head, labels, where=kept, weights=weights, **options)


def dense(loss, hidden, head):
    return (WEIGHTS * loss(hidden @ head.T, LABELS, where=KEPT)).sum()


def gradients(function, loss, hidden=HIDDEN, head=HEAD):
    return jax.jit(jax.value_and_grad(function, (1, 2)))(loss, hidden, head)


@functools.cache
def expected():
    return jax.device_get(gradients(dense, L.vce(1)))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("wrll", "nce", "additive") else pytest.mark.slow)
        for name in every_loss(V)
    ],
)
def test_equals_the_dense_computation(name):
    loss = every_loss(V)[name]
    close(gradients(chunked, loss), gradients(dense, loss))


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_every_option_and_every_gradient(reduction):
    def ours(loss, hidden, head, weights, bias, cap):
        options = {"bias": bias, "softcap": cap, "vocab_size": 9, "reduction": reduction}
        values = chunked(loss, hidden, head, weights, **options)
        return jnp.sin(values).sum(), values

    def theirs(loss, hidden, head, weights, bias, cap):
        logits = cap * jnp.tanh((hidden @ head.T + bias[None, None]) / cap)
        values = weights * loss(logits[..., :9], LABELS, where=KEPT)
        values = values.sum() if reduction == "sum" else values
        return jnp.sin(values).sum(), values

    arguments = 2 * L.rll(0.3), HIDDEN, HEAD, WEIGHTS, BIAS, 3.0
    close(*(jax.jit(jax.grad(f, range(6), has_aux=True))(*arguments) for f in (ours, theirs)))


def test_masked_tokens_are_never_read_and_bad_labels_are_nan():
    step = jax.jit(jax.value_and_grad(functools.partial(chunked, L.vce(1)), (0, 1)))
    hidden, weights = np.where(KEPT[..., None], HIDDEN, np.nan), np.where(KEPT, WEIGHTS, np.nan)
    close(step(hidden, HEAD, weights, LABELS, KEPT), expected())
    assert not any(map(np.any, jax.tree.leaves(step(hidden, HEAD, weights, LABELS, KEPT & False))))
    assert np.isnan(step(HIDDEN, HEAD, WEIGHTS, LABELS, KEPT | True)[0])


def test_no_tokens_and_one_token():
    assert L.linear_head(L.mae(), HIDDEN[:0], HEAD, LABELS[:0]) == 0
    close(L.linear_head(L.mae(), HIDDEN[0, 0], HEAD, 2), L.mae()(HEAD @ HIDDEN[0, 0], 2))


def test_bfloat16_in_float32_out():
    value, grads = gradients(chunked, L.vce(1), *(x.astype(jnp.bfloat16) for x in (HIDDEN, HEAD)))
    assert [x.dtype for x in (value, *grads)] == [jnp.float32, jnp.bfloat16, jnp.bfloat16]
    close(jax.tree.map(np.float32, (value, grads)), expected(), atol=0.02)


def test_work_and_memory():
    """A frozen head saves a product, and no array has a row of logits for every token."""

    def program(argnums):
        return jax.jit(jax.grad(chunked, argnums)).lower(L.vce(1), HIDDEN, HEAD).compile().as_text()

    frozen, trained = program(1), program((1, 2))
    assert (frozen.count(" dot("), trained.count(" dot(")) == (2, 3)
    assert f"f32[3,{V}]" in trained
    assert not re.search(rf"f32\[(20|21|4,5),{V}\]", trained)


def test_several_parts_of_a_chunk_and_blocks_of_the_head_that_overlap():
    head = np.random.default_rng(1).standard_normal((1100, 6), np.float32) / 2
    loss = L.nce() + L.vce(1)
    found = gradients(functools.partial(chunked, chunk_size=8), loss, head=head)
    close(found, gradients(dense, loss, head=head))


def test_temporary_memory_is_under_half_the_logits_however_wide_the_head():
    tokens, width, vocab = 768, 1024, 50_257
    hidden, head = (jax.ShapeDtypeStruct((n, width), jnp.float32) for n in (tokens, vocab))
    step = jax.jit(jax.grad(L.linear_head, (1, 2)))
    compiled = step.lower(L.nrfl(), hidden, head, np.zeros(tokens, np.int32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * tokens * vocab / 2


def test_a_gradient_that_it_cannot_give_is_refused():
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(lambda hidden: chunked(L.mae(), hidden, HEAD), (HIDDEN,), (HIDDEN,))
    with pytest.raises(Exception, match=r"closed-over|[Tt]racer"):
        jax.grad(lambda t: chunked(L.additive(lambda p: p**t), HIDDEN, HEAD))(0.5)


def sharded_batch(mesh):
    return jax.device_put((HIDDEN, WEIGHTS, LABELS, KEPT), jax.NamedSharding(mesh, P("data")))


@pytest.mark.parametrize(
    ("shape", "kind", "ambient"),
    [
        ((4,), AxisType.Auto, True),
        pytest.param((4,), AxisType.Auto, False, marks=pytest.mark.slow),
        pytest.param((2, 2), AxisType.Explicit, True, marks=pytest.mark.slow),
    ],
)
def test_a_sharded_batch_is_not_gathered(shape, kind, ambient):
    mesh = jax.make_mesh(shape, ("data", "model")[: len(shape)], (kind,) * len(shape))
    want, (hidden, *rest) = expected(), sharded_batch(mesh)
    with jax.set_mesh(mesh if ambient else None):
        step = jax.jit(jax.value_and_grad(functools.partial(chunked, L.vce(1)), (0, 1)))
        compiled = step.lower(hidden, HEAD, *rest).compile()
        close(compiled(hidden, HEAD, *rest), want)
    if len(shape) == 1:
        assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())


@pytest.mark.slow
def test_inside_a_users_shard_map_and_on_a_batch_that_does_not_divide():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    want, (hidden, *rest) = expected(), sharded_batch(mesh)

    @jax.shard_map(in_specs=(P("data"), P(), P("data")), out_specs=P())
    def total(hidden, head, rest):
        return jax.lax.psum(chunked(L.vce(1), hidden, head, *rest), "data")

    with jax.set_mesh(mesh):
        close(jax.jit(jax.value_and_grad(total, (0, 1)))(hidden, HEAD, rest), want)
        odd = L.linear_head(L.mae(), HIDDEN[0], HEAD, LABELS[0], reduction="none")
    close(odd, L.mae()(HIDDEN[0] @ HEAD.T, LABELS[0]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_real_vocabulary_on_a_mesh(kind):
    """Long rows take another path through the sum over classes."""
    head = np.random.default_rng(1).standard_normal((24_000, 6), np.float32)
    loss, mesh = L.wrll(np.arange(len(head))), jax.make_mesh((4,), ("data",), (kind,))
    want, (hidden, _, labels, kept) = gradients(dense, loss, head=head), sharded_batch(mesh)
    logits = jax.device_put(HIDDEN @ head.T, hidden.sharding)
    with jax.set_mesh(mesh):
        close(gradients(chunked, loss, hidden, head), jax.device_get(want))
        close((WEIGHTS * loss(logits, labels, where=kept)).sum(), float(want[0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"head": HEAD.T}, "transposing"),
        ({"labels": LABELS[0]}, "labels must have shape"),
        ({"labels": WEIGHTS}, "integer token ids"),
        ({"where": LABELS}, "boolean"),
        ({"bias": BIAS[1:]}, "bias must have shape"),
        ({"vocab_size": V + 1}, "vocab_size"),
        ({"softcap": 0}, "softcap must be above 0"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"reduction": "mean"}, "reduction"),
        ({"loss": L.vce}, "Expected a loss"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"loss": L.mae(), "hidden": HIDDEN, "head": HEAD, "labels": LABELS}
    with pytest.raises(ValueError, match=message):
        L.linear_head(**arguments | change)
