"""What a finished classification run prints, and what it saves for its report."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxnoise import files, theory
from jaxnoise.losses import Loss

_MAX_MATRIX_CLASSES = 1000
_PRINTED_CLASSES = 20


def fit_metrics(predicted: np.ndarray, given: np.ndarray, clean: np.ndarray) -> dict[str, float]:
    """Returns how many given labels the predictions repeat: of all, of wrong and of right ones."""
    repeated, wrong = predicted == given, given != clean
    metrics = {"train_accuracy": float(repeated.mean())}
    if wrong.any():
        metrics["memorized"] = float(repeated[wrong].mean())
    if wrong.any() and not wrong.all():
        metrics["fitted"] = float(repeated[~wrong].mean())
    return metrics


def class_accuracies(
    predicted: np.ndarray, labels: np.ndarray, class_names: Sequence[str]
) -> list[dict[str, Any]]:
    """Returns the name, count and accuracy of each class that has some labels."""
    counts, hits = np.bincount(labels), np.bincount(labels, predicted == labels)
    return [
        {"name": class_names[k], "count": int(counts[k]), "accuracy": float(hits[k] / counts[k])}
        for k in np.flatnonzero(counts).tolist()
    ]


def report_arrays(
    loss: Loss,
    class_names: Sequence[str],
    features: np.ndarray,
    feature_labels: np.ndarray,
    clean: np.ndarray,
    given: np.ndarray,
) -> bytes:
    """Returns `evidence.npz`, from which a report is drawn without the data or the loss.

    It holds `class_names`, `features` and `feature_labels`; `noise_counts[clean, given]` if labels
    were corrupted; and `probabilities` and `slope` if the loss has a slope.
    """
    num_classes = len(class_names)
    arrays = {
        "class_names": np.array(class_names),
        "features": features.astype(np.float32),
        "feature_labels": feature_labels,
    }
    if (clean != given).any() and num_classes <= _MAX_MATRIX_CLASSES:
        pairs = np.bincount(clean * num_classes + given, minlength=num_classes**2)
        arrays["noise_counts"] = pairs.reshape(num_classes, num_classes)
    with contextlib.suppress(ValueError):
        probabilities = np.linspace(0.01, 0.99, 99)
        arrays["slope"] = np.asarray(theory.slope(loss, probabilities, num_classes=num_classes))
        arrays["probabilities"] = probabilities
    return files.to_npz(**arrays)


def closing_lines(summary: dict[str, Any], per_class: list[dict[str, Any]]) -> list[str]:
    """Returns what the run prints of its summary, and of its accuracy by class."""
    low, high = summary["estimated_noise_range"]
    lines = [
        f"Estimated share of wrong labels: {low:.1%} to {high:.1%}",
        f"Labels flagged for review: {summary['flagged']:,} (label_issues.csv), of which "
        f"{summary['safe']:,} are safe to change unseen",
    ]
    if summary["estimated_noise_rate"] is None:
        lines = lines[:1] if "verified" in summary else []
        lines += ["The model is weak: it predicts no better than chance, so no label is flagged."]
    elif summary["weak"]:
        lines.append(
            "The model is weak, so many of its flags are its own mistakes. Check each one."
        )
    if "verified" in summary:
        lines.append(
            f"Labels checked: {summary['verified']:,}, of which {summary['mended']:,} were wrong. "
            "The share above includes those, and the flags for review do not."
        )
    if "memorized" in summary:
        lines.append(f"Realized noise rate: {summary['noise_rate']:.2%} of labels are wrong")
        lines.append(f"Wrong labels memorized: {summary['memorized']:.2%}")
    if summary.get("underfit"):
        kind = "right training labels" if "fitted" in summary else "training labels"
        lines.append(
            f"The model underfits: it repeats under half of the {kind}. "
            "Train longer, or give the loss a larger weight or variation ratio."
        )
    if per_class:
        worst = sorted(per_class, key=lambda row: row["accuracy"])[:_PRINTED_CLASSES]
        lines.append("Accuracy on held-out given labels by class, lowest first:")
        lines += [f"  {r['name']!r}: {r['accuracy']:.1%} of {r['count']:,}" for r in worst]
        lines.append("Where a given label is wrong, a right answer counts as an error.")
    return lines
