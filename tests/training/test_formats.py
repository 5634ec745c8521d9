"""Run folders that released versions wrote. The fixtures are never made again."""

import csv
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

from jaxnoise import reports
from jaxnoise.correct import correct
from jaxnoise.errors import UserError
from jaxnoise.models import encoders
from jaxnoise.predict import predict
from jaxnoise.train import train
from jaxnoise.training.folder import RunFolder
from tests.encoder_fixtures import tiny_bert
from tests.training.saved import curves, steps, weights

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_1"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """A finished run on `fruit.csv`, with one more checkpoint from within its second epoch."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


def test_it_predicts_and_draws_its_report(run):
    Path("new.csv").write_text("weight,colour\n10,red\n150,green\n")
    assert predict(run, "new.csv").labels == ["cherry", "apple"]
    assert "cherry" in reports.run_page(RunFolder(run), RunFolder(run).summary())


def test_it_corrects_its_table(run):
    Path("review.csv").write_text("row,given_label,suggested_label,flagged\n1,apple,cherry,true\n")
    assert correct(run, "copy.csv", issues="review.csv") == 1


def test_it_resumes_to_the_same_result(run, capsys):
    final, metrics = weights(run), curves(run)
    (run / "summary.json").unlink()
    shutil.rmtree(run / "checkpoints" / str(steps(run)[-1]))
    train(RunFolder(run).settings(), run)
    assert "Resuming at step" in capsys.readouterr().out
    chex.assert_trees_all_close(weights(run), final, atol=1e-5)
    assert curves(run) == [pytest.approx(line, abs=1e-5) for line in metrics]


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Opens an archive of a finished run, its data, and what that release made of new data."""
    monkeypatch.chdir(tmp_path)
    return lambda kind: shutil.unpack_archive(FIXTURES / f"{kind}.tar.xz", filter="data")


def rows(file):
    return list(csv.reader(Path(file).read_text().splitlines()))


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize(("kind", "inputs"), [("auto", "new.csv"), ("images", "new")])
def test_a_finished_classifier_predicts_as_it_did(unpack, kind, inputs):
    unpack(kind)
    predictions, then = predict("run", inputs), rows("predicted.csv")[1:]
    assert predictions.ids.tolist() == [row[0] for row in then]
    assert predictions.labels == [row[1] for row in then]
    expected = np.array([row[3:] for row in then], float)
    np.testing.assert_allclose(predictions.probabilities, expected, rtol=1e-3)


def test_a_table_that_is_now_read_otherwise_keeps_its_old_reading(unpack):
    """It has units, postcodes, Excel dates, an annotator, and `A` and `a` as one class."""
    unpack("columns")
    expected = np.array([row[3:] for row in rows("predicted.csv")[1:]], float)
    np.testing.assert_allclose(predict("run", "odd.csv").probabilities, expected, rtol=1e-4)
    folder = RunFolder("run")
    assert train(folder.settings(), "run") == folder.summary()

    header, *lines = Path("odd.csv").read_text().splitlines()
    wider = [f"{header},new", *(f"{line},{row % 7}" for row, line in enumerate(lines))]
    Path("odd.csv").write_text("\n".join(wider))
    with pytest.raises(UserError, match="contents of its data"):
        train(folder.settings(), "run")


def test_a_finished_auto_run_corrects_as_it_did(unpack):
    unpack("auto")
    assert correct("run", "again.csv") == 9
    assert rows("again.csv") == rows("corrected.csv")


@pytest.mark.parametrize("kind", ["auto", "images", "language"])
def test_a_finished_run_is_left_as_it_is_and_draws_its_report(unpack, kind):
    unpack(kind)
    folder, before = RunFolder("run"), contents("run")
    assert train(folder.settings(), "run") == folder.summary()
    assert contents("run") == before
    assert folder.settings()["data.source"] in reports.run_page(folder, folder.summary())


@pytest.mark.parametrize("kind", ["images", "language"])
def test_a_last_checkpoint_gives_its_results_again(unpack, kind, capsys):
    unpack(kind)
    folder = RunFolder("run")
    then = folder.summary()
    (folder.path / "summary.json").unlink()
    now = train(folder.settings(), "run")
    assert "Resuming at step" in capsys.readouterr().out
    accuracies = [key for key in then if key.endswith("_accuracy")]
    assert [now[key] for key in accuracies] == [then[key] for key in accuracies] != []


def test_an_unfinished_auto_run_keeps_its_files_and_starts_anew(
    unpack, capsys, monkeypatch, tmp_path
):
    unpack("auto")
    monkeypatch.setattr(encoders, "DEFAULT_TEXT_MODEL", str(tiny_bert(tmp_path / "bert")))
    Path("run/summary.json").unlink()
    before = contents("run")
    summary = train(RunFolder("run").settings(), "run")
    assert "the new procedure starts from the beginning" in capsys.readouterr().out
    assert set(before.values()) <= set(contents("run/auto").values())
    assert RunFolder("run").record()["format_version"] == 2
    assert summary["flagged"] == 9
    assert predict("run", "new.csv").labels == [row[-1] for row in rows("new.csv")[1:]]
