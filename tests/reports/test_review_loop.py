"""Train, review in a real browser, retrain, review again and correct, as a user does."""

import csv

import jax
import numpy as np
import pytest

from jaxnoise import config
from jaxnoise.correct import main as correct
from jaxnoise.reports.__main__ import main as draw
from jaxnoise.train import train

pytestmark = pytest.mark.slow

ONE = jax.devices()[:1]
CLASSES = np.array(["=ant", "bee, wild", "<cow>"])
SIZE, WRONG, UNUSUAL = 240, range(0, 24), range(24, 28)


def lines(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def write_table(file):
    """Returns the true label by id. Some labels are wrong, and a few right ones look wrong."""
    true = np.arange(SIZE) % 3
    given, looks = true.copy(), true.copy()
    given[WRONG] = (true[WRONG] + 1) % 3
    looks[UNUSUAL] = (true[UNUSUAL] + 1) % 3
    points = 6 * np.eye(3)[looks] + np.random.default_rng(0).normal(size=(SIZE, 3))
    ids = [f"@{row}" for row in range(SIZE)]
    with file.open("w", newline="") as stream:
        rows = zip(ids, *points.T.round(3), CLASSES[given], strict=True)
        csv.writer(stream).writerows([["id", "x", "y", "z", "label"], *rows])
    return dict(zip(ids, CLASSES[true].tolist(), strict=True))


def review(page, truth, count):
    """Gives the next examples their true labels, and returns their ids."""
    ids, classes = [], page["#classes bdi"].all_text_contents()
    page.press()
    for _ in range(count):
        ids.append(page["#id"].text_content())
        page.tab.keyboard.press(str(classes.index(truth[ids[-1]]) + 1))
    return ids


def test_the_whole_loop(open_page, tmp_path):
    source, decisions = tmp_path / "animals.csv", tmp_path / "decisions.csv"
    truth = write_table(source)
    unusual = {f"@{row}" for row in UNUSUAL}

    def run(name, **changes):
        settings = {"data.source": str(source), "epochs": 2, "report": False, **changes}
        train(config.resolve(config.load("custom"), settings), tmp_path / name, devices=ONE)
        draw([str(tmp_path / name), "--embeddings"])
        issues = lines(tmp_path / name / "label_issues.csv")
        flagged = {line["id"].removeprefix("'") for line in issues if line["flagged"] == "true"}
        return open_page(tmp_path / name), flagged

    page, flagged = run("first")
    assert unusual <= flagged
    checked = review(page, truth, 30)
    assert unusual <= set(checked)
    page["#show-random"].click()
    checked += review(page, truth, 10)
    first_round = page.save(decisions)[1:]
    assert len(first_round) == 40

    page, flagged = run("second", **{"data.verified": str(decisions)})
    assert not unusual & flagged
    assert "Checked by a person, who changed 24" in page["main"].inner_text()
    assert page["#show-suspects"].inner_text() == f"Suspects 0 of {SIZE - 40}"
    assert sorted(page.save(tmp_path / "untouched.csv")[1:]) == sorted(first_round)
    assert not set(review(page, truth, 5)) & set(checked)
    second_round = page.save(decisions)[1:]
    assert len(second_round) == 45
    assert {tuple(line[:3]) for line in first_round} < {tuple(line[:3]) for line in second_round}

    for name in "first", "second":
        output = tmp_path / f"{name}.csv"
        correct([f"--workdir={tmp_path / name}", f"--issues={decisions}", f"--output={output}"])
        assert {line["id"]: line["label"] for line in lines(output)} == truth
