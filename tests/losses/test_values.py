"""Values and gradients against the authors' code, and against formulas written out in NumPy."""

import json

import jax
import numpy as np
import pytest

from jaxnoise import labels as label_transforms
from jaxnoise import losses as L
from tests.losses.catalog import draw, evaluate

PEER_TERMS = {
    "ce": L.cross_entropy,
    "focal": lambda gamma: L.focal(gamma, detach=True),
    "mae_half": lambda: L.mae() / 2,
    "ngce": lambda q: L.normalize(L.gce(q)),
    "nfl": lambda gamma: L.nfl(gamma, detach=True),
    "nnfl": lambda gamma, min_prob: L.nnfl(gamma, min_prob, detach=True),
    "vmse_power": lambda a, p: L.vmse(a, power=p),
    "eps_ce": L.epsilon_softmax,
    "eps_focal": lambda m, gamma: L.epsilon_softmax(m, gamma, detach=True),
    "js": lambda pi1: L.js(pi1),
}


def peer_loss(entry):
    settings = entry["hyperparameters"]

    def term(name):
        build = PEER_TERMS.get(name) or getattr(L, name)
        names = build.__code__.co_varnames[: build.__code__.co_argcount]
        return build(**{key: value for key, value in settings.items() if key in names})

    first, *second = map(term, entry["name"].split("+"))
    return settings["alpha"] * first + settings["beta"] * second[0] if second else first


def relative_error(found, expected):
    return np.linalg.norm(found - np.array(expected)) / np.linalg.norm(expected)


@pytest.mark.parametrize("case", ["K10", pytest.param("K2", marks=pytest.mark.slow)])
def test_matches_the_authors_code(shared, case):
    peers = json.loads((shared / "reference" / "peer_values.json").read_text())
    inputs = peers["cases"][case]
    ours = [peer_loss(entry) for entry in peers["losses"]]
    found = evaluate(ours, np.float32(inputs["logits"]), np.int32(inputs["labels"]))
    assert len(found) >= 43
    for entry, (values, gradient) in zip(peers["losses"], found, strict=True):
        assert relative_error(values, entry["results"][case]["loss"]) < 1e-5, entry["name"]
        assert relative_error(gradient, entry["results"][case]["grad"]) < 1e-5, entry["name"]


def additive(f):
    return lambda p, y: -f(p)[y] + np.delete(f(p), y).mean()


COUNTS = np.array([5, 0, 300, 1, 20])
FORMULAS = [
    (L.vce(4), lambda p, y: -np.log(p[y] + 4)),
    (L.vce(0), lambda p, y: -np.log(p[y])),
    (L.focal(0.5), lambda p, y: -np.sqrt(1 - p[y]) * np.log(p[y])),
    (L.nrfl(0.3, 1e-3), additive(lambda p: (1 - p) ** 0.3 * np.log((p + 1e-3) / 1.001))),
    (L.nrfl(2, 0), additive(lambda p: (1 - p) ** 2 * np.log(p))),
    (L.wrll(COUNTS), additive(lambda p: np.log(1 / np.maximum(COUNTS, 1) + p))),
    (L.additive(jax.numpy.sqrt), additive(np.sqrt)),
    (L.unhinged(), lambda p, y: np.log(p).mean() - np.log(p[y])),
    (L.symmetrize(L.gce(0.5)), lambda p, y: 2 * (np.sqrt(p).mean() - np.sqrt(p[y]))),
    (L.normalize(L.vel(2)), lambda p, y: 2 ** -p[y] / (2**-p).sum()),
    (L.normalize(L.vce(4)), lambda p, y: np.log(5 / (p[y] + 4)) / np.log(5 / (p + 4)).sum()),
    (L.separable(lambda p: -p, lambda p: p**3), lambda p, y: np.delete(p**3, y).sum() - p[y]),
]


def test_matches_formulas_in_float64():
    logits, labels = draw((3, 5))
    logits = logits.astype(np.float64)
    with jax.enable_x64():
        found = evaluate([loss for loss, _ in FORMULAS], logits, labels)

    for (loss, formula), (values, gradient) in zip(FORMULAS, found, strict=True):

        def rows(z, formula=formula):
            p = np.exp(z) / np.exp(z).sum(1, keepdims=True)
            return np.array(list(map(formula, p, labels)))

        slopes = [rows(logits + 1e-30j * step).imag * 1e30 for step in np.eye(5)]
        assert values.dtype == np.float64
        assert relative_error(values, rows(logits)) < 1e-12, loss
        assert relative_error(gradient, np.transpose(slopes)) < 1e-12, loss


def test_long_rows_are_summed_correctly():
    logits, labels = draw((3, 24_000))
    ((values, gradient),) = evaluate([L.unhinged()], logits, labels)
    np.testing.assert_allclose(values, logits.mean(1) - logits[range(3), labels], atol=1e-5)
    np.testing.assert_allclose(gradient, 1 / 24_000 - (np.arange(24_000) == labels[:, None]), 1e-3)


def test_rce_names_its_constant():
    logits = np.log(np.float32([0.5, 0.25, 0.25]))
    assert L.rce(A=-4)(logits, 0) == pytest.approx(2.0)
    assert L.rce(A=np.log(1e-4))(logits, 0) == pytest.approx(4.605, abs=1e-3)


def test_a_soft_label_mixes_losses_not_probabilities():
    value = L.gce(0.7)(np.log(np.float32([0.9, 0.1])), np.float32([0.5, 0.5]))
    assert value == pytest.approx(0.6226, abs=1e-4)


def test_normalized_labels_make_the_additive_loss():
    logits, labels = draw((3, 5))
    signs = np.asarray(label_transforms.normalize(labels, 5))
    np.testing.assert_allclose(signs, np.where(np.eye(5)[labels], 1, -0.25))
    np.testing.assert_allclose(label_transforms.normalize(np.eye(5)[labels], 5), signs)
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    expected = -(signs * np.sqrt(p)).sum(1)
    np.testing.assert_allclose(L.additive(jax.numpy.sqrt)(logits, labels), expected, atol=1e-6)


def test_normalized_labels_refuse_what_is_no_class():
    assert np.isnan(label_transforms.normalize(np.array([-1, 5, -100]), 5)).all()
    soft = np.float32([[0, 0, 0], [1, 1, 0], [0, 1, 2]])
    assert np.isnan(label_transforms.normalize(soft, 3)).all()
    for labels, num_classes in [([0], 1), ([0.0, 1.0], 3)]:
        with pytest.raises(ValueError, match="must be"):
            label_transforms.normalize(np.array(labels), num_classes)
