import numpy as np

from jaxnoise.data import splitting
from jaxnoise.data.dataset import Split


def split(inputs, names=None):
    size = len(inputs)
    return Split(np.array(inputs, float)[:, None], np.zeros(size, int), np.arange(size), names)


def test_votes_on_one_item_share_a_place_whatever_their_labels():
    items = splitting.items(split(np.arange(300) // 3))
    places = splitting.places(items, np.arange(300) % 4, seed=0).reshape(100, 3)
    assert (places == places[:, :1]).all()
    assert np.sum(places < 0.1) == 30


def test_a_rare_class_reaches_every_fold():
    labels = np.array([0] * 297 + [1] * 3)
    folds = (3 * splitting.places(np.arange(300), labels, seed=0)).astype(int)
    assert sorted(folds[-3:]) == [0, 1, 2]


def test_a_common_value_is_not_one_item_unless_an_id_says_so():
    values = np.arange(90) % 3
    assert len(set(splitting.items(split(values)))) == 90
    assert len(set(splitting.items(split(values, values.astype(str))))) == 3


def test_one_repeated_id_does_not_make_common_values_items():
    items = splitting.items(split(np.arange(90) % 3, np.arange(90) % 89))
    assert len(set(items)) == 89 and items[0] == items[89]
