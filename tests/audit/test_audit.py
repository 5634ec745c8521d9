import jax
import numpy as np
import pytest

from jaxnoise import noise
from jaxnoise.audit import Tally, find_issues


def world(matrix, size=4000, signal=4.0, sharpness=1.0):
    """True classes, noisy labels, and the predictions of a decent model."""
    rng, classes = np.random.default_rng(0), len(matrix)
    true = rng.integers(classes, size=size)
    labels = (rng.random((size, 1)) > np.cumsum(matrix, axis=1)[true][:, :-1]).sum(axis=1)
    logits = sharpness * (signal * np.eye(classes)[true] + rng.normal(size=(size, classes)))
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    return true, labels, (probabilities / probabilities.sum(axis=1, keepdims=True)).astype("f4")


def f1(flagged, wrong):
    return 2 * np.sum(flagged & wrong) / (flagged.sum() + wrong.sum())


@pytest.mark.parametrize(
    "matrix",
    [
        noise.symmetric(2, 0.3),
        noise.symmetric(10, 0.6),
        noise.symmetric(100, 0.4),
        noise.asymmetric(4, 0.4, {0: 1, 2: 3}),
    ],
    ids=["two", "ten", "hundred", "pairs"],
)
@pytest.mark.parametrize("sharpness", [0.5, 4])
def test_flips_and_matrix_are_recovered_at_any_temperature(matrix, sharpness):
    true, labels, probabilities = world(matrix, signal=5.0, sharpness=sharpness)
    issues = find_issues(labels, probabilities)
    assert f1(issues.flagged, labels != true) > 0.95
    assert np.mean(issues.suggested == true) > 0.95
    assert issues.noise.rate == pytest.approx(np.mean(labels != true), abs=0.04)
    np.testing.assert_allclose(issues.noise.matrix, matrix, atol=0.08)
    np.testing.assert_allclose(issues.noise.matrix.sum(axis=1), 1)
    np.testing.assert_array_equal(issues.flagged, issues.score > 0.5)


def test_flips_are_found_by_a_model_that_has_learnt_them():
    matrix = np.asarray(noise.asymmetric(6, 0.4, {0: 1, 2: 3}))
    true, labels, probabilities = world(matrix, signal=6.0)
    jitter = np.random.default_rng(1).lognormal(sigma=0.5, size=probabilities.shape)
    assert f1(find_issues(labels, probabilities @ matrix * jitter).flagged, labels != true) > 0.9


def test_clean_labels_are_left_alone():
    _, labels, probabilities = world(np.eye(10))
    issues = find_issues(labels, probabilities)
    assert issues.flagged.mean() < 0.02 and issues.noise.rate < 0.01


@pytest.mark.parametrize("classes", [2, 10, 100])
def test_predictions_at_chance_flag_nothing(classes):
    _, labels, probabilities = world(np.eye(classes), size=1000, signal=0.0)
    issues = find_issues(labels, probabilities)
    assert not issues.noise.informative and not issues.flagged.any()


def test_caution_spares_a_label_that_the_model_only_doubts():
    labels = np.array([0] * 90 + [1] * 90 + [1] * 10 + [0] * 10 + [0])
    rows = [[0.999, 0.001]] * 90 + [[0.001, 0.999]] * 90 + [[0.9995, 0.0005]] * 10
    rows += [[0.0005, 0.9995]] * 10
    doubts = [np.array([*rows, [p, 1 - p]]) for p in np.linspace(0.01, 0.5, 50)]
    usual = np.array([find_issues(labels, p).flagged for p in doubts])
    cautious = np.array([find_issues(labels, p, cautious=True).flagged for p in doubts])
    assert cautious[:, 180:200].all() and (usual >= cautious).all()
    assert usual[:, -1].sum() > cautious[:, -1].sum()


def test_a_rare_class_that_the_model_underrates_keeps_its_labels():
    labels = np.array([0] * 500 + [1] * 490 + [2] * 10)
    rows = np.array([[0.98, 0.019, 0.001], [0.019, 0.98, 0.001], [0.6, 0.1, 0.3]])
    assert not find_issues(labels, rows[labels]).flagged.any()


def test_a_few_candidates_rank_as_all_classes_do_in_any_batches():
    true, labels, probabilities = world(noise.symmetric(50, 0.3), size=1000, signal=5.0)
    add = jax.jit(Tally.add)

    def scores(batch_size, candidates):
        tally = Tally.empty(1000, 50, candidates)
        for start in range(0, 1000, batch_size):
            rows = np.arange(start, start + batch_size)  # The last batch runs past the end.
            tally = add(tally, rows, labels[rows % 1000], probabilities[rows % 1000])
        return find_issues(labels, tally, num_classes=50)

    few = scores(7, 8)
    np.testing.assert_array_equal(few.score, scores(1000, 8).score)
    assert np.mean(few.flagged == scores(1000, 50).flagged) > 0.99
    assert f1(few.flagged, labels != true) > 0.95


def test_a_tally_does_not_grow_with_the_classes():
    assert Tally.empty(10_000, 1_000_000).sums.shape == (10_000, 16)


@pytest.mark.parametrize(
    ("labels", "predictions", "message"),
    [
        ([0, 1], [[2.0, -1.0], [0.0, 1.0]], "softmax"),
        ([0, 2], [[0.5, 0.5]] * 2, "from 0 to 1"),
        ([0], [[0.5, 0.5]] * 2, r"\[N\] labels"),
    ],
)
def test_bad_arguments(labels, predictions, message):
    with pytest.raises(ValueError, match=message):
        find_issues(labels, predictions)
