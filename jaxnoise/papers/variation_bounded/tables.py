"""The cells of each of the paper's tables and figures, with the results that it reports.

Those are last-epoch test accuracies in percent, from its Tables 1 to 5, 7 and 8.

Table 1's deviations at asymmetric 0.4 and its last rows for CIFAR-100 were not available;
Tables 4 and 8 give some. Two of its CIFAR-10 cells repeat their left neighbour: CE at
symmetric 0.6 and GCE at symmetric 0.2. None of these gaps is filled by guessing.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxnoise.papers import transcript
from jaxnoise.papers.transcript import read_table
from jaxnoise.papers.variation_bounded.gradients import AccuracyAndGradients
from jaxnoise.papers.variation_bounded.recipes import BASELINES, NOISES, bounded_loss, recipe
from jaxnoise.reports.figures import Embeddings
from jaxnoise.sweeps import names
from jaxnoise.sweeps.plan import Cell, Published, SweepPlan

_CIFAR10 = read_table("""
          clean       symmetric0.2  symmetric0.4  symmetric0.6  symmetric0.8
ce        90.50±0.22  75.21±0.39    58.05±0.53    -             19.74±0.40
mae       90.02±0.16  88.03±0.22    82.03±3.63    78.54±0.32    44.45±6.49
mse       82.65±0.11  79.16±0.40    72.76±0.39    61.82±0.19    39.40±0.50
gce       89.36±0.19  -             82.19±0.84    68.01±0.40    46.61±0.39
sce       91.51±0.24  87.65±0.36    79.73±0.29    61.79±0.72    28.01±0.92
nce       75.48±0.37  73.22±0.35    69.37±0.22    62.47±0.85    41.20±1.25
nce+mae   89.07±0.24  87.13±0.11    83.38±0.14    76.71±0.88    45.76±0.99
nce+rce   90.80±0.06  88.93±0.04    85.89±0.31    79.89±0.25    54.99±2.13
nce+aul   91.17±0.18  89.00±0.58    86.05±0.30    79.22±0.22    56.24±0.94
nce+agce  91.01±0.20  88.91±0.38    86.16±0.38    79.93±0.33    43.82±1.91
nce+nnce  91.74±0.18  89.68±0.29    87.16±0.16    81.28±0.63    62.28±1.10
vce       91.63±0.09  90.31±0.23    87.62±0.19    82.22±0.34    64.25±0.41
vel       91.72±0.18  90.12±0.11    87.76±0.17    82.47±0.43    64.03±0.89
vmse      91.73±0.16  89.95±0.20    87.43±0.12    82.23±0.49    64.85±2.41
nce+vce   -           90.13±0.25    87.71±0.12    82.59±0.08    64.92±1.87

          asymmetric0.1  asymmetric0.2  asymmetric0.3  asymmetric0.4
ce        86.85±0.15     83.05±0.35     78.37±0.61     73.85
mae       89.12±0.15     77.20±4.45     65.61±2.93     57.86
mse       81.70±0.29     79.62±0.64     76.44±0.56     71.56
gce       88.41±0.20     85.72±0.22     79.49±0.20     73.36
sce       89.54±0.33     85.94±0.38     80.50±0.09     74.33
nce       74.11±0.24     72.20±0.38     70.14±0.27     65.33
nce+mae   88.07±0.25     86.31±0.15     83.07±0.27     75.71
nce+rce   90.04±0.17     88.62±0.29     85.07±0.27     77.94
nce+aul   90.06±0.16     88.19±0.07     84.83±0.47     77.60
nce+agce  90.29±0.05     88.49±0.28     85.21±0.59     78.47
nce+nnce  90.66±0.16     89.09±0.21     85.49±0.49     77.99
vce       90.69±0.23     89.46±0.14     85.29±0.15     75.48
vel       90.02±0.15     89.40±0.18     87.16±0.60     84.20
vmse      89.98±0.09     88.73±0.22     85.35±0.14     80.12

          instance0.2  instance0.4  instance0.6
ce        75.38±0.19   57.63±0.27   37.97±0.36
gce       86.66±0.14   79.99±0.23   51.90±0.13
sce       86.65±0.27   74.54±0.34   49.83±0.40
nce+rce   89.06±0.26   85.11±0.28   71.27±0.66
nce+agce  88.95±0.07   85.30±0.23   71.49±0.34
nce+nnce  89.71±0.35   85.74±0.15   69.83±0.38
vce       89.53±0.42   86.77±0.12   75.98±0.87
vel       89.74±0.24   86.82±0.33   74.64±0.85
vmse      89.95±0.08   87.33±0.12   74.27±0.42

          aggregate   random1     random2     random3     worst
