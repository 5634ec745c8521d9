import csv
import dataclasses
import json

import numpy as np
import pytest

from jaxnoise import config, losses, noise, theory
from jaxnoise.data import sources
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification import auto
from jaxnoise.tasks.classification import build as classification
from jaxnoise.train import train
from jaxnoise.training.folder import RunFolder


def issues(folder):
    with (folder / "label_issues.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def custom(path, inputs, labels, **arrays):
    np.savez(path / "data.npz", x=inputs.astype(np.float32), y=labels, **arrays)
    settings = {"data.source": str(path / "data.npz"), "report": False}
    return config.resolve(config.load("custom"), settings)


def clusters(shares, size, rate):
    """Inputs, their classes, and labels of which a share `rate` is wrong."""
    rng, count = np.random.default_rng(0), len(shares)
    true = rng.choice(count, size, p=np.divide(shares, sum(shares)))
    inputs = 1.5 * rng.normal(size=(count, 16))[true] + rng.normal(size=(size, 16))
    wrong = rng.permutation(size) < rate * size
    return inputs, true, np.where(wrong, (true + rng.integers(1, count, size)) % count, true)


@pytest.mark.parametrize(("classes", "rate"), [(2, 0.3), (10, 0.6), (100, 0.4)])
def test_the_chosen_loss_is_at_the_edge_of_the_guarantee(classes, rate):
    edge = theory.calibrate(losses.vce, noise.symmetric(classes, rate), max_ratio=1000)
    chosen = auto.suited_loss(rate, classes)
    assert theory.variation_ratio(chosen) == pytest.approx(theory.variation_ratio(edge), rel=0.01)
    assert theory.tolerance(chosen, noise.symmetric(classes, rate)).guaranteed


@pytest.mark.parametrize(("room", "growth"), [(0.001, 1), (0.1, 3.5), (1, 10)])
def test_the_final_loss_is_flatter_as_far_as_there_is_room(room, growth):
    edge, final = auto.suited_loss(0.2, 10), auto.suited_loss(0.2, 10, room)
    assert final.losses[0].a / edge.losses[0].a == pytest.approx(growth, rel=0.01)
    assert theory.tolerance(final, noise.symmetric(10, 0.2)).guaranteed


def test_planted_flips_come_first_and_held_out_rows_are_scored(tmp_path, capsys):
    inputs, true, labels = clusters([3, 1], 203, 10 / 203)
    summary = train(
        config.resolve(custom(tmp_path, inputs, labels), {"epochs": 40}), tmp_path / "a"
    )
    rows = issues(tmp_path / "a")
    assert list(rows[0]) == ["id", "given_label", "suggested_label", "score", "flagged"]
    assert sorted(int(row["id"]) for row in rows) == list(range(203))
    flagged = [row for row in rows if row["flagged"] == "true"]
    assert flagged == rows[: len(flagged)]
    assert {int(row["id"]) for row in rows[:10]} == set(np.flatnonzero(labels != true))
    assert all(int(row["suggested_label"]) == true[int(row["id"])] for row in flagged[:10])
    assert 10 <= len(flagged) <= 11  # A right label that the model disputes is worth a look too.
    printed = capsys.readouterr().out
    assert "held-out given labels by class" in printed and "test_accuracy" not in summary
    assert all(reason in printed for reason in summary["auto"])
    assert len(json.loads((tmp_path / "a/audit.json").read_text())["per_class"]) == 2


def test_clean_and_test_labels_decide_nothing(blobs, tmp_path, monkeypatch):
    settings = {**blobs, "loss": "auto", "epochs": 6}
    first = train(settings, tmp_path / "a")
    given = classification.build(config.resolve(settings), sources.load)[0].given

    def scrambled(*args, **kwargs):
        dataset = sources.load(*args, **kwargs)
        train, test = (
            dataclasses.replace(split, labels=np.roll(split.labels, 1))
            for split in (dataset.train, dataset.tests["test"])
        )
        return dataclasses.replace(dataset, train=train, tests={"test": test})

    real = classification.apply_noise
    monkeypatch.setattr(
        classification, "apply_noise", lambda *args: dataclasses.replace(real(*args), labels=given)
    )
    second = train(settings, tmp_path / "b", load=scrambled)
    assert second["test_accuracy"] < 0.6 < 0.9 < first["test_accuracy"]
    assert second["noise_rate"] != first["noise_rate"]
    assert second["auto"] == first["auto"] and second["train_loss"] == first["train_loss"]
    assert issues(tmp_path / "a") == issues(tmp_path / "b")
    surveys = [RunFolder(path).metrics() for path in (tmp_path / "a/auto").glob("?-?")]
    assert sum(map(len, surveys)) * 2 / 3 + first["epoch"] <= 2.5 * settings["epochs"]


def test_a_final_model_keeps_the_length_that_it_began_with(blobs, tmp_path):
    settings = {**blobs, "loss": "auto", "epochs": 16}
    short = train(settings, tmp_path)["epoch"]
    assert short < 16  # These classes are learnt at once.

    (tmp_path / "summary.json").unlink()
    assert train(settings, tmp_path)["epoch"] == short

    # Release 0.1.0 saved no length, and scaled the surveys' mean best epoch.
    (tmp_path / "summary.json").unlink()
    (tmp_path / "auto/final.json").unlink()
    surveys = [RunFolder(path).metrics() for path in (tmp_path / "auto").glob("2-?")]
    best = [max(lines, key=lambda line: line["validation_score"])["epoch"] for lines in surveys]
    assert train(settings, tmp_path)["epoch"] == round(16 * np.mean(best) / 6) > short


def test_too_few_examples_are_refused(tmp_path):
    with pytest.raises(UserError, match="needs 10"):
        train(custom(tmp_path, np.eye(6), np.arange(6) % 2), tmp_path / "a")
    assert not (tmp_path / "a").exists()


@pytest.mark.slow
@pytest.mark.parametrize("shares", [[1] * 100, [50, 50, 50, 3, 3]], ids=["hundred", "rare"])
def test_many_and_rare_classes_are_all_learnt(shares, tmp_path):
    inputs, true, labels = clusters(shares, 6000, 0.2)
    tests = np.concatenate([np.flatnonzero(true[:2000] == k)[:10] for k in range(len(shares))])
    settings = custom(
        tmp_path, inputs[2000:], labels[2000:], x_test=inputs[tests], y_test=true[tests]
    )
    summary = train(settings, tmp_path / "a")
    assert summary["test_accuracy"] > 0.9
    assert summary["estimated_noise_rate"] == pytest.approx(0.2, abs=0.04)
