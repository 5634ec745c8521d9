"""RobustClassifier on the data that people have, and against the command."""

import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jaxnoise import config
from jaxnoise.errors import Interrupted, StaleRun, UserError
from jaxnoise.estimator import RobustClassifier
from jaxnoise.predict import predict
from jaxnoise.train import train
from jaxnoise.training.signals import Action, Signals

QUICK = {"epochs": 2, "model.name": "mlp(widths=())", "optimizer.learning_rate": 0.05}
SIZE = 120
TRUE = np.arange(SIZE) % 3
WRONG, UNLABELLED = [10, 20, 30, 50, 70, 90], [4, 5]
# The trainer sorts these without regard to case, and NumPy with it.
TEAMS = np.array(["billing", "Delivery", "login"])


def classifier(**parameters):
    return RobustClassifier(**{"text_model": "none", "settings": QUICK, **parameters})


def given(classes=TEAMS):
    labels = np.array(classes, object)[(TRUE + np.isin(np.arange(SIZE), WRONG)) % 3]
    labels[UNLABELLED] = None
    return labels


def measurements():
    return 8 * np.eye(3)[TRUE] + np.random.default_rng(0).normal(size=(SIZE, 3))


def tickets():
    numbers, rows = measurements(), np.arange(SIZE)
    frame = pd.DataFrame(
        {
            "age": numbers[:, 0],
            "size": numbers[:, 1].astype(np.float32),
            "replies": pd.array([None if row % 11 == 0 else row % 5 for row in rows], "Int64"),
            "plan": pd.Categorical(np.array(["free", "paid", None, "free"])[rows % 4]),
            "opened": pd.date_range("2024-01-01", periods=SIZE),
            "message": [f"please see to matter {row % 7} of mine" for row in rows],
        }
    )
    return frame.set_axis([f"T{row}" for row in rows[::-1]])


@pytest.fixture(scope="module")
def model():
    return classifier().fit(tickets(), pd.Series(given(), tickets().index, "category"))


def settings_for(source):
    data = {"data.source": source, "data.text_model": "none", "report": False}
    return config.resolve(config.load("custom"), QUICK, data)


def assert_same_issues(model, folder):
    saved = pd.read_csv(folder / "label_issues.csv").sort_values("row")
    issues = pd.DataFrame(model.label_issues_).dropna(subset="score")
    assert issues.columns.tolist() == saved.columns.tolist()
    for name in saved.columns.drop("score"):
        assert issues[name].tolist() == saved[name].tolist()
    np.testing.assert_allclose(issues.score, saved.score, atol=1e-9)


def test_the_command_gives_the_same_for_the_frames_csv_file(model, tmp_path):
    tickets().assign(label=given()).to_csv(tmp_path / "t.csv", index_label="id")
    summary = train(settings_for(tmp_path / "t.csv"), tmp_path / "run")
    assert_same_issues(model, tmp_path / "run")
    assert model.summary_.items() <= summary.items()

    from_file = predict(tmp_path / "run", tmp_path / "t.csv")
    assert model.predict(tickets()).tolist() == from_file.labels
    columns = [from_file.class_names.index(name) for name in model.classes_]
    assert columns == [1, 0, 2]
    expected = from_file.probabilities[:, columns]
    np.testing.assert_allclose(model.predict_proba(tickets()), expected, atol=1e-6)

    from_frame = predict(tmp_path / "run", tickets())
    assert from_frame.ids.tolist() == from_file.ids.tolist() == tickets().index.tolist()
    np.testing.assert_array_equal(from_frame.probabilities, from_file.probabilities)


@pytest.mark.slow
def test_a_run_on_a_frame_resumes_with_that_frame_alone(model, tmp_path, monkeypatch, capsys):
    frame, folder = tickets().assign(label=given()), tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Signals, "poll", lambda _: Action.STOP)
        train(settings_for(frame), folder)
    with pytest.raises(StaleRun, match="the contents of its data"):
        train(settings_for(frame.assign(age=frame.age + 1)), folder)
    train(settings_for(frame.copy()), folder)
    assert "Resuming at step 2." in capsys.readouterr().out
    assert_same_issues(model, folder)
    assert "matter" not in (folder / "config.json").read_text()


