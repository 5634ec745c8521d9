"""What a person gains by checking labels, on sets whose wrong labels are real.

It takes each table in the folder TABLES that has a column `true_label`, as `audit` does, and each
.npz file in the folder PREDICTIONS, with a model's held-out `log_p` and the `given` and `true`
labels. The true labels play the person. Predictions are kept under runs/review, so it resumes.
"""

import contextlib
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

from benchmarks import timing
from benchmarks.audit import FILTERS, Case, rival_inputs, tables
from jaxnoise import audit, config
from jaxnoise.train import train

HOME = Path("runs/review")
REVIEWED, SAMPLED = 200, 150
ORDERS = "self_confidence", "normalized_margin", "confidence_weighted_entropy"

type Predictions = dict[str, np.ndarray]  # `given`, `true`, our `p`, and each `rival_NAME`'s.


def predictions_of(case: Case) -> Predictions:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        case.train.to_csv("train.csv", index=False)
        settings = {"data.source": "train.csv", "report": False}
        with contextlib.redirect_stdout(sys.stderr):
            train(config.resolve(config.load("custom"), settings), "run")
        names = json.loads(Path("run/model.json").read_bytes())["class_names"]
        p = np.load("run/predictions.npz")["probabilities"]
    given, true = (np.array(list(map(names.index, each))) for each in (case.train.label, case.true))
    found = {"given": given, "true": true, "p": p}
    for name, (model, inputs, _) in rival_inputs(case).items():
        # On a busy machine, OpenMP's threads wait for each other for minutes.
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            found[f"rival_{name}"] = cross_val_predict(model, inputs, given, method="predict_proba")
    return found


def sets(prefixes: tuple[str, ...]) -> Iterator[tuple[str, Predictions]]:
    HOME.mkdir(parents=True, exist_ok=True)
    for name, training, test in tables():
        if "true_label" in training and name.startswith(prefixes):
            true, file = training.pop("true_label").to_numpy(str), HOME / f"{name}.npz"
            if not file.exists():
                np.savez(file, allow_pickle=False, **predictions_of(Case(training, test, true)))
            yield name, dict(np.load(file))
    if folder := os.environ.get("PREDICTIONS"):
        for file in sorted(Path(folder).glob("predictions*.npz")):
            if not file.stem.startswith(prefixes):
                continue
            saved = np.load(file)
            labels = {key: saved[key].astype(int) for key in ("given", "true")}
            yield file.stem, labels | {"p": np.exp(saved["log_p"].astype(np.float32))}


def mended_by_cleanlab(given: np.ndarray, wrong: np.ndarray, p: np.ndarray) -> list[int]:
    """For each of its scores: alone, and after the rows that each of its filters flags."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    p = p.astype(float) / p.sum(axis=1, keepdims=True, dtype=float)
    flags = [find_label_issues(given, p, filter_by=name, n_jobs=1) for name in FILTERS]
    qualities = [get_label_quality_scores(given, p, method=name) for name in ORDERS]
    return [
        int(wrong[np.lexsort((quality, ~flagged))[:REVIEWED]].sum())
        for quality in qualities
        for flagged in (np.ones(len(given), bool), *flags)
    ]


def mended(found: Predictions, issues: audit.Issues) -> list[object]:
    given, wrong = found["given"], found["given"] != found["true"]
    rivals = [p for name, p in found.items() if name.startswith("rival_")] or [found["p"]]
    own = [mended_by_cleanlab(given, wrong, p) for p in rivals]
    ours = wrong[np.argsort(-issues.score, kind="stable")[:REVIEWED]].sum()
    default = max(counts[1] for counts in own)
    return [ours, default, np.max(own), max(mended_by_cleanlab(given, wrong, found["p"]))]


def choices(found: Predictions, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Ways to pick the rows to check. The suspects are another model's, if there is one."""
    given, wrong = found["given"], found["given"] != found["true"]
    other = next((p for name, p in found.items() if name.startswith("rival_")), found["p"])
    log_p = np.log(other[np.arange(len(given)), given] + 1e-12)
    suspects = np.argsort(log_p + 0.3 * rng.normal(size=len(given)))[:REVIEWED]
    sample = rng.choice(len(given), SAMPLED, replace=False)
    commonest = np.flatnonzero(given == np.bincount(given).argmax())
    return {
        "random": sample,
        "both": np.union1d(sample, suspects),
        "random and 20 suspects": np.union1d(sample, suspects[:20]),
        "suspects": suspects,
        "changed only": sample[wrong[sample]],
        "one class": rng.permutation(commonest)[:SAMPLED],
    }


def simulate(found: Predictions, issues: audit.Issues, draws: int) -> tuple[dict, list[str]]:
    """Returns coverage and width for each choice of rows, and what calibration gains."""
    given, wrong = found["given"], found["given"] != found["true"]
    rng, ranges, errors = np.random.default_rng(0), {}, {}
    for _ in range(draws):
        for name, rows in choices(found, rng).items():
            verified = np.full(len(given), audit.UNCHECKED)
            verified[rows] = found["true"][rows]
            after = audit.with_verified(issues, given, verified)
            ranges.setdefault(name, []).append(after.noise_range)
            scores = np.stack([issues.score, after.score])
            errors.setdefault(name, []).append(((scores - wrong) ** 2)[:, ~after.verified].mean(1))
    cells = {}
    for name, each in ranges.items():
        low, high = 100 * np.array(each).T
        held = np.mean((low <= 100 * wrong.mean()) & (100 * wrong.mean() <= high))
        cells[name] = f"{low.mean():.1f} to {high.mean():.1f} ({held:.0%})"
    brier = [np.mean(errors[name], axis=0) for name in ("random", "suspects")]
    return cells, [f"{before:.3f} → {after:.3f}" for before, after in brier]


def main(names: Sequence[str] = ()) -> None:
    """`review:NAME` keeps to the sets whose names begin so. DRAWS is 100 by default."""
    orders, ranges, calibration, cells = [], [], [], {}
    for name, found in sets(tuple(names) or ("",)):
        issues = audit.find_issues(found["given"], found["p"], cautious=True)
        orders.append([name, *mended(found, issues)])
        cells, brier = simulate(found, issues, int(os.environ.get("DRAWS", "100")))
        rate, (low, high) = np.mean(found["given"] != found["true"]), issues.noise_range
        alone = f"{100 * low:.1f} to {100 * high:.1f}"
        ranges.append([name, f"{100 * rate:.1f}", alone, *cells.values()])
        calibration.append([name, *brier])
    if not orders:
        print("Name sets with real noise in TABLES or PREDICTIONS.")
        return
    rivals = "cleanlab's default", "cleanlab's best", "Its best on our model"
    print(timing.table(["Mended", "Ours", *rivals], orders), end="\n\n")
    print(timing.table(["Range (holds the truth)", "Truth", "none", *cells], ranges), end="\n\n")
    print(timing.table(["Brier score of unchecked rows", "random", "suspects"], calibration))
