"""What the keys of `metrics.jsonl` and `summary.json` are called, and how their values read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

HELD_OUT = ("test_", "held_out_", "validation_")
RANKING = "validation_score"  # It only ranks epochs, and may be a log-likelihood.

_TITLES = {
    "train_accuracy": "Accuracy on given training labels",
    "validation_accuracy": "Accuracy on held-out given labels",
    "held_out_accuracy": "Held-out responses generated exactly",
    "train_loss": "Training loss",
    "excess_loss": "Training loss above its least value",
    "memorized": "Wrong labels memorized",
    "fitted": "Right labels fitted",
    "noise_rate": "Wrong training labels",
}
_LANGUAGE_TITLES = {
    **_TITLES,
    "test_accuracy": "Accuracy of generated test responses",
    "validation_accuracy": "Accuracy on held-out responses",
    "validation_token_accuracy": "Next-token accuracy on held-out responses",
    "noise_rate": "Wrong training responses",
}


def title(metric: str, task: str = "classification") -> str:
    """Returns what a reader calls a metric."""
    titles = _LANGUAGE_TITLES if task == "language" else _TITLES
    return titles.get(metric) or metric[:1].upper() + metric[1:].replace("_", " ")


def is_share(metric: str) -> bool:
    scored = metric.startswith(HELD_OUT) and not metric.endswith("_loss") and metric != RANKING
    return scored or metric.endswith("_accuracy") or metric in ("memorized", "fitted", "noise_rate")


def main_accuracy(results: Sequence[Mapping[str, Any]]) -> str:
    """Returns the accuracy to compare runs on: the test's, unless the data has no test split."""
    keys = [f"{split}accuracy" for split in HELD_OUT]
    return next((key for key in keys if any(r.get(key) is not None for r in results)), keys[0])


def number(value: Any, metric: str = "") -> str:
    """Returns a result as the pages show it.

    >>> number(0.97229, "test_accuracy"), number(0.97229), number(14000)
    ('97.23%', '0.9723', '14,000')
    """
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if math.isnan(value):
        return "undefined"
    if is_share(metric):
        return f"{value:.2%}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
