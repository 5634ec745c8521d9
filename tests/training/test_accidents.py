"""Closed pipes, full disks, damaged files and Ctrl-C; and that each message's remedy works."""

import contextlib
import errno
import io
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import chex
import pytest
from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event

from jaxnoise import command, files, reports
from jaxnoise.errors import Interrupted, UserError
from jaxnoise.train import train
from jaxnoise.training import checkpoints, loop, progress
from jaxnoise.training.folder import UNFINISHED_SUMMARY, RunFolder
from jaxnoise.training.signals import Signals
from jaxnoise.training.task import Results
from tests import language_fixtures
from tests.training.saved import curves, steps, weights

LAUNCHER = """
import os, resource, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
"""


def full(*args, **kwargs):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(scope="module")
def runs(blobs, tmp_path_factory):
    """A run stopped in its second epoch, and the same run finished."""
    root, real = tmp_path_factory.mktemp("accidents"), loop.train_step

    def step(constants, state, batch):
        if state.step == 8:
            os.kill(os.getpid(), signal.SIGTERM)
        return real(constants, state, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(loop, "train_step", step)
        train(blobs, root / "stopped")
    train(blobs, shutil.copytree(root / "stopped", root / "finished"))
    return root


@pytest.fixture
def copy(runs, tmp_path):
    return lambda name: shutil.copytree(runs / name, tmp_path / name)


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with (
        os.fdopen(reader, "rb") as source,
        contextlib.suppress(OSError),
        os.fdopen(writer, "w") as sink,
    ):
        yield source, sink


def test_tensorboard_gets_every_scalar(tmp_path):
    board = progress.Board(str(tmp_path), first_step=2)
    board.add({"epoch": 2, "train_loss": 0.5}, 2)
    (file,) = tmp_path.iterdir()
    stream, events = io.BytesIO(file.read_bytes()), []
    while header := stream.read(12):  # A record is its length, a sum, its data and a sum.
        events.append(Event.FromString(stream.read(int.from_bytes(header[:8], "little") + 4)[:-4]))
    board.close()
    assert events[1].HasField("session_log") and events[1].step == 2
    scalars = [(e.step, v.tag, v.simple_value) for e in events for v in e.summary.value]
    assert scalars == [(2, "epoch", 2), (2, "train_loss", 0.5)]


def test_tensorboard_failing_is_one_line(tmp_path, monkeypatch, capsys):
    board = progress.Board(str(tmp_path), first_step=1)
    monkeypatch.setattr(RecordWriter, "flush", full)
    for epoch in range(100):
        board.add({"epoch": epoch}, epoch)
    board.close()
    (line,) = capsys.readouterr().out.splitlines()
    assert "without TensorBoard" in line and "No space" in line


def test_a_run_outlives_its_pipe(blobs, copy, pipe):
    source, sink = pipe
    source.close()
    with contextlib.redirect_stdout(sink):
        assert train(blobs, copy("stopped"))["epoch"] == 3


def test_a_pipe_that_nobody_reads_holds_nothing_up(pipe, monkeypatch):
    monkeypatch.setattr(command, "_PIPE_SECONDS", 0)
    source, sink = pipe
    with contextlib.redirect_stdout(sink):
        for _ in range(2000):
            progress.say("x" * 999)
    assert source.readline() == b"x" * 999 + b"\n"


def test_a_log_in_ascii_takes_any_text():
    log = io.TextIOWrapper(io.BytesIO(), "ascii")
    with contextlib.redirect_stdout(log):
        progress.say("1 × cpu")
    assert log.buffer.getvalue() == rb"1 \xd7 cpu" + b"\n"


def test_a_full_disk_is_one_line_and_leaves_no_draft(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SystemExit, match=r"^Error: [^\n]*No space[^\n]*$"), command.short_errors():
        files.write_atomically(tmp_path / "file", "text")
    assert not list(tmp_path.iterdir())


def test_a_signal_after_the_last_poll_is_not_lost():
    with pytest.raises(Interrupted), Signals(5):
        signal.raise_signal(signal.SIGTERM)


def test_a_second_ctrl_c_aborts():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt) as stop, Signals(5):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)
    assert stop.type is KeyboardInterrupt


@pytest.mark.parametrize("content", [b'{"epoch": 1, "tra\xff', None])
def test_a_damaged_or_lost_metrics_file_heals(content, blobs, runs, copy):
    file = (folder := copy("stopped")) / "metrics.jsonl"
    file.write_bytes(content) if content else file.unlink()
    train(blobs, folder)
    assert curves(folder) == curves(runs / "finished")


def test_without_a_copy_of_the_metrics_the_first_remedy_works(blobs, runs, copy):
    folder = copy("stopped")
    shutil.rmtree(folder / f"checkpoints/{steps(folder)[-1]}/history")  # As in format 1.
    (folder / "metrics.jsonl").write_text("[1]")
    with pytest.raises(UserError, match="Restore it from a copy, or give another --workdir"):
        train(blobs, folder)
    shutil.copy(runs / "stopped/metrics.jsonl", folder)
    assert train(blobs, folder)["epoch"] == 3


