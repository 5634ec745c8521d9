import json
import sys

import matplotlib
import numpy as np
import pytest

from jaxnoise import reports
from jaxnoise.reports.__main__ import main
from jaxnoise.train import train

MARKUP = '"><script>alert(1)</script>'
NAMES = ["<b>&amp;", "$5 to $_9^", "_other", "猫", "a\0\nb", "long " * 200 + "17"]

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:matplotlib", "error::UserWarning:jaxnoise.reports", "error::RuntimeWarning"
)


def test_training_writes_a_whole_page_that_needs_nothing_else(blobs, tmp_path, read):
    summary = train({**blobs, "report": True}, tmp_path)
    page = read((tmp_path / "report.html").read_text())
    for key in ("test_accuracy", "noise_rate", "memorized"):
        assert f"{summary[key]:.2%}" in page.text
    assert f"Noise tolerance is guaranteed. {summary['guarantee']}" in page.text
    assert "Test accuracy" in page.chart("Accuracy by epoch")
    assert "Wrong labels memorized" in page.chart("Memorization")
    assert "True class" in page.chart("each true class")
    assert "Cross-entropy" in page.chart("slope")
    assert {"PCA", "t-SNE"} <= set(page.chart("features"))
    assert not page.tags & {"link", "iframe"}
    assert {a for a in page.addresses if not a.startswith("data:")} <= {
        "label_issues.csv",
        "#review",
    }
    assert "Accuracy by class Against the labels of the split test" in page.text
    audit = json.loads((tmp_path / "audit.json").read_text())
    hits = sum(row["count"] * row["accuracy"] for row in audit["per_class"])
    assert hits == pytest.approx(51 * summary["test_accuracy"])


def test_the_headline_is_the_chosen_epoch_and_the_best_test_epoch_is_labelled(make_run, read):
    history = [
        {"validation_accuracy": 0.6, "test_accuracy": 0.7},
        {"validation_accuracy": 0.5, "test_accuracy": 0.9},
    ]
    summary = {**history[0], "epoch": 1, "selected_on": "validation", "noise_rate": 0.0}
    summary["validation_score"] = -0.55
    page = read(reports.run_page(make_run(history), summary))
    assert "Test accuracy 70.00% Accuracy on held-out given labels 60.00% At epoch 1," in page.text
    assert "validation_score -0.55 " in page.text
    assert "90.00% in epoch 2. That epoch is picked on test data" in page.text
    assert "Wrong training labels" not in page.text  # None were added; there may still be some.


def test_a_run_with_one_epoch_of_metrics_and_nothing_else(make_run, read):
    line = {"train_loss": 2.5, "test_exact_match": 0.25}
    page = read(reports.run_page(make_run([line]), {**line, "epoch": 1, "selected_on": "last"}))
    assert list(page.charts) == ["Loss by epoch"]
    assert "Test exact match 25.00%" in page.text
    assert not any(section in page.text for section in ("Features", "Label audit", "tolerance"))


def test_a_language_run_tells_tokens_from_generated_responses(make_run, read):
    line = {"validation_accuracy": 0.9}
    summary = {**line, "held_out_accuracy": 0.25, "epoch": 1, "selected_on": "last"}
    page = read(reports.run_page(make_run([line], {"task": "language"}), summary))
    tokens = "Accuracy on held-out responses"
    assert f"Held-out responses generated exactly 25.00% {tokens} 90.00%" in page.text
    assert tokens in page.chart("Accuracy by epoch")


def test_names_stay_text_in_charts_whatever_matplotlib_is_set_to(make_run, read):
    folder = make_run(
        class_names=NAMES,
        noise_counts=np.diag([5, 5, 5, 5, 5, 0]),
        features=np.eye(6),
        feature_labels=np.arange(6),
    )
    with matplotlib.rc_context({"text.usetex": True}):
        page = read(reports.run_page(folder, {}))
    for texts in page.chart("features"), page.chart("each true class"):
        assert {*NAMES[:4], "a� b"} <= set(texts)
        assert any(text.startswith("long") and text.endswith(" 17") for text in texts)
        assert max(map(len, texts)) < 30


def test_the_audit_and_the_settings_stay_text(make_run, read):
    labels = {"given": "<i>cat", "suggested": "<i>dog"}
    audit = {
        "flagged": 1200,
        "size": 5000,
        "estimated_noise_rate": 0.231,
        "suspects": [],
        "confused": [{**labels, "count": 41}],
        "per_class": [
            {"name": "<i>cat", "count": 8, "accuracy": 0.75},
            {"name": "rare", "count": 0, "accuracy": None},
        ],
    }
    folder = make_run(settings={"name": MARKUP, "data.source": "\udcff.csv"}, audit=audit)
    page = read(reports.run_page(folder, {"auto": ["Chose <i>this."]}))
    assert not page.tags & {"script", "i"}
    for text in (
        "of 5,000 1,200",
        "23.1%",
        "Against the given labels of examples that the predicting model had not seen",
        "<i>cat <i>dog 41",
        "<i>cat 8 75.0% rare 0 none held out",
        "Chose <i>this.",
    ):
        assert text in page.text


@pytest.mark.parametrize(
    ("features", "labels", "maps"),
    [
        (np.eye(3), [0, 0, 0], {"PCA"}),
        (np.arange(12.0)[:, None], [0, 1] * 6, {"PCA", "t-SNE"}),
        (np.ones((12, 4)), [0, 1] * 6, set()),
        (np.full((12, 4), np.nan), [0, 1] * 6, set()),
        (np.ones((1, 4)), [0], set()),
        (np.ones((0, 4)), [], set()),
    ],
    ids=["three of one class", "one wide", "constant", "not finite", "one example", "none"],
)
def test_degenerate_features(make_run, read, features, labels, maps):
    page = read(reports.run_page(make_run(features=features, feature_labels=labels), {}))
    assert {"PCA", "t-SNE"} & {text for texts in page.charts.values() for text in texts} == maps


def test_many_classes_are_numbered_and_not_named(make_run, read):
    folder = make_run(
        class_names=[f"class {k}" for k in range(100)],
        noise_counts=1 + 200 * np.eye(100, dtype=int),
        features=np.eye(100),
        feature_labels=np.arange(100),
    )
    page = read(reports.run_page(folder, {}, ["pca"]))
    assert "True class (number)" in page.chart("each true class")
    assert page.chart("features") == ["PCA"]


def test_redrawing_an_unfinished_run_imports_nothing_that_it_names(
    make_run, read, tmp_path, monkeypatch
):
    (tmp_path / "their_lab.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    settings = dict.fromkeys(("loss", "noise", "model.name", "data.source"), "their_lab.thing()")
    folder = make_run([{"test_accuracy": 0.5}], settings)
    main([str(folder.path)])
    page = read((folder.path / "report.html").read_text())
    assert "This run has not finished. Test accuracy 50.00%" in page.text
    assert "their_lab.thing()" in page.text
    assert "their_lab" not in sys.modules


def test_redrawing_refuses_other_folders_and_pickles(make_run, tmp_path):
    with pytest.raises(SystemExit, match="Give the folder of one run"):
        main([str(tmp_path)])
    folder = make_run()
    folder.write("report.html", "kept")
    np.savez(str(folder.path / "evidence.npz"), features=np.array([{}], object))
    with pytest.raises(SystemExit, match="damaged"):
        main([str(folder.path)])
    assert (folder.path / "report.html").read_text() == "kept"
