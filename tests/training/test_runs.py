import json
import os
import re
import signal
import types

import chex
import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from jaxnoise import config, mesh
from jaxnoise import train as run
from jaxnoise.data import sources
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.tasks.classification import build as classification
from jaxnoise.tasks.classification import task as tasks
from jaxnoise.train import train
from jaxnoise.training import loop, progress
from jaxnoise.training.folder import RunFolder
from tests.training.saved import curves, steps, weights


@pytest.fixture(scope="module")
def undisturbed(blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    train(blobs, folder)
    return folder


@pytest.fixture
def at_step(monkeypatch):
    """Calls a function on the state that the given step returns."""

    def arrange(number, act):
        def step(constants, state, batch):
            return real(constants, act(state) if state.step == number - 1 else state, batch)

        monkeypatch.setattr(loop, "train_step", step)

    real = loop.train_step
    return arrange


def send(number):
    return lambda state: (os.kill(os.getpid(), number), state)[1]


def test_the_run_folder(undisturbed):
    folder = RunFolder(undisturbed)
    summary, metrics = folder.summary(), folder.metrics()
    assert [line["epoch"] for line in metrics] == [1, 2, 3]
    assert summary["test_accuracy"] == metrics[-1]["test_accuracy"] > 0.9
    assert summary["noise_rate"] == pytest.approx(0.3, abs=0.08)
    assert summary["guaranteed"] and not summary["underfit"]
    assert folder.record()["loss"] == "10*vce(a=4)"
    assert folder.record()["versions"]["jax"] == jax.__version__
    assert list((undisturbed / "tensorboard").iterdir())


def test_a_loss_that_is_negative_is_also_counted_from_its_least_value(undisturbed):
    for line in RunFolder(undisturbed).metrics():
        assert line["train_loss"] < 0 < line["excess_loss"]
        assert line["excess_loss"] == pytest.approx(line["train_loss"] + 10 * np.log(5), abs=1e-4)


def test_every_test_example_counts_once(blobs):
    with jax.set_mesh(mesh.create()):
        task, _ = classification.build(config.resolve(blobs), sources.load)
        test = task.dataset.tests["test"]
        logits = np.concatenate(list(task.pipeline.apply(task.model, test.inputs)))
        np.testing.assert_allclose(logits, task.model(test.inputs), atol=1e-5)
    assert len(test) % task.pipeline.batch_size


def test_every_training_example_counts_once_and_held_out_ones_never(blobs):
    settings = config.resolve(blobs, {"data.validation_share": 0.1})
    task, _ = classification.build(settings, sources.load)
    seen = np.concatenate([batch["row"][batch["weight"] > 0] for batch in task.batches(1, 0)])
    assert sorted([*seen, *task.validation_rows]) == list(range(203))
    assert len(task.validation_rows) == 20


def test_one_and_four_devices_agree(tmp_path):
    settings = {
        **config.flatten(config.load("quickstart")),
        "data.train_size": 100,
        "data.augment": "crop_flip",
        "batch_size": 32,
        "epochs": 1,
        "report": False,
    }
    train(settings, tmp_path / "one", devices=jax.devices()[:1])
    train({**settings, "shard_parameters": True}, tmp_path / "four")
    chex.assert_trees_all_close(weights(tmp_path / "one"), weights(tmp_path / "four"), atol=1e-5)


def test_microbatches_and_host_batches_change_nothing(blobs, undisturbed, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_RESIDENT_BYTES", 0)
    train({**blobs, "microbatches": 2}, tmp_path)
    chex.assert_trees_all_close(weights(tmp_path), weights(undisturbed), atol=1e-5)


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 9), (signal.SIGINT, 7), (signal.SIGHUP, 9)]
)
def test_a_signal_saves_and_the_run_resumes_exactly(
    number, step, blobs, undisturbed, tmp_path, at_step, capfd
):
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("this process was started with that signal ignored")
    at_step(step, send(number))
    with pytest.raises(Interrupted, match="same command"):
        train(blobs, tmp_path)
    assert step <= steps(tmp_path)[-1] <= step + 1
    assert "Saving and stopping" in capfd.readouterr().err
    assert RunFolder(tmp_path).summary() is None
    train(blobs, tmp_path)
    chex.assert_trees_all_equal(weights(tmp_path), weights(undisturbed))
    assert curves(tmp_path) == curves(undisturbed)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_checkpoint_of_four_devices_resumes_on_fewer(
    devices, blobs, undisturbed, tmp_path, at_step
):
    at_step(9, send(signal.SIGTERM))
    with pytest.raises(Interrupted):
        train(blobs, tmp_path)
    train(blobs, tmp_path, devices=jax.devices()[:devices])
    chex.assert_trees_all_close(weights(tmp_path), weights(undisturbed), atol=1e-5)


def test_a_signal_during_the_last_evaluation_still_stops_the_run(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks.Classification, "evaluate", lambda *_: send(signal.SIGTERM)({}))
    with pytest.raises(Interrupted, match="Saved step 7"):
        train({**blobs, "epochs": 1}, tmp_path)


