import os
import re
import signal

import jax
import numpy as np
import pytest

from jaxnoise.errors import Interrupted
from jaxnoise.train import train
from jaxnoise.training import loop, progress
from jaxnoise.training.folder import RunFolder
from tests.language_fixtures import tiny_run
from tests.training.saved import steps


@pytest.fixture
def long_epochs(monkeypatch):
    monkeypatch.setattr(progress, "_MOST_GAP", -1)


def calls_of(settings, folder, **options):
    calls = []
    train(settings, folder, callback=lambda *call: calls.append(call), **options)
    return calls


def test_short_epochs_give_the_lines_of_the_metrics_file_once(blobs, tmp_path):
    calls = calls_of(blobs, tmp_path)
    assert calls == list(zip(RunFolder(tmp_path).metrics(), [7, 14, 21], strict=True))
    assert calls_of(blobs, tmp_path) == []


def test_a_long_epoch_logs_the_loss_of_its_latest_steps(
    blobs, tmp_path, long_epochs, monkeypatch, capsys
):
    losses, real = [], loop.train_step

    def step(constants, state, batch):
        before = np.array(state.totals)
        state, finite = real(constants, state, batch)
        losses.append(np.divide(*(np.array(state.totals) - before)))
        return state, finite

    monkeypatch.setattr(loop, "train_step", step)
    calls = calls_of(blobs, tmp_path)
    assert [step for _, step in calls] == list(range(1, 22))
    assert [metrics for metrics, step in calls if step % 7 == 0] == RunFolder(tmp_path).metrics()
    for metrics, step in (call for call in calls if call[1] % 7):
        excess = losses[step - 1] + 10 * np.log(5)
        expected = {"recent_loss": losses[step - 1], "recent_excess_loss": excess}
        assert metrics == pytest.approx(expected, abs=1e-4)
    assert re.search(r"step 9 of 21  recent_excess_loss \d\.\d{4}  left", capsys.readouterr().out)
    (events,) = (tmp_path / "tensorboard" / "steps").iterdir()
    assert events.read_bytes().count(b"recent_loss") == 18


def test_a_resumed_run_goes_on_where_the_calls_stopped(blobs, tmp_path, long_epochs):
    whole = {step: metrics for metrics, step in calls_of(blobs, tmp_path / "whole")}
    calls = []

    def stop_at_9(metrics, step):
        calls.append((metrics, step))
        if step == 9:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(Interrupted):
        train(blobs, tmp_path / "parts", callback=stop_at_9)
    calls += calls_of(blobs, tmp_path / "parts")
    numbers = [step for _, step in calls]
    assert numbers == sorted(set(numbers)) and {7, 13, 14, 21} < set(numbers)
    for metrics, step in calls:
        key = "train_loss" if "epoch" in metrics else "recent_loss"
        assert metrics[key] == whole[step][key]


def test_a_callback_that_fails_or_edits_harms_nothing(blobs, tmp_path, capsys):
    called = []

    def broken(metrics, step):
        called.append(step)
        metrics.clear()
        raise ConnectionError("no route")

    assert train(blobs, tmp_path, callback=broken)["epoch"] == 3
    assert called == [7, 14, 21] and steps(tmp_path) == [21]
    assert all("train_loss" in line for line in RunFolder(tmp_path).metrics())
    assert capsys.readouterr().out.count("ConnectionError: no route") == 1


def test_only_the_first_process_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    with progress.Progress(None, 0, 2, 0, callback=lambda *call: calls.append(call)) as shown:
        shown.within_epoch({"recent_loss": 1.0}, 1)
        shown.epoch({"epoch": 1, "train_loss": 1.0}, 2)
    assert calls == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["auto", "language"])
def test_every_kind_of_run_calls(kind, blobs, tmp_path, long_epochs):
    settings = tiny_run(tmp_path) if kind == "language" else blobs | {"loss": "auto"}
    calls = calls_of(settings, tmp_path / "run", devices=jax.devices()[:1])
    assert [m for m, _ in calls if "epoch" in m] == RunFolder(tmp_path / "run").metrics()
    assert np.isfinite(calls[0][0]["recent_loss"])
    assert all(type(value) in (int, float) for metrics, _ in calls for value in metrics.values())
