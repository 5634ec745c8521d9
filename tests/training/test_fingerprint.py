"""A run is current only while everything that it depends on is unchanged."""

import importlib
import json
import os
import shutil
import sys
import types

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx
from PIL import Image

from jaxnoise import config, mesh
from jaxnoise import train as trainer
from jaxnoise.data import sources
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import StaleRun, UserError
from jaxnoise.models import hub
from jaxnoise.predict import predict
from jaxnoise.sweep import sweep
from jaxnoise.sweeps.plan import cross
from jaxnoise.training import fingerprint, user_code
from jaxnoise.training.folder import RunFolder
from tests import language_fixtures

LAB = '''
import jaxnoise as jn
from lab_helpers import miss

SCALE = 2

def loss():
    """Ours."""
    return SCALE * jn.losses.separable(miss)
'''


@pytest.fixture
def begin(tmp_path):
    """Begins a run without training it. Returns a function that checks the folder again."""

    def start(settings):
        resolved = config.resolve(settings)
        with jax.set_mesh(mesh.create()):
            inputs = trainer._build(resolved, sources.load, RunFolder(tmp_path / "run"))[2]
            with RunFolder(tmp_path / "run").claim(resolved, inputs):
                pass
        return lambda: trainer.check(settings, tmp_path / "run")

    return start


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Writes the user's modules, and loads them as a new process would."""

    def forget():
        for name in ("lab", "lab_helpers"):
            sys.modules.pop(name, None)

    def write(main=LAB, helpers="def miss(p):\n    return 1 - p\n"):
        (tmp_path / "lab.py").write_text(main)
        (tmp_path / "lab_helpers.py").write_text(helpers)
        forget()
        importlib.invalidate_caches()
        importlib.import_module("lab")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write()
    yield write
    forget()


def write_table(file, shift=0):
    file.write_text("x,label\n" + "".join(f"{n * 0.37 + shift},{'ab'[n % 2]}\n" for n in range(40)))
    return str(file)


def test_a_test_tables_features_count(begin, tmp_path):
    tables = {key: write_table(tmp_path / f"{key}.csv") for key in ("source", "test_source")}
    check = begin({"data": tables, "model.name": "mlp(widths=())"})
    write_table(tmp_path / "test_source.csv")
    check()
    write_table(tmp_path / "test_source.csv", shift=9)
    with pytest.raises(StaleRun, match=r"contents of .*test_source\.csv"):
        check()