def test_a_terminal_gets_a_bar_with_the_time_left(blobs, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    train(blobs, tmp_path)
    printed = capsys.readouterr()
    assert re.search(r"epoch 3 .* 21/21 \[.*<00:00", printed.err)
    assert "excess_loss" not in printed.out


def test_the_time_left_leaves_out_compiling(tmp_path, capsys, monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: 0, time=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    with progress.Progress(RunFolder(tmp_path), 0, 200, 0) as shown:
        for step in range(1, 101):
            clock.monotonic = lambda step=step: 1000 + (step - 1) / 2
            shown.step(step)
        clock.monotonic = lambda: 1050
        shown.epoch({"epoch": 1, "train_loss": 0}, 100)
    assert capsys.readouterr().out == "epoch 1  train_loss 0.0000  left 00:50\n"


def test_running_out_of_memory_names_the_remedy(blobs, tmp_path, at_step):
    at_step(1, lambda _: jax.numpy.ones((2**24, 2**24)).block_until_ready())
    with pytest.raises(UserError, match=r"(?s)does not fit in memory.*microbatches from 1"):
        train(blobs, tmp_path)


def test_a_non_finite_step_is_named_and_never_saved(blobs, tmp_path, at_step):
    at_step(3, lambda s: s._replace(weights=jax.tree.map(lambda w: w * np.nan, s.weights)))
    with pytest.raises(UserError, match="not finite at step 3"):
        train({**blobs, "checkpoint_minutes": 0}, tmp_path)
    assert steps(tmp_path) == [2]
    chex.assert_tree_all_finite(weights(tmp_path))


def test_a_failed_final_save_fails_the_run_and_keeps_the_one_before(
    blobs, tmp_path, at_step, monkeypatch
):
    at_step(9, send(signal.SIGTERM))
    with pytest.raises(Interrupted):
        train(blobs, tmp_path)

    async def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ocp.JsonCheckpointHandler, "async_save", full)
        with pytest.raises(UserError, match="No space left"):
            train(blobs, tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["10"]
    assert RunFolder(tmp_path).summary() is None
    assert train(blobs, tmp_path)["epoch"] == 3


@pytest.mark.parametrize("damage", ["emptied", "wrong sum"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    damage, blobs, undisturbed, tmp_path, at_step, capsys
):
    at_step(9, send(signal.SIGTERM))
    with pytest.raises(Interrupted):
        train(blobs, tmp_path)
    train(blobs, tmp_path)
    (tmp_path / "summary.json").unlink()
    newest = tmp_path / "checkpoints/21"
    if damage == "emptied":
        for path in filter(os.path.isfile, (newest / "weights").rglob("d/*")):
            path.write_bytes(b"")
    else:
        sums = newest / "sums/metadata"
        sums.write_text(json.dumps({**json.loads(sums.read_text()), "weights": 0}))
    train(blobs, tmp_path)
    assert "step 21 is damaged" in capsys.readouterr().out
    chex.assert_trees_all_equal(weights(tmp_path), weights(undisturbed))
    assert curves(tmp_path) == curves(undisturbed)


def test_a_finished_run_keeps_its_users_edits(blobs, tmp_path):
    first = train(blobs, tmp_path)
    (tmp_path / "label_issues.csv").write_text("reviewed")
    assert train(blobs, tmp_path) == first
    assert (tmp_path / "label_issues.csv").read_text() == "reviewed"


def test_another_config_is_refused_by_key(blobs, undisturbed):
    with pytest.raises(UserError, match=r"optimizer.l2 .*, seed \(0 there, 1 here\)"):
        train({**blobs, "seed": 1, "optimizer.l2": 0.1}, undisturbed)


def test_changed_data_is_refused(blobs, undisturbed):
    def edited(*args, **kwargs):
        dataset = sources.load(*args, **kwargs)
        dataset.train.inputs[0] += 1
        return dataset

    with pytest.raises(UserError, match="contents of its data"):
        train(blobs, undisturbed, load=edited)


@pytest.mark.parametrize(
    ("name", "text"), [("summary.json", "mine"), ("config.json", '{"format_version": "1.0"}')]
)
def test_a_folder_with_someone_elses_results_is_left_alone(name, text, blobs, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="another --workdir"):
        train(blobs, tmp_path)
    assert (tmp_path / name).read_text() == text


def test_a_language_runs_headline_speaks_of_responses():
    summary = {"selected_on": "validation", "epoch": 2, "validation_accuracy": 0.5}
    assert run._headlines(summary, "language") == [
        "Accuracy on held-out responses: 50.00% (epoch 2, chosen on validation)"
    ]


def test_two_runs_cannot_share_a_folder(blobs, tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="Another run"):
        train(blobs, tmp_path)


@pytest.mark.parametrize(
    ("changes", "validation", "chosen", "trained"),
    [
        ({}, [0.5, 0.6, 0.4], 3, 3),
        ({"select": "validation"}, [0.5, 0.4, 0.6], 3, 3),
        ({"select": "validation"}, [0.6, 0.4, 0.5], 1, 3),
        ({"select": "validation", "patience": 1}, [0.6, 0.4, 0.9], 1, 2),
    ],
)
def test_the_epoch_is_never_chosen_on_test_data(
    changes, validation, chosen, trained, blobs, tmp_path, monkeypatch
):
    test, heads = [0.6, 0.8, 0.7], []

    def evaluate(task, model, memory):
        heads.append(np.array(model.network.head.bias[...]))
        epoch = len(heads) - 1
        return {"validation_accuracy": validation[epoch], "test_accuracy": test[epoch]}

    def finish(task, model, memory, real=tasks.Classification.finish):
        np.testing.assert_array_equal(model.network.head.bias[...], heads[chosen - 1])
        return real(task, model, memory)

    monkeypatch.setattr(tasks.Classification, "evaluate", evaluate)
    monkeypatch.setattr(tasks.Classification, "finish", finish)
    summary = train({**blobs, **changes}, tmp_path)
    assert (summary["epoch"], summary["test_accuracy"]) == (chosen, test[chosen - 1])
    assert len(heads) == trained


def test_a_run_that_learns_nothing_says_so(blobs, tmp_path, capsys):
    idle = {"optimizer.learning_rate": 0, "noise": "symmetric(rate=0.6)"}
    assert train({**blobs, **idle}, tmp_path)["underfit"]
    assert "underfits" in capsys.readouterr().out