ce        85.09±0.30  79.09±0.28  78.59±0.42  78.39±0.50  61.43±0.52
gce       87.38±0.07  85.87±0.27  85.43±0.13  85.51±0.15  75.19±0.23
sce       88.48±0.26  85.65±0.30  85.71±0.19  85.87±0.13  73.65±0.29
nce+rce   89.17±0.28  87.62±0.34  87.66±0.12  87.70±0.18  79.74±0.09
nce+agce  89.27±0.28  87.92±0.02  87.61±0.20  87.62±0.16  79.91±0.37
nce+nnce  89.66±0.12  88.68±0.13  88.19±0.08  88.24±0.15  80.23±0.28
vce       90.05±0.14  89.08±0.09  88.62±0.16  88.82±0.21  81.85±0.35
vel       90.10±0.14  88.98±0.19  88.76±0.23  89.05±0.14  81.80±0.07
vmse      90.08±0.18  89.13±0.05  88.96±0.21  88.84±0.16  81.89±0.30
""")

_CIFAR100 = read_table("""
          clean       symmetric0.2  symmetric0.4  symmetric0.6  symmetric0.8
ce        70.93±0.77  56.47±1.34    39.68±0.77    22.64±0.53    7.82±0.33
mae       6.75±1.29   3.82±0.06     3.66±1.12     3.09±0.52     2.55±0.28
mse       37.40±0.43  29.32±0.91    20.99±0.58    13.00±0.99    6.34±0.46
gce       61.73±1.30  60.58±2.51    57.35±0.91    46.15±1.10    20.33±0.31
sce       70.57±0.93  55.50±0.35    40.13±1.48    22.23±1.29    7.84±0.56
nce       29.95±0.56  25.43±0.91    20.26±0.25    14.66±1.04    8.82±0.47
nce+mae   67.49±0.31  52.79±0.39    35.62±0.22    19.65±0.95    7.04±0.64
nce+rce   68.07±0.70  64.57±0.16    58.48±0.51    46.73±1.00    26.94±1.29
nce+aul   69.95±0.33  65.45±0.49    56.37±0.12    38.68±0.75    12.95±0.37
nce+agce  69.05±0.36  65.61±0.27    59.40±0.34    47.66±0.49    26.14±0.01
nce+nnce  70.26±0.15  66.93±0.09    61.58±0.33    52.09±0.58    28.01±1.06
vce       -           65.37±0.21    59.88±0.49    49.47±1.16    30.80±0.83
nce+vce   72.06±0.70  69.37±0.21    64.87±0.69    56.71±0.44    33.61±0.91

          asymmetric0.1  asymmetric0.2  asymmetric0.3  asymmetric0.4
ce        64.14±1.01     58.67±0.45     50.44±1.16     41.51
mae       5.29±1.31      4.34±1.04      3.64±1.31      3.15
mse       33.81±0.44     29.05±0.34     23.41±0.25     18.05
gce       62.01±1.11     59.19±1.36     53.35±0.65     40.92
sce       64.51±0.45     57.84±0.57     49.66±0.48     41.58
nce       27.16±1.01     26.67±0.73     23.83±0.29     20.83
nce+mae   60.16±0.50     52.96±0.53     44.20±0.16     36.25
nce+rce   66.74±0.30     62.82±0.57     55.86±0.40     41.50
nce+aul   66.41±0.15     57.39±0.34     48.20±0.19     38.41
nce+agce  66.96±0.45     64.08±0.44     57.17±0.33     44.62
nce+nnce  68.60±0.41     65.96±0.18     60.57±0.07     45.73±0.74
nce+vce   70.29±0.65     68.09±0.22     -              55.82±0.99

          instance0.2  instance0.4  instance0.6  noisy
ce        57.02±0.54   40.91±2.05   24.49±0.86   48.63±0.53
gce       61.43±2.24   57.07±1.04   42.40±0.52   50.97±0.60
sce       56.32±0.27   39.82±1.43   23.19±0.87   48.52±0.11
nce+rce   64.33±0.46   57.53±0.84   40.36±0.35   54.27±0.09
nce+agce  65.18±0.17   57.89±0.57   43.04±0.29   55.96±0.20
nce+nnce  66.89±0.53   60.88±0.35   48.12±0.48   56.37±0.42
nce+vce   69.33±0.24   64.54±0.46   54.04±0.58   58.75±0.32
nce+vel   70.38±0.16   65.06±0.26   55.20±0.32   59.54±0.14
nce+vmse  67.51±0.12   63.27±0.73   52.29±0.85   59.68±0.46
""")

_TABLE5 = read_table("""
          WebVision  ILSVRC12  Clothing1M
