import jax
import numpy as np
import optax
import pytest

from jaxnoise import losses as L
from tests.losses.catalog import draw

LOGITS = draw((8, 3), scale=5.0)[0]
LABELS = np.random.default_rng(1).random((8, 3), np.float32)
HARD = LABELS.round()
SIGMOID = L.binary(L.cross_entropy())


def with_gradient(loss, logits, *args):
    values, vjp = jax.vjp(lambda z: loss(z, *args), logits)
    return np.array([values, *vjp(np.ones_like(values))])


@pytest.mark.parametrize("labels", [LABELS, HARD, HARD.astype(np.int32), HARD.astype(bool)])
def test_cross_entropy_is_optaxs(labels):
    expected = with_gradient(optax.sigmoid_binary_cross_entropy, LOGITS, np.float32(labels))
    np.testing.assert_allclose(with_gradient(SIGMOID, LOGITS, labels), expected, atol=2e-6)


def test_a_column_of_logits_is_not_broadcast():
    loss = 2 * L.binary(L.vce(4)) + L.binary(L.mae())
    p = 1 / (1 + np.exp(LOGITS[:, 0] * (1 - 2 * HARD[:, 0])))
    found = jax.jit(lambda loss: loss(LOGITS[:, :1], HARD[:, 0]))(loss)
    np.testing.assert_allclose(found, -2 * np.log(p + 4) + 2 * (1 - p), atol=1e-6)
    with pytest.raises(ValueError, match="a label for each logit"):
        loss(LOGITS[:, 0], HARD[:, :1])


def test_a_bad_label_is_nan_unless_it_is_masked():
    labels = np.where(np.arange(8)[:, None] < 2, np.float32([-1, 2, -100]), HARD)
    clean = with_gradient(SIGMOID, LOGITS, HARD)
    assert np.isnan(with_gradient(SIGMOID, LOGITS, labels)[:, :2]).all()
    for where in (labels == HARD, np.arange(8) >= 2):
        found = with_gradient(SIGMOID, LOGITS, labels, where)
        assert not found[:, :2].any()
        np.testing.assert_array_equal(found[:, 2:], clean[:, 2:])


def test_infinite_logits_are_certain_predictions():
    values = L.binary(L.mae())(np.float32([-np.inf, -np.inf, np.inf, np.inf]), [0, 1, 0, 1])
    assert values.tolist() == [0, 2, 2, 0]


@pytest.mark.parametrize(
    ("logits", "labels"),
    [
        (LOGITS[:, :1], HARD[:, :1]),
        (LOGITS[:, :1], HARD[:, 0]),
        (LOGITS[:, :1], HARD[:, 0].astype(np.int32)),
        (LOGITS[:, 0], HARD[:, 0]),
        (LOGITS[:, 0], HARD[:, 0].astype(np.int32)),
    ],
)
def test_a_softmax_loss_points_to_binary(logits, labels):
    with pytest.raises(ValueError, match=r"losses\.binary\(loss\)"):
        L.vce(4)(logits, labels)


def test_traced_binary_labels_give_a_softmax_loss_nan():
    assert np.isnan(jax.jit(L.vce(4))(LOGITS[:, 0], HARD[:, 0]))
