"""Tables of image paths and labels."""

import csv
import json

import pytest

from jaxnoise.correct import correct
from jaxnoise.data import conforming, sources, tables
from jaxnoise.errors import UserError
from jaxnoise.predict import predict
from jaxnoise.train import train

COLOURS = {"green": (0, 200, 0), "red": (200, 0, 0)}
LABELS = ["red", "green"] * 8


@pytest.fixture
def table(tmp_path, write_image):
    """Writes images in a folder, and a table whose cells spell their paths in some way."""

    def write(name="labels.csv", folder="images", cell="images/{}.png", labels=LABELS):
        lines = ["file,width,label"]
        for row, label in enumerate(labels):
            write_image(tmp_path / folder / f"{row}.png", COLOURS[label], (8, 8))
            lines.append(f"{cell.format(row)},{row % 3},{label}")
        (tmp_path / name).write_text("\n".join(lines))
        return str(tmp_path / name)

    return write


def load(source, test_source="", **options):
    return sources.load(source, test_source=test_source, table_options=tables.Options(**options))


def colours(split):
    return ["red" if image[0, 0, 0] else "green" for image in split.inputs]


@pytest.mark.parametrize(
    "cell", ["images/{}.png", r"images\{}.png", "{}.png", "ROOT/images/{}.png"]
)
def test_the_pictures_are_the_inputs(table, tmp_path, cell):
    dataset = load(table(cell=cell.replace("ROOT", str(tmp_path))))
    assert (
        colours(dataset.train) == [dataset.class_names[k] for k in dataset.train.labels] == LABELS
    )
    assert "  left out, as the images are the inputs: width" in dataset.notes


def test_each_table_finds_its_own_folder(table):
    train_table = table("train.csv", "train", "{}.png")
    test_table = table("test.csv", "test", "{}.png", ["green", "green", "red"])
    dataset = load(train_table, test_table)
    assert colours(dataset.train) == LABELS
    assert colours(dataset.tests["test"]) == ["green", "green", "red"]
    assert dataset.tests["test"].labels.tolist() == [0, 0, 1]
    with pytest.raises(UserError, match="could be those in any of"):
        load(table("all.csv", "train", "{}.png", LABELS[:3]))


def test_images_that_cannot_be_found_stop_the_run_with_remedies_that_work(table, tmp_path):
    source = table(folder="far/far/away", cell="{}.png")
    with pytest.raises(UserError, match=r"Cannot find.*image_folder.*ignore_columns"):
        load(source)
    assert colours(load(source, image_folder=str(tmp_path / "far/far/away")).train) == LABELS
    assert load(source, ignore_columns="file").train.inputs.shape == (16, 1)


def test_paths_may_lack_their_suffix(table, tmp_path):
    source = table(cell="{}")
    options = {"image_folder": str(tmp_path / "images"), "ignore_columns": "width"}
    assert colours(load(source, **options).train) == LABELS


def test_addresses_on_the_web_are_not_images(table):
    assert load(table(cell="https://example.org/{}.png")).train.inputs.ndim == 2


def test_missing_files_are_all_named(table, tmp_path):
    source = table()
    for row in (3, 11):
        (tmp_path / f"images/{row}.png").unlink()
    with pytest.raises(UserError, match=r"(?s)2 images.*/3.png.*/11.png"):
        load(source)


def test_such_a_run_predicts_and_is_corrected(table, tmp_path):
    source, run = table(), tmp_path / "run"
    settings = {"model.name": "mlp(widths=())", "batch_size": 8, "epochs": 3, "report": False}
    train({"data.source": source, **settings}, run)
    assert json.loads((run / conforming.DEPTH_FILE).read_text()) == {"bits": 0}

    (tmp_path / "new.csv").write_text("photo\nimages/1.png\nimages/0.png\n")
    predictions = predict(run, tmp_path / "new.csv")
    assert predictions.ids.tolist() == ["images/1.png", "images/0.png"]
    assert predictions.labels == ["green", "red"]
    assert predict(run, tmp_path / "images/0.png").labels == ["red"]

    rows = list(csv.DictReader((run / "label_issues.csv").read_text().splitlines()))
    for row in rows:
        row |= {"flagged": "true", "suggested_label": "green"} if row["row"] == "0" else {}
    with (tmp_path / "review.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    assert correct(run, tmp_path / "copy.csv", issues=tmp_path / "review.csv") == 1
    assert "images/0.png,0,green" in (tmp_path / "copy.csv").read_text()


@pytest.mark.parametrize(("width", "options"), [(20, {}), (2, {"id_column": "file"})])
def test_missing_images_never_leave_a_run_to_the_other_columns(tmp_path, width, options):
    rows = [["file", "label", *(f"x{k}" for k in range(width))]]
    rows += [[f"{n}.png", LABELS[n], *(n * 0.3 + k for k in range(width))] for n in range(16)]
    (source := tmp_path / "a.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    with pytest.raises(UserError, match="Cannot find the images"):
        load(str(source), **options)
    assert load(str(source), ignore_columns="file", **options).train.inputs.shape == (16, width)