ce        61.20      58.64     67.38
gce       59.44      56.56     69.03
sce       68.00      62.60     67.40
nce+rce   64.92      62.40     68.67
nce+agce  63.92      60.76     67.52
nce+nnce  67.44      65.00     69.75
nfl+nnfl  68.32      65.56     69.90
vce       70.12      66.12     70.23
nce+vce   69.36      66.16     70.49
""")

# By epochs, at symmetric 0.8 on CIFAR-10.
_TABLE7 = read_table("""
           120         200         400
gce(q=0.9) 46.61±0.39  33.39±0.91  23.25±0.74
vce(a=4)   64.25±0.41  63.02±1.34  59.55±0.72
vce(a=10)  62.73±2.73  62.74±2.59  61.41±2.02
""")

# By the a of 5·NCE + VCE(a), on CIFAR-100.
_TABLE8 = read_table("""
     clean       symmetric0.8  asymmetric0.4  instance0.6  noisy
0.2  72.06±0.70  33.61±0.91    45.35±0.43     51.09±1.01   55.94±0.23
0.4  72.48±0.43  30.19±0.30    51.19±0.33     54.04±0.58   57.44±0.60
0.9  71.70±0.11  15.51±0.11    55.82±0.99     46.20±0.43   58.75±0.32
""")

_SEEDS = 3
_CIFAR = {"cifar10": ("CIFAR-10", _CIFAR10), "cifar100": ("CIFAR-100", _CIFAR100)}
_PROPOSED = {"cifar10": ("vce", "vel", "vmse"), "cifar100": ("nce+vce", "nce+vel", "nce+vmse")}
_SOME_BASELINES = ("ce", "gce", "sce", "nce+rce", "nce+agce", "nce+nnce")
# By data set, the loss whose training settings a user's row takes.
_PROTOCOL = {"cifar10": "vce", "cifar100": "nce+vce", "webvision": "vce", "clothing1m": "vce"}


def table1() -> SweepPlan:
    kinds = ("clean", "symmetric", "asymmetric")
    cells = _cifar_cells(list(BASELINES["cifar10"]), kinds)
    return _plan("Table 1: symmetric and asymmetric noise", cells)


def table2() -> SweepPlan:
    return _plan("Table 2: instance-dependent noise", _cifar_cells(_SOME_BASELINES, ["instance"]))


def table3() -> SweepPlan:
    cells = _cifar_cells(_SOME_BASELINES, ["human"])
    printed = {"CIFAR-10": "CIFAR-10N", "CIFAR-100": "CIFAR-100N"}
    return _plan("Table 3: human label noise", cells, printed=printed)


def table4() -> SweepPlan:
    cells = _cifar_cells(["ce", "nce", "vce", "nce+vce"], ["symmetric"], proposed=False)
    return _plan("Table 4: VCE with and without NCE", cells)


def table5() -> SweepPlan:
    cells = []
    for (method, column), figure in _TABLE5.items():
        data = "clothing1m" if column == "Clothing1M" else "webvision"
        metric = "ilsvrc12_accuracy" if column == "ILSVRC12" else "test_accuracy"
        cell = Cell(
            row=method.upper(),
            column=column,
            settings=recipe(data, method),
            metric=metric,
            published=figure,
            tags=(data, method),
        )
        cells.append(cell)
    return _plan("Table 5: WebVision, ILSVRC12 and Clothing1M", cells, seeds=1)


def table6() -> SweepPlan:
    """The search behind the paper's parameters: it fixes α = 5 and β = 1, and tunes a."""
    values = ", ".join(dict.fromkeys(a for a, _ in _TABLE8))
    note = transcript.note("the values of a, which are Table 8's, and the held-out tenth")
    changes = {"loss": f"5*nce()+vce(a={{{values}}})", "note": note}
    cells = []
    for noise in dict.fromkeys(noise for _, noise in _TABLE8):
        cell = _cell("cifar100", "nce+vce", noise)
        cells.append(_variant(cell, cell.row, cell.published, changes))
    return _plan("Table 6: the search for NCE+VCE's a", cells)


def table7() -> SweepPlan:
    cells = []
    for (row, epochs), figure in _TABLE7.items():
        changes: dict[str, Any] = {"epochs": int(epochs)}
        if row == "vce(a=10)":
            note = transcript.note("VCE at a = 10 keeps the weight of 10 that it has at a = 4")
            changes |= {"loss": "10*vce(a=10)", "note": note}
        method = row.partition("(")[0]
        cell = _variant(_cell("cifar10", method, "symmetric0.8"), row, figure, changes)
        cells.append(
            dataclasses.replace(cell, column=f"{epochs} epochs", tags=(*cell.tags, epochs))
        )
    printed = {row: names.in_full(row) for row, _ in _TABLE7}
    return _plan("Table 7: longer training at 80% symmetric noise", cells, printed=printed)


