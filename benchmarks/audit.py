"""`loss='auto'` against cleanlab, on the same network, optimizer and noisy labels.

cleanlab predicts each example by 5-fold cross-validation, drops what it flags, and trains again.
It gets whichever epoch count gives it the best test accuracy, and separately the best F1, on the
first seed: an advantage that `auto` has not. Results are kept under runs/audit, so it resumes.

CIFAR10N may name a local CIFAR-10_human.pt. NOISY_AG_NEWS names a folder with noisy_10k.jsonl.gz
and test.jsonl.gz; without it that case is left out. SEEDS is 3 by default.
"""

import csv
import dataclasses
import functools
import json
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from scipy.special import softmax

from benchmarks import timing
from benchmarks.audit_data import cifar10_features
from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.data import sources, tables
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification import build as classification
from jaxnoise.tasks.classification.task import Classification
from jaxnoise.train import train
from jaxnoise.training import loop
from jaxnoise.training.folder import RunFolder

HOME = Path("runs/audit")
# Each list reaches past cleanlab's best on both sides, but its F1 on the news still rises at 160.
CLEANLAB_EPOCHS = {
    "asymmetric": (1, 2, 3, 5, 10, 20, 40, 90),
    "cifar10n": (1, 2, 3, 5, 10),
    "fashion": (1, 2, 3, 5, 10),
    "news": (3, 5, 10, 20, 40, 80, 160),
}
load = functools.cache(sources.load)


def case_settings(name: str) -> dict[str, object]:
    if name == "cifar10n":
        path = os.environ.get("CIFAR10N", "")
        source = cifar10_features(HOME / "cifar10.npz")
        return {"data.source": str(source), "noise": f"human('worst', path={path!r})"}
    if name == "news":
        folder = Path(os.environ["NOISY_AG_NEWS"])
        return {
            "data.source": str(folder / "noisy_10k.jsonl.gz"),
            "data.test_source": str(folder / "test.jsonl.gz"),
            "data.label_column": "noisy_label",
            "data.test_label_column": "gold_label",
            "data.ignore_columns": "gold_label",
        }
    fashion = {"data.source": "fashion_mnist", "data.train_size": 10_000}
    return {
        "fashion": {**fashion, "noise": "symmetric(rate=0.6)"},
        "asymmetric": {"data.source": "digits", "noise": "asymmetric(rate=0.4)"},
        "clean": {"data.source": "digits"},
    }[name]


def wrong_labels(task: Classification, config: ConfigDict) -> np.ndarray:
    if config.data.label_column != "noisy_label":
        return task.given != task.dataset.train.labels
    columns = tables.read(config.data.source, ["noisy_label"]).columns
    return (columns["noisy_label"] != columns["gold_label"])[task.dataset.train.ids]


def scores(flagged: np.ndarray, wrong: np.ndarray, accuracy: float) -> dict[str, float]:
    f1 = 2 * np.sum(flagged & wrong) / max(flagged.sum() + wrong.sum(), 1)
    return {"accuracy": accuracy, "f1": f1, "flagged": flagged.mean(), "wrong": wrong.mean()}


