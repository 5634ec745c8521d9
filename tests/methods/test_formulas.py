"""Each method against its paper's formula, stated again in NumPy, and in a loop of one's own.

The network returns its inputs (the second one reverses them), so a gradient in the inputs checks
every path. The statements hold constant what the papers do, and are differentiated numerically.
"""

import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxnoise as jn
from jaxnoise import losses as L
from jaxnoise import methods as M

N, K, REAL = 12, 3, 6
ROWS = np.int32([7, 2, N, 9, 0, 4, N, 11])  # Two rows are filler.
IS_REAL = ROWS < N
LABELS = np.int32([0, 1, 2, 2, 1, 0, 0, 2])
INPUTS = 2 * np.random.default_rng(0).standard_normal((8, K), np.float32)
COUNTS = np.array([1, 5, 20])
LOSS = 2 * L.cross_entropy() + L.wrll(COUNTS)  # A sum, with a term that depends on the class.
METHODS = {
    "mixup": M.mixup,
    "co_teaching": functools.partial(M.co_teaching, rate=0.3),
    "elr": M.elr,
    "sop": functools.partial(M.sop, scale=0.1),
}
close = functools.partial(chex.assert_trees_all_close, rtol=1e-4, atol=1e-5)


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def loss(p, y):
    scores = np.log(1 / COUNTS + p)
    own = scores[np.arange(len(y)), y]
    return -2 * np.log(p[np.arange(len(y)), y]) - own + (scores.sum(1) - own) / (K - 1)


def gradient(losses, at):
    at, result = np.float64(at), np.zeros(at.shape)
    for index in np.ndindex(at.shape):
        step = np.zeros(at.shape)
        step[index] = 1e-6
        result[index] = (losses(at + step).sum() - losses(at - step).sum()) / 2e-6
    return result


@jax.jit
def step(method, state, inputs=INPUTS, labels=LABELS, rows=ROWS, progress=1.0, seed=0):
    """Returns the losses, the gradient of their sum, the logits and the next state."""

    def batch(inputs):
        return M.Batch(rows, labels, lambda i: inputs, jax.random.key(seed), progress)

    def total(inputs):
        net = lambda x, member=0: x[:, ::-1] if member else x  # noqa: E731
        losses, logits = method.losses(state, net, batch(inputs))
        losses = jnp.where(rows < N, losses, 0)
        return losses.sum(), (losses, logits)

    grads, (losses, logits) = jax.grad(total, has_aux=True)(inputs)
    return losses, grads, logits, method.update(state, batch(inputs), logits, None)


def start(method):
    return method.init(np.zeros(N, np.int32), K, None)


def check(method, state, statement, **options):
    """Compares the real rows with a statement that never sees the filler. Returns the state."""
    losses, grads, logits, state = jax.device_get(step(method, state, **options))
    x = options.get("inputs", INPUTS)
    close(losses[IS_REAL], statement(np.float64(x[IS_REAL])))
    close(grads[IS_REAL], gradient(statement, x[IS_REAL]))
    assert not grads[~IS_REAL].any()
    np.testing.assert_array_equal(logits, x)
    return state


@pytest.mark.parametrize("name", METHODS)
def test_the_logits_have_a_gradient(name):
    """A run adds the cross-entropy of checked labels on them."""
    method = METHODS[name](LOSS)

    def total(inputs):
        batch = M.Batch(ROWS, LABELS, lambda i: inputs, jax.random.key(0), 1.0)
        return method.losses(start(method), lambda x, member=0: x, batch)[1].sum()

    np.testing.assert_array_equal(jax.jit(jax.grad(total))(INPUTS), 1)


def mixtures(method, seed):
    """Reads the share and the partners off blends of one-hot inputs."""
    seen = []

    def net(inputs):
        seen.append(inputs)
        return inputs[:, :K]

    batch = M.Batch(ROWS, LABELS, lambda i: jnp.eye(8, dtype=jnp.uint8), jax.random.key(seed), 0.0)
    method.losses(start(method), net, batch)
    blends = seen[0][IS_REAL][:, IS_REAL]
    share = blends.diagonal().min()
    return share, (blends - share * jnp.eye(REAL)).argmax(1)


@pytest.mark.slow  # The Beta sampler takes seconds to compile.
def test_mixup():
    method, y = M.mixup(LOSS, alpha=2), LABELS[IS_REAL]
    shares, pairings = jax.device_get(
        jax.jit(jax.vmap(lambda seed: mixtures(method, seed)))(jnp.arange(2000))
    )
    share, partners = shares[0], pairings[0]

    def statement(x):
        p = softmax(share * x + (1 - share) * x[partners])
        return share * loss(p, y) + (1 - share) * loss(p, y[partners])

    check(method, start(method), statement)
    assert (np.sort(pairings) == np.arange(REAL)).all()
    assert len(np.unique(pairings, axis=0)) > 600  # Of 720.
    assert (shares.mean(), shares.var()) == pytest.approx((1 / 2, 1 / 20), rel=0.08)  # Beta(2, 2).


