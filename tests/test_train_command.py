import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxnoise.config import DEFAULTS
from jaxnoise.train import main

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config.epocs=3"], "Did you mean epochs"),
        (["config.epochs=3"], "Stray argument"),
        (["--config.report", "false"], "--config.KEY=VALUE"),
        (["--config.loss=vcee(a=1)"], "Did you mean vce"),
        (["--config.loss=vce(a=-1)"], "-1"),
        (["--config.loss=additive(numpy.sqrt)"], "must use jax.numpy"),
        (["--config.loss=wrll(frequencies=[1, 2, 3])"], "cannot be computed"),
        (["--config.noise=symmetric(0.4, exact='false')"], "True or False"),
        (["--config.loss=3"], "not a jaxnoise Loss"),
        (["--config.noise=symmetric(rate=1.5)"], "1.5"),
        (["--config.model.name=cnn5"], "Unknown name"),
        (["--config.batch_size=30"], "batch_size=32"),
        (["--config.data.source=absent.npz"], "no file or folder absent.npz"),
        (["--config.data.source=stray.npz"], "Example 2 .* has label -1"),
        (["--config", "absent.py"], "quickstart"),
    ],
)
def test_bad_input_stops_early_and_briefly(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("stray.npz", x=np.zeros((3, 2)), y=[0, 1, -1])
    with pytest.raises(SystemExit, match=message) as stop:
        main(["--config", "quickstart", *arguments])
    assert len(stop.value.code.splitlines()) <= 2
    assert not (tmp_path / "runs").exists()


def test_help_lists_every_setting(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    printed = capsys.readouterr().out
    assert [key for key, value in DEFAULTS.items() if f"  {key}={value} " not in printed] == []


def quickstart(folder, *arguments, **environment):
    command = [sys.executable, "-m", "jaxnoise.train", "--config", "quickstart", *arguments]
    done = subprocess.run(
        command, cwd=folder, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads((folder / "runs/quickstart/summary.json").read_text())


@pytest.mark.slow
def test_the_quickstart_from_a_git_url_beats_cross_entropy(tmp_path):
    """pip builds a wheel of the last commit, which must hold the configs and the templates."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git clone")
    site, url = tmp_path / "site", f"git+{ROOT.as_uri()}"
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, url]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    assert (site / "jaxnoise/configs/quickstart.py").exists()
    assert (site / "jaxnoise/py.typed").exists()

    printed, robust = quickstart(tmp_path, PYTHONPATH=str(site))
    for words in ("Noise tolerance is guaranteed", "noise rate", "memorized", "Test accuracy"):
        assert words in printed
    assert (tmp_path / "runs/quickstart/report.html").exists()
    _, plain = quickstart(site, "--config.loss=cross_entropy()", "--config.report=false")
    assert robust["test_accuracy"] >= 0.93
    assert plain["test_accuracy"] <= robust["test_accuracy"] - 0.15
    assert plain["memorized"] > robust["memorized"]
