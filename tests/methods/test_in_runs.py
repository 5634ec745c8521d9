"""The built-in methods inside the trainer."""

import signal

import chex
import jax
import numpy as np
import pytest
from flax import nnx

import jaxnoise as jn
from jaxnoise import config, mesh
from jaxnoise.data import sources
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.predict import predict
from jaxnoise.tasks.classification import build as classification
from jaxnoise.train import train
from jaxnoise.training import loop
from tests.training import saved

# At its default scale, sop's state would be too small for a comparison to mean anything.
METHODS = ["mixup()", "co_teaching()", "elr()", "sop(scale=0.1)", "relabel()"]


@pytest.fixture(scope="module", params=METHODS)
def run(request, blobs, tmp_path_factory):
    """The settings and folder of a run on four devices, whose epochs end in a short batch."""
    settings = {**blobs, "method": request.param, "epochs": 3, "batch_size": 24}
    folder = tmp_path_factory.mktemp("run")
    train(settings, folder)
    return settings, folder


def trained(folder):
    return {name: saved.item(folder, name) for name in ("weights", "method", "memory")}


def build(settings):
    with jax.set_mesh(mesh.create()):
        return classification.build(config.resolve(settings), sources.load)[0]


@pytest.mark.slow
def test_resumes_exactly(run, tmp_path, monkeypatch):
    settings, whole = run

    def interrupt(constants, state, batch, step=loop.train_step):
        if state.step == 11:  # In the second epoch, when every example has a state.
            signal.raise_signal(signal.SIGTERM)
        return step(constants, state, batch)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(loop, "train_step", interrupt)
        train(settings, tmp_path)
    assert 11 <= saved.steps(tmp_path)[-1] < 18
    train(settings, tmp_path)
    chex.assert_trees_all_equal(trained(tmp_path), trained(whole))


@pytest.mark.slow
def test_one_and_four_devices_agree(run, tmp_path):
    settings, four = run
    train(settings, tmp_path, devices=jax.devices()[:1])
    chex.assert_trees_all_close(trained(tmp_path), trained(four), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_predict_gives_the_accuracy_of_the_run(run):
    settings, folder = run
    data = np.load(settings["data.source"])
    accuracy = np.mean(predict(folder, data["x_test"]).classes == data["y_test"])
    assert accuracy == saved.curves(folder)[-1]["test_accuracy"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("run", ["sop(scale=0.1)"], indirect=True)
def test_microbatches_do_not_change_the_steps_of_a_state(run, tmp_path):
    settings, whole = run
    train({**settings, "microbatches": 2}, tmp_path)
    chex.assert_trees_all_close(trained(tmp_path), trained(whole), rtol=1e-4, atol=1e-5)


def test_co_teaching_adds_a_network_with_weights_of_its_own(blobs):
    pair, alone = (
        nnx.to_pure_dict(nnx.state(build({**blobs, "method": method}).model, nnx.Param))
        for method in ("co_teaching()", "plain()")
    )
    assert list(alone) == ["network"]
    chex.assert_trees_all_equal(pair["network"], alone["network"])
    first, second = jax.tree.leaves(pair["network"]), jax.tree.leaves(pair["peers"])
    assert not any(np.isin(a, b).any() for a, b in zip(first, second, strict=True))


def test_the_noise_of_the_run_is_filled_in_unless_it_is_given(blobs):
    task = build({**blobs, "method": "co_teaching()", "loss": "forward()"})
    assert task.method.rate == np.mean(task.given != task.dataset.train.labels) > 0
    assert task.method.loss == jn.losses.forward(jn.noise.symmetric(3, 0.3))
    assert task.verdict is None  # No proof covers a method.

    matrix = [[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]]
    task = build({**blobs, "method": "co_teaching(0.1)", "loss": f"forward({matrix}, mae())"})
    assert (task.method.rate, task.method.ramp) == (0.1, 0.05)
    assert task.method.loss == jn.losses.forward(matrix, jn.losses.mae())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "co_teaching()", "noise": "none()"}, r"co_teaching\(rate=0.2\)"),
        ({"loss": "forward()", "noise": "none()"}, "Give a row per true class"),
        ({"loss": "forward([[1, 0], [0, 1]])"}, "3 × 3 matrix"),
        ({"method": "elr()", "loss": "auto"}, "Name a loss"),
        ({"method": "elr(decay=2)"}, "decay must be below 1"),
        ({"method": "elr()"}, "limit is 600"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(changes, message, blobs, monkeypatch):
    monkeypatch.setattr(jn.methods._rows, "MAX_CELLS", 600)
    with pytest.raises(UserError, match=message):
        build({**blobs, **changes})


def test_mixup_refuses_categories_but_not_numbers(blobs, tmp_path):
    table = tmp_path / "fruit.csv"
    settings = {**blobs, "data.source": str(table), "method": "mixup()"}
    table.write_text("size,color,label\n" + "1.5,red,a\n2.5,green,b\n3.5,red,b\n4.5,green,a\n" * 9)
    with pytest.raises(UserError, match="words or categories"):
        build(settings)
    table.write_text("size,label\n" + "".join(f"{i / 7},{'ab'[i % 2]}\n" for i in range(40)))
    assert build(settings).method.alpha == 1
