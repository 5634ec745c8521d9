"""A dry run measures and checks, but trains, downloads and writes nothing."""

import dataclasses
import sys

import pytest

from jaxnoise.errors import UserError
from jaxnoise.reports.figures import Embeddings
from jaxnoise.sweep import main, sweep
from jaxnoise.sweeps import cost
from jaxnoise.sweeps.plan import cross
from tests.language_fixtures import tiny_run


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*args, **kwargs):
        pytest.fail("A dry run tried to download.")

    monkeypatch.setattr("pooch.retrieve", refuse)
    monkeypatch.setattr("huggingface_hub.model_info", refuse)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)


def test_it_measures_once_per_shape_and_writes_nothing(tiny, tmp_path, capsys):
    cells = cross(tiny, ["2*vce(a={1, 2})"], ["none()", "symmetric(rate=0.2)"])
    rows = sweep(cells, tmp_path / "sweep", seeds=2, dry_run=True)
    out = capsys.readouterr().out
    assert [row["status"] for row in rows] == ["pending"] * 8
    assert (out.count("Measuring"), out.count("| ready")) == (1, 4)
    assert "8 runs to train" in out and "They would take about" in out
    assert not (tmp_path / "sweep").exists()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["auto", "language", "sharded"])
def test_it_times_every_kind_of_run(tiny, tmp_path, capsys, kind):
    settings = {
        "auto": {**tiny, "loss": "auto", "epochs": 0},
        "language": {**tiny_run(tmp_path), "language.lora_rank": 2},
        "sharded": {**tiny, "shard_parameters": True, "model.name": "mlp(widths=(1024,))"},
    }
    sweep(cross(settings[kind]), tmp_path / "sweep", dry_run=True)
    assert "They would take about" in capsys.readouterr().out


def test_a_step_that_does_not_fit_is_never_taken(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "_free_memory", lambda: 1000)
    monkeypatch.setattr(cost, "_step_seconds", lambda *args: pytest.fail("It took a step."))
    cells = cross({**tiny, "data.validation_share": 0.1}, ["2*vce(a=1)", "vse()"])
    with pytest.raises(UserError, match=r"(?s)2 runs: A step of mlp.*1 run: Unknown name 'vse'"):
        sweep(cells, tmp_path / "sweep", dry_run=True)


def test_a_figures_missing_library_is_listed_with_the_rest(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    cells = dataclasses.replace(cross(tiny, ["vse()"]), figure=Embeddings("umap"))
    with pytest.raises(UserError, match=r"(?s)1 run: Unknown name 'vse'.*The figure: .*\[umap\]"):
        sweep(cells, tmp_path / "sweep", dry_run=True)


def test_a_tfds_set_is_named_and_not_downloaded(tmp_path, monkeypatch, capsys):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("jaxnoise.data.tfds_sets.importlib.util.find_spec", lambda name: True)
    monkeypatch.setattr(
        tfds.core.DatasetBuilder, "download_and_prepare", lambda *a, **k: pytest.fail("Downloads.")
    )
    main(["--table=additive/table1", "--only=mnist,ce", f"--workdir={tmp_path}", "--dry-run"])
    assert "would download the TFDS data set mnist" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_gated_model_is_found_though_the_data_has_yet_to_be_downloaded(
    tmp_path, monkeypatch, capsys
):
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    asked = []

    def gated(url):
        asked.append(url)
        response = httpx.Response(403, request=httpx.Request("HEAD", url))
        raise errors.GatedRepoError("gated", response=response)

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", gated)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(SystemExit, match=r"3 runs: The model meta-llama/\S+ is gated"):
        main(["--table=additive/table6", "--only=gsm8k,ce", f"--workdir={tmp_path}", "--dry-run"])
    assert "would download https://" in capsys.readouterr().out and len(asked) == 1
    assert not list(tmp_path.iterdir())
