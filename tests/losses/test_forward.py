"""Forward correction. The catalog's tests cover its calling convention."""

import chex
import jax
import numpy as np
import pytest

from jaxnoise import losses as L
from jaxnoise import noise, theory
from tests.losses.catalog import draw, evaluate

MATRIX = np.array([[0.7, 0.3, 0.0], [0.1, 0.3, 0.6], [0.0, 0.0, 1.0]])
LOGITS, LABELS = draw((16, 3))


def test_value_and_gradient():
    p = np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
    noisy, inner = p @ MATRIX, L.nce() + L.wrll([1, 5, 20])
    posterior = p * MATRIX[:, LABELS].T
    likelihood = posterior.sum(1, keepdims=True)
    plain, composed = evaluate([L.forward(MATRIX), L.forward(MATRIX, inner)], LOGITS, LABELS)
    expected = -np.log(likelihood[:, 0]), p - posterior / likelihood
    chex.assert_trees_all_close(plain, expected, atol=1e-5)
    np.testing.assert_allclose(composed[0], inner(np.log(noisy), LABELS), atol=1e-5)


def test_without_noise_it_is_cross_entropy_however_sure_the_model_is():
    for scale in (1, 30, 3000):
        found = evaluate([L.forward(np.eye(3)), L.cross_entropy()], scale * LOGITS, LABELS)
        chex.assert_trees_all_close(*found, rtol=1e-5, atol=1e-5)


def test_a_matrix_that_is_no_noise_is_refused_or_if_traced_is_nan():
    with pytest.raises(ValueError, match="transpose it"):
        L.forward(MATRIX.T)
    values = jax.jit(lambda matrix: L.forward(matrix)(LOGITS, LABELS))
    assert np.isfinite(values(MATRIX)).all() and np.isnan(values(MATRIX.T)).all()


def test_it_is_guaranteed_with_the_true_matrix_even_where_a_wrong_label_is_likeliest():
    assert theory.tolerance(2 * L.forward(MATRIX), MATRIX)
    grid = np.array([(a, b, 20 - a - b) for a in range(21) for b in range(21 - a)]) / 20
    risks = -np.log(np.maximum(grid @ MATRIX, 1e-30)) @ MATRIX.T
    np.testing.assert_array_equal(grid[risks.argmin(axis=0)], np.eye(3))


@pytest.mark.parametrize(
    ("loss", "matrix", "reason"),
    [
        (L.forward(MATRIX), noise.symmetric(3, 0.2), "not that of this noise"),
        (L.forward(MATRIX, L.gce()), MATRIX, "proved for cross-entropy"),
        (L.forward(np.full((2, 2), 0.5)), np.full((2, 2), 0.5), "no inverse"),
        (L.forward(MATRIX) + L.mae(), MATRIX, "likeliest"),
    ],
)
def test_otherwise_it_has_no_guarantee(loss, matrix, reason):
    verdict = theory.tolerance(loss, matrix)
    assert not verdict and reason in verdict.reason
