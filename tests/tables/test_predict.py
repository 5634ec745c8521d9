"""Predictions and corrected copies from a run folder."""

import csv
import json
import shutil
import sys

import jax
import numpy as np
import pytest
from PIL import Image

from jaxnoise import config, correct, predict
from jaxnoise.data import pictures
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.train import train

CLASSES = ["007", "=cmd()", "NA"]
QUICK = {"loss": "cross_entropy()", "batch_size": 8, "epochs": 4, "report": False}


def save(path, rows, separator=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return str(path)


def read(path, separator=","):
    with path.open(newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def examples(size, seed):
    """Rows in which only the text tells the first two classes apart."""
    rng = np.random.default_rng(seed)
    rows = [["id", "size", "comment", "label"]]
    for number, kind in enumerate(rng.integers(3, size=size)):
        word = ["red", "blue", rng.choice(["red", "blue"])][kind]
        measure = f"{rng.normal() + 6 * (kind == 2):.2f}".replace(".", ",")
        rows.append([f"@{number}", measure, f"a {word} one, lot {number % 7}", CLASSES[kind]])
    return rows


def custom(folder, **settings):
    named = {key.replace("__", "."): value for key, value in settings.items()}
    return train(config.resolve(config.load("custom"), QUICK, named), folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on a table whose training file is gone."""
    root = tmp_path_factory.mktemp("table")
    source = save(root / "train.csv", examples(200, 0), ";")
    custom(root / "run", data__source=source, select="validation", optimizer__learning_rate=0.01)
    (root / "train.csv").unlink()
    return root / "run"


def test_the_command_writes_names_and_probabilities(run, tmp_path):
    rows = examples(37, 1)
    source = save(tmp_path / "new.csv", [["New rows"], *(row[2::-1] for row in rows)])
    for _ in range(2):  # Earlier predictions may be replaced.
        predict.main([f"--workdir={run}", f"--input={source}", f"--output={tmp_path}/out.csv"])
    header, *found = read(tmp_path / "out.csv")
    assert header == ["id", "predicted_label", "confidence", *(f"probability_{c}" for c in CLASSES)]
    assert [row[0] for row in found] == [f"'{row[0]}" for row in rows[1:]]
    right = [a[1] == b[3].replace("=", "'=") for a, b in zip(found, rows[1:], strict=True)]
    assert np.mean(right) > 0.9
    shares = np.array([row[2:] for row in found], float)
    np.testing.assert_allclose(shares[:, 1:].sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(shares[:, 0], shares[:, 1:].max(axis=1))


def test_neither_devices_nor_other_rows_change_a_prediction(run, tmp_path):
    rows = examples(37, 1)
    together = predict.predict(run, save(tmp_path / "all.csv", rows))
    alone = predict.predict(run, save(tmp_path / "one.csv", rows[::37]), devices=jax.devices()[:3])
    np.testing.assert_allclose(alone.probabilities, together.probabilities[-1:], atol=1e-5)


def test_no_other_file_is_overwritten(run, tmp_path):
    source, other = (save(tmp_path / name, examples(3, 1)) for name in ("a.csv", "b.csv"))
    (tmp_path / "link.csv").symlink_to(source)
    for output, message in [(source, "is the input"), ("link.csv", "is the input"), (other, "exi")]:
        with pytest.raises(SystemExit, match=message):
            predict.main([f"--workdir={run}", f"--input={source}", f"--output={tmp_path / output}"])
    assert read(tmp_path / "a.csv") == read(tmp_path / "b.csv") == examples(3, 1)


def test_paths_that_do_not_work_name_their_flag(run, tmp_path):
    with pytest.raises(UserError, match=r"no file .*train\.csv.* --input"):
        correct.correct(run, tmp_path / "copy.csv")
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"Cannot write .* another --output"):
        predict.Predictions(np.arange(1), ("a",), np.ones((1, 1)), np.arange(1)).write(
            tmp_path / "file/a.csv"
        )


def test_a_folder_cannot_have_code_imported(run, tmp_path, monkeypatch):
    copy = shutil.copytree(run, tmp_path / "run")
    record = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps(record | {"network": "mlp(widths=own_net.SIZES)"}))
    (tmp_path / "own_net.py").write_text("from jaxnoise.models import mlp\nSIZES = (128, 128)\n")
    monkeypatch.syspath_prepend(tmp_path)
    source = save(tmp_path / "new.csv", examples(3, 1))
    with pytest.raises(UserError, match="name it again"):
        predict.predict(copy, source)
    assert "own_net" not in sys.modules
    named = predict.predict(copy, source, model="mlp(widths = own_net.SIZES)")
    np.testing.assert_array_equal(named.probabilities, predict.predict(run, source).probabilities)


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("summary.json", "unfinished"),
        ("model.json", "missing or damaged"),
        ("checkpoints", "no ch"),
    ],
)
def test_an_incomplete_folder_is_refused(run, tmp_path, lost, message):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(UserError, match=message):
        predict.predict(copy, save(tmp_path / "new.csv", examples(3, 1)))


def test_arrays_get_the_weights_chosen_on_validation(blobs, run, tmp_path):
    summary = train({**blobs, "select": "validation", "noise": "none()", "epochs": 8}, tmp_path)
    assert summary["epoch"] < 8
    arrays = np.load(blobs["data.source"])
    found = predict.predict(tmp_path, arrays["x_test"].astype(float))
    assert np.mean(found.labels == arrays["y_test"].astype(str)) == summary["test_accuracy"]
    assert len(predict.predict(tmp_path, blobs["data.source"]).ids) == len(arrays["x"])
    shutil.rmtree(next(tmp_path.glob("checkpoints/*/best")))
    last = predict.predict(tmp_path, jax.numpy.asarray(arrays["x_test"]))
    assert not np.allclose(last.probabilities, found.probabilities, atol=1e-3)
    for folder, inputs, message in [
        (tmp_path, np.zeros((2, 4)), r"shape \(5,\)"),
        (tmp_path, np.full((2, 5), np.nan), "NaN"),
        (tmp_path, "new.csv", "not a table"),
        (run, arrays["x"], "takes a CSV"),
    ]:
        with pytest.raises(UserError, match=message):
            predict.predict(folder, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
def test_images(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", 0 if streamed else 2**20)
    rng = np.random.default_rng(0)
    for name, colour in {"blue": (0, 0, 200), "red": (200, 0, 0)}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(20):
            pixels = (colour + rng.integers(50, size=(12, 12, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "data" / name / f"{number}.png")
    settings = (
        {"model__name": "mlp(widths=())", "optimizer__learning_rate": 0.01} if streamed else {}
    )
    custom(tmp_path / "run", data__source=tmp_path / "data", data__image_size=8, **settings)
    found = predict.predict(tmp_path / "run", tmp_path / "data")
    assert found.labels == [path.partition("/")[0] for path in found.ids]
    Image.new("RGB", (30, 20), (220, 20, 20)).save(tmp_path / "new.jpg")
    assert predict.predict(tmp_path / "run", tmp_path / "new.jpg").labels == ["red"]


@pytest.mark.parametrize(
    ("shape", "network"),
    [((5,), "mlp"), ((3, 40, 1), "mlp"), ((28, 28, 1), "cnn4"), ((96, 96, 3), "resnet18")],
)
def test_auto_picks_a_network_that_takes_the_data(shape, network):
    inputs = np.zeros((2, *shape), np.float32)
    dataset = Dataset("", Split(inputs, np.arange(2), np.arange(2)), {}, ("a", "b"))
    spec = ClassifierSpec.of(dataset, "auto", "float32", shape)
    assert spec.network.startswith(network)
    assert ClassifierSpec.from_json(spec.to_json()) == spec
    assert jax.eval_shape(lambda: spec.build(jax.random.key(0))(inputs)).shape == (2, 2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: [[*row, "note"] for row in rows],
        lambda rows: [*rows[:2], [*rows[2], "ask Anna"]],
        lambda rows: [*rows, ["checked on Monday"]],
        lambda rows: [rows[0], [rows[1][0], "NA", *rows[1][2:]], rows[2]],
        lambda rows: [rows[0], [*rows[1][:2], "1", *rows[1][3:]], rows[2]],
    ],
    ids=["column", "cell", "row", "label", "confidence"],
)
def test_predictions_that_were_edited_are_not_overwritten(edit, tmp_path):
    shares = np.array([[0.7, 0.2, 0.1], [1e-9, 2 / 3, 1 / 3]], np.float32)
    predictions = predict.Predictions(
        np.array(["=a", "b,\nc"]), tuple(CLASSES), shares, shares.argmax(axis=1)
    )
    output = tmp_path / "out.csv"
    predictions.write(output)
    predictions.write(output)
    edited = edit(read(output))
    save(output, edited)
    with pytest.raises(UserError, match="another --output"):
        predictions.write(output)
    assert read(output) == edited