def test_the_issues_line_up_with_the_frame_and_keep_the_labels_type(model):
    issues = model.label_issues_
    assert issues.index.equals(tickets().index)
    assert issues.given_label.dtype == issues.suggested_label.dtype == "category"
    assert np.flatnonzero(issues.flagged).tolist() == WRONG
    assert issues.suggested_label.iloc[WRONG].tolist() == TEAMS[TRUE[WRONG]].tolist()
    assert (
        issues.iloc[UNLABELLED][["given_label", "suggested_label", "score"]].isna().all(axis=None)
    )
    assert "  left out, being dates: opened" in model.notes_
    assert "  To use a column that was left out, name it in keep_columns." in model.notes_


def test_columns_are_found_by_name_or_else_by_position(model):
    frame, expected = tickets(), model.predict_proba(tickets())
    shuffled = frame.iloc[:, ::-1].drop(columns="opened").assign(extra=1)
    for same in shuffled, pl.from_pandas(shuffled), frame.to_numpy():
        np.testing.assert_allclose(model.predict_proba(same), expected, atol=1e-6)
    with pytest.raises(UserError, match="X has no column 'age'"):
        model.predict(frame.drop(columns="age"))
    with pytest.raises(UserError, match="X has 5 features"):
        model.predict(frame.to_numpy()[:, 1:])


def test_the_score_skips_rows_without_a_label(model):
    right = model.predict(tickets()) == given()
    assert model.score(tickets(), given()) == right.sum() / (SIZE - len(UNLABELLED)) > 0.9


def test_a_pickle_predicts_the_same_and_holds_no_rows(model):
    content = pickle.dumps(model)
    assert b"please see to matter" not in content
    np.testing.assert_array_equal(
        pickle.loads(content).predict_proba(tickets()), model.predict_proba(tickets())
    )


def test_polars_in_gives_polars_out_and_a_fit_leaves_no_trace(model, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", None)
    monkeypatch.setattr("tempfile.mkdtemp", None)
    frame, labels = pl.from_pandas(tickets()), pl.Series(given([10, 20, 30]).tolist())
    again = clone(model).fit(frame, labels)
    assert again.classes_.tolist() == [10, 20, 30] and again.predict(frame).dtype == np.int64
    assert again.label_issues_["given_label"].equals(labels)
    assert again.label_issues_["score"].null_count() == len(UNLABELLED)
    np.testing.assert_array_equal(again.label_issues_["score"], model.label_issues_.score)
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_checked_labels_in_any_form_are_trusted_and_reach_the_page(model, tmp_path):
    checked = pd.Series(None, tickets().index, object)
    checked.iloc[[10, 20, 21]] = TEAMS[TRUE[10]], given()[20], TEAMS[TRUE[21]]
    decisions = checked.dropna().to_frame("label")
    decisions.to_csv(tmp_path / "decisions.csv", index_label="id")

    page = tmp_path / "pages" / "review.html"
    first = clone(model).fit(tickets(), given(), verified=tmp_path / "decisions.csv", report=page)
    issues = first.label_issues_
    assert np.flatnonzero(issues.verified).tolist() == [10, 20, 21]
    assert issues.safe.iloc[10] and issues.suggested_label.iloc[10] == TEAMS[TRUE[10]]
    assert not issues.flagged.iloc[20]
    assert '"id": "T89"' in page.read_text() and "model.fit(X, y" in page.read_text()
    for same in decisions, checked:
        again = clone(model).fit(tickets(), given(), verified=same)
        pd.testing.assert_frame_equal(again.label_issues_, issues)

    settings = settings_for(tickets().assign(label=given()))
    settings.data.verified = decisions
    train(settings, tmp_path / "run")
    assert_same_issues(first, tmp_path / "run")
    settings.data.verified = decisions[:2]
    with pytest.raises(StaleRun, match="its checked labels"):
        train(settings, tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"verified": ["login"]}, "but verified has 1"),
        ({"verified": TEAMS[TRUE]}, "row 4, which has no given label"),
        ({"verified": given(["a", "b", "c"])}, "the label 'a', but the classes are"),
        ({"verified": pd.Series(given(), tickets().index).sort_values()}, "another order"),
        ({"verified": pd.Series({"T3": "login"})}, r"verified.reindex\(X.index\)"),
        ({"verified": pd.DataFrame({"label": ["login"]}, [7])}, "`id` and `label` as columns"),
        ({"report": "tickets.csv"}, "an .html file"),
    ],
)
def test_bad_arguments_of_fit_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        classifier().fit(tickets(), given(), **arguments)


