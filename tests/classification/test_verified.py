"""Checked labels, from a table to training, the audit and `correct`."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from jaxnoise import config
from jaxnoise.correct import correct
from jaxnoise.data import sources
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification import auto, verified
from jaxnoise.train import train

CLASSES = "cat", "dog", "=fox"


def write(file, *rows):
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return file


def lines(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


def read(tmp_path, text, ids=("007", "=b", "c", "c", "d", "d", "Ee", "eE")):
    """The rows of `c` are votes on one item, and those of `d` are different examples."""
    rows, contents = np.arange(len(ids)), np.array([0, 1, 2, 2, 3, 4, 5, 6])
    examples = verified.Examples(ids, rows, np.zeros(len(ids), int), CLASSES, contents)
    (tmp_path / "checked.csv").write_text(text)
    return verified.read(tmp_path / "checked.csv", examples, "ticket", "team", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\n007,dog\n'=b,'=fox\n", {0: 1, 1: 2}),
        ("Checked in May\n\nTicket;Team\n7; DOG\n=b;\n7;dog\n", {0: 1}),
        ("ticket,team,label\n007,cat,dog\n", {0: 1}),
        ("id,label,suggested_label,note\n007,cat,dog,fine\n", {0: 0}),
        ("id,label\nc,dog\n", {2: 1, 3: 1}),
        ("id,label,given_label,row\nd,dog,cat,5\nc,cat,cat,2\n", {5: 1, 2: 0, 3: 0}),
    ],
)
def test_lines_find_their_rows(tmp_path, text, expected):
    found = read(tmp_path, text)
    assert {row: found.labels[row] for row in np.flatnonzero(found.checked)} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nz,dog\n", "ids of no training example: 'z'"),
        ("id,label\n1.23457E+15,dog\n", "spreadsheet has rewritten"),
        ("id,label\nee,dog\n", "could be any of 'Ee', 'eE'"),
        ("id,label\nc,cow\n", "'cow', but the classes are"),
        ("id,label\nc,cat\nc,dog\n", "both 'cat' and 'dog'"),
        ("id,label\nd,dog\n", "a column `row`"),
        ("id,label,given_label\nc,dog,=fox\n", "may name other rows"),
        ("id,label\nc,\n", "no checked labels"),
        ("id,label,Correct\nc,cat,dog\n007,cat,\n", "its column 'Correct' has others"),
        ("id,verdict\nc,dog\n", "needs `id` and `label`"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """A run on dark and light pictures. Of each, 0 and 1 are misfiled, and 0 and 2 are checked."""
    home = tmp_path_factory.mktemp("pictures")
    rng = np.random.default_rng(0)
    for name, other, shade in [("dark", "light", 30), ("light", "dark", 190)]:
        for number in range(20):
            file = home / "images" / (other if number < 2 else name) / f"{name}{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((shade + rng.integers(30, size=(8, 8))).astype(np.uint8)).save(file)
    checked = write(
        home / "checked.csv",
        ["id", "label", "sample"],
        ["light/dark0.png", "dark", "random"],
        ["dark/light0.png", "light", "suspect"],
        ["dark/dark2.png", "dark", "suspect"],
        ["light/dark1.png", "light", "suspect"],  # The model disagrees, and must give way.
    )
    settings = {
        "data.source": home / "images",
        "data.verified": checked,
        "loss": "gce(q=0.7)",
        "model.name": "mlp(widths=())",
        "epochs": 6,
        "batch_size": 8,
        "report": False,
    }
    return home, settings, train(settings, home / "run")


def test_the_audit_gives_way_to_checked_labels(pictures):
    home, _, summary = pictures
    issues = {line["id"]: line for line in lines(home / "run/label_issues.csv")}
    columns = "given_label", "suggested_label", "score", "flagged", "safe", "verified"
    changed, kept = ([issues[f"light/dark{n}.png"][c] for c in columns] for n in (0, 1))
    assert changed == ["light", "dark", "1.0", "true", "true", "true"]
    assert kept == ["light", "light", "0.0", "false", "false", "true"]
    assert (summary["verified"], summary["mended"], summary["noise_rate"]) == (4, 2, 0)
    page = json.loads((home / "run/audit.json").read_text())
    assert page["suspects"][0]["id"] == "dark/light1.png"
    assert [row["id"] for row in page["checked"] if row["sample"] == "random"] == [
        "light/dark0.png"
    ]


def test_other_checked_labels_need_a_new_folder_which_is_named(pictures, tmp_path):
    home, settings, _ = pictures
    other = write(tmp_path / "other.csv", ["id", "label"], ["dark/dark2.png", "dark"])
    with pytest.raises(UserError, match=r"data.verified(.|\n)*--workdir \S+run-checked1"):
        train(settings | {"data.verified": other}, home / "run")
    before = (home / "checked.csv").read_bytes()
    (home / "checked.csv").write_bytes(other.read_bytes())
    with pytest.raises(UserError, match=r"contents of \S+checked.csv(.|\n)*run-checked1"):
        train(settings, home / "run")
    (home / "checked.csv").write_bytes(before)


@pytest.mark.parametrize("beside", [True, False])
def test_a_folder_is_corrected_into_a_table_that_can_be_trained_on(pictures, tmp_path, beside):
    home = pictures[0]
    output = (home if beside else tmp_path) / "labels.csv"
    decisions = [["dark/light1.png", "dark"], ["dark/dark5.png", "light"]]
    issues = write(tmp_path / "decisions.csv", ["id", "label"], *decisions)
    assert correct(home / "run", output, issues=issues) == 3
    dataset = sources.load(str(output))
    labels = zip(dataset.train.names, dataset.train.labels, strict=True)
    found = {path.rpartition("/")[2]: dataset.class_names[k] for path, k in labels}
    odd = {name for name, label in found.items() if not name.startswith(label)}
    assert len(found) == 40 and odd == {"dark1.png", "light1.png", "dark5.png"}
    assert (home / "images/light/dark0.png").exists()


def blobs(size):
    rng = np.random.default_rng(0)
    true = np.arange(size) % 2
    return rng.normal(size=(size, 2)) + 5 * true[:, None], true


@pytest.mark.slow
def test_auto_learns_what_only_the_checked_labels_say():
    """A corner is labelled wrongly throughout, and a person has mended it."""
    inputs, true = blobs(300)
    inputs[:40], true[:40] = inputs[:40] % 1 + [8, -4], 1
    given = np.where(np.arange(300) < 40, 0, true)
    checked = np.where(np.arange(300) < 35, true, -1)
    model, issues, _ = auto.fit(inputs, given, verified=checked, settings={"epochs": 20})
    assert model.predict(np.array([[8.5, -3.5]])).tolist() == [1]
    assert issues.verified.sum() == 35 and issues.flagged[:40].all()
    with pytest.raises(UserError, match="-1 for unchecked"):
        auto.fit(inputs, given, verified=checked[:5])


@pytest.mark.slow
def test_arrays_are_checked_by_row_and_a_named_loss_takes_the_sample(tmp_path):
    inputs, true = blobs(400)
    given = true ^ (np.random.default_rng(1).random(400) < 0.2)
    np.savez(tmp_path / "data.npz", x=inputs, y=given)
    sample = [[row, true[row], "random"] for row in range(150)]
    settings = {
        "data.source": tmp_path / "data.npz",
        "data.verified": write(tmp_path / "checked.csv", ["id", "label", "sample"], *sample),
        "data.train_size": 390,
        "loss": "cross_entropy()",
        "epochs": 3,
    }
    summary = train(config.resolve(config.load("custom"), settings), tmp_path / "run")
    low, high = summary["estimated_noise_range"]
    assert low < np.mean(given != true) < high < low + 0.12
    correct(tmp_path / "run", tmp_path / "labels.csv")
    found = {int(line["id"]): int(line["label"]) for line in lines(tmp_path / "labels.csv")}
    assert len(found) == 390 and all(found[row] == true[row] for row in found if row < 150)
