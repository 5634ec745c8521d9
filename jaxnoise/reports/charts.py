"""What all charts share: one style, a legend that fits, and curves by epoch.

Matplotlib is imported on first use, because a run without a report does not need it.
"""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxnoise.reports.markup import shorten
from jaxnoise.reports.metrics import is_share

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The lines of a run's metrics.jsonl.
type History = list[dict[str, Any]]

_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser sets the text, so it may be in any script.
    "svg.hashsalt": "jaxnoise",
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.titlesize": 10,
    "axes.edgecolor": "#8a929b",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "xtick.color": "#4a525b",
    "ytick.color": "#4a525b",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "savefig.dpi": 160,
}
# Without a date, the same results give the same bytes.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# In inches: the text of a two-column paper. A figure this wide is printed at its own font size.
PAGE_WIDTH = 7.0
# Ten colours and eleven shapes give 110 styles, and colour is never the only difference.
_MARKERS = "os^Dv<P>Xp*"
NUM_STYLES = 110
MAX_NAMED_CLASSES = 30
_MARKS_PER_CURVE = 6
_CHARACTER_INCHES = 0.075
_COLUMN_GAP_INCHES = 0.25
_LEGEND_ROW_INCHES = 0.2


@contextlib.contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """Yields a figure, sized in inches, that the user's matplotlib settings do not affect."""
    from matplotlib.figure import Figure

    with _styled():
        yield Figure((width, height), layout="constrained")


def save(figure: "Figure", format: str = "svg") -> bytes:
    """Returns the figure as an svg, png or pdf file. A pdf embeds its fonts as TrueType."""
    buffer = io.BytesIO()
    with _styled():
        figure.savefig(buffer, format=format, metadata=_UNDATED.get(format))
    return buffer.getvalue()


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def series_style(index: int) -> dict[str, Any]:
    """Returns a series' marker, and its colour from Petroff's colour-blind-safe cycle."""
    from matplotlib import color_sequences

    colours = color_sequences["petroff10"]
    return {"color": colours[index % len(colours)], "marker": _MARKERS[index % len(_MARKERS)]}


def add_legend(figure: "Figure", names: Sequence[str], styles: Sequence[dict[str, Any]]) -> None:
    """Names the series below the axes, in as many columns as fit, and makes room for them."""
    from matplotlib.lines import Line2D

    labels = [shorten(name, 48) for name in names]
    widest = max(map(len, labels)) * _CHARACTER_INCHES + 0.6
    room = figure.get_figwidth() + _COLUMN_GAP_INCHES  # The last column has no gap after it.
    most_columns = max(int(room / widest), 1)
    rows = math.ceil(len(labels) / most_columns)
    columns = math.ceil(len(labels) / rows)
    figure.set_figheight(figure.get_figheight() + rows * _LEGEND_ROW_INCHES)
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def plot_curve(axes: "Axes", seeds: list[History], metric: str, index: int) -> None:
    """Draws the mean over seeds, as far as the shortest of them went."""
    epochs = min(map(len, seeds))
    values = np.array([[line.get(metric) for line in seed[:epochs]] for seed in seeds], float)
    measured = np.isfinite(values).all(axis=0)
    if not measured.any():
        return
    x = np.flatnonzero(measured) + 1
    mean, std = mean_and_std(values[:, measured])
    every = max(len(x) // _MARKS_PER_CURVE, 1)
    style = series_style(index)
    axes.plot(x, mean, markevery=(index % every, every), **style)
    if len(seeds) > 1:
        axes.fill_between(x, mean - std, mean + std, color=style["color"], alpha=0.15, lw=0)


def mean_and_std(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean over seeds and the sample standard deviation, which is 0 for one seed."""
    ddof = 1 if len(values) > 1 else 0
    return values.mean(axis=0), values.std(axis=0, ddof=ddof)


def format_axes(axes: "Axes", metric: str, epochs: int) -> None:
    """Sets the limits and ticks of a chart by epoch."""
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    margin = max(0.02 * epochs, 0.3)
    axes.set(xlabel="Epoch", xlim=(1 - margin, epochs + margin))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5], min_n_ticks=1))
    if is_share(metric):
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))


def use_log_scale(axes: "Axes") -> None:
    """Makes the vertical axis logarithmic. Its usual labels are mathtext, which is turned off."""
    from matplotlib.ticker import NullLocator

    axes.set_yscale("log", nonpositive="mask")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())
