"""The one calling convention. Tests share shapes, so that they share compiled programs."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxnoise import losses as L
from tests.losses.catalog import draw, evaluate, every_loss

N, K = 64, 5
LOGITS, LABELS = draw((N, K))
EVERYWHERE = np.ones((N, K), bool)
LOSSES = every_loss(K)
# One loss for each way of computing one.
KINDS = ("vce", "wrll", "nnce", "normalize")
ALL_OR_KINDS = pytest.mark.parametrize(
    "names", [KINDS, pytest.param(tuple(LOSSES), marks=pytest.mark.slow)], ids=["kinds", "all"]
)
AT_THEIR_LIMITS = {
    "focal": [L.focal(0), L.focal(0.01), L.focal(5)],
    "nfl": [L.nfl(0), L.nfl(0.01)],
    "nnfl": [L.nnfl(0), L.nnfl(0.01, min_prob=0.9)],
    "nnce": [L.nnce(1e-30), L.nnce(0.9)],
    "nrfl": [L.nrfl(0, 0), L.nrfl(0.01, 0), L.nrfl(0)],
    "vce": [L.vce(0), L.vce(1e-20), L.vce(1e6)],
    "vel": [L.vel(1 + 1e-9), L.vel(1e6)],
    "vmse": [L.vmse(1, power=0.5), L.vmse(1, power=1), L.vmse(1e4)],
    "gce": [L.gce(1e-6), L.gce(1)],
    "agce": [L.agce(0, 0.01), L.agce(1e-5, 0.5)],
    "aul": [L.aul(1 + 1e-9, 0.1)],
    "js": [L.js(1e-6), L.js(1 - 1e-6)],
    "rll": [L.rll(1e-20)],
    "epsilon_softmax": [L.epsilon_softmax(0), L.epsilon_softmax(1e5, 0.01)],
}
close = functools.partial(chex.assert_trees_all_close, rtol=1e-4, atol=1e-5)


def run(logits=LOGITS, labels=LABELS, where=EVERYWHERE, losses=LOSSES):
    return evaluate(losses, logits, labels, where)


def pick(names, results=LOSSES):
    return {name: results[name] for name in names}


def extreme_logits(shape, seed):
    """Rows whose scale runs from 1 to 1e4, through the gaps at which probabilities underflow."""
    logits, labels = draw(shape, seed, scale=1.0)
    logits = np.clip(logits * np.geomspace(1, 3e4, len(logits), dtype="f")[:, None], -1e4, 1e4)
    labels[::2] = logits[::2].argmax(-1)
    return logits, labels


def with_limits(losses):
    yield losses
    for i in range(3):
        yield losses | {name: each[i % len(each)] for name, each in AT_THEIR_LIMITS.items()}


def test_the_catalog_has_every_constructor():
    assert set(LOSSES) == set(L.__all__) - {"Loss", "SeparableLoss", "binary", "linear_head"}


@pytest.mark.parametrize("seed", range(10))
def test_finite_at_extreme_logits_and_hyperparameters(seed):
    for losses in with_limits(LOSSES):
        for name, result in run(*extreme_logits((N, K), seed), losses=losses).items():
            assert all(np.isfinite(x).all() for x in result), losses[name]


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 150_000])
def test_finite_for_few_and_many_classes(size):
    for losses in with_limits(every_loss(size)):
        for name, result in evaluate(losses, *extreme_logits((8, size), 0)).items():
            assert all(np.isfinite(x).all() for x in result), losses[name]


def test_logits_at_the_least_float_give_what_float64_gives():
    """Many models mask classes with `finfo.min`, and a sum of two of those overflows."""
    logits = np.where(np.arange(K) < 3, np.finfo(np.float32).min, LOGITS)
    losses = LOSSES | {"nrfl": L.nrfl(eps=0)}
    found = run(logits, losses=losses)
    chex.assert_tree_all_finite(found)
    summing = pick(["unhinged", "nce", "nfl"])
    with jax.enable_x64():
        expected = evaluate(summing, logits.astype(np.float64), LABELS)
    close(pick(summing, found), jax.tree.map(np.float32, expected))


def test_a_bad_label_is_nan_in_value_and_gradient_and_spares_other_rows():
    labels, logits = np.int32([K, -1, -100, 0, *LABELS[4:]]), LOGITS.copy()
    logits[3, 0] = -np.inf
    clean = run()
    for name, (values, gradient) in run(logits, labels).items():
        assert np.isnan(values[:4]).all() and np.isnan(gradient[:4]).any(1).all(), name
        close((values[4:], gradient[4:]), (clean[name][0][4:], clean[name][1][4:]))


def test_a_nan_logit_is_never_hidden():
    logits = np.where(np.arange(K) == 2, np.nan, LOGITS)
    assert all(np.isnan(values).all() for values, _ in run(logits).values())


def test_a_masked_example_has_no_loss_and_no_gradient():
    kept = np.arange(N) % 2 == 0
    logits, labels = np.where(kept[:, None], LOGITS, np.nan), np.where(kept, LABELS, -100)
    found = run(logits, labels, kept[:, None] & EVERYWHERE)
    chex.assert_trees_all_equal(*(jax.tree.map(lambda x: x[kept], r) for r in (found, run())))
    assert not any(x[~kept].any() for x in jax.tree.leaves(found))
    close(evaluate(pick(KINDS), logits, labels, kept), pick(KINDS, found))


@ALL_OR_KINDS
def test_masking_a_class_deletes_it(names):
    present = np.array([False, True, True, False, True])
    ids = LABELS % 3
    labels = np.flatnonzero(present).astype(np.int32)[ids]
    masked = run(np.where(present, LOGITS, np.nan), labels, present & EVERYWHERE)
    chex.assert_trees_all_equal(masked, run(np.where(present, LOGITS, -np.inf), labels))
    fewer = every_loss(3, LOSSES["wrll"].frequencies[present])
    for name, deleted in evaluate(pick(names, fewer), LOGITS[:, present], ids).items():
        values, gradient = masked[name]
        close((values, gradient[:, present]), deleted)
        assert not gradient[:, ~present].any()


def test_one_class_left_is_finite():
    chex.assert_tree_all_finite(run(where=np.eye(K, dtype=bool)[LABELS]))


@ALL_OR_KINDS
def test_soft_labels_give_the_expected_loss(names):
    soft = np.random.default_rng(1).dirichlet(np.ones(K), N).astype(np.float32)
    soft[:8] = np.eye(K)[LABELS[:8]]
    each = [pick(names, run(labels=np.full(N, k, np.int32))) for k in range(K)]
    expected = jax.tree.map(lambda *xs: np.einsum("nk,kn...->n...", soft, np.array(xs)), *each)
    close(evaluate(pick(names), LOGITS, soft), expected)


def test_masks_apply_to_soft_labels():
    present = (np.arange(K) > 0) & (np.arange(N) > 0)[:, None]
    labels = np.maximum(LABELS, 1)
    soft = np.where(present, np.eye(K, dtype="f")[labels], np.nan)
    close(evaluate([L.nce()], LOGITS, soft, present)[0], run(LOGITS, labels, present)["nce"])


def test_a_soft_label_of_masked_classes_only_is_nan():
    soft = np.float32([[1, 0, 0], [0.5, 0.5, 0], [0, 0, 0]])
    values = L.mae()(np.tile(np.float32([-np.inf, 0, 0]), (3, 1)), soft)
    np.testing.assert_allclose(values, [np.nan, 0.5, 0])


def test_a_traced_hyperparameter_out_of_range_is_nan():
    @jax.jit
    def values(x):
        losses = L.vce(x), L.vel(1 + x), L.gce(x), x * L.mae(), L.wrll([x, 1, 1, 1, 1])
        return jnp.stack([loss(LOGITS, LABELS) for loss in losses])

    assert np.isfinite(values(0.5)).all()
    assert np.isnan(values(-0.001)).all()


def test_a_hyperparameter_may_be_an_nnx_param():
    a = nnx.Param(jnp.float32(2))
    assert L.vce(a) == L.vce(2)
    gradient = nnx.jit(nnx.grad(lambda a: L.vce(a)(jnp.zeros(2), 0)))(a)
    assert gradient[...] == pytest.approx(-1 / 2.5)


def test_any_axis_and_leading_shape():
    loss, expected = LOSSES["wrll"], run()["wrll"][0]
    logits, labels = LOGITS.reshape(2, -1, K).swapaxes(1, 2), LABELS.reshape(2, -1)
    found = loss(logits, labels, axis=1, where=labels > 0)
    close(found, np.where(LABELS > 0, expected, 0).reshape(2, -1))
    close(loss(LOGITS.T[:, :, None], LABELS.astype(np.uint8), axis=(0, 2)), expected)
    assert loss(LOGITS[:0], LABELS[:0]).shape == (0,)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_in_float32_out(dtype):
    logits = LOGITS.astype(dtype)
    ((values, gradient),) = evaluate([LOSSES["nrfl"]], logits, LABELS)
    assert (values.dtype, gradient.dtype) == (np.float32, dtype)
    close(values, run(logits.astype(np.float32))["nrfl"][0])


@ALL_OR_KINDS
def test_forward_mode_and_second_derivatives(names):
    direction = draw((N, K), seed=2, scale=1.0)[0]

    @jax.jit
    def along(losses, logits, labels):
        def first(z):
            values = lambda z: {name: loss(z, labels) for name, loss in losses.items()}  # noqa: E731
            return jax.jvp(values, (z,), (direction,))[1]

        return jax.jvp(first, (logits,), (direction,))

    def by_reverse_mode(logits):
        return {name: (g * direction).sum(1) for name, (_, g) in pick(names, run(logits)).items()}

    # Clamps and the choice of the top class are kinks, which differences cannot straddle.
    logits = LOGITS / 8 + np.arange(K, dtype="f")
    first, second = along(pick(names), logits, LABELS)
    close(first, by_reverse_mode(logits))
    ahead, behind = (by_reverse_mode(logits + step * direction) for step in (2e-3, -2e-3))
    differences = jax.tree.map(lambda a, b: (a - b) / 4e-3, ahead, behind)
    close(second, differences, rtol=1e-2, atol=5e-3)
    chex.assert_tree_all_finite(along(pick(names), *extreme_logits((N, K), 0)))


def test_vmap_and_gradient_over_hyperparameters():
    def build(a):
        return a * L.vce(a)

    def total(a):
        return build(a)(LOGITS, LABELS).sum()

    a = np.float32([0.5, 2])
    shifted = a[:, None] + np.exp(-run()["cross_entropy"][0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(a)
    close(values, -a * np.log(shifted).sum(1))
    close(slopes, -(np.log(shifted) + a[:, None] / shifted).sum(1))
    close(jax.vmap(lambda loss: loss(LOGITS, LABELS))(L.vce(a)), -np.log(shifted))


@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_batch(kind):
    mesh, expected = jax.make_mesh((4,), ("data",), (kind,)), pick(["wrll", "nce"], run())
    batch = jax.device_put((LOGITS, LABELS), jax.NamedSharding(mesh, jax.P("data")))
    with jax.set_mesh(mesh):
        close(evaluate(pick(expected), *batch), expected)


class Averaged(L.SeparableLoss):
    def active(self, log_p):
        return -log_p.mean()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: L.mae()(LABELS, LOGITS), "logits must be floating"),
        (lambda: L.mae()(LOGITS[:K], LABELS[:K].astype("f")), "labels must be integers of shape"),
        (lambda: L.mae()(LOGITS, np.eye(K, dtype=int)[LABELS]), "labels must be integers"),
        (lambda: L.mae()(LOGITS, LABELS[:, None]), "labels must be integers of shape"),
        (lambda: L.mae()(LOGITS, LABELS, axis=2), "out of bounds"),
        (lambda: L.mae()(LOGITS, LABELS, where=LABELS), "where must be boolean"),
        (lambda: L.mae()(LOGITS, LABELS, where=np.ones(K, bool)), "where must have shape"),
        (lambda: (L.mae() + L.wrll([1, 2]))(LOGITS, LABELS), "each of 5 classes"),
        (lambda: L.vce(np.ones(K))(LOGITS, LABELS), "jax.vmap"),
        (lambda: Averaged()(LOGITS, LABELS), "elementwise"),
        (lambda: L.additive(jnp.sum)(LOGITS, LABELS), "elementwise"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
