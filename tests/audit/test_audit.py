import json
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxnoise import noise
from jaxnoise.audit import Calibration, Smoothing, Tally, find_issues, mixture_weights

CIFAR10N = Path(__file__).parents[3] / "shared/data/cifar10n"


def world(matrix, size=4000, signal=4.0, sharpness=1.0):
    """True classes, noisy labels, and the predictions of a decent model."""
    rng, classes = np.random.default_rng(0), len(matrix)
    true = rng.integers(classes, size=size)
    labels = (rng.random((size, 1)) > np.cumsum(matrix, axis=1)[true][:, :-1]).sum(axis=1)
    logits = sharpness * (signal * np.eye(classes)[true] + rng.normal(size=(size, classes)))
    probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
    return true, labels, (probabilities / probabilities.sum(axis=1, keepdims=True)).astype("f4")


def overlapping(shares, distance, flips=0.0, size=6000):
    """Two Gaussian classes: the true ones, noisy labels, and the labels' exact probabilities."""
    rng = np.random.default_rng(0)
    true = rng.choice(2, size, p=shares)
    x = rng.normal(distance * true)
    second = 1 / (1 + shares[0] / shares[1] * np.exp(distance**2 / 2 - distance * x))
    second = flips + (1 - 2 * flips) * second
    return true, true ^ (rng.random(size) < flips), np.stack([1 - second, second], axis=1)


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
    low, high = issues.noise_range
    assert low <= np.mean(labels != true) <= high and not issues.weak
    assert (
        np.all(issues.flagged[issues.safe])
        and np.mean((issues.suggested == true)[issues.safe]) > 0.98
    )


def test_flips_are_found_by_a_model_that_has_learnt_them():
    matrix = np.asarray(noise.asymmetric(6, 0.4, {0: 1, 2: 3}))
    true, labels, probabilities = world(matrix, signal=6.0)
    jitter = np.random.default_rng(1).lognormal(sigma=0.5, size=probabilities.shape)
    assert f1(find_issues(labels, probabilities @ matrix * jitter).flagged, labels != true) > 0.9


def test_clean_labels_are_left_alone():
    _, labels, probabilities = world(np.eye(10))
    issues = find_issues(labels, probabilities)
    assert issues.flagged.mean() < 0.03 and issues.noise.rate < 0.01
    assert issues.noise_range[0] == 0 and not issues.safe.any()


@pytest.mark.parametrize("classes", [2, 10, 100])
def test_predictions_at_chance_flag_nothing(classes):
    _, labels, probabilities = world(np.eye(classes), size=1000, signal=0.0)
    issues = find_issues(labels, probabilities)
    assert issues.weak and not issues.noise.informative and not issues.flagged.any()
    assert len(np.unique(issues.score)) > 900


def test_caution_flags_only_the_highest_scores():
    _, labels, probabilities = world(noise.symmetric(10, 0.2), signal=2.5)
    usual, cautious = (find_issues(labels, probabilities, cautious=c) for c in (False, True))
    assert np.all(usual.flagged[cautious.flagged]) and usual.flagged.sum() > cautious.flagged.sum()
    assert cautious.score[cautious.flagged].min() > cautious.score[~cautious.flagged].max()


def test_even_noise_is_bounded_from_both_sides():
    true, labels, probabilities = world(noise.symmetric(10, 0.3), signal=5.0)
    low, high = find_issues(labels, probabilities).noise_range
    assert 0.2 < low < np.mean(labels != true) < high < 0.36


@pytest.mark.parametrize(("distance", "weak"), [(1.0, True), (2.5, False)])
def test_overlap_is_not_taken_for_noise(distance, weak):
    true, labels, probabilities = overlapping([0.6, 0.4], distance)
    issues = find_issues(labels, probabilities)
    assert issues.weak == weak and issues.safe.mean() < 0.005 and issues.noise_range[0] == 0
    calibrated = issues.calibration(probabilities)
    accuracy = np.mean(calibrated.argmax(axis=1) == true)
    assert calibrated.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize("distance", [2.0, 4.0])
def test_a_rare_class_is_audited_predicted_and_not_erased(distance):
    true, labels, probabilities = overlapping([0.98, 0.02], distance, flips=0.2)
    issues = find_issues(labels, probabilities)
    assert f1(issues.flagged, labels != true) > 0.95
    assert issues.safe[(true == 1) & (labels == 1)].mean() < 0.25
    predicted = issues.calibration.choose(issues.calibration(probabilities))
    assert predicted[true == 1].mean() > probabilities.argmax(axis=1)[true == 1].mean()
    assert np.mean(predicted == true) > 0.97