@pytest.mark.parametrize(
    ("rate", "progress", "kept"), [(0.5, 0.0, 6), (0.5, 0.03, 4), (0.5, 0.9, 3), (0.99, 1.0, 1)]
)
def test_co_teaching(rate, progress, kept):
    method, y = M.co_teaching(LOSS, rate), LABELS[IS_REAL]

    def statement(x):
        losses, result = (loss(softmax(x), y), loss(softmax(x[:, ::-1]), y)), np.zeros(REAL)
        for teacher, pupil in itertools.permutations(losses):
            easiest = np.argsort(teacher)[:kept]
            result[easiest] += pupil[easiest] / kept
        return REAL * result

    check(method, start(method), statement, progress=progress)


def test_elr():
    method, y, rows = M.elr(LOSS), LABELS[IS_REAL], ROWS[IS_REAL]
    state, targets = start(method), np.zeros((N, K))
    for inputs in (INPUTS, -INPUTS, 4 * INPUTS):  # The last is sure enough to be clipped.
        p = softmax(np.float64(inputs[IS_REAL])).clip(1e-4, 1 - 1e-4)
        targets[rows] = 0.7 * targets[rows] + 0.3 * p / p.sum(1, keepdims=True)

        def statement(x):
            agreement = (targets[rows] * softmax(x).clip(1e-4, 1 - 1e-4)).sum(1)
            return loss(softmax(x), y) + 3 * np.log(1 - agreement)

        state = check(method, state, statement, inputs=inputs)
        close(state, targets)


def test_sop():
    method, y, rows = M.sop(LOSS), LABELS[IS_REAL], ROWS[IS_REAL]
    assert [x.std() for x in start(method).values()] == pytest.approx([1e-8] * 2, rel=0.5, abs=0)
    rng, given = np.random.default_rng(1), np.eye(K)[y]
    state = {"u": rng.uniform(-1.3, 1.3, (N, 1)), "v": rng.uniform(-1.3, 1.3, (N, K))}
    x, u, v = np.float64(INPUTS[IS_REAL]), state["u"][rows], state["v"][rows]

    def statement(x=x, u=u, v=v, constant_v=v):
        a, b = (u**2 * given).clip(0, 1), (v**2 * (1 - given)).clip(0, 1)
        q = np.maximum(softmax(x) + a - (constant_v**2 * (1 - given)).clip(0, 1), 1e-4)
        error = np.eye(K)[x.argmax(1)] + a - b - given
        return loss(q / q.sum(1, keepdims=True), y) + (error**2).sum(1)

    found = check(method, jax.tree.map(np.float32, state), statement)
    state["u"][rows] -= 1 * gradient(lambda u: statement(u=u), u) / REAL
    state["v"][rows] -= 10 * gradient(lambda v: statement(v=v), v) / REAL
    close(found, state)


@pytest.mark.parametrize("name", ["co_teaching", "elr", "sop"])
def test_a_batch_of_filler_alone_changes_nothing(name):
    method = METHODS[name](LOSS)
    _, grads, _, state = step(method, start(method), rows=np.full(8, N, np.int32))
    assert not grads.any()
    chex.assert_trees_all_equal(state, start(method))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_on_explicit_axes(name):
    method = METHODS[name](L.forward(jn.noise.symmetric(K, 0.2)))
    state, batch = jax.device_get(start(method)), (INPUTS, LABELS, ROWS)
    expected = jax.device_get(step(method, state, *batch))
    with jax.set_mesh(jax.make_mesh((4,), ("d",))):
        close(jax.device_get(step(method, state, *jax.device_put(batch, jax.P("d")))), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_learns_in_a_plain_optax_loop(name):
    rng, size = np.random.default_rng(0), 120
    clean = np.arange(size) % K
    x = np.float32(6 * np.eye(K)[clean] + rng.normal(size=(size, K)))
    given = np.int32(np.where(rng.random(size) < 0.3, rng.integers(K, size=size), clean))
    method, optimizer = METHODS[name](10 * L.vce(4)), optax.sgd(0.1)

    def train_step(carry, number):
        params, optimizer_state, state = carry
        batch = M.Batch(jnp.arange(size), given, lambda i: x, jax.random.key(number), number / 50)

        def mean_loss(params):
            losses, logits = method.losses(state, lambda x, member=0: x @ params[member], batch)
            return losses.mean(), logits

        grads, logits = jax.grad(mean_loss, has_aux=True)(params)
        updates, optimizer_state = optimizer.update(grads, optimizer_state)
        params = optax.apply_updates(params, updates)
        return (params, optimizer_state, method.update(state, batch, logits, params)), None

    params = np.float32(0.01 * rng.normal(size=(method.networks, K, K)))
    carry = params, optimizer.init(params), method.init(given, K, params)
    (params, *_), _ = jax.lax.scan(train_step, carry, jnp.arange(50))
    assert ((x @ params).argmax(-1) == clean).mean(axis=1).min() > 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: M.mixup(L.mae), "Expected a loss"),
        (lambda: M.mixup(LOSS, alpha=0), "alpha must be above 0"),
        (lambda: M.co_teaching(LOSS, rate=40), "rate must be below 1"),
        (lambda: M.elr(LOSS, decay=1), "decay must be below 1"),
        (lambda: M.sop(LOSS, scale=0), "scale must be above 0"),
        (lambda: M.elr(LOSS).init(np.zeros(10**5), 10**5, None), "limit is 2,147,483,648"),
        (lambda: M.sop(LOSS).init(np.zeros(10**5), 10**5, None), "limit is 2,147,483,648"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
