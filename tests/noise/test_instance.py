import jax
import numpy as np
import pytest
from scipy import stats

from jaxnoise import noise

KEY = jax.random.key(0)
COUNT = 20_000
INPUTS = np.random.default_rng(0).integers(0, 256, (COUNT, 4, 4, 3), dtype=np.uint8)
LABELS = np.arange(COUNT) % 5


@pytest.mark.parametrize("rate", [0.05, 0.4, 1.0])
def test_the_realized_rate_is_the_mean_of_the_truncated_normal(rate):
    noisy = noise.part_dependent(KEY, INPUTS, LABELS, 5, rate)
    expected = stats.truncnorm.mean(-rate / 0.1, (1 - rate) / 0.1, loc=rate, scale=0.1)
    assert (noisy != LABELS).mean() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("rate", "exact", "wrong"), [(0, False, 0), (0.29, True, 5800)])
def test_counts(rate, exact, wrong):
    noisy = noise.part_dependent(KEY, INPUTS, LABELS, 5, rate, exact=exact)
    assert (noisy != LABELS).sum() == wrong


@pytest.mark.parametrize("exact", [False, True])
def test_order_does_not_matter(exact):
    order = np.random.default_rng(1).permutation(COUNT)
    whole = noise.part_dependent(KEY, INPUTS, LABELS, 5, 0.4, exact=exact)
    mixed = noise.part_dependent(KEY, INPUTS[order], LABELS[order], 5, 0.4, ids=order, exact=exact)
    np.testing.assert_array_equal(mixed, whole[order])


def test_wrong_labels_are_a_softmax_that_is_linear_in_the_input():
    def log_odds(x):
        inputs, labels = np.full((COUNT, 48), x, np.float32), np.zeros(COUNT, int)
        counts = np.bincount(noise.part_dependent(KEY, inputs, labels, 5, 1.0))
        return np.log(counts[2:] / counts[1])

    assert np.abs(log_odds(0.0)).max() < 0.1
    assert np.abs(log_odds(0.1)).max() > 0.4
    np.testing.assert_allclose(log_odds(-0.1), -log_odds(0.1), atol=0.2)


def test_the_exact_variant_ignores_the_scale_of_each_channel():
    rescaled = INPUTS * np.array([1.0, 4.0, 0.5]) + 64
    a, b = (noise.part_dependent(KEY, x, LABELS, 5, 0.4, exact=True) for x in (INPUTS, rescaled))
    np.testing.assert_array_equal(a, b)


def test_the_hardest_examples_take_their_most_likely_wrong_class():
    probabilities = [[0.8, 0.1, 0.1], [0.1, 0.5, 0.4], [0.7, 0.1, 0.2], [0.65, 0.35, 0.0]]
    assert noise.most_confusable([0, 1, 2, 0], probabilities, 0.5).tolist() == [0, 2, 0, 0]
    with pytest.raises(ValueError, match="one row"):
        noise.most_confusable([0, 1], probabilities, 0.5)


def test_most_confusable_refuses_logits_and_a_single_column():
    with pytest.raises(ValueError, match="softmax"):
        noise.most_confusable([0, 1], [[2.0, -1.0], [0.5, 3.0]], 0.5)
    with pytest.raises(ValueError, match="2 or more"):
        noise.most_confusable([0, 0], [[0.2], [0.9]], 0.5)
