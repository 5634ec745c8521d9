import numpy as np
import pytest

from jaxnoise.audit import UNCHECKED, Tally, find_issues, with_verified

SIZE = 3000


@pytest.fixture(scope="module")
def world():
    """True classes, given labels, held-out predictions and their audit. Class 0 errs the most."""
    rng = np.random.default_rng(0)
    true = rng.integers(4, size=SIZE)
    flips = np.where(rng.random(SIZE) < 0.6, 0, rng.integers(4, size=SIZE))
    given = np.where(rng.random(SIZE) < 0.25, flips, true)
    p = np.exp(2 * np.eye(4)[true] + rng.normal(size=(SIZE, 4)))
    p /= p.sum(axis=1, keepdims=True)
    return true, given, p, find_issues(given, p, cautious=True)


def checking(rows, true):
    verified = np.full(len(true), UNCHECKED)
    verified[rows] = true[rows]
    return verified


@pytest.mark.parametrize("way", ["random", "suspects", "both", "changed", "kept", "class"])
def test_the_range_holds_the_truth_however_the_rows_were_chosen(world, way):
    true, given, _, issues = world
    rng, wrong, ranges = np.random.default_rng(1), given != true, []
    for _ in range(20):
        sample = rng.choice(SIZE, 150, replace=False)
        suspects = np.argsort(-issues.score + 0.1 * rng.normal(size=SIZE))[:400]
        rows = {
            "random": sample,
            "suspects": suspects,
            "both": np.append(sample, suspects),
            "changed": sample[wrong[sample]],
            "kept": suspects[~wrong[suspects]],
            "class": rng.permutation(np.flatnonzero(given == 0))[:150],
        }[way]
        ranges.append(with_verified(issues, given, checking(rows, true)).noise_range)
    low, high = np.array(ranges).T
    assert np.mean((low <= wrong.mean()) & (wrong.mean() <= high)) >= 0.9
    assert np.mean(high - low) <= (
        0.15 if way in ("random", "both") else np.ptp(issues.noise_range)
    )


def test_checked_rows_are_certain(world):
    true, given, p, issues = world
    rows = np.append(np.argsort(-issues.score)[:300], np.argmin(issues.score))
    verified = checking(rows, true)
    verified[rows[-1]] = (given[rows[-1]] + 1) % 4  # Against all that the model believes.
    after = find_issues(given, p, verified=verified)
    changed = verified[rows] != given[rows]
    assert 0 < changed.sum() < len(rows) == after.verified.sum()
    for field in (after.score, after.flagged, after.safe):
        np.testing.assert_array_equal(field[rows], changed)
    for field in (after.suggested, after.posterior.most_likely()):
        np.testing.assert_array_equal(field[rows], verified[rows])


def test_checking_all_gives_the_exact_rate_and_checking_none_changes_nothing(world):
    true, given, _, issues = world
    rate = np.mean(given != true)
    assert with_verified(issues, given, true).noise_range == pytest.approx((rate, rate))
    assert with_verified(issues, given, np.full(SIZE, UNCHECKED)) is issues


def test_a_sample_reveals_noise_that_the_model_has_learnt(world):
    true, _, p, _ = world
    given = p.argmax(axis=1)  # As a rule would label them.
    wrong, before = given != true, find_issues(given, p)
    after = find_issues(given, p, verified=checking(np.arange(200), true))
    assert after.noise_range[0] < wrong.mean() < after.noise_range[1]
    errors = [np.mean((issues.score - wrong)[200:] ** 2) for issues in (before, after)]
    assert errors[1] < 0.9 * errors[0]


def test_votes_on_one_item_count_as_one_check(world):
    true, given, _, issues = world
    verified = checking(np.arange(300), true)
    alone, pooled = (
        np.ptp(with_verified(issues, given, verified, items=items).noise_range)
        for items in (None, np.arange(SIZE) // 4)
    )
    assert pooled == pytest.approx(2 * alone, rel=0.1)


def test_a_checked_class_joins_a_sparse_tally_that_lacks_it(world):
    _, given, p, _ = world
    classes = np.stack([given, (given + 1) % 4], axis=1)
    tally, verified = Tally(np.take_along_axis(p, classes, 1), classes), np.full(SIZE, UNCHECKED)
    verified[0] = (given[0] + 2) % 4
    after = find_issues(given, tally, num_classes=4, verified=verified)
    assert after.suggested[0] == after.posterior.most_likely()[0] == verified[0]


@pytest.mark.parametrize("verified", [[0], np.full(SIZE, 4), np.full(SIZE, -2), np.zeros(SIZE)])
def test_malformed_checks_are_refused(world, verified):
    with pytest.raises(ValueError, match="-1 for unchecked"):
        with_verified(world[3], world[1], verified)
