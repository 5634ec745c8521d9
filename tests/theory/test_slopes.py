import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnoise import losses as L
from jaxnoise import noise, theory

BOUNDED = [
    (L.mae(), 1),
    (L.vce(4), 1.25),
    (L.vce(0.1), 11),
    (L.vel(2), 2),
    (L.ael(1), math.e),
    (L.agce(0.6, 0.6), (1.6 / 0.6) ** 0.4),
    (L.aul(5.5, 3), (5.5 / 4.5) ** 2),
    (L.taylor_ce(3), 3),
    (2 * L.vce(1) + L.mae(), 4 / 3),
    (L.separable(lambda u: jnp.cos(3 * u) / 3 - u), 2),  # Steepest in the middle.
    (L.vmse(2), 2),
    (L.vmse(3, power=3), 2.25),
    (L.rll(0.1), 11),
    (L.wrll([3, 0, 9]), 10),
]
UNBOUNDED = [
    *(L.cross_entropy(), L.vce(0), L.gce(0.99), L.gce(0.9999), L.gce(2), L.focal(0.01), L.js()),
    *(L.mse(), L.vmse(1, power=1.01), L.sce(1e-6), L.nrfl(), L.unhinged(), L.additive(jnp.sqrt)),
]


@pytest.mark.parametrize(("loss", "ratio"), BOUNDED + [(x, math.inf) for x in UNBOUNDED], ids=repr)
def test_variation_ratio(loss, ratio):
    found = theory.variation_ratio(loss)
    assert type(found) is float and found == pytest.approx(ratio, rel=1e-6)


class GradientsTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_gradient_bounds_match_the_variation_ratio(self):
        u = np.concatenate([[1e-4], np.linspace(0.002, 0.998, 200), [1 - 2e-4]])
        logits = np.log(np.stack([u, (1 - u) / 2, (1 - u) / 2], 1)).astype(np.float32)
        rest, labels = (1 - u) / 2, np.zeros(len(u), np.int32)
        # Each other class has probability `rest`, so a passive term adds its slope there.
        cases = [(loss, 0) for loss, _ in BOUNDED[:10]] + [(L.cross_entropy(), 0), (L.gce(), 0)]
        cases += [(L.vmse(2), 2 * rest / 3), (L.rll(0.1), 1 / (0.1 + rest) / 2)]

        @self.variant
        def gradients(z, y):
            return [jax.grad(lambda z, loss=loss: loss(z, y).sum())(z) for loss, _ in cases]

        for (loss, passive), gradient in zip(cases, gradients(logits, labels), strict=True):
            slopes = 2 * np.abs(np.asarray(gradient)[:, 1:]).sum(1) / (2 * u * (1 - u)) - passive
            low, high = theory.slope_bounds(loss, num_classes=3)
            np.testing.assert_allclose(slopes, theory.slope(loss, u, 3), rtol=2e-3)
            assert low * 0.998 <= slopes.min() and slopes.max() <= high * 1.002, loss
            ratio = theory.variation_ratio(loss)
            assert (slopes[0] > 2 * slopes[1]) == (ratio == math.inf), loss  # Still climbing at 0.
            assert ratio == math.inf or slopes.max() / slopes.min() == pytest.approx(ratio, 5e-3)

    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_additive_losses_sum_to_zero_and_noise_only_scales_them(self):
        size, rate = 5, 0.6
        losses = [L.nrfl(), L.wrll([1, 50, 0, 7, 900]), L.additive(jnp.sqrt)]
        logits = 3 * np.random.default_rng(0).standard_normal((8, 1, size), np.float32)
        tables = self.variant(lambda z, y: [loss(z, y) for loss in losses])
        for table in tables(np.tile(logits, (1, size, 1)), np.tile(np.arange(size), (8, 1))):
            np.testing.assert_allclose(np.sum(table, 1), 0, atol=1e-5)
            noisy = np.asarray(table) @ noise.symmetric(size, rate).T
            np.testing.assert_allclose(noisy, (1 - size * rate / (size - 1)) * table, atol=1e-5)


def test_slope():
    u = np.array([[0, 0.25], [0.5, 1]])
    np.testing.assert_allclose(theory.slope(L.vmse(2), u, num_classes=10), (2 - u) / 5)
    np.testing.assert_allclose(theory.slope(L.wrll([1, 4]), u, label=1), 1 / (0.25 + u))
    assert not jax.config.jax_enable_x64


def test_every_class_counts():
    assert theory.variation_ratio(L.wrll([1, 3, 2]) + L.wrll([1, 3, 900])) > 100
    with pytest.raises(ValueError, match="pass `label`"):
        theory.slope(L.wrll([1, 1, 1]) + L.wrll([1, 1, 9]), 0.5)
    frequencies = np.where(np.arange(5000) == 4000, 99, 1)
    assert theory.variation_ratio(L.wrll(frequencies)) == pytest.approx(100)


def test_works_under_a_mesh_with_sharded_hyperparameters():
    with jax.set_mesh(jax.make_mesh((4,), ("data",))):
        assert theory.variation_ratio(jax.device_put(L.vce(4), jax.P())) == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.variation_ratio(L.nce()), r"nce\(\) is not a sum of one term per class"),
        (lambda: theory.variation_ratio(5 * L.nce() + L.vce(1)), "no active term"),
        (lambda: theory.variation_ratio(L.separable(jnp.sqrt)), "not a decreasing"),
        (lambda: theory.variation_ratio(L.vce), "Expected a loss"),
        (lambda: theory.variation_ratio(L.vmse(2) + L.mae()), "pass `num_classes`"),
        (lambda: theory.slope_bounds(L.vmse(2)), "pass `num_classes`"),
        (lambda: theory.slope(L.wrll([1, 2]), 0.5), "pass `label`"),
        (lambda: theory.slope(L.wrll([1, 2]), 0.5, label=2), "from 0 to 1"),
        (lambda: theory.slope(L.mae(), 1.5), "between 0 and 1"),
        (lambda: theory.symmetry_gap(L.vmse(2), 10), "no passive term"),
        (lambda: theory.excess_risk_bound(L.mae(), noise.symmetric(2, 0.5)), "likeliest"),
    ],
)
def test_undefined_quantities_say_so(call, message):
    with pytest.raises(ValueError, match=message):
        call()
