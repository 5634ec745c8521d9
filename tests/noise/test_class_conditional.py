import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnoise import noise
from jaxnoise.noise import draws

KEY = jax.random.key(0)
LABELS = np.arange(1000, dtype=np.int32) % 10
IDS = np.arange(1000)
MATRIX = noise.symmetric(10, 0.8)


def corrupt(ids=None, labels=LABELS, matrix=MATRIX, key=KEY):
    return np.asarray(noise.corrupt(key, labels, matrix, ids))


def confusion(labels, noisy, size):
    return np.bincount(labels * size + noisy, minlength=size**2).reshape(size, size)


def test_the_generator_is_threefry():
    key, counter = np.array([5, 2**32 - 1], np.uint32), np.array([2**31, 9], np.uint32)
    ours = np.concatenate(draws.threefry(key, counter[None]))
    np.testing.assert_array_equal(ours, threefry_2x32(key, counter))


@pytest.mark.parametrize("size", [2, 7, 16])
def test_labels_follow_the_rows_of_any_matrix(size):
    rng = np.random.default_rng(size)
    matrix = rng.random((size, size)) * (rng.random((size, size)) < 0.6) + np.eye(size)
    matrix /= matrix.sum(axis=1, keepdims=True)
    labels = np.arange(20_000 * size) % size
    noisy = noise.CorruptLabels(KEY, matrix)({"label": labels, "id": np.arange(len(labels))})
    shares = confusion(labels, noisy["label"], size) / 20_000
    # The bound is 0 where the probability is.
    assert (np.abs(shares - matrix) <= 4.5 * np.sqrt(matrix * (1 - matrix) / 20_000)).all()


def test_a_row_just_short_of_one_never_reaches_an_impossible_class():
    flip = noise.CorruptLabels(KEY, np.array([[0.99992, 0], [0, 1]]))
    assert not flip({"label": np.zeros(200_000, int), "id": np.arange(200_000)})["label"].any()


def test_the_two_meanings_of_rate():
    assert (corrupt(matrix=noise.symmetric(10, 1.0)) == LABELS).sum() == 0
    assert 70 < (corrupt(matrix=noise.symmetric(10, 0.9)) == LABELS).sum() < 130
    assert (corrupt(matrix=noise.symmetric(10, 0.0)) == LABELS).all()


def test_a_label_depends_on_the_key_and_the_id_alone():
    whole = corrupt()
    order = np.random.default_rng(0).permutation(1000)
    np.testing.assert_array_equal(corrupt(IDS[order], LABELS[order]), whole[order])
    for shard in (order[:500], order[500:]):
        batch = corrupt(IDS[shard].reshape(50, 10), LABELS[shard].reshape(50, 10))
        np.testing.assert_array_equal(batch.ravel(), whole[shard])
    assert noise.corrupt(KEY, np.int64(7), MATRIX, np.int64(17)) == whole[17]
    assert (corrupt(key=jax.random.key(1)) != whole).mean() > 0.8


def test_jit_vmap_and_devices_change_nothing():
    sharding = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))
    labels, ids = jax.device_put((LABELS, IDS), sharding)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        mapped = jax.jit(jax.vmap(noise.corrupt, (None, 0, None, 0)))(KEY, labels, MATRIX, ids)
    np.testing.assert_array_equal(mapped, corrupt())


def test_ids_that_differ_only_above_32_bits_get_their_own_draws():
    ids = IDS << 32
    noisy = corrupt(ids, np.zeros(1000, np.int32))
    assert len(set(noisy)) == 10
    jitted = jax.jit(noise.corrupt)(KEY, np.zeros(1000, np.int32), MATRIX, noise.pack_ids(ids))
    np.testing.assert_array_equal(jitted, noisy)


