import dataclasses

import jax
import numpy as np
import pytest

from jaxnoise import noise
from jaxnoise.data.corruption import apply_noise
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError

KEY = jax.random.key(0)


def made_up(name="mine", size=10):
    rows = np.arange(10 * size)
    inputs = np.random.default_rng(0).random((len(rows), 4), np.float32)
    train = Split(inputs, (rows % size).astype(np.int32), 3 * rows)
    return Dataset(name, train, {}, tuple(f"c{i}" for i in range(size)))


DATA = made_up()


def moves(text, dataset=DATA):
    pairs = zip(dataset.train.labels, apply_noise(text, dataset, KEY).labels, strict=True)
    return {a: b for a, b in pairs if a != b}


def test_none_changes_nothing_and_claims_no_matrix():
    assert moves("none()") == {}
    assert apply_noise("none", DATA, KEY).matrix is None


def test_symmetric_is_the_librarys_noise_keyed_on_ids():
    noisy, train = apply_noise("symmetric(0.4)", DATA, KEY), DATA.train
    np.testing.assert_array_equal(noisy.matrix, noise.symmetric(10, 0.4))
    expected = np.asarray(noise.corrupt(KEY, train.labels, noisy.matrix, train.ids))
    np.testing.assert_array_equal(noisy.labels, expected, strict=True)
    half = dataclasses.replace(DATA, train=train.take(np.arange(50, 100)))
    np.testing.assert_array_equal(apply_noise("symmetric(0.4)", half, KEY).labels, expected[50:])


@pytest.mark.parametrize("name", ["symmetric", "instance"])
def test_exact_counts(name):
    noisy = apply_noise(f"{name}(rate=0.37, exact=True)", DATA, KEY)
    assert (noisy.labels != DATA.train.labels).sum() == 37
    assert (noisy.matrix is None) == (name == "instance")


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("digits", 10, {7: 1, 2: 7, 5: 6, 6: 5, 3: 8}),
        ("CIFAR-10", 10, {9: 1, 2: 0, 4: 7, 3: 5, 5: 3}),
        ("cifar100", 100, {i: i // 5 * 5 + (i + 1) % 5 for i in range(100)}),
    ],
)
def test_the_class_map_follows_the_data_set(name, size, expected):
    assert moves("asymmetric(rate=1)", made_up(name, size)) == expected


@pytest.mark.parametrize(
    ("class_map", "expected"),
    [
        ("{0: 2}", {0: 2}),
        ("{'c3': 'c1'}", {3: 1}),
        ("[0, 1, 0, 1]", {0: 2, 1: 3, 2: 0, 3: 1}),
        ("'next'", {0: 1, 1: 2, 2: 3, 3: 0}),
    ],
)
def test_a_class_map_of_ones_own(class_map, expected):
    assert moves(f"asymmetric(1.0, class_map={class_map})", made_up(size=4)) == expected


def test_a_matrix_inline_or_from_a_file(write_npz):
    rows = [[0, 1], [0, 1]]
    for given in (rows, write_npz(matrix=rows)):
        assert moves(f"matrix({given!r})", made_up(size=2)) == {0: 1}


def test_noise_from_a_run_joins_on_ids(write_npz, tmp_path):
    probabilities = np.eye(10)[DATA.train.labels]
    probabilities[42] = np.eye(10)[7]
    write_npz("predictions", ids=DATA.train.ids[::-1], probabilities=probabilities[::-1])
    text = f"confusable({str(tmp_path)!r}, rate=0.01)"
    assert moves(text) == {2: 7}
    write_npz("predictions", ids=DATA.train.ids[1:], probabilities=probabilities[1:])
    with pytest.raises(UserError, match="lacks 1 training examples, first id 0"):
        moves(text)
    with pytest.raises(UserError, match="these 4 classes"):
        moves(text, made_up(size=4))


def test_a_users_noise(write_module):
    lab = write_module(
        "def shift(num_classes, by): return np.roll(np.eye(num_classes), by, axis=1)\n"
        "def first(labels, ids, to):\n"
        "    labels[ids == 3] = to\n"
        "    return labels\n"
        "def short(inputs): return inputs[:5].argmax(axis=1)\n"
        "def columns(dataset): return np.eye(dataset.num_classes)[[0] * 10].T\n"
    )
    assert moves(f"{lab}.shift(by=2)")[9] == 1
    assert apply_noise(f"{lab}.shift(0)", DATA, KEY).matrix.trace() == 10
    assert moves(f"{lab}.first(to=5)") == {1: 5}
    for call, message in [
        ("first(to=10)", "Example 3 .* label 10"),
        ("short()", "each of the 100 examples"),
        ("columns()", "transpose"),
    ]:
        with pytest.raises(UserError, match=message):
            moves(f"{lab}.{call}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symetric(0.4)", "Did you mean symmetric"),
        ("symmetric(rate=1.5)", "from 0 to 1"),
        ("symmetric()", "rate"),
        ("0.4", "A noise returns"),
        ("asymmetric(0.4)", "mine has no usual class map"),
        ("asymmetric(0.4, 'cifar')", "no class map 'cifar'"),
        ("asymmetric(0.4, 'cifar100_blocks')", "classes are 0 to 9"),
        ("asymmetric(0.4, {'cat': 'c1'})", "sends 'cat'"),
        ("[[1, 0], [1]]", "Cannot use"),
        ("matrix([[1, 0], [0, 1]])", "10 × 10"),
        ("matrix('missing.npz')", "Cannot read missing.npz"),
        ("confusable('missing', 0.4)", "Finish a run"),
        ("human('worse')", "Use one of aggregate"),
    ],
)
def test_a_bad_noise_is_explained(text, message):
    with pytest.raises(UserError, match=message):
        moves(text)
