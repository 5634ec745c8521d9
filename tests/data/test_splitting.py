import numpy as np

from jaxnoise.data import splitting
from jaxnoise.data.dataset import Dataset, Slots, Split


def split(inputs, names=None):
    size = len(inputs)
    return Split(np.array(inputs, float)[:, None], np.zeros(size, int), np.arange(size), names)


def test_votes_on_one_item_stay_together_whatever_their_labels():
    groups = splitting.duplicate_groups(split(np.arange(300) // 3))
    held_out = splitting.hold_out(groups, np.arange(300) % 4, 0.1, seed=0).reshape(100, 3)
    assert (held_out == held_out[:, :1]).all()
    assert held_out.sum() == 30


def test_a_rare_class_reaches_every_fold():
    labels = np.array([0] * 297 + [1] * 3)
    folds = splitting.folds(np.arange(300), labels, 3, seed=0)
    assert sorted(folds[-3:]) == [0, 1, 2]


def test_a_common_value_is_not_one_item_unless_an_id_says_so():
    values = np.arange(90) % 3
    assert len(set(splitting.duplicate_groups(split(values)))) == 90
    assert len(set(splitting.duplicate_groups(split(values, values.astype(str))))) == 3


def test_one_repeated_id_does_not_make_common_values_items():
    groups = splitting.duplicate_groups(split(np.arange(90) % 3, np.arange(90) % 89))
    assert len(set(groups)) == 89 and groups[0] == groups[89]


def items(inputs, names=None, slots=Slots()):  # noqa: B008
    inputs = np.array(inputs, np.float32)
    train = Split(inputs, np.zeros(len(inputs), int), np.arange(len(inputs)), names)
    found = splitting.items(Dataset("table", train, {}, ("a", "b"), slots=slots))
    return [len(set(numbers.tolist())) for numbers in found]


RNG = np.random.default_rng(0)
MEASURED = RNG.normal(size=(400, 4))


def test_rows_that_repeat_by_chance_are_not_one_item():
    small_numbers = RNG.integers(12, size=(1000, 2))
    assert items(small_numbers) == [1000, 1000]
    assert items(small_numbers + 0.5, slots=Slots(categories=2, tokens=12)) == [1000, 1000]
    missing = np.tile([0, 1, 0, 1], (5, 1))
    assert items(np.vstack([MEASURED, missing])) == [405, 405]


def test_rows_that_repeat_measurements_or_words_are_votes_on_one_item():
    assert items(np.repeat(MEASURED, 3, axis=0)) == [400, 400]
    texts = np.repeat(np.arange(400) + 0.25, 3)[:, None]
    assert items(texts, slots=Slots(words=1, tokens=400)) == [400, 400]


def test_a_name_makes_identical_rows_votes_and_other_rows_only_related():
    assert items(np.zeros((400, 1)), np.arange(400) // 4) == [100, 100]
    assert items(MEASURED, np.arange(400) // 10) == [400, 40]
    assert (
        items(MEASURED, np.where(np.arange(400) < 150, "NA", np.arange(400).astype(str)))
        == [400] * 2
    )
