"""The default command beside what a user would run instead: scikit-learn, alone and with cleanlab.

It scores the tables in the folder TABLES, each NAME/train.csv.gz and NAME/test.csv.gz
with a column `label`. Without TABLES it uses four that come with scikit-learn. A training table
with a column `true_label` has real noise. Any other is taken as clean, and also gets two made-up
noises, drawn from SEED. A lead is our figure minus that of the best rival, which is picked for each
case and measure in hindsight. Results are kept under runs/audit, so it resumes.
"""

import contextlib
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from sklearn import compose, datasets, ensemble, impute, linear_model, metrics, preprocessing
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline

import jaxnoise as jn
from benchmarks import timing
from jaxnoise import config
from jaxnoise.models import encoders
from jaxnoise.predict import predict
from jaxnoise.train import train

HOME = Path("runs/audit")
FILTERS = "prune_by_noise_rate", "predicted_neq_given"
MEASURES = "accuracy", "balanced accuracy", "average precision", "F1"


class Case(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame
    true: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        return self.train.label.to_numpy(str) != self.true


def tables() -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    if folder := os.environ.get("TABLES"):
        for file in sorted(Path(folder).glob("*/train.csv.gz")):
            kinds = {"label": str, "true_label": str}
            parts = (pd.read_csv(f, dtype=kinds) for f in (file, file.with_name("test.csv.gz")))
            yield file.parent.name, *parts
        return
    for name in ("breast_cancer", "digits", "iris", "wine"):
        inputs, labels = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
        frame = inputs.assign(label=labels.astype(str))
        yield name, *train_test_split(frame, test_size=0.4, stratify=labels, random_state=0)


def cases(seed: int) -> Iterator[tuple[str, Case]]:
    for name, training, test in tables():
        if "true_label" in training:
            true = training.pop("true_label").to_numpy(str)
            yield f"{name}-real", Case(training, test, true)
            continue
        true = training.label.to_numpy(str)
        names, ids = np.unique(true, return_inverse=True)
        size = len(names)
        one_way = np.eye(size)
        one_way[::2] = 0.7 * one_way[::2] + 0.3 * np.roll(one_way, 1, axis=1)[::2]
        noises = {
            "clean": np.eye(size),
            "symmetric": jn.noise.symmetric(size, 0.2),
            "one-way": one_way,
        }
        for kind, matrix in noises.items():
            given = names[np.asarray(jn.noise.corrupt(jax.random.key(seed), ids, matrix))]
            yield f"{name}-{kind}", Case(training.assign(label=given), test, true)


def scores(case: Case, predicted: Any, flagged: Any = None, suspicion: Any = None) -> dict:
    found = {
        "accuracy": metrics.accuracy_score(case.test.label, predicted),
        "balanced accuracy": metrics.balanced_accuracy_score(case.test.label, predicted),
    }
    if flagged is not None and case.wrong.any():
        found["average precision"] = metrics.average_precision_score(case.wrong, suspicion)
        found["F1"] = metrics.f1_score(case.wrong, flagged)
    return found


def ours(case: Case) -> dict:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        case.train.to_csv("train.csv", index=False)
        case.test.to_csv("test.csv", index=False)
        settings = {"data.source": "train.csv", "report": False}
        with contextlib.redirect_stdout(sys.stderr):
            summary = train(config.resolve(config.load("custom"), settings), "run")
        predictions = predict("run", "test.csv")
        issues = pd.read_csv("run/label_issues.csv").sort_values("row")
    low, high = summary["estimated_noise_range"]
    confidence = np.take_along_axis(predictions.probabilities, predictions.classes[:, None], 1)
    found = scores(case, predictions.labels, issues.flagged, issues.score)
    return found | {
        "changed": issues.safe.mean(),
        "in range": float(low <= case.wrong.mean() <= high),
        "width": high - low,
        "overconfidence": float(confidence.mean()) - found["accuracy"],
    }


def rival_inputs(case: Case) -> dict[str, tuple[Any, Any, Any]]:
    """Returns each rival's model, training inputs and test inputs."""
    frames = [part.drop(columns="label") for part in (case.train, case.test)]
    linear = linear_model.LogisticRegression(max_iter=300)
    if "text" in case.train:
        words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
        runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=3, sublinear_tf=True)
        ngrams = compose.make_column_transformer((words, "text"), (runs, "text")).fit(frames[0])
        encoder = encoders.text_encoder()  # The same one that jaxnoise uses.
        return {
            "n-grams": (linear, *map(ngrams.transform, frames)),
            "embeddings": (linear, *(encoder(frame.text.tolist()) for frame in frames)),
        }
    numbers = make_pipeline(impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    is_number = compose.make_column_selector(dtype_include="number")
    encode = compose.make_column_transformer((numbers, is_number), remainder=one_hot).fit(frames[0])
    inputs = [encode.transform(frame) for frame in frames]
    trees = ensemble.HistGradientBoostingClassifier(random_state=0)
    return {"linear": (linear, *inputs), "trees": (trees, *inputs)}


def best_rival(case: Case) -> dict:
    """Each model alone, and trained again without what each of cleanlab's filters flags."""
    from cleanlab.filter import find_label_issues

    names, labels = np.unique(case.train.label.to_numpy(str), return_inverse=True)
    results = []
    for model, inputs, test_inputs in rival_inputs(case).values():
        results.append(scores(case, names[model.fit(inputs, labels).predict(test_inputs)]))
        held_out = cross_val_predict(model, inputs, labels, method="predict_proba")
        suspicion = 1 - held_out[np.arange(len(labels)), labels]
        for name in FILTERS:
            flagged = find_label_issues(labels, held_out, filter_by=name, n_jobs=1)
            predicted = names[model.fit(inputs[~flagged], labels[~flagged]).predict(test_inputs)]
            results.append(
                scores(case, predicted, flagged, suspicion) | {"changed": flagged.mean()}
            )
    table = pd.DataFrame(results)
    return table.max().to_dict() | {"changed": table.changed.min()}


def remembered(file: Path, measure: Any, case: Case) -> dict:
    if not file.exists():
        with warnings.catch_warnings(action="ignore"):
            result = measure(case)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def summarize(mine: pd.DataFrame, rivals: pd.DataFrame) -> str:
    lines = []
    for kind in ("clean", "symmetric", "one-way", "real", ""):
        if len(rows := mine.index[mine.index.str.endswith(kind)]):
            leads = (mine.loc[rows] - rivals.loc[rows])[list(MEASURES)].mean()
            cells = ["" if np.isnan(lead) else f"{lead:+.1f}" for lead in leads]
            lines.append([kind or "all", len(rows), *cells])
    clean, lead = mine.index.str.endswith("clean"), mine.accuracy - rivals.accuracy
    facts = (
        f"Worst lead in accuracy: {lead.min():+.1f} ({lead.idxmin()}). Labels changed on clean "
        f"tables: {mine.changed[clean].mean():.1f}%, against {rivals.changed[clean].mean():.1f}%. "
        f"The range holds the true rate in {mine['in range'].mean():.0f}% of cases, and is "
        f"{mine.width.mean():.0f} points wide. Mean confidence is "
        f"{mine.overconfidence.abs().mean():.1f} points from the accuracy "
        f"({mine.overconfidence.min():+.1f} to {mine.overconfidence.max():+.1f})."
    )
    return f"{timing.table(['Noise', 'Cases', *MEASURES], lines)}\n\n{facts}"


def main(names: Sequence[str] = ()) -> None:
    """`audit:NAME` keeps to the tables whose names begin so."""
    seed = int(os.environ.get("SEED", "0"))
    results: dict[str, dict] = {"ours": {}, "rivals": {}}
    for name, case in cases(seed):
        if name.startswith(tuple(names) or ""):
            for side, measure in (("ours", ours), ("rivals", best_rival)):
                file = HOME / f"{name}-{seed}-{side}.json"
                results[side][name] = remembered(file, measure, case)
    print(summarize(*(100 * pd.DataFrame(side).T for side in results.values())))
