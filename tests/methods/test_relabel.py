"""`relabel` against its formula, and in a loop of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnoise as jn
from jaxnoise import methods

N, K = 300, 3
RNG = np.random.default_rng(0)
CLEAN = np.arange(N) % K
INPUTS = np.float32(4 * np.eye(K)[CLEAN] + RNG.normal(size=(N, K)))
GIVEN = np.int32(np.where(RNG.random(N) < 0.3, (CLEAN + 1) % K, CLEAN))


def softmax(z):
    return np.exp(z) / np.exp(z).sum(1, keepdims=True)


def batch(progress, rows=None, labels=GIVEN):
    """The strong view is the inputs at half their size."""
    view = lambda i, strong=False: INPUTS / (2 if strong else 1)  # noqa: E731
    return methods.Batch(np.arange(N) if rows is None else rows, labels, view, None, progress)


def after_an_epoch(method, logits=INPUTS, rows=None, labels=GIVEN):
    state = method.update(method.init(labels, K, None), batch(0, rows, labels), logits, None)
    return method.next_epoch(state)


@pytest.mark.parametrize("strong", [True, False])
def test_formula(strong):
    method, rows = (
        methods.relabel(jn.losses.mae(), warmup=2, sharpness=3, strong=strong),
        np.arange(N),
    )
    losses, logits = method.losses(after_an_epoch(method), lambda x: x, batch(0.25))

    m = softmax(INPUTS)
    issues = jn.audit.find_issues(GIVEN, m * np.bincount(GIVEN) / m.sum(0))
    likelihood = issues.noise.matrix[:, GIVEN].T
    q = softmax(1.5 * np.log(issues.posterior.sums / likelihood) + np.log(likelihood))
    trust = 0.5 * (1 - issues.noise.rate * K / (K - 1))
    weights = np.array([m[rows, GIVEN].mean() / m[k == GIVEN, k].mean() for k in range(K)])
    student = INPUTS / (2 if strong else 1)
    on_labels = weights[GIVEN] * jn.losses.mae()(student, GIVEN)
    expected = (1 - trust) * on_labels - trust * (q * np.log(softmax(student))).sum(1)
    assert 0.2 < trust < 0.35
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    np.testing.assert_array_equal(logits, INPUTS)


def test_predictions_that_know_nothing_earn_no_trust():
    guesses = RNG.normal(size=(N, K)).astype(np.float32)
    state = after_an_epoch(methods.relabel(jn.losses.mae()), guesses)
    assert state.trust == 0
    assert (state.label_weights == 1).all()


def test_rows_that_never_train_do_not_count():
    method, rows = methods.relabel(jn.losses.mae()), np.where(np.arange(N) < 200, np.arange(N), N)
    other_labels = np.where(rows < N, GIVEN, 0)
    one, other = (after_an_epoch(method, rows=rows, labels=y) for y in (GIVEN, other_labels))
    jax.tree.map(np.testing.assert_array_equal, one[1:], other[1:])


def test_it_brings_back_a_class_that_a_bounded_loss_has_lost():
    def trained(method):
        @jax.jit
        def step(params, state, progress):
            def mean_loss(params):
                net = lambda x: x @ params[0] + params[1]  # noqa: E731
                losses, logits = method.losses(state, net, batch(progress))
                return losses.mean(), logits

            grads, logits = jax.grad(mean_loss, has_aux=True)(params)
            params = jax.tree.map(lambda p, g: p - 0.5 * g, params, grads)
            return params, method.update(state, batch(progress), logits, params), logits

        params = jnp.eye(K), jnp.array([0.0, 0.0, -16.0])
        state = method.init(GIVEN, K, params)
        for epoch in range(30):
            params, state, logits = step(params, state, epoch / 30)
            state = method.next_epoch(state)
        return np.mean(logits.argmax(axis=1) == CLEAN)

    loss = jn.losses.vce(a=0.5)
    assert trained(methods.plain(loss)) < 0.7
    assert trained(methods.relabel(loss, 15, strong=False)) > 0.95


def test_bad_arguments():
    with pytest.raises(ValueError, match="sharpness"):
        methods.relabel(jn.losses.mae(), sharpness=0.5)