def test_streamed_images_count_by_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxnoise.data.pictures.MEMORY_LIMIT", 0)
    for name in ("a/0.bmp", "a/1.bmp", "b/0.bmp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 8), "red").save(tmp_path / name)
        os.utime(tmp_path / name, (1e9, 1e9))

    def now():
        return fingerprint.of_dataset(sources.load(str(tmp_path)))

    before = now()
    assert now() == before
    Image.new("RGB", (8, 8), "green").save(tmp_path / "a/1.bmp")
    assert "times of change" in fingerprint.changes(before, now())[0]
    Image.new("RGB", (8, 9), "red").save(tmp_path / "a/1.bmp")
    os.utime(tmp_path / "a/1.bmp", (1e9, 1e9))
    assert now()["images"] != before["images"]


def test_an_array_that_is_resized_as_it_streams_counts(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxnoise.data.pictures.MEMORY_LIMIT", 0)
    x, found = np.zeros((200, 4, 4, 3), np.uint8), []
    for x[137, 0, 0, 0] in (0, 1):
        np.savez(tmp_path / "x.npz", x=x, y=np.arange(200) % 2)
        found.append(fingerprint.of_dataset(sources.load(str(tmp_path / "x.npz"), image_size=8)))
    assert fingerprint.changes(*found)


@pytest.mark.parametrize("changed", ["test", "validation", "weights", "config"])
def test_a_language_runs_held_out_data_and_model_count(changed, begin, tmp_path):
    settings = language_fixtures.tiny_run(tmp_path)
    language_fixtures.write_lines(
        tmp_path / "data/validation.jsonl", [{"prompt": "item a", "response": "red"}]
    )
    check = begin(settings)
    check()
    if changed == "weights":
        weights = safetensors.numpy.load_file(file := tmp_path / "tiny/model.safetensors")
        safetensors.numpy.save_file({name: -array for name, array in weights.items()}, file)
    elif changed == "config":
        file = tmp_path / "tiny/config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"rms_norm_eps": 0.5}))
    else:
        file = tmp_path / f"data/{changed}.jsonl"
        file.write_text(file.read_text().replace("item", "thing", 1))
    cause = "its data" if changed in ("test", "validation") else "pretrained model"
    with pytest.raises(StaleRun, match=cause):
        check()


@pytest.mark.parametrize(
    "name", ["1_Pooling/config.json", "sentence_bert_config.json", "special_tokens_map.json"]
)
def test_an_edit_to_a_models_lesser_files_counts_within_one_process(name, tmp_path):
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "model.safetensors").touch()
    task, found = types.SimpleNamespace(fingerprint={}, model=nnx.Module(), trainable=...), []
    for content in ("{}", '{"pooling_mode_cls_token": true}'):
        (tmp_path / name).write_text(content)
        found.append(fingerprint.of_run(task, {}, {"encoder": tmp_path}))
    assert fingerprint.changes(*found) == ["the files of the pretrained model encoder"]


def test_a_model_that_a_cached_loader_used_counts_for_every_run(tmp_path):
    load = fingerprint.cached(lambda: hub.locate(str(tmp_path)))
    for _ in range(2):
        with hub.recording() as models:
            load()
        assert models == {str(tmp_path): tmp_path}


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        ({"main": LAB.replace("SCALE *", "SCALE * 3 *")}, True),
        ({"main": LAB.replace("= 2", "= 3")}, True),
        ({"main": LAB + "SCALE += 1\n"}, True),
        ({"helpers": "def miss(p):\n    return 1 - p * p\n"}, True),
        ({"main": LAB.replace("Ours.", "Mine.").replace("= 2", "=  2  # Tuned.")}, False),
        ({"main": LAB + "import math\ndef another():\n    return math.pi\n"}, False),
        ({"main": LAB + "if __name__ == '__main__':\n    print(loss())\n"}, False),
    ],
)
def test_an_edit_counts_if_the_function_uses_it(edit, counts, lab):
    before = user_code.digest("lab.loss")
    lab(**edit)
    assert (user_code.digest("lab.loss") != before) == counts


def test_an_import_within_a_function_is_followed_but_not_run(lab, tmp_path):
    lab(main="def loss():\n    from lab_late.part import f\n    return f()\n")
    (tmp_path / "lab_late").mkdir()
    (tmp_path / "lab_late/__init__.py").write_text("raise SystemExit")
    importlib.invalidate_caches()
    digests = set()
    for value in (1, 2):
        (tmp_path / "lab_late/part.py").write_text(f"def f():\n    return {value}\n")
        digests.add(user_code.digest("lab.loss"))
    assert len(digests) == 2


def test_an_edit_counts_only_once_it_is_loaded(lab, tmp_path):
    before = user_code.digest("lab.loss")
    (tmp_path / "lab.py").write_text(LAB.replace("= 2", "= 3"))
    assert user_code.digest("lab.loss") == before
    importlib.reload(sys.modules["lab"])
    assert user_code.digest("lab.loss") != before


def test_a_scripts_own_function_counts_with_its_constants(tmp_path, monkeypatch):
    digests = []
    for number, (scale, power, other) in enumerate([(1, 1, 0), (1, 1, 5), (2, 1, 0), (1, 2, 0)]):
        script = tmp_path / f"{number}.py"
        script.write_text(f"A, B = {scale}, {other}\ndef f(p):\n    return A * p**{power}\n")
        monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
        exec(compile(script.read_text(), script, "exec"), vars(module))
        digests += map(user_code.digest, user_code.named_in("separable(__main__.f)"))
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_only_the_users_own_functions_are_named(lab):
    assert user_code.named_in("5*lab.loss()+additive(jax.numpy.sqrt)") == ["lab.loss"]
    assert user_code.named_in("lab.csv") == []


def test_edited_code_is_refused_and_opening_the_folder_imports_nothing(begin, blobs, lab, tmp_path):
    check = begin({**blobs, "loss": "lab.loss()"})
    lab(main=LAB.replace("= 2", "= 3"))
    with pytest.raises(StaleRun, match=r"the code of lab\.loss"):
        check()
    del sys.modules["lab"]
    assert "code:lab.loss" in RunFolder(tmp_path / "run").fingerprint()
    assert "lab" not in sys.modules


