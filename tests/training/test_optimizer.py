import jax
import numpy as np
import optax
import pytest

from jaxnoise import config
from jaxnoise.errors import UserError
from jaxnoise.predict import predict
from jaxnoise.tasks.settings import check_optimizer
from jaxnoise.train import train
from jaxnoise.training.optimizer import Optimizer
from tests.training import saved

PARAMS = np.array([1.0, -2.0, 0.0], np.float32)


def optimizer(**changes):
    settings = {**config.default().optimizer, "epochs": 4, "steps_per_epoch": 10, **changes}
    return Optimizer(**settings)


def descend(optimizer, gradients):
    params, state, update = PARAMS, optimizer.init(PARAMS), jax.jit(Optimizer.update)
    for step, gradient in enumerate(gradients):
        params, state = update(optimizer, params, gradient, state, step)
    return params


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"schedule": "cosine"}, [1, 1, 0.853553, 0.5, 0.146447]),
        ({"schedule": "step", "decay_epochs": 2}, [1, 1, 1, 0.1, 0.1]),
        ({"schedule": "linear"}, [1, 0.775, 0.75, 0.5, 0.025]),
        ({"schedule": "constant", "warmup_epochs": 2}, [0.05, 0.5, 0.55, 1, 1]),
    ],
)
def test_schedules(changes, expected):
    rates = optimizer(learning_rate=1.0, **changes).rate(np.array([0, 9, 10, 20, 39]))
    np.testing.assert_allclose(rates, expected, atol=1e-6)


def test_l1_is_clipped_with_the_gradient_and_l2_is_not():
    got = descend(optimizer(learning_rate=1.0, l1=1.0, l2=0.5, clip=1.0), [np.array([2.0, -3, 0])])
    np.testing.assert_allclose(got, PARAMS - [0.6, -0.8, 0] - 0.5 * PARAMS, atol=1e-6)


def test_the_l1_penalty():
    assert optimizer(l1=0.1).penalty(PARAMS) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("changes", "peer"),
    [
        ({"nesterov": True}, optax.sgd(0.01, 0.9, nesterov=True)),
        ({"name": "adam"}, optax.adam(0.01)),
        ({"name": "adamw", "l2": 0.1}, optax.adamw(0.01, weight_decay=0.1)),
        ({"name": "optax.lion(b1=0.5)"}, optax.lion(0.01, b1=0.5)),
    ],
)
def test_matches_optax(changes, peer):
    gradients = 10 * np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
    params, state = PARAMS, peer.init(PARAMS)
    for gradient in gradients:
        updates, state = peer.update(gradient, state, params)
        params = params + updates
    got = descend(optimizer(clip=0.0, schedule="constant", **changes), gradients)
    np.testing.assert_allclose(got, params, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [("lion", "sgd, adam, adamw"), ("optax.loin", "Cannot import"), ("time.time", "no optax")],
)
def test_a_wrong_factory_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        check_optimizer(config.resolve({"optimizer.name": name}).optimizer)


def test_a_factory_refuses_a_momentum_that_would_not_reach_it():
    settings = config.resolve({"optimizer.name": "optax.sgd", "optimizer.momentum": 0.5})
    with pytest.raises(UserError, match="as an argument"):
        check_optimizer(settings.optimizer)


def test_a_factory_trains_and_its_state_is_restored(blobs, tmp_path):
    settings = {**blobs, "optimizer.name": "optax.contrib.muon", "optimizer.learning_rate": 0.05}
    summary = train(settings, tmp_path)
    (tmp_path / "summary.json").unlink()
    assert train(settings, tmp_path) == summary
    assert summary["test_accuracy"] > 0.9


def test_a_moving_average_is_evaluated_and_predicts(blobs, tmp_path):
    train({**blobs, "optimizer.average": 0.9, "epochs": 1}, tmp_path)
    average, last = (saved.item(tmp_path, name)["params"] for name in ("average", "weights"))
    assert optax.tree.norm(optax.tree.sub(average, last)) > 0.01
    data = np.load(blobs["data.source"])
    predictions = predict(tmp_path, data["x_test"])
    network = average["network"]
    buffers = saved.weights(tmp_path)["buffers"]
    (layer,), head = network["layers"].values(), network["head"]
    hidden = (data["x_test"] - buffers["mean"]) / buffers["std"] @ layer["kernel"] + layer["bias"]
    logits = np.maximum(hidden, 0) @ head["kernel"] + head["bias"]
    np.testing.assert_allclose(predictions.probabilities, jax.nn.softmax(logits), atol=1e-5)


def test_muon_orthogonalizes_hidden_kernels_and_leaves_the_rest_to_adam():
    rng, muon = np.random.default_rng(0), optimizer(name="muon", clip=0.0, momentum=0.0)
    shapes = {"conv": (3, 3, 4, 5), "head": (5, 2)}
    grads = {name: {"kernel": np.float32(rng.normal(size=s))} for name, s in shapes.items()}
    zeros = jax.tree.map(np.zeros_like, grads)
    moved, _ = jax.jit(Optimizer.update)(muon, zeros, grads, muon.init(zeros), 0)
    lengths = np.linalg.svdvals(moved["conv"]["kernel"].reshape(36, 5)) / muon.learning_rate
    assert 0.6 < lengths.min() <= lengths.max() < 1.3
    steps = -moved["head"]["kernel"] * np.sign(grads["head"]["kernel"])
    np.testing.assert_allclose(steps, steps.mean(), rtol=1e-4)
    assert 0 < steps.mean() < muon.learning_rate / 2
