import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxnoise import noise


def test_symmetric_rate_is_the_share_of_wrong_labels():
    matrix = noise.symmetric(10, 0.8)
    np.testing.assert_allclose(np.diag(matrix), 0.2)
    np.testing.assert_allclose(matrix[~np.eye(10, dtype=bool)], 0.8 / 9)


def test_matrices_take_a_traced_rate():
    def both(rate):
        return noise.symmetric(3, rate), noise.asymmetric(3, rate, {0: 1})

    traced = jax.jit(jax.vmap(both))(jnp.array([0.1, 0.4]))
    np.testing.assert_allclose(np.array(traced)[:, 1], both(0.4), rtol=1e-6)


@pytest.mark.parametrize("rate", [1.5, -0.1, float("nan"), "0.4", None, [0.4], True])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(ValueError, match="from 0 to 1"):
        noise.symmetric(10, rate)


@pytest.mark.parametrize("num_classes", [1, 0.4, 10.0])
def test_a_bad_class_count_is_refused(num_classes):
    with pytest.raises(ValueError, match="number of classes"):
        noise.symmetric(num_classes, 0.4)


@pytest.mark.parametrize("class_map", [{0: 3}, {-1: 0}, {"cat": 0}])
def test_a_map_outside_the_classes_is_refused(class_map):
    with pytest.raises(ValueError, match="classes are 0 to 2"):
        noise.asymmetric(3, 0.4, class_map)


def test_the_name_of_a_map_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="CLASS_MAPS"):
        noise.asymmetric(10, 0.4, "cifar10")


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0.9, 0.3], [0.1, 0.7]], "transpose"),
        ([[0.9, 0.3], [0.3, 0.7]], "Row 0 .* 1.2.*Divide"),
        ([[1.1, -0.1], [0.0, 1.0]], r"Entry \[0, 1\]"),
        ([[1.0, 0.0], [np.nan, 1.0]], r"Entry \[1, 0\]"),
        ([[0.5, 0.5]], "shape"),
    ],
)
@pytest.mark.parametrize("function", [noise.corrupt, noise.corrupt_exact])
def test_a_bad_matrix_is_refused(function, matrix, message):
    with pytest.raises(ValueError, match=message):
        function(jax.random.key(0), [0, 1], matrix)


def test_cycling_within_groups():
    matrix = noise.asymmetric(4, 1.0, noise.cycle([0, 1, 0, 1]))
    assert noise.corrupt(jax.random.key(0), [0, 1, 2, 3], matrix).tolist() == [2, 3, 0, 1]


def test_the_two_cifar100_maps_are_different_noises():
    blocks, true = noise.CLASS_MAPS["cifar100_blocks"], noise.CLASS_MAPS["cifar100_superclasses"]
    assert sorted(blocks.values()) == sorted(true.values()) == list(range(100))
    assert [blocks[i] for i in (0, 4, 99)] == [1, 0, 95]

    def superclass(label):
        ring = [label]
        while true[ring[-1]] != label:
            ring.append(true[ring[-1]])
        return ring

    assert superclass(4) == [4, 30, 55, 72, 95]
    assert sum(blocks[i] in superclass(i) for i in range(100)) == 6


def test_superclasses_are_those_of_cifar100(shared):
    labels = np.load(shared / "data/cifar100n/labels.npz")
    coarse = dict(zip(labels["clean_label"], labels["clean_coarse_label"], strict=True))
    assert all(coarse[a] == coarse[b] for a, b in noise.CLASS_MAPS["cifar100_superclasses"].items())