def test_a_file_that_an_argument_names_counts(begin, blobs, lab, tmp_path):
    lab(main=LAB.replace("loss()", "loss(file)"))
    (file := tmp_path / "weights.txt").write_text("1")
    check = begin({**blobs, "loss": f"lab.loss({str(file)!r})"})
    file.write_text("2")
    with pytest.raises(StaleRun, match=r"weights\.txt"):
        check()


def test_a_sweep_lists_every_stale_run_and_trains_them_once_moved(
    blobs, lab, tmp_path, monkeypatch
):
    trained = []

    def write_results(task, fitted, results, settings, folder):
        trained.append(settings.loss)
        folder.write_json("summary.json", summary := {"selected_on": "last"})
        return summary

    monkeypatch.setattr(trainer.shared, "fit", lambda *_: types.SimpleNamespace(model=0, state=0))
    monkeypatch.setattr("jaxnoise.tasks.classification.task.Classification.finish", lambda *_: None)
    monkeypatch.setattr(trainer, "write_results", write_results)
    monkeypatch.setattr("jaxnoise.reports.sweep_page", lambda *args, **kwargs: "")
    cells, folder = cross(blobs, ["mae()", "lab.loss()"]), tmp_path / "sweep"
    sweep(cells, folder, seeds=2)
    lab(main=LAB.replace("= 2", "= 3"))
    # The second round finds a stale seed behind one that is current.
    for stale in sorted(folder.glob("lab-loss*")):
        for options in ({}, {"train": False}, {"shard": (0, 4)}):
            with pytest.raises(UserError, match=f"(?s)code of lab.loss.*{stale.name}") as refusal:
                sweep(cells, folder, seeds=2, **options)
            assert "mae" not in str(refusal.value)
        stale.rename(tmp_path / stale.name)
        sweep(cells, folder, seeds=1)
    sweep(cells, folder, seeds=2)
    assert trained[4:] == ["lab.loss()"] * 2


@pytest.mark.parametrize("recorded", [True, False])
def test_predict_refuses_a_run_without_its_last_checkpoint(recorded, blobs, tmp_path):
    summary = trainer.train(blobs, tmp_path)
    if not recorded:  # As in format 1.
        del summary["step"]
        RunFolder(tmp_path).write_json("summary.json", summary)
    shutil.move(tmp_path / "checkpoints/21", tmp_path / "checkpoints/20")
    with pytest.raises(UserError, match="step 21"):
        predict(tmp_path, blobs["data.source"])


def test_predict_refuses_a_network_that_is_not_the_one_trained(blobs, lab, tmp_path):
    code = (
        "from jaxnoise import models\ndef net(input_shape, num_classes, rngs, width=16):\n"
        "    return models.mlp(input_shape, num_classes, rngs=rngs, widths=(width,))\n"
    )
    lab(main=code)
    trainer.train({**blobs, "model.name": "lab.net"}, run := tmp_path / "run")
    lab(main=code + "# A comment.\n")
    assert len(predict(run, blobs["data.source"], model="lab.net()").ids) == 203
    with pytest.raises(UserError, match=r"trained 'lab\.net', not"):
        predict(run, blobs["data.source"], model="lab.net(width=8)")
    lab(main=code.replace("(width,)", "(width,), dropout=0.1"))
    with pytest.raises(UserError, match=r"code of lab\.net has changed"):
        predict(run, blobs["data.source"], model="lab.net")


def test_every_one_of_a_users_own_pictures_counts():
    class Own(list):
        def __getitem__(self, row):
            return Image.new("L", (2, 2), super().__getitem__(row))

    rows, found = np.arange(200), set()
    for changed in (1, 2, 3):
        split = Split(Own((rows == changed).astype(int).tolist()), rows % 2, rows)
        found.add(fingerprint.of_dataset(Dataset("own", split, {}, ("a", "b")))["images"])
    assert len(found) == 3


def test_in_a_bucket_the_latest_start_of_a_run_is_its_only_writer(bucket):
    (bucket / "run").mkdir()
    first, second, other = (RunFolder("gs://bucket/run") for _ in range(3))
    with first.claim({}, {}):
        with pytest.raises(UserError, match="differs in seed"), other.claim({"seed": 7}, {}):
            pass
        first.write_metrics([{"epoch": 1}])
        with second.claim({}, {}):
            second.write_metrics([{"epoch": 2}])
            with pytest.raises(UserError, match="taken over"):
                first.write_metrics([{"epoch": 3}])
    assert second.metrics() == [{"epoch": 2}]
