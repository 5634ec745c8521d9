"""Run folders that released versions wrote. The fixtures are never made again."""

import shutil
from pathlib import Path

import chex
import pytest

from jaxnoise import reports
from jaxnoise.correct import correct
from jaxnoise.predict import predict
from jaxnoise.train import train
from jaxnoise.training.folder import FORMAT_VERSION, RunFolder
from tests.training.saved import curves, steps, weights

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def run(request, tmp_path, monkeypatch):
    """A finished run on `fruit.csv`, with one more checkpoint from within its second epoch."""
    shutil.copytree(FIXTURES / f"format_{request.param}", tmp_path, dirs_exist_ok=True)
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