def test_names_may_be_numbers_or_repeat_and_labels_may_be_ignored(model, capsys):
    frame = tickets().set_axis([0, "a", "a", "label", "z", 5], axis=1).assign(secret=TRUE)
    labels = pd.array(given([1, 2, 3]), "Int64").fillna(-1)
    changes = {"ignore_columns": ["secret"], "ignore_labels": [-1], "verbose": True}
    again = clone(model).set_params(**changes).fit(frame, labels)
    assert again.feature_names_in_.tolist() == ["0", "a", "a.1", "label", "z", "5", "secret"]
    assert again.classes_.tolist() == [1, 2, 3]
    assert again.label_issues_.given_label.tolist() == labels.tolist()
    assert np.flatnonzero(again.label_issues_.flagged).tolist() == WRONG
    assert "ignored: secret" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("parameters", "labels", "message"),
    [
        ({}, given()[1:], "X has 120 rows, but y has 119"),
        ({}, [None] * SIZE, "y has no labels"),
        ({}, measurements()[:, 0], "y is continuous"),
        ({}, np.arange(SIZE), "like an id(.|\n)*Give classes as y"),
        ({}, given(["a", 1, 2]), "mixes text with other labels"),
        ({"id_column": "ticket"}, given(), 'no column .ticket(.|\n)* id_column="NAME"'),
        ({"settings": {"loss": "mae()"}}, given(), "has no use for loss"),
    ],
)
def test_bad_input_is_refused_and_leaves_it_unfitted(parameters, labels, message):
    model = classifier(**parameters)
    with pytest.raises(UserError, match=message):
        model.fit(tickets(), labels)
    assert vars(model) == model.get_params()


@pytest.mark.slow
def test_a_list_of_texts():
    words = np.array(["invoice", "parcel", "password"])[TRUE]
    texts = [f"about my {word} number {row}" for row, word in enumerate(words)]
    model = classifier().fit(texts, [label or np.nan for label in given()])
    assert np.flatnonzero(model.label_issues_.flagged).tolist() == WRONG
    assert model.predict(["parcel", "an invoice"]).tolist() == ["Delivery", "billing"]


@pytest.mark.slow
def test_pictures_in_an_array_or_by_their_paths(tmp_path):
    pixels = np.random.default_rng(0).integers(50, size=(SIZE, 4, 4, 3), dtype=np.uint8)
    pixels[np.arange(SIZE), :, :, TRUE] += 200
    paths = [str(tmp_path / f"{row}.png") for row in range(SIZE)]
    for path, picture in zip(paths, pixels, strict=True):
        Image.fromarray(picture).save(path)
    for inputs in pixels, paths:
        model = classifier().fit(inputs, given())
        assert np.flatnonzero(model.label_issues_.flagged).tolist() == WRONG
        assert model.predict(inputs[:3]).tolist() == TEAMS.tolist()


@pytest.mark.slow
def test_a_search_over_a_pipeline_with_gaps_in_the_features():
    features = measurements()
    features[::7, 0] = np.nan
    pipeline, folds = make_pipeline(StandardScaler(), classifier()), KFold(2)
    grid = {"robustclassifier__random_state": [0, 1]}
    search = GridSearchCV(pipeline, grid, cv=folds, refit=False).fit(features, TRUE)
    scores = cross_val_score(pipeline, features, TRUE, cv=folds, error_score="raise")
    assert search.cv_results_["mean_test_score"][0] == scores.mean() > 0.95


_BYSTANDER = """
import logging, os, sys
import jax, numpy as np

class NotInstalled:
    def find_spec(name, *_):
        if name in ("pandas", "polars"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NotInstalled)

def state():
    return dict(jax.config.values), list(logging.root.handlers), np.random.get_state()[1].tolist()

jax.config.update("jax_enable_x64", True)
before = state()
from jaxnoise.estimator import RobustClassifier

environment = dict(os.environ)
labels = np.arange(30) % 2
model = RobustClassifier(settings={"epochs": 1, "model.name": "mlp(widths=())"})
assert model.fit(labels[:, None], labels).score(labels[:, None], labels) == 1
assert state() == before and os.environ == environment
"""


@pytest.mark.slow
def test_it_changes_nothing_in_the_process_and_needs_no_frame_library():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", _BYSTANDER], capture_output=True, cwd=root)
    assert done.stderr.decode() == done.stdout.decode() == "" and not done.returncode