def table8() -> SweepPlan:
    noises = dict.fromkeys(noise for _, noise in _TABLE8)
    cells = [_cell("cifar100", "nce+nnce", noise) for noise in noises]
    for (a, noise), figure in _TABLE8.items():
        loss = bounded_loss("vce", 5, 1, float(a))
        cells.append(_variant(_cell("cifar100", "nce+vce", noise), loss, figure, {"loss": loss}))
    printed = {bounded_loss("vce", 5, 1, float(a)): f"NCE+VCE (5, 1, a = {a})" for a, _ in _TABLE8}
    return _plan("Table 8: NCE+VCE across a", cells, printed=printed)


def figure1() -> SweepPlan:
    """Each family on both sides of its threshold, which is a variation ratio of 2.25."""
    # The values of a, and the weight that makes the loss fall as far as 10*vce(a=4) does.
    families: dict[str, tuple[Sequence[float], Callable[[float], float]]] = {
        "vce": ((0.1, 0.8, 4, 10), lambda a: 10 * math.log(1.25) / math.log(1 + 1 / a)),
        "vel": ((10, 2.25, 1.25, 1.1), lambda a: 10 * math.log(1.25) / (1 - 1 / a)),
        "vmse": ((2, 9, 30, 60), lambda a: 1),
    }
    note = transcript.note("the values of a, and weights that give VCE and VEL one range")
    cells = []
    for family, (values, weight) in families.items():
        base = _cell("cifar10", family, "symmetric0.8")
        for a in values:
            rounded_weight = float(f"{weight(a):.2g}")
            loss = bounded_loss(family, 0, rounded_weight, a)
            cell = _variant(base, loss, None, {"loss": loss, "note": note})
            cells.append(dataclasses.replace(cell, part=base.row, row=f"{base.row} (a = {a})"))
    for method in ("ce", "gce", "mse"):
        cells.append(
            dataclasses.replace(_cell("cifar10", method, "symmetric0.8"), part="Unbounded")
        )
    plan = _plan("Figure 1: accuracy across a on CIFAR-10", cells, seeds=1)
    return dataclasses.replace(plan, figure=AccuracyAndGradients())


def figure2() -> SweepPlan:
    cells = [_cell("cifar10", method, "symmetric0.4") for method in ("ce", *_PROPOSED["cifar10"])]
    plan = _plan("Figure 2: t-SNE of test features", cells, seeds=1)
    tsne = Embeddings("tsne", {"max_iter": 1000, "angle": 0.5})  # The defaults of scikit-learn.
    return dataclasses.replace(plan, reports=True, figure=tsne)


def _cell(data: str, method: str, noise: str) -> Cell:
    title, figures = _CIFAR[data]
    settings = recipe(data, method, noise)
    tags = data, method, noise, NOISES[data][noise].kind
    figure = figures.get((method, noise))
    return Cell(method.upper(), noise, settings, title, published=figure, tags=tags)


def _variant(cell: Cell, row: str, figure: Published | None, changes: dict[str, Any]) -> Cell:
    """Returns the cell in another row, with some settings changed."""
    settings = {**cell.settings, **changes}
    tags = (*cell.tags, row)
    return dataclasses.replace(cell, row=row, settings=settings, published=figure, tags=tags)


def _cifar_cells(methods: Sequence[str], kinds: Sequence[str], proposed: bool = True) -> list[Cell]:
    """Returns both data sets' cells for these kinds of noise; with the paper's own losses too."""
    cells = []
    for data in _CIFAR:
        rows = [*methods, *_PROPOSED[data]] if proposed else methods
        columns = [name for name, noise in NOISES[data].items() if noise.kind in kinds]
        cells += [_cell(data, method, noise) for method in rows for noise in columns]
    return cells


def _plan(
    title: str,
    cells: Sequence[Cell],
    seeds: int = _SEEDS,
    printed: Mapping[str, str] | None = None,
) -> SweepPlan:
    noises = {noise: names.of_word(noise) for data in _CIFAR for noise in NOISES[data]}
    heading = f"Variation-bounded losses, {title}"
    caption = transcript.caption(title, "Variation-Bounded Losses for Learning with Noisy Labels")
    return SweepPlan(
        heading,
        tuple(cells),
        seeds,
        names={heading: caption, **noises, **(printed or {})},
        protocol=tuple(cell for cell in cells if cell.tags[1] == _PROTOCOL[cell.tags[0]]),
    )


TABLES = {
    f"variation_bounded/{plan.__name__}": plan
    for plan in (table1, table2, table3, table4, table5, table6, table7, table8, figure1, figure2)
}
