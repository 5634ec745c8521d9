import numpy as np

from jaxnoise.data import splitting
from jaxnoise.data.dataset import Split


def split(inputs, names=None):
    size = len(inputs)
    return Split(np.array(inputs, float)[:, None], np.zeros(size, int), np.arange(size), names)


def test_votes_on_one_item_stay_together_whatever_their_labels():
    items = splitting.duplicate_groups(split(np.arange(300) // 3))
    held_out = splitting.hold_out(items, np.arange(300) % 4, 0.1, seed=0).reshape(100, 3)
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
    items = splitting.duplicate_groups(split(np.arange(90) % 3, np.arange(90) % 89))
    assert len(set(items)) == 89 and items[0] == items[89]