def run_auto(task: Classification, config: ConfigDict, folder: Path) -> dict[str, float]:
    summary = train(config, folder, load=load)
    with (folder / "label_issues.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["flagged"] == "true"]
    flagged = np.isin(task.dataset.train.ids, [int(row.get("row", row["id"])) for row in rows])
    runs = [folder, *folder.glob("auto/?-?")]
    steps = sum(max(int(step.name) for step in run.glob("checkpoints/[0-9]*")) for run in runs)
    found = scores(flagged, wrong_labels(task, config), summary["test_accuracy"])
    return {**found, "steps": steps, "rate": summary["estimated_noise_rate"]}


def fit_plain(task: Classification, config: ConfigDict, rows: np.ndarray, seed: int):
    """Trains with cross-entropy, without testing after each epoch."""
    dataset = dataclasses.replace(task.dataset, tests={})
    part = dataclasses.replace(task, dataset=dataset, train_rows=rows, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        trained = loop.fit(
            part,
            settings.build_optimizer(config, part.size),
            RunFolder(folder),
            settings.loop_options(config),
        )
    return trained.model, len(trained.history) * -(-len(rows) // config.batch_size)


def test_accuracy(task: Classification, model: object) -> float:
    test = task.dataset.tests["test"]
    return float(np.mean(task.pipeline.predict(model, test.inputs) == test.labels))


def run_plain(task: Classification, config: ConfigDict, _: Path) -> dict[str, float]:
    model, steps = fit_plain(task, config, task.train_rows, task.seed)
    return {"accuracy": test_accuracy(task, model), "steps": steps}


def run_cleanlab(task: Classification, config: ConfigDict, _: Path) -> dict[str, float]:
    from cleanlab.filter import find_label_issues
    from sklearn.model_selection import StratifiedKFold

    probabilities, steps = np.zeros((task.size, task.dataset.num_classes)), 0
    folds = StratifiedKFold(5, shuffle=True, random_state=task.seed).split(task.given, task.given)
    for number, (seen, unseen) in enumerate(folds, 1):
        model, taken = fit_plain(task, config, seen, task.seed + number)
        logits = np.concatenate(list(task.pipeline.apply(model, task.dataset.train.inputs, unseen)))
        probabilities[unseen], steps = softmax(logits, axis=1), steps + taken
    flagged = find_label_issues(task.given, probabilities, n_jobs=1)
    model, taken = fit_plain(task, config, np.flatnonzero(~flagged), task.seed)
    found = scores(flagged, wrong_labels(task, config), test_accuracy(task, model))
    return {**found, "steps": steps + taken}


def measure(name: str, run: Callable, seed: int, epochs: int = 0) -> dict[str, float]:
    folder = HOME / f"{name}-{run.__name__.removeprefix('run_')}-{epochs}-{seed}"
    file = folder.with_suffix(".json")
    if not file.exists():
        loss = "auto" if run is run_auto else "cross_entropy()"
        changes = {"seed": seed, "epochs": epochs, "loss": loss, "report": False}
        config = configs.resolve(configs.load("custom"), case_settings(name), changes)
        HOME.mkdir(parents=True, exist_ok=True)
        log = folder.with_suffix(".log").open("w")
        with log, redirect_stdout(log), jax.set_mesh(mesh.create()):
            result = run(classification.build(config, load)[0], config, folder)
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def compare(name: str, seeds: range) -> list[list[str]]:
    sides = {"auto": (run_auto, 0)}
    if name == "clean":
        sides["cross-entropy"] = run_plain, 0
    else:
        counts = CLEANLAB_EPOCHS[name]
        first = {epochs: measure(name, run_cleanlab, 0, epochs) for epochs in counts}
        for key in ("accuracy", "f1"):
            best = max(counts, key=lambda epochs: first[epochs][key])
            sides[f"cleanlab, {best} epochs"] = run_cleanlab, best
    rows = []
    for side, (run, epochs) in sides.items():
        results = [measure(name, run, seed, epochs) for seed in seeds]
        cells = [
            mean_and_spread(results, key) for key in ("accuracy", "f1", "flagged", "rate", "wrong")
        ]
        rows.append([name, side, *cells, f"{statistics.mean(r['steps'] for r in results):,.0f}"])
    return rows


def mean_and_spread(results: list[dict[str, float]], key: str) -> str:
    values = [100 * result[key] for result in results if key in result]
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}" if values else ""


def main(cases: Sequence[str] = ("clean", "asymmetric", "news", "cifar10n", "fashion")) -> None:
    seeds = range(int(os.environ.get("SEEDS", "3")))
    cases = [name for name in cases if name != "news" or "NOISY_AG_NEWS" in os.environ]
    header = ["Case", "Method", "Accuracy", "F1", "Flagged", "Estimated wrong", "Wrong", "Steps"]
    print(timing.table(header, [row for name in cases for row in compare(name, seeds)]), flush=True)
