"""What a method of the user's own can do inside the trainer's step."""

import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxnoise as jn
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.train import train
from jaxnoise.training import loop
from tests.test_docs import examples
from tests.training import saved


class Recorder(jn.methods.Method):
    """Keeps what each step shows it."""

    def init(self, labels, num_classes, weights):
        per_step = {name: jnp.zeros(4) for name in ("progress", "draw", "views", "same")}
        return {"step": 0, "visits": jnp.zeros(len(labels), int), **per_step}

    def update(self, state, batch, logits, weights):
        seen = {
            "progress": batch.progress,
            "draw": jax.random.uniform(batch.key),
            "views": jnp.abs(batch.view(0) - batch.view(1)).mean(),
            "same": jnp.abs(batch.view(1) - batch.view(1)).mean(),
        }
        return {
            "step": state["step"] + 1,
            "visits": state["visits"].at[batch.rows].add(1),
            **{name: state[name].at[state["step"]].set(value) for name, value in seen.items()},
        }


class MeanTeacher(jn.methods.Method):
    decay: float = 0.5

    def init(self, labels, num_classes, weights):
        return weights

    def losses(self, teacher, net, batch):
        logits = net(batch.view(0))
        target = jax.nn.softmax(net(batch.view(1), teacher))
        return self.loss(logits, batch.labels) + self.loss(logits, target), logits

    def update(self, teacher, batch, logits, weights):
        return jax.tree.map(lambda t, w: self.decay * t + (1 - self.decay) * w, teacher, weights)


@pytest.fixture
def own(monkeypatch):
    monkeypatch.setattr(jn.methods, "Recorder", Recorder, raising=False)
    monkeypatch.setattr(jn.methods, "MeanTeacher", MeanTeacher, raising=False)
    return "jaxnoise.methods"


def test_a_method_sees_rows_progress_a_key_per_step_and_two_views(own, tmp_path):
    settings = {
        "data.source": "digits",
        "data.train_size": 50,
        "data.augment": "crop_flip",
        "model.name": "mlp(widths=())",
        "method": f"{own}.Recorder",
        "batch_size": 32,
        "microbatches": 2,
        "epochs": 2,
        "report": False,
    }
    train(settings, tmp_path)
    state = saved.item(tmp_path, "method")
    assert state["visits"].tolist() == [2] * 50
    np.testing.assert_allclose(state["progress"], [0, 0.25, 0.5, 0.75])
    assert len(set(state["draw"].tolist())) == 4
    assert state["views"].min() > 0 == state["same"].max()


def test_a_teacher_changes_the_result_and_resumes_exactly(own, blobs, tmp_path, monkeypatch):
    settings = {**blobs, "method": f"{own}.MeanTeacher(decay=0.9)", "checkpoint_minutes": 0}
    settings |= {"epochs": 1, "batch_size": 64}
    train(settings, tmp_path / "whole")

    def crash(constants, state, batch, step=loop.train_step):
        if state.step == 2:
            raise Interrupted
        return step(constants, state, batch)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(loop, "train_step", crash)
        train(settings, tmp_path / "resumed")
    train(settings, tmp_path / "resumed")
    train({**settings, "method": "plain()"}, tmp_path / "plain")

    whole, resumed, plain = (tmp_path / name for name in ("whole", "resumed", "plain"))
    for name in ("weights", "method"):
        chex.assert_trees_all_equal(saved.item(whole, name), saved.item(resumed, name))
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(saved.weights(whole), saved.weights(plain), atol=1e-3)


@pytest.mark.slow
def test_the_method_in_the_guide_trains_from_a_module_of_ones_own(tmp_path, monkeypatch):
    guide = Path(__file__).parents[2] / "docs/extending.md"
    (code,) = (code for code in examples(guide) if "class SelfTeaching" in code)
    (tmp_path / "my_methods.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings = {
        "data.source": "digits",
        "data.train_size": 300,
        "model.name": "mlp(widths=())",
        "method": "my_methods.SelfTeaching(decay=0.9)",
        "optimizer.learning_rate": 0.1,
        "batch_size": 32,
        "epochs": 4,
        "report": False,
    }
    assert train(settings, tmp_path / "run")["test_accuracy"] > 0.8
    del sys.modules["my_methods"]
    targets = saved.item(tmp_path / "run", "method")["array"]
    assert ((targets.max(axis=1) > 0.9**4) & (targets.max(axis=1) < 1)).all()


def test_what_is_no_method_is_refused(blobs, tmp_path):
    with pytest.raises(UserError, match=r"must return a jaxnoise\.methods\.Method"):
        train({**blobs, "method": "jaxnoise.losses.mae()"}, tmp_path)
