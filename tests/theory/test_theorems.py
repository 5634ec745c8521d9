"""The theorems by brute force: the noisy risk is minimized over a grid on the simplex."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnoise import losses as L
from jaxnoise import noise, theory
from tests.losses.catalog import every_loss

K = 3


def simplex():
    """A grid that is finer toward the edges, where a minimizer first leaves its corner."""
    levels = np.concatenate([[1e-30, 1e-4, 1e-3, 3e-3], np.linspace(0.01, 1, 34)])
    pairs = np.array(list(itertools.product(levels, repeat=2)))
    points = np.concatenate([np.insert(pairs, k, 1, axis=1) for k in range(K)])
    return points / points.sum(1, keepdims=True)


POINTS = simplex()


@functools.cache
def table(loss):
    """The loss at each point under each label, through the public call."""
    with jax.enable_x64():
        logits = np.repeat(np.log(POINTS)[:, None], K, axis=1)
        return np.asarray(loss(logits, np.tile(np.arange(K), (len(POINTS), 1))))


def true_class_probability(loss, matrix):
    """What the minimizer of the noisy risk gives the true class, in the worst row."""
    return POINTS[(table(loss) @ matrix.T).argmin(0), range(K)].min()


def random_matrices(count):
    rng = np.random.default_rng(0)
    for i in range(count):
        rate = rng.uniform(0, 0.7)
        mixed = (1 - rate) * np.eye(K) + rate * rng.dirichlet(np.full(K, 0.5), K)
        yield mixed if i % 3 else noise.symmetric(K, rate)


def brier(a):
    return L.separable(lambda u: (a - u) ** 2, lambda p: p**2)


# Noise under which a guarantee can be wrong: some labels flip, and the right one stays likeliest.
MATRICES = [
    matrix
    for matrix in random_matrices(60)
    if (matrix.argmax(1) == np.arange(K)).all() and matrix.trace() < K
]
CATALOG = every_loss(K)
TOLERANT = [
    *(L.vce(0.3), L.vce(2), L.vel(3), L.vmse(2), L.vmse(3, 1.5), L.vmse(2, 3), L.vmse(1, 0.5)),
    *(L.gce(2), brier(2), L.nce(), L.wrll([1, 30, 900]), 5 * L.nce() + L.vce(4)),
    *(L.vce(0.1) + 9 * L.mae(), L.normalize(L.vce(4)), L.normalize(L.mse())),
]
# The noisy risk of each of these is least away from the true class's corner.
INTOLERANT = [
    L.separable(lambda u: jnp.where(u > 0.9, 0.5, 0) - u),  # A step that autodiff cannot see.
    L.separable(lambda u: -u, lambda p: -2 * jnp.sqrt(p)),
    L.additive(lambda p: -p),
    *(CATALOG[name] for name in ("cross_entropy", "focal", "mse", "gce", "sce", "js")),
]
UNPROVEN = [CATALOG[name] for name in ("epsilon_softmax", "separable", "forward")]
MORE_TOLERANT = [
    *(loss for loss in CATALOG.values() if loss not in INTOLERANT + UNPROVEN),
    *(L.symmetrize(L.mse()), L.normalize(L.rll())),
]


@pytest.mark.parametrize(
    "loss",
    TOLERANT + [pytest.param(loss, marks=pytest.mark.slow) for loss in MORE_TOLERANT],
    ids=repr,
)
def test_a_guarantee_means_the_true_corner_is_least(loss):
    guaranteed = [matrix for matrix in MATRICES if theory.tolerance(loss, matrix)]
    assert len(guaranteed) > 5
    assert all(true_class_probability(loss, matrix) == 1 for matrix in guaranteed)


@pytest.mark.parametrize("loss", INTOLERANT, ids=repr)
def test_a_loss_that_leaves_the_corner_has_no_guarantee(loss):
    failures = [matrix for matrix in MATRICES if true_class_probability(loss, matrix) < 1]
    assert len(failures) > 5
    assert not any(theory.tolerance(loss, matrix) for matrix in failures)


@pytest.mark.parametrize("loss", UNPROVEN, ids=repr)
def test_no_proof_means_no_guarantee(loss):
    assert not theory.tolerance(loss, noise.symmetric(K, 0.3))


@pytest.mark.parametrize(
    ("family", "edge", "outward"), [(L.vce, 0.8, 0.99), (L.vel, 2.25, 1.01), (L.vmse, 9, 0.99)]
)
def test_thresholds_at_ten_classes_are_sharp(family, edge, outward):
    matrix = noise.symmetric(10, 0.8)
    leak = np.concatenate([[1e-30], np.geomspace(1e-5, 0.9, 200)])[:, None]
    # These risks are convex, so a minimizer treats the nine wrong classes alike.
    logits = np.log(np.where(np.arange(10) == 0, 1 - leak, leak / 9))

    def stays_in_the_corner(loss):
        with jax.enable_x64():
            return np.argmin(loss(logits, np.tile(matrix[0], (len(leak), 1)))) == 0

    found = theory.calibrate(family, matrix)
    assert found.a == pytest.approx(edge, rel=1e-3)
    for loss, expected in [(found, True), (family(edge), True), (family(edge * outward), False)]:
        assert theory.tolerance(loss, matrix).guaranteed is expected
        assert theory.tolerance(loss, matrix.astype(np.float32)).guaranteed is expected
        assert stays_in_the_corner(loss) == expected
    assert not theory.tolerance(L.vmse(1.8), matrix)  # Although its variation ratio is 2.25.


def test_symmetric_losses_fail_under_class_conditional_noise():
    matrix, loss = noise.asymmetric(K, 0.4, {0: 1}), 5 * L.nce() + L.vce(4)
    assert true_class_probability(loss, matrix) == pytest.approx(0.7, abs=0.02)
    for symmetric in (loss, L.wrll([1, 30, 900])):
        verdict = theory.tolerance(symmetric, matrix)
        assert not verdict.guaranteed and "equally likely" in verdict.reason
    assert theory.tolerance(0 * L.nce() + L.vce(4), matrix)


def test_edges_of_the_noise():
    assert theory.tolerance(L.cross_entropy(), np.eye(K))
    assert theory.tolerance(L.mse(), np.eye(K))
    assert not theory.tolerance(L.cross_entropy(), noise.symmetric(K, 1e-9))
    assert "likeliest" in theory.tolerance(L.mae(), noise.symmetric(10, 0.9)).reason
    assert not theory.tolerance(L.mae(), noise.symmetric(10, 0.9))
    assert not theory.tolerance(0 * L.mae(), np.eye(K))
    assert "No proof" in theory.tolerance(L.epsilon_softmax(10), np.eye(K)).reason
    with pytest.raises(ValueError, match="transpose"):
        theory.tolerance(L.mae(), [[0.9, 0.3], [0.1, 0.7]])


def test_calibrate_caps_the_ratio_and_refuses_the_impossible():
    for family in (L.vce, L.vel, L.vmse):
        ratio = theory.variation_ratio(theory.calibrate(family, np.eye(K)))
        assert ratio == pytest.approx(100, rel=1e-4) and ratio <= 100
    with pytest.raises(ValueError, match="likeliest"):
        theory.calibrate(L.vce, noise.asymmetric(K, 0.6, {0: 1}))
    with pytest.raises(ValueError, match="No member"):
        theory.calibrate(L.focal, noise.symmetric(K, 0.2))
    with pytest.raises(ValueError, match="constructor"):
        theory.calibrate(L.vce(1), np.eye(K))


@pytest.mark.parametrize("loss", [L.vce(0.3), L.vel(30), L.vce(0.1) + 9 * L.mae()], ids=repr)
def test_the_gap_and_the_excess_risk_are_within_their_bounds(loss):
    values = table(loss)
    assert 0 < np.ptp(values.sum(1)) <= theory.symmetry_gap(loss)
    worst = 0
    for matrix in MATRICES:
        excess = (values[(values @ matrix.T).argmin(0), range(K)] - values.min(0)).max()
        assert excess <= theory.excess_risk_bound(loss, matrix)
        worst = max(worst, excess)
    assert worst > 0


def test_the_bounds_are_the_papers_for_a_least_slope_of_one():
    loss = 2 * L.vce(1)
    assert theory.symmetry_gap(loss) == pytest.approx(theory.variation_ratio(loss) - 1)
    assert theory.excess_risk_bound(loss, noise.symmetric(10, 0.4)) == pytest.approx(0.4 / 5)
    flips = noise.asymmetric(K, 0.4, {0: 1, 1: 2, 2: 0})
    assert theory.excess_risk_bound(loss, flips) == pytest.approx(1 + 0.6 / 0.2)
    assert theory.symmetry_gap(L.cross_entropy()) == np.inf
