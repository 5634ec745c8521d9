"""The default command on images with known wrong labels.

CIFAR10N may name a local CIFAR-10_human.pt, and SEED is 0 by default. Runs are kept under
runs/audit, so it resumes.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from flax import nnx
from PIL import Image
from sklearn.metrics import f1_score

from benchmarks import timing
from benchmarks.audit import HOME
from jaxnoise import config, models
from jaxnoise.data import sources
from jaxnoise.data.corruption import apply_noise
from jaxnoise.train import train

SIDE, BATCH = 96, 50
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def cifar10_features(file: Path, train_size: int = 15_000, test_size: int = 5_000) -> Path:
    """Writes ResNet-18's features of the first images of each split, unless `file` has them."""
    if file.exists():
        return file
    dataset = sources.load("cifar10")
    model = models.resnet18(
        (SIDE, SIDE, 3), 10, rngs=nnx.Rngs(0), pretrained="timm/resnet18.a1_in1k"
    )
    model.eval()

    @jax.jit
    def embed(model: nnx.Module, images: jax.Array) -> jax.Array:
        scaled = (images / 255 - MEAN) / STD
        return model.features(jax.image.resize(scaled, (BATCH, SIDE, SIDE, 3), "bilinear"))

    arrays = {"ids": dataset.train.ids[:train_size]}
    splits = {"": (dataset.train, train_size), "_test": (dataset.tests["test"], test_size)}
    for suffix, (split, size) in splits.items():
        batches = np.split(split.inputs[:size], size // BATCH)
        arrays[f"x{suffix}"] = np.concatenate([embed(model, batch) for batch in batches])
        arrays[f"y{suffix}"] = split.labels[:size]
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, **arrays)
    return file


def human(name: str) -> str:
    return f"human({name!r}, path={os.environ.get('CIFAR10N', '')!r})"


def cifar10_folder(folder: Path, train_size: int = 700, test_size: int = 1000) -> Path:
    """Writes the last images of each split as files, under one crowd worker's label for each.

    A file's name ends in its true class.
    """
    if folder.exists():
        return folder
    dataset = sources.load("cifar10")
    given = apply_noise(human("random1"), dataset, jax.random.key(0)).labels
    test = dataset.tests["test"]
    splits = {"train": (dataset.train, given, train_size), "test": (test, test.labels, test_size)}
    for name, (split, labels, size) in splits.items():
        for row in range(len(split) - size, len(split)):
            label, true = (dataset.class_names[k[row]] for k in (labels, split.labels))
            (folder / name / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(split.inputs[row]).save(folder / name / label / f"{row}-{true}.png")
    return folder


def case_settings(name: str) -> dict[str, object]:
    if name == "folder":
        return {"data.source": str(cifar10_folder(HOME / "cifar10-files"))}
    if name == "features":
        return {"data.source": str(cifar10_features(HOME / "cifar10.npz")), "noise": human("worst")}
    fashion = {"data.source": "fashion_mnist", "data.train_size": 10_000}
    return {
        "fashion": {**fashion, "noise": "symmetric(rate=0.6)"},
        "asymmetric": {"data.source": "digits", "noise": "asymmetric(rate=0.4)"},
        "clean": {"data.source": "digits"},
    }[name]


def true_labels(issues: pd.DataFrame, source: str) -> np.ndarray:
    if Path(source).is_dir():
        return issues.id.str.extract(r"-(\w+)\.png")[0].to_numpy(str)
    dataset = sources.load(source)
    rows = np.searchsorted(dataset.train.ids, issues.id.astype(int))
    return np.array(dataset.class_names)[dataset.train.labels[rows]]


def measure(name: str, seed: int) -> list[str]:
    changes = {**case_settings(name), "seed": seed, "report": False}
    settings, folder = config.resolve(config.load("custom"), changes), HOME / f"{name}-{seed}"
    with contextlib.redirect_stdout(sys.stderr):
        summary = train(settings, folder)
    issues = pd.read_csv(folder / "label_issues.csv", dtype={"id": str, "given_label": str})
    wrong = issues.given_label.to_numpy(str) != true_labels(issues, settings.data.source)
    return [
        name,
        f"{wrong.mean():.1%}",
        f"{100 * summary['test_accuracy']:.1f}",
        f"{100 * f1_score(wrong, issues.flagged):.1f}" if wrong.any() else "",
        f"{wrong[:50].sum()}",
        f"{issues.flagged.mean():.1%}",
        "{:.0%} to {:.0%}".format(*summary["estimated_noise_range"]),
    ]


def main(cases: Sequence[str] = ("clean", "asymmetric", "fashion", "features", "folder")) -> None:
    header = ["Case", "Wrong", "Test accuracy", "F1", "Wrong of first 50", "Flagged", "Range"]
    seed = int(os.environ.get("SEED", "0"))
    print(timing.table(header, [measure(name, seed) for name in cases]))