def test_a_finished_run_does_without_its_damaged_metrics(copy):
    folder = RunFolder(copy("finished"))
    (folder.path / "metrics.jsonl").write_text("{")
    with pytest.raises(UserError, match="or delete it"):
        reports.run_page(folder, folder.summary(), ())
    (folder.path / "metrics.jsonl").unlink()
    assert "Test accuracy" in reports.run_page(folder, folder.summary(), ())


@pytest.mark.parametrize("content", ["", "[]"])
def test_a_damaged_summary_comes_back_once_deleted(content, blobs, runs, copy):
    file = (folder := copy("finished")) / "summary.json"
    file.write_text(content)
    with pytest.raises(UserError, match="delete it and repeat"):
        train(blobs, folder)
    file.unlink()
    assert train(blobs, folder) == RunFolder(runs / "finished").summary()


def test_unreadable_checkpoints_resume_once_restored(blobs, runs, copy):
    folder = copy("stopped")
    shutil.rmtree(folder / f"checkpoints/{steps(folder)[-1]}/weights")
    with pytest.raises(UserError, match="Restore that folder from a copy"):
        train(blobs, folder)
    shutil.copytree(runs / "stopped/checkpoints", folder / "checkpoints", dirs_exist_ok=True)
    train(blobs, folder)
    chex.assert_trees_all_equal(weights(folder), weights(runs / "finished"))


def test_damage_that_one_process_alone_sees_heals_on_the_next_start(
    blobs, runs, copy, monkeypatch, capsys
):
    folder = copy("finished")
    (folder / "summary.json").unlink()
    with monkeypatch.context() as patch, pytest.raises(UserError, match="Repeat the command"):
        patch.setattr(checkpoints, "_spans_processes", lambda tree: True)
        patch.setattr(checkpoints, "checksum", lambda tree: -1)
        train(blobs, folder)
    train(blobs, folder)  # As a process whose own shard is sound.
    assert "step 21 is damaged" in capsys.readouterr().out
    chex.assert_trees_all_equal(weights(folder), weights(runs / "finished"))


def test_a_refusal_never_advises_deleting_the_folder(blobs, copy):
    folder = copy("finished")
    with pytest.raises(UserError, match="that run's settings") as refusal:
        train({**blobs, "seed": 1}, folder)
    assert "delete" not in str(refusal.value).lower()
    assert train(RunFolder(folder).settings(), folder)["epoch"] == 3


@pytest.mark.parametrize("export", [True, False])
def test_results_outlive_a_failed_export_and_both_remedies_work(export, tmp_path, monkeypatch):
    def too_large(*args, **kwargs):
        raise MemoryError

    tested = Results({"test_accuracy": 0.5}, {"generations.jsonl": "{}"}, [])
    monkeypatch.setattr(
        loop, "fit", lambda task, *_: loop.Trained(task.model, {"epoch": 1}, 1, None, [])
    )
    monkeypatch.setattr("jaxnoise.tasks.language.evaluation.Evaluator.evaluate", lambda *_: tested)
    settings, folder = language_fixtures.tiny_run(tmp_path), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(UserError, match="export=false"):
        patch.setattr("jaxnoise.models.language.export", too_large)
        train(settings, folder)
    assert json.loads((folder / UNFINISHED_SUMMARY).read_text())["test_accuracy"] == 0.5
    assert (folder / "generations.jsonl").exists() and RunFolder(folder).summary() is None

    train({**settings, "language.export": export}, folder)
    assert (folder / "model/model.safetensors").exists() == export
    assert not (folder / UNFINISHED_SUMMARY).exists()


@pytest.fixture
def start(blobs, tmp_path):
    """Starts the command in a process of its own, with Ctrl-C as a terminal would leave it."""

    def run(*, file_limit=resource.RLIM_INFINITY, stderr=subprocess.PIPE, **changes):
        (tmp_path / "mine.py").write_text(f"def get_config():\n    return {blobs | changes!r}\n")
        arguments = ["--config", tmp_path / "mine.py", "--workdir", tmp_path / "run"]
        process = subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, str(file_limit), "-m", "jaxnoise.train", *arguments],
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            env={**os.environ, "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")},
        )
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        yield run


@pytest.mark.slow
def test_ctrl_c_that_ends_tee_too_saves_and_exits_75(start, tmp_path):
    process = start(stderr=subprocess.STDOUT, epochs=99999)
    next(line for line in process.stdout if line.startswith("epoch"))
    process.stdout.close()
    process.send_signal(signal.SIGINT)
    assert process.wait(600) == 75
    assert steps(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["importing", "building"])
def test_ctrl_c_outside_the_loop_ends_quietly(moment, start):
    process = start(epochs=99999)
    if moment == "building":
        process.stdout.readline()
    else:
        time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=600)[1] == ""
    assert process.returncode == -signal.SIGINT


@pytest.mark.slow
def test_a_disk_too_full_for_a_checkpoint_is_one_line_and_the_run_resumes(start):
    wide = {"model.name": "mlp(widths=(4096,))", "epochs": 30}
    process = start(file_limit=12_000, **wide)
    printed, errors = process.communicate(timeout=600)
    assert "without TensorBoard" in printed
    assert (process.returncode, len(errors.splitlines())) == (1, 1), errors
    assert "Cannot save step 210" in errors and "File too large" in errors
    assert start(**wide).wait(600) == 0
