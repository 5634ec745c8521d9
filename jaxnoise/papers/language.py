"""The language experiments of "Achieving Noise Robustness by Additive Normalization of Labels"."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from jaxnoise.papers import additive, transcript
from jaxnoise.reports.figures import Curves, Embeddings
from jaxnoise.sweeps.plan import Cell, SweepPlan

MODELS = {"llama": "meta-llama/Llama-3.2-1B-Instruct", "qwen": "Qwen/Qwen2.5-0.5B-Instruct"}
NOISES = {"clean": "none()", "corrupt0.2": "corrupt(rate=0.2)", "corrupt0.5": "corrupt(rate=0.5)"}

# Appendix A. A set without a validation split holds out a fifth of its training examples.
_HELD_OUT = {"data.validation_share": 0.2}
TASKS: dict[str, dict[str, Any]] = {
    "newsgroups": {"epochs": 100, "language.max_new_tokens": 16, **_HELD_OUT},
    "extraction": {"epochs": 100, "language.max_new_tokens": 48},
    "malls": {"epochs": 100, "language.max_new_tokens": 192, "data.train_size": 300, **_HELD_OUT},
    "gsm8k": {"epochs": 10, "language.max_new_tokens": 512, **_HELD_OUT},
    "openbookqa": {"epochs": 10, "language.max_new_tokens": 8, "select": "validation"},
    "saf": {"epochs": 10, "language.max_new_tokens": 8, "language.max_length": 2048, **_HELD_OUT},
}
_BASE = {
    "task": "language",
    "batch_size": 40,
    "language.export": False,
    "optimizer.name": "adam",
    "optimizer.schedule": "constant",
    "optimizer.clip": 0.0,
}
_DERIVED = "all weights trained with Adam at a constant rate, the prompts, NFL's and RLL's settings"
_ALSO_DERIVED = {
    "newsgroups": "the group's name is generated from the subject and the start of the post",
    "extraction": "the generator, and accuracy by field",
    "saf": "the data set, its epochs and its rate",
}

# Appendix A.2.
_UMAP = {
    "n_components": 2,
    "n_neighbors": 15,
    "min_dist": 1.0,
    "metric": "euclidean",
    "random_state": 21,
}

# In percent, by task, model and metric. Tables 3 to 6, then Table 8.
_PUBLISHED = {
    ("newsgroups", "llama", "test_accuracy"): """
              corrupt0.2
        ce    45.46
        nrfl  63.95
        wrll  56.72
    """,
    ("newsgroups", "llama", "calinski_harabasz"): """
              corrupt0.2
        ce    38.67
        nrfl  39.05
        wrll  20.91
    """,
    ("extraction", "llama", "test_accuracy"): """
              clean  corrupt0.2   corrupt0.5
        ce    84.62  82.48±1.81   80.77±5.44
        mae   84.62  79.49±10.88  79.49±7.26
        rll   82.05  78.20±5.44   78.20±9.06
        nfl   51.28  51.28±0.0    46.15±9.07
        nrfl  92.31  92.31±7.25   84.62±1.81
        wrll  79.48  76.92±0.0    61.54±0.0
    """,
    ("extraction", "qwen", "test_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    33.33  30.77±1.81  26.92±5.44
        mae   79.49  79.49±3.63  79.49±3.63
        rll   76.92  75.64±1.81  74.36±7.25
        nfl   38.46  34.62±5.44  28.21±5.44
        nrfl  71.79  69.23±3.63  70.51±1.81
        wrll  64.10  62.67±1.63  60.26±5.44
    """,
    ("malls", "llama", "test_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    51.26  51.63±0.14  50.71±0.33
        mae   60.37  60.32±0.39  60.80±0.26
        rll   57.78  57.78±0.83  58.56±0.71
        nfl   41.96  41.51±0.60  42.01±1.10
        nrfl  58.64  58.75±0.77  58.27±0.61
        wrll  51.42  56.35±7.06  49.80±2.78
    """,
    ("malls", "qwen", "test_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    39.72  32.96±2.12  30.16±1.12
        mae   62.03  61.88±0.02  60.04±0.11
        rll   60.40  59.27±0.10  58.76±0.08
        nfl   34.36  34.71±0.82  33.38±0.23
        nrfl  50.37  60.02±0.53  59.22±0.10
        wrll  61.72  61.77±0.11  61.97±0.47
    """,
    ("openbookqa", "llama", "test_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    49.2   48.8        48.8
        mae   49.1   48.7        48.7
        rll   49.0   48.5        49.1
        nfl   48.9   49.2        48.9
        nrfl  48.5   49.0        48.7
        wrll  49.1   49.2        49.3
    """,
    ("gsm8k", "llama", "test_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    38.51  38.82       38.66
        mae   40.25  40.1        40.1
        rll   41.09  38.51       37.3
        nfl   36.69  39.2        37.75
        nrfl  39.57  40.48       40.25
        wrll  38.28  39.27       38.36
    """,
    ("saf", "llama", "unseen_questions_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    19.18  24.49       15.45
        mae   22.13  14.61       18.64
        rll   37.26  26.21       22.25
        nfl   20.17  7.58        5.31
        nrfl  41.56  16.32       19.62
        wrll  9.42   8.97        9.5
    """,
    ("saf", "llama", "unseen_answers_accuracy"): """
              clean  corrupt0.2  corrupt0.5
        ce    17.12  21.69       14.93
        mae   14.04  16.53       16.76
        rll   30.61  22.93       21.67
        nfl   14.25  5.36        6.23
        nrfl  47.73  20.45       18.93
        wrll  6.25   5.67        5.69
    """,
}


def recipe(task: str, method: str = "", noise: str = "", model: str = "") -> dict[str, Any]:
    """Returns a cell's settings; by default with NRFL, at 20% noise, on Llama."""
    task = transcript.choose("task", task, TASKS)
    method = transcript.choose("method", method or "nrfl", additive.METHODS)
    noise = transcript.choose("noise", noise or "corrupt0.2", NOISES)
    model = transcript.choose("model", model or "llama", MODELS)
    faster = task == "extraction" and method in ("nrfl", "wrll")
    return {
        **_BASE,
        **TASKS[task],
        "name": f"additive_language-{task}-{method}-{noise}-{model}",
        "language.task": task,
        "model.name": MODELS[model],
        "loss": additive.METHODS[method][0],
        "noise": NOISES[noise],
        "optimizer.learning_rate": 1e-4 if faster else 1e-5,
        "note": transcript.note(_DERIVED, _ALSO_DERIVED.get(task, "")),
    }


def table3() -> SweepPlan:
    cells = [
        *_cells("Accuracy", "newsgroups"),
        *_cells("Calinski-Harabasz score", "newsgroups", metric="calinski_harabasz"),
    ]
    return additive.sweep_plan("Table 3: 20 Newsgroups", cells, reports=True)


def table4() -> SweepPlan:
    cells = [*_cells("Llama", "extraction"), *_cells("Qwen", "extraction", "qwen")]
    return additive.sweep_plan("Table 4: JSON extraction", cells, seeds=2)


def table5() -> SweepPlan:
    cells = [
        cell
        for model in MODELS
        for title, metric in [("equivalence", "test_accuracy"), ("exact match", "test_exact_match")]
        for cell in _cells(f"{model.title()}, {title}", "malls", model, metric)
    ]
    return additive.sweep_plan("Table 5: MALLS to first-order logic", cells, seeds=2)


def table6() -> SweepPlan:
    cells = [*_cells("OpenBookQA", "openbookqa"), *_cells("GSM8K", "gsm8k")]
    return additive.sweep_plan("Table 6: question answering and reasoning", cells)


def table8() -> SweepPlan:
    cells = [
        *_cells("Unseen questions", "saf", metric="unseen_questions_accuracy"),
        *_cells("Unseen answers", "saf", metric="unseen_answers_accuracy"),
    ]
    return additive.sweep_plan("Table 8: short-answer grading", cells)


def figure2b() -> SweepPlan:
    """The text names neither the model nor the quantity, so this draws both models of Table 4."""
    cells = table4().only(["corrupt0.2"]).cells
    plan = additive.sweep_plan("Figure 2b: convergence on JSON extraction", list(cells))
    labels = {
        "validation_accuracy": "Held-out responses right",
        "validation_token_accuracy": "Held-out tokens right",
    }
    return dataclasses.replace(plan, figure=Curves(labels))


def figure3() -> SweepPlan:
    plan = additive.sweep_plan(
        "Figure 3: UMAP of 20 Newsgroups", list(_cells("Accuracy", "newsgroups"))
    )
    return dataclasses.replace(plan, figure=Embeddings("umap", _UMAP, "calinski_harabasz"))


def _cells(
    part: str, task: str, model: str = "llama", metric: str = "test_accuracy"
) -> Iterator[Cell]:
    """A metric that the paper does not report gets the cells of its accuracy, without figures."""
    published = _PUBLISHED.get((task, model, metric))
    figures = transcript.read_table(published or _PUBLISHED[task, model, "test_accuracy"])
    for (method, noise), figure in figures.items():
        yield Cell(
            method.upper(),
            noise,
            recipe(task, method, noise, model),
            part,
            metric,
            percent=metric != "calinski_harabasz",
            published=figure if published else None,
            tags=(task, method, noise, model),
        )


TABLES = {
    f"additive/{plan.__name__}": plan
    for plan in (table3, table4, table5, table6, table8, figure2b, figure3)
}
