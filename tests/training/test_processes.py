"""Real processes: several on the loopback interface, and one that keeps being killed."""

import contextlib
import csv
import os
import random
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np
import pytest
from PIL import Image

from jaxnoise.train import train
from jaxnoise.training.folder import RunFolder
from tests import language_fixtures
from tests.training.saved import curves, steps, weights

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
TRAIN = [sys.executable, "-m", "jaxnoise.train"]
STREAMING = "from jaxnoise.data import pictures\npictures.MEMORY_LIMIT = 0\n"
TIMEOUT = 300  # Seconds. Only a process that hangs comes near it.
GATHER = """
import jax, numpy as np
from jaxnoise import mesh
from jaxnoise.training import cluster

cluster.connect()
with jax.set_mesh(mesh.create()):
    rows = mesh.shard_batch(mesh.local_share(np.arange(4)))
    assert jax.jit(lambda x: 2 * x, out_shardings=jax.P())(rows).tolist() == [0, 2, 4, 6]
"""


def arguments(settings, folder, prelude=""):
    path = folder.with_suffix(".py")
    path.write_text(f"{prelude}def get_config():\n    return {settings!r}\n")
    return ["--config", path, "--workdir", folder]


def cluster_environment():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return {**os.environ, "PORT": str(port), "PYTHON": sys.executable, "JAX_NUM_CPU_DEVICES": "2"}


@contextlib.contextmanager
def two_processes(commands, logs):
    env = cluster_environment()
    env |= {"JAXNOISE_CLUSTER": f"127.0.0.1:{env['PORT']}", "JAXNOISE_PROCESSES": "2"}
    with (
        Child(commands[0], {**env, "JAXNOISE_PROCESS_ID": "0"}, logs / "first") as first,
        Child(commands[1], {**env, "JAXNOISE_PROCESS_ID": "1"}, logs / "second") as second,
    ):
        yield first, second


class Child:
    """A process that fails the test if it hangs, and dies with its own children on exit."""

    def __init__(self, command, env, logs):
        self.out, self.err = logs.with_suffix(".out"), logs.with_suffix(".err")
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def output(self):
        return self.out.read_text() + self.err.read_text()

    def wait(self, until=lambda: False):
        """Returns the exit status, or None if the condition comes true first."""
        deadline = time.monotonic() + TIMEOUT
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                pytest.fail(f"Still running after {TIMEOUT} seconds:\n{self.output()}")
            time.sleep(0.002)
        return self.process.returncode


def scores(folder):
    with (folder / "label_issues.csv").open(newline="") as file:
        return {row["id"]: float(row["score"]) for row in csv.DictReader(file)}


