"""The image experiments of "Achieving Noise Robustness by Additive Normalization of Labels"."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from jaxnoise.papers import transcript
from jaxnoise.reports.figures import Curves, Embeddings
from jaxnoise.sweeps.plan import Cell, SweepPlan

DATA = {"mnist": "MNIST", "cifar10": "CIFAR-10", "fashion_mnist": "Fashion-MNIST"}
NOISES = {
    "clean": "none()",
    "symmetric0.3": "symmetric(rate=0.3, exact=True)",
    "symmetric0.6": "symmetric(rate=0.6, exact=True)",
}
# The paper heads each column with its noise rate.
_RATES = {
    "clean": "0%",
    "symmetric0.3": "30%",
    "symmetric0.6": "60%",
    "corrupt0.2": "20%",
    "corrupt0.5": "50%",
}
# The loss and the learning rate, which is ten times larger for the paper's own two (Appendix A.1).
METHODS = {
    "ce": ("cross_entropy()", 1e-4),
    "mae": ("mae()", 1e-4),
    "nfl": ("nfl(gamma=0.5, detach=True)", 1e-4),
    "rll": ("rll(alpha=0.1)", 1e-4),
    "wrll": ("wrll()", 1e-3),
    "nrfl": ("nrfl(gamma=0.01, eps=1e-7)", 1e-3),
}
MODELS: dict[str, dict[str, Any]] = {
    "googlenet": {"model.name": "googlenet", "epochs": 15, "select": "last"},
    "resnet18": {"model.name": 'resnet18(stem="imagenet")', "epochs": 30, "select": "validation"},
}
_BASE = {
    "batch_size": 2048,
    "data.validation_share": 0.2,
    "data.augment": "none",
    "optimizer.name": "adam",
    "optimizer.schedule": "constant",
    "optimizer.clip": 0.0,
}
_NOTE = transcript.note(
    "Adam at a constant rate, no augmentation, the network's variant, NFL's and RLL's settings, "
    "NRFL's sign and floor, WRLL's counts"
)

# Test accuracy in percent, by model and data set: Table 1, then Table 2.
_PUBLISHED = {
    ("googlenet", "mnist"): """
              clean  symmetric0.3  symmetric0.6
        ce    99.47  98.71±5.30    97.76±1.81
        mae   99.33  98.74±0.08    99.26±0.06
        nfl   99.4   95.32±4.29    93.55±7.01
        rll   99.34  99.11±0.2     99.26±0.18
        wrll  99.59  98.78±0.66    99.12±0.22
        nrfl  99.38  99.21±0.28    98.82±0.5
    """,
    ("googlenet", "cifar10"): """
              clean  symmetric0.3  symmetric0.6
        ce    82.67  76.1±3.48     73.41±4.29
        mae   81.44  79.28±1.58    79.11±0.52
        nfl   80.49  74.56±2.65    68.83±3.13
        rll   82.35  78.6±4.58     73.93±6.75
        wrll  79.93  79.49±4.86    77.93±5.76
        nrfl  82.71  78.83±3.6     79.66±3.6
    """,
    ("googlenet", "fashion_mnist"): """
              clean  symmetric0.3  symmetric0.6
        ce    92.63  90.97±0.35    86.47±5.93
        mae   90.26  92.22±0.61    92.13±0.25
        nfl   92.86  90.61±0.43    86.84±4.48
        rll   93.09  89.83±3.75    91.79±2.6
        wrll  93.47  91.62±1.76    90.12±4.23
        nrfl  93.28  89.46±3.52    81.87±2.68
    """,
    ("resnet18", "mnist"): """
              clean  symmetric0.3  symmetric0.6
        ce    73.5   61.35         58.49
        mae   53.81  56            35.23
        rll   75.51  72.05         62.9
        nfl   65.27  46.37         42.56
        nrfl  80.29  70.98         67.03
        wrll  81.03  78.46         68.92
    """,
    ("resnet18", "cifar10"): """
              clean  symmetric0.3  symmetric0.6
        ce    34.43  28.83         27.39
        mae   23.68  22.78         15.8
        rll   33.55  31.6          25.83
        nfl   32.03  28.84         23.05
        nrfl  34.61  31.85         26.61
        wrll  37.57  33            32.4
    """,
    ("resnet18", "fashion_mnist"): """
              clean  symmetric0.3  symmetric0.6
        ce    73.3   67.2          65.54
        mae   69.37  61.41         53.39
        rll   74.45  71.95         68.1
        nfl   72.2   68.56         64.03
        nrfl  75.63  68.83         67.03
        wrll  79.59  72.79         70.73
    """,
}


def recipe(data: str, method: str, noise: str, model: str = "") -> dict[str, Any]:
    """Returns a cell's settings: of Table 1, or of Table 2 if `model` is `resnet18`."""
    data = transcript.choose("data set", data, DATA)
    method = transcript.choose("method", method, METHODS)
    noise = transcript.choose("noise", noise, NOISES)
    model = transcript.choose("model", model or "googlenet", MODELS)
    loss, learning_rate = METHODS[method]
    return {
        **_BASE,
        **MODELS[model],
        "name": f"additive-{data}-{method}-{noise}-{model}",
        "data.source": data,
        "loss": loss,
        "noise": NOISES[noise],
        "optimizer.learning_rate": learning_rate,
        "note": _NOTE,
    }


def table1() -> SweepPlan:
    return sweep_plan("Table 1: GoogLeNet after 15 epochs", _cells("googlenet"), seeds=2)


def table2() -> SweepPlan:
    return sweep_plan("Table 2: ResNet-18 with early stopping", _cells("resnet18"))


def figure1() -> SweepPlan:
    """The caption says 50% noise; the text, twice, says 60%."""
    plan = sweep_plan("Figure 1: PCA of test features", _cells("googlenet"))
    cells = [plan.only([f"cifar10,{m},symmetric0.6"]).cells[0] for m in ("ce", "nrfl", "wrll")]
    pca = Embeddings("pca", score="silhouette")
    return dataclasses.replace(plan, cells=tuple(cells), reports=True, figure=pca)


def figure2() -> SweepPlan:
    """The text does not say which data set and noise the curves are of, so this draws several."""
    plan = sweep_plan("Figure 2a: convergence of ResNet-18", _cells("resnet18")).only(
        ["symmetric0.6"]
    )
    return dataclasses.replace(plan, figure=Curves({"test_accuracy": "Test accuracy"}))


def _cells(model: str) -> Iterable[Cell]:
    for data, title in DATA.items():
        for (method, noise), figure in transcript.read_table(_PUBLISHED[model, data]).items():
            settings = recipe(data, method, noise, model)
            tags = data, method, noise
            yield Cell(method.upper(), noise, settings, title, published=figure, tags=tags)


def sweep_plan(
    title: str, cells: Iterable[Cell], seeds: int = 1, reports: bool = False
) -> SweepPlan:
    """Returns one of the paper's tables, in which a user's row takes NRFL's settings."""
    cells = tuple(cells)
    protocol = tuple(cell for cell in cells if "nrfl" in cell.tags)
    heading = f"Additive normalization, {title}"
    paper = "Achieving Noise Robustness by Additive Normalization of Labels"
    names = {heading: transcript.caption(title, paper), **_RATES}
    return SweepPlan(heading, cells, seeds, reports, names=names, protocol=protocol)


TABLES = {f"additive/{plan.__name__}": plan for plan in (table1, table2, figure1, figure2)}