def test_an_id_is_the_same_in_any_type():
    expected = noise.pack_ids(np.array([-3, 100]))
    for ids in (np.array([-3, 100], np.int8), np.array([-3, 100], object), jnp.array([-3, 100])):
        np.testing.assert_array_equal(noise.pack_ids(ids), expected)
    assert noise.pack_ids([2**64 - 3, 100]).tolist() == expected.tolist()
    names = [f"train_{i:05}" for i in IDS]
    np.testing.assert_array_equal(corrupt(names), corrupt([name.encode() for name in names]))
    assert (corrupt(names) != LABELS).mean() == pytest.approx(0.8, abs=0.05)


def test_labels_outside_the_classes_pass_through():
    labels = np.resize(np.array([-100, -1, 10, 3], np.int32), 1000)
    outside = labels != 3
    np.testing.assert_array_equal(corrupt(labels=labels)[outside], labels[outside])


@pytest.mark.parametrize(
    ("labels", "ids", "message"),
    [([0.0], None, "integer class ids"), ([0, 1], [5], "one id per label"), ([0], [0.5], "Ids")],
)
def test_bad_labels_and_ids_are_refused(labels, ids, message):
    with pytest.raises(ValueError, match=message):
        corrupt(ids, labels)


def test_memory_does_not_grow_with_labels_times_classes():
    count, size = 1_000_000, 1000
    labels = jax.ShapeDtypeStruct((count,), jnp.int32)
    matrix = jax.ShapeDtypeStruct((size, size), jnp.float32)
    compiled = jax.jit(noise.corrupt).lower(KEY, labels, matrix).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 64 * (count + size**2)


def test_the_transform_matches_corrupt_without_using_a_device():
    flip = pickle.loads(pickle.dumps(noise.CorruptLabels(KEY, MATRIX, label="y", keep_clean="was")))
    with jax.transfer_guard("disallow_explicit"):
        examples = [flip({"y": y, "id": i}) for y, i in zip(LABELS, IDS, strict=True)]
    assert [example["y"] for example in examples] == corrupt().tolist()
    assert [example["was"] for example in examples] == LABELS.tolist()
    with pytest.raises(ValueError, match="no field 'id'"):
        flip({"y": 0})


@pytest.mark.parametrize(("size", "rate"), [(10, 0.8), (100, 0.1), (100, 0.2), (100, 0.0013)])
def test_exact_counts_hit_the_rate_in_all_and_per_pair(size, rate):
    labels, matrix = np.arange(50_000) % size, noise.symmetric(size, rate)
    noisy = noise.corrupt_exact(KEY, labels, matrix)
    assert (noisy != labels).sum() == round(rate * 50_000)
    assert np.abs(confusion(labels, noisy, size) - matrix * 50_000 / size).max() < 1


def test_exact_counts_favour_no_class_when_few_labels_move():
    labels = np.arange(50_000) % 100
    noisy = noise.corrupt_exact(KEY, labels, noise.symmetric(100, 0.01))
    assert np.bincount(noisy[noisy != labels]).max() < 20


def test_exact_counts_swap_classes_in_equal_numbers_and_ignore_order():
    matrix = noise.asymmetric(10, 0.4, noise.CLASS_MAPS["cifar10"])
    noisy = noise.corrupt_exact(KEY, LABELS, matrix)
    np.testing.assert_allclose(confusion(LABELS, noisy, 10), matrix * 100)
    order = np.random.default_rng(0).permutation(1000)
    shuffled = noise.corrupt_exact(KEY, LABELS[order], matrix, ids=order)
    np.testing.assert_array_equal(shuffled, noisy[order])


def test_exact_counts_name_a_label_outside_the_classes():
    with pytest.raises(ValueError, match="Example 1 has label 3"):
        noise.corrupt_exact(KEY, [0, 3], noise.symmetric(3, 0.5))


def test_a_traced_matrix_that_is_no_distribution_gives_no_class():
    at_rate = jax.jit(lambda rate: noise.corrupt(KEY, LABELS, noise.symmetric(10, rate)))
    np.testing.assert_array_equal(at_rate(0.0), LABELS)
    assert (at_rate(40.0) == -1).all()
