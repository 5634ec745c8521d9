"""Whole runs on one GPU. Run with `pytest --gpu tests/gpu`."""

import json
import signal
import subprocess
import sys

import chex
import jax
import pytest

from jaxnoise import config
from jaxnoise.errors import Interrupted
from jaxnoise.tasks.classification.task import Classification
from jaxnoise.train import train
from jaxnoise.training.folder import RunFolder
from tests.language_fixtures import COLOURS, tiny_run
from tests.training.saved import weights

pytestmark = pytest.mark.gpu


def run(settings, folder):
    return train(settings, folder, devices=jax.devices("gpu")[:1])


def test_the_quickstart_command(tmp_path):
    command = ["-m", "jaxnoise.train", "--config=quickstart", f"--workdir={tmp_path}"]
    said = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True, check=True)
    assert jax.devices("gpu")[0].device_kind in said.stdout
    assert RunFolder(tmp_path).summary()["test_accuracy"] > 0.94
    assert (tmp_path / "report.html").exists()


def test_a_cnn_learns_in_bfloat16(tmp_path):
    changes = {"model.dtype": "bfloat16", "report": False}
    assert run(config.resolve(config.load("quickstart"), changes), tmp_path)["test_accuracy"] > 0.94


def test_a_run_learns_across_an_interruption(blobs, tmp_path, monkeypatch):
    batches = Classification.batches

    def interrupted(task, epoch, start):
        if epoch == 1:
            signal.raise_signal(signal.SIGTERM)
        return batches(task, epoch, start)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Classification, "batches", interrupted)
        run(blobs, tmp_path / "resumed")
    assert run(blobs, tmp_path / "resumed")["test_accuracy"] > 0.9
    run(blobs, tmp_path / "whole")
    resumed, whole = (weights(tmp_path / name) for name in ("resumed", "whole"))
    chex.assert_trees_all_close(resumed, whole, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lora_learns_and_generates(dtype, tmp_path):
    changes = {"language.lora_rank": 8, "epochs": 40, "optimizer.learning_rate": 0.02}
    run(tiny_run(tmp_path) | changes | {"model.dtype": dtype}, tmp_path / "run")
    lines = (tmp_path / "run" / "generations.jsonl").read_text().splitlines()
    assert [json.loads(line)["generated"] for line in lines] == 2 * list(COLOURS.values())