def test_a_class_that_the_model_has_not_learnt_is_not_erased():
    _, labels, probabilities = world(noise.symmetric(3, 0.1), signal=6.0)
    labels[:40] = 3
    guesses = np.random.default_rng(1).lognormal(-6, 1, len(labels))
    issues = find_issues(labels, np.column_stack([probabilities, guesses]))
    assert issues.safe[:40].sum() <= 8 and issues.safe[40:].mean() > 0.05


def test_calibration_undoes_learnt_noise_and_survives_json():
    true, labels, probabilities = overlapping([0.5, 0.5], 4.0, flips=0.2)
    calibration = find_issues(labels, probabilities).calibration
    calibrated = calibration(probabilities)
    accuracy = np.mean(calibrated.argmax(axis=1) == true)
    assert calibrated.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)
    saved = json.loads(json.dumps(calibration.to_dict()))
    np.testing.assert_array_equal(Calibration.from_dict(saved)(probabilities), calibrated)


@pytest.mark.parametrize("candidates", [10, 4])
def test_the_votes_on_an_item_are_pooled(candidates):
    true, _, probabilities = world(np.eye(10), size=500, signal=2.5)
    true, probabilities, items = (np.repeat(x, 5, 0) for x in (true, probabilities, range(500)))
    rng = np.random.default_rng(1)
    labels = (true + (rng.random(2500) < 0.15) * rng.integers(1, 10, 2500)) % 10
    tally = Tally.empty(2500, 10, candidates).add(np.arange(2500), labels, probabilities)
    alone, pooled = (find_issues(labels, tally, num_classes=10, items=i) for i in (None, items))
    unanimous = np.repeat((labels == true).reshape(500, 5).all(axis=1), 5)
    assert alone.flagged[unanimous].any() and not pooled.flagged[unanimous].any()
    assert f1(pooled.flagged, labels != true) > max(0.95, f1(alone.flagged, labels != true))


@pytest.mark.parametrize("labels", [[0], [0, 0, 0], [0, 1, 2]])
def test_tiny_sets_and_certain_predictions_give_numbers(labels):
    issues = find_issues(labels, np.eye(4)[labels], items=range(len(labels)))
    assert np.all(issues.score < 0.5) and not issues.flagged.any()
    assert np.isfinite(issues.calibration(np.eye(4))).all()


@pytest.mark.skipif(not CIFAR10N.exists(), reason="needs stored predictions on CIFAR-10N")
@pytest.mark.parametrize("name", ["worst", "aggregate"])
def test_on_human_noise_flags_match_or_beat_all_disagreements(name):
    with np.load(CIFAR10N / f"predictions_{name}.npz") as saved:
        labels, true, log_p = saved["given"], saved["true"], saved["log_p"].astype("f4")
    issues, wrong = find_issues(labels, np.exp(log_p)), labels != true
    assert f1(issues.flagged, wrong) >= f1(log_p.argmax(axis=1) != labels, wrong)
    assert issues.noise_range[0] < wrong.mean() < issues.noise_range[1]


def test_smoothing_finds_the_scale_and_the_noise():
    rng = np.random.default_rng(0)
    logits = 8 * rng.normal(size=(5000, 5))
    true = np.argmax(0.5 * logits + rng.gumbel(size=logits.shape), axis=1)
    labels = np.where(rng.random(5000) < 0.3, rng.integers(5, size=5000), true)
    fit = Smoothing.fit(labels, logits)
    assert (fit.scale, fit.uniform) == pytest.approx((0.5, 0.3), rel=0.2)
    assert np.log(fit(logits)[range(5000), labels]).mean() == pytest.approx(fit.log_likelihood)


def test_a_useless_model_gets_no_weight():
    _, labels, probabilities = overlapping([0.5, 0.5], 2.0)
    assert mixture_weights([probabilities[range(6000), labels], np.full(6000, 0.5)])[1] < 0.05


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
    assert 0.1 < few.noise_range[0] < np.mean(labels != true) < few.noise_range[1]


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


def test_a_sparse_tally_is_calibrated_like_the_whole_predictions():
    rng, size, classes = np.random.default_rng(0), 10_000, 100
    true = rng.integers(classes, size=size)
    labels = np.where(rng.random(size) < 0.2, rng.integers(classes, size=size), true)
    p = np.exp(3 * (rng.normal(size=(size, classes)) + 3 * np.eye(classes)[true]))
    q = (0.8 * p / p.sum(axis=1, keepdims=True) + 0.2 / classes).astype(np.float32)
    tally = Tally.empty(size, classes, 16).add(np.arange(size), labels, q)
    dense, sparse = (
        find_issues(labels, each, num_classes=classes, cautious=True) for each in (q, tally)
    )
    accuracy = np.mean(q.argmax(axis=1) == true)
    assert sparse.calibration(q).max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)
    assert sparse.flagged.mean() == pytest.approx(dense.flagged.mean(), abs=0.03)
