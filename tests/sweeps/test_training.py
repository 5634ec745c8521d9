"""Sweeps that really train."""

from pathlib import Path

import jax
import numpy as np
import pytest

from jaxnoise.data import sources
from jaxnoise.errors import UserError
from jaxnoise.sweep import main, sweep
from jaxnoise.sweeps.plan import cross
from jaxnoise.train import train

GUIDE = Path(__file__).parents[2] / "docs/extending.md"


@pytest.fixture
def compilations():
    """Lists the functions that XLA compiles."""
    names = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("jaxnoise.reports.sweep_page", lambda *args, **kwargs: "")
    monkeypatch.setattr("jaxnoise.sweeps.results.manuscript_figure", lambda *args: None)


@pytest.mark.usefixtures("no_page")
def test_new_seeds_noises_and_values_neither_compile_nor_load(
    tiny, tmp_path, compilations, monkeypatch
):
    tiny["data.validation_share"] = 0.25
    sweep(cross(tiny, ["2*vce(a=1)"], ["symmetric(rate=0.2)"]), tmp_path / "first")
    compilations.clear()
    loads, load = [], sources.load
    monkeypatch.setattr(sources, "load", lambda *a, **k: loads.append(a) or load(*a, **k))
    cells = cross({**tiny, "seed": 1}, ["5*vce(a=3)"], ["none()", "asymmetric(0.3, 'next')"])
    grid = {"optimizer.learning_rate": [1e-9, 0.05]}
    rows = sweep(
        cells, tmp_path / "second", grid=grid, overrides={"optimizer.l1": 1e-4, "epochs": 3}
    )
    assert (compilations, len(loads)) == ([], 1)
    assert [row["optimizer.learning_rate"] for row in rows if row["chosen"]] == [0.05, 0.05]

    settings = {**cells.cells[-1].settings, "optimizer.l1": 1e-4, "epochs": 3, "report": False}
    alone = train({**settings, "optimizer.learning_rate": 0.05}, tmp_path / "alone")
    assert all(alone[key] == rows[-1][key] for key in ("test_accuracy", "noise_rate", "memorized"))


def test_a_loss_noise_model_and_data_set_from_another_package(tmp_path, monkeypatch, compilations):
    (tmp_path / "outside_lab").mkdir()
    module = GUIDE.read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    (tmp_path / "outside_lab/__init__.py").write_text(module)
    (tmp_path / "mine.py").write_text("def get_config(): return {'epochs': 4, 'batch_size': 12}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    main(
        [
            "--config=mine.py",
            "--config.data.source=outside_lab.data(size=126)",
            "--config.model.name=outside_lab.model",
            "--config.optimizer.learning_rate=0.3",
            "--loss=outside_lab.loss(scale=2)",
            "--noise=outside_lab.noise(every=4)",
            "--seeds=2",
        ]
    )
    results = (tmp_path / "runs/mine-sweep/results.csv").read_text()
    for seed in (0, 1):
        assert f"outside_lab.loss(scale=2),outside_lab.noise(every=4),{seed},1.0,,0.25," in results
    assert sum("train_step" in name for name in compilations) == 1
    assert "100.00 ± 0.00" in (tmp_path / "runs/mine-sweep/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("losses", "noises", "grid", "message"),
    [
        (["mae()", "vse(a=1)"], [], {}, "Unknown name 'vse'"),
        (["mae()", "vce(a=-1)"], [], {}, "vce's a"),
        ([], ["none()", "symmetric(eta=0.2)"], {}, "eta"),
        ([], [], {"model.name": ["mlp(widths=(8,))", "mpl"]}, "Unknown name 'mpl'"),
    ],
)
def test_a_mistake_in_the_last_cell_is_found_before_the_first_trains(
    tiny, tmp_path, losses, noises, grid, message
):
    with pytest.raises(UserError, match=f"(?s)Nothing was trained.*{message}"):
        sweep(cross(tiny, losses, noises), tmp_path / "sweep", grid=grid)
    assert not (tmp_path / "sweep").exists()


@pytest.mark.usefixtures("no_page")
def test_a_diverging_run_fails_alone_and_changed_data_is_noticed(tiny, tmp_path):
    tiny["data.validation_share"] = 0.25
    cells = cross(tiny, ["1e38*vce(a=1e-30)", "2*vce(a=1)"])
    failed, finished = sweep(cells, tmp_path / "sweep")
    assert "not finite" in failed["error"] and finished["status"] == "finished"
    arrays = dict(np.load(tiny["data.source"]))
    np.savez(tiny["data.source"], **{**arrays, "y": np.roll(arrays["y"], 1)})
    with pytest.raises(UserError, match="contents of its data"):
        sweep(cells, tmp_path / "sweep", seeds=2)
