"""What a finished classification run reports."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnoise import audit
from jaxnoise.tasks.classification import evidence
from jaxnoise.tasks.classification.review import Review
from jaxnoise.training.task import Results

if TYPE_CHECKING:
    from jaxnoise.tasks.classification.task import Classification

_UNDERFIT = 0.5
_PRINTED_CLASSES = 20


def describe(task: "Classification", model: Any, tally: audit.Tally) -> Results:
    """`tally` holds the predictions that the training steps made for `task.train_rows`."""
    train, rows = task.dataset.train, task.train_rows
    review, rate = _review(task, model, tally)
    per_class = _per_class(task, model)
    summary: dict[str, Any] = {
        "noise_rate": float(np.mean(task.given != train.labels)),
        "estimated_noise_rate": rate,
        "flagged": int(review.flagged.sum()),
        **task.fit_metrics(task.feed.predict(model, train.inputs, rows)),
        "train_size": task.size,
        "num_classes": task.dataset.num_classes,
    }
    # Where labels may be wrong in ways we do not know, repeating few of them can be right.
    known = "fitted" in summary or task.plan is None
    summary["underfit"] = known and summary.get("fitted", summary["train_accuracy"]) < _UNDERFIT
    if task.verdict is not None:
        summary.update(guaranteed=task.verdict.guaranteed, guarantee=task.verdict.reason)
    if task.plan is not None:
        summary["auto"] = list(task.plan.reasons)
    files: dict[str, bytes | str] = {
        **task.dataset.files,
        "evidence.npz": _evidence(task, model),
        "label_issues.csv": review.csv(),
        "audit.json": review.json(rate, per_class),
    }
    if tally.classes is None:
        probabilities = np.asarray(tally.sums / tally.sums.sum(axis=1, keepdims=True))
        files["predictions.npz"] = evidence.npz(ids=train.ids[rows], probabilities=probabilities)
    return Results(summary, files, _lines(summary, [] if task.dataset.tests else per_class))


def _review(task: "Classification", model: Any, tally: audit.Tally) -> tuple[Review, float | None]:
    """Audits the training rows, then the held-out rows under the same estimate of the noise."""
    size, rows, held_out = task.dataset.num_classes, task.train_rows, task.validation_rows
    if task.plan is None:
        parts = [(rows, audit.find_issues(task.given[rows], tally, num_classes=size))]
    else:
        parts = [(rows, task.plan.issues)]
    noise = parts[0][1].noise
    if len(held_out):
        unseen = task.tally(model, held_out)
        issues = audit.find_issues(task.given[held_out], unseen, num_classes=size, noise=noise)
        parts.append((held_out, issues))
    suggested, score = np.empty_like(task.given), np.empty(len(task.given))
    for where, issues in parts:
        suggested[where], score[where] = issues.suggested, issues.score
    return Review(
        task.dataset, task.given, suggested, score
    ), noise.rate if noise.informative else None


def _per_class(task: "Classification", model: Any) -> list[dict[str, Any]]:
    """The accuracy on held-out given labels of each class that has some."""
    rows, names = task.validation_rows, task.dataset.class_names
    given = task.given[rows]
    right = task.feed.predict(model, task.dataset.train.inputs, rows) == given
    counts, hits = np.bincount(given), np.bincount(given, right)
    return [
        {"name": names[k], "count": int(counts[k]), "accuracy": float(hits[k] / counts[k])}
        for k in np.flatnonzero(counts)
    ]


def _evidence(task: "Classification", model: Any) -> bytes:
    dataset = task.dataset
    split = next(iter(dataset.tests.values()), None) or dataset.train.take(task.validation_rows)
    rows = evidence.sample_rows(len(split))
    features = np.concatenate(list(task.feed.apply(model, split.inputs, rows, "features")))
    return evidence.evidence(
        task.method.loss,
        dataset.class_names,
        features,
        split.labels[rows],
        dataset.train.labels,
        task.given,
    )


def _lines(summary: dict[str, Any], per_class: list[dict[str, Any]]) -> list[str]:
    lines = [f"Labels flagged for review: {summary['flagged']:,} (label_issues.csv)"]
    if summary["estimated_noise_rate"] is None:
        lines = ["No label is flagged: the model predicts them no better than chance."]
    if "memorized" in summary:
        lines.append(f"Realized noise rate: {summary['noise_rate']:.2%} of labels are wrong")
        lines.append(f"Wrong labels memorized: {summary['memorized']:.2%}")
    if summary["underfit"]:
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