@pytest.fixture
def images(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(45):
        path = tmp_path / "images" / "abc"[number % 3] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(128, size=(12, 12, 3)) + 100 * np.eye(3)[number % 3]
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return {
        "data.source": str(tmp_path / "images"),
        "data.image_size": 8,
        "noise": "symmetric(rate=0.3)",
        "loss": "10*vce(a=4)",
        "batch_size": 16,
        "epochs": 2,
        "report": False,
    }


@pytest.mark.parametrize("kind", ["resident", "streamed", "language", "lora"])
def test_two_processes_match_one(kind, images, tmp_path, monkeypatch):
    settings, prelude = {**images, "data.augment": "crop_flip"}, ""
    if kind == "streamed":
        settings, prelude = {**images, "data.augment": "webvision", "model.name": "mlp"}, STREAMING
        monkeypatch.setattr("jaxnoise.data.pictures.MEMORY_LIMIT", 0)
    if kind in ("language", "lora"):
        sgd = {"optimizer.name": "sgd", "shard_parameters": True, "epochs": 1}
        settings = {**language_fixtures.tiny_run(tmp_path), **sgd}
        settings["language.lora_rank"] = 4 if kind == "lora" else 0
    one, two = tmp_path / "one", tmp_path / "two"
    command = [ROOT / "launch/local.sh", "2", *arguments(settings, two, prelude)]
    with Child(command, cluster_environment(), two) as child:
        assert child.wait() == 0, child.output()
    assert child.out.read_text().count("Results are in") == 1
    train(settings, one)
    chex.assert_trees_all_close(weights(one), weights(two), atol=1e-5)
    assert curves(two) == [pytest.approx(line, abs=1e-4) for line in curves(one)]
    first, second = (RunFolder(run).fingerprint() for run in (one, two))
    assert first == second and ("frozen" in first) == (kind == "lora")
    assert scores(two) == pytest.approx(scores(one), abs=1e-3)
    assert (two / "adapter/adapter_model.safetensors").exists() == (kind == "lora")


def test_processes_meet_wherever_their_code_was_traced(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    commands = [[sys.executable, "-c", "\n" * blank_lines + GATHER] for blank_lines in (0, 1)]
    with two_processes(commands, tmp_path) as children:
        for child in children:
            assert child.wait() == 0, child.output()
    assert not list(tmp_path.glob("cache/*"))


def test_a_signal_to_one_process_saves_and_stops_both(blobs, tmp_path):
    folder, settings = tmp_path / "run", {**blobs, "epochs": 9999}
    command = [*TRAIN, *arguments(settings, folder)]
    with two_processes([command, command], tmp_path) as children:
        children[0].wait(until=(folder / "metrics.jsonl").exists)
        children[1].process.send_signal(signal.SIGTERM)
        epochs = len(RunFolder(folder).metrics())
        statuses = [child.wait() for child in children]
    errors = [child.err.read_text() for child in children]
    assert statuses == [75, 75], errors
    (step,) = steps(folder)
    assert all(f"Saved step {step}. Run the same command" in error for error in errors)
    assert step <= 7 * (epochs + 1) + 3


def test_a_run_that_keeps_being_killed_ends_with_the_same_bits(blobs, tmp_path):
    """Set JAXNOISE_TEST_KILLS=20 for the long form."""
    kills = int(os.environ.get("JAXNOISE_TEST_KILLS", "3"))
    settings = {**blobs, "epochs": kills, "checkpoint_minutes": 0, "report": True}
    calm, killed, rng = tmp_path / "calm", tmp_path / "killed", random.Random(0)
    env, checkpoints = {**os.environ, "JAX_NUM_CPU_DEVICES": "4"}, killed / "checkpoints"
    # By the command line too, because its XLA flags change the rounding.
    undisturbed = {**settings, "checkpoint_minutes": 5, "report": False}
    with Child([*TRAIN, *arguments(undisturbed, calm)], env, calm) as child:
        assert child.wait() == 0, child.output()
    command = [*TRAIN, *arguments(settings, killed)]
    in_report = max(kills // 7, 1)
    targets = sorted(rng.sample(range(2, 6 * kills, 2), kills - in_report))
    unfinished_saves = 0
    for number in range(kills):
        with Child(command, env, killed) as child:
            if number >= len(targets):  # This file is written just before the report is drawn.
                (killed / "audit.json").unlink(missing_ok=True)
                child.wait(until=(killed / "audit.json").exists)
                time.sleep(rng.uniform(0, 0.5))
            else:
                least = max([targets[number] - 1, *steps(killed)]) + 1
                child.wait(until=lambda: max(steps(killed), default=0) >= least)  # noqa: B023
                if number % 2:
                    time.sleep(rng.uniform(0, 0.2))
                else:
                    child.wait(until=lambda: any(checkpoints.glob("*tmp*")))
        assert child.wait() == -signal.SIGKILL, child.output()
        unfinished_saves += any(checkpoints.glob("*tmp*"))
    with Child(command, env, killed) as child:
        assert child.wait() == 0, child.output()
    assert unfinished_saves
    chex.assert_trees_all_equal(weights(killed), weights(calm))
    assert curves(killed) == curves(calm)
    assert (killed / "label_issues.csv").read_bytes() == (calm / "label_issues.csv").read_bytes()
