"""How well a model's features separate the classes: two scores, and 2-D embeddings."""

import importlib.util
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import threadpoolctl
from jaxtyping import ArrayLike, Float, Shaped

from jaxnoise.errors import UserError
from jaxnoise.reports import charts
from jaxnoise.reports.markup import shorten
from jaxnoise.training.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Styles = list[dict[str, Any]]

METHODS = {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}
SCORE_TITLES = {"silhouette": "Silhouette", "calinski_harabasz": "Calinski-Harabasz"}

_MIN_NEIGHBOURHOOD = 10  # Fewer distinct points than this have no neighbourhoods to preserve.
_COMPONENTS = 50


class ClusterScores(NamedTuple):
    """Two measures of class separation. Higher is better for both."""

    silhouette: float
    calinski_harabasz: float


def cluster_scores(
    features: Float[ArrayLike, "n d"], labels: Shaped[ArrayLike, " n"]
) -> ClusterScores:
    """Scores how well the features separate the classes, by Euclidean distance.

    The silhouette is the mean of `(b - a) / max(a, b)`, where `a` is an example's mean distance to
    its own class and `b` to the nearest other. Its time grows with the square of `n`. The
    Calinski-Harabasz score is the variance between classes over that within them, each divided by
    its degrees of freedom, so it compares only between samples of one size.

    >>> scores = cluster_scores([[0.0], [1.0], [10.0], [11.0]], [0, 0, 1, 1])
    >>> round(scores.silhouette, 2), round(scores.calinski_harabasz)
    (0.9, 200)

    Returns:
      The scores. Both are NaN where they are undefined: with one class, with a class for each
      example, or with features that are constant or not finite.

    References:
      Rousseeuw, Silhouettes: a graphical aid to the interpretation and validation of cluster
      analysis, 1987. Caliński and Harabasz, A dendrite method for cluster analysis, 1974.
    """
    from sklearn import metrics

    points, labels = np.asarray(features, np.float64), np.asarray(labels)
    if points.ndim != 2 or labels.shape != points.shape[:1]:
        raise UserError(
            f"Give features (n, d) and labels (n,), not {points.shape} and {labels.shape}."
        )
    if not 1 < len(np.unique(labels)) < len(labels) or not drawable(points):
        return ClusterScores(math.nan, math.nan)
    return ClusterScores(
        float(metrics.silhouette_score(points, labels)),
        float(metrics.calinski_harabasz_score(points, labels)),
    )


def drawable(features: np.ndarray) -> bool:
    """Returns whether the features are finite and differ between examples."""
    return bool(np.isfinite(features).all() and (features != features[:1]).any())


def installed() -> list[str]:
    return [name for name in METHODS if name != "umap" or importlib.util.find_spec("umap")]


def check_installed(methods: Sequence[str]) -> None:
    if missing := [name for name in methods if name not in installed()]:
        raise UserError(
            f"Cannot draw {missing[0]!r}. Use {', '.join(installed())}; "
            "umap needs pip install '.[umap]' in a clone."
        )


def saved_arrays(folder: RunFolder) -> dict[str, np.ndarray]:
    """Returns the arrays of a run's `evidence.npz`, if it has one."""
    file = folder.path / "evidence.npz"
    if not file.exists():
        return {}
    return dict(np.load(io.BytesIO(file.read_bytes()), allow_pickle=False))


def embed(features: np.ndarray, methods: list[str]) -> dict[str, np.ndarray]:
    """Returns points in the plane by the title of each method that has enough examples.

    For speed, the methods see only the first principal components.
    """
    check_installed(methods)
    reduced = _pca(features.astype(np.float64), _COMPONENTS)
    reduced = reduced / reduced[:, 0].std()
    return {
        METHODS[name]: project(reduced, name) for name in methods if can_project(features, name)
    }


def can_project(features: np.ndarray, method: str) -> bool:
    enough = method == "pca" or len(np.unique(features, axis=0)) >= _MIN_NEIGHBOURHOOD
    return drawable(features) and enough


def project(points: np.ndarray, method: str, **options: Any) -> np.ndarray:
    """Returns the points in the plane. `options` go to the method's class."""
    functions: dict[str, Callable[..., np.ndarray]] = {"pca": _pca, "tsne": _tsne, "umap": _umap}
    return functions[method](points, **options)


def embedding_chart(
    embeddings: Mapping[str, np.ndarray], labels: np.ndarray, class_names: Sequence[str]
) -> bytes:
    """Draws each embedding's points by class, and names the classes if they are few."""
    classes, class_index = np.unique(labels, return_inverse=True)
    styles = class_styles(len(classes))
    with charts.new_figure(10.8, 4.4 if len(embeddings) < 3 else 3.7) as figure:
        panels = figure.subplots(1, len(embeddings), squeeze=False)[0]
        for axes, (name, points) in zip(panels, embeddings.items(), strict=True):
            scatter(axes, points, class_index, styles, size=4.0 if len(labels) > 100 else 6.5)
            frame(axes)
            axes.set_title(name)
        add_class_legend(figure, named(classes, class_names), styles)
        return charts.save(figure)


def named(labels: np.ndarray, class_names: Sequence[str]) -> list[str]:
    return [str(class_names[k] if k < len(class_names) else k) for k in labels]


def class_styles(num_classes: int) -> Styles:
    """Returns a style per class, as far as there are styles."""
    from matplotlib import color_sequences

    count = min(num_classes, charts.NUM_STYLES)
    styles = [{**charts.series_style(i), "ls": "none", "mew": 0} for i in range(count)]
    if 10 < num_classes <= 20:  # Shapes this small do not tell two classes of one colour apart.
        for style, colour in zip(styles, color_sequences["tab20"], strict=False):
            style["color"] = colour
    return styles


def scatter(
    axes: "Axes", points: np.ndarray, class_index: np.ndarray, styles: Styles, size: float
) -> None:
    for index, style in enumerate(styles):
        x, y = points[class_index % charts.NUM_STYLES == index].T
        axes.plot(x, y, ms=size, alpha=0.85, **style)


def frame(axes: "Axes") -> None:
    """Leaves only a box, because an embedding's coordinates mean nothing."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#d5dadf")


def add_class_legend(figure: "Figure", names: Sequence[str], styles: Styles) -> None:
    if len(names) <= charts.MAX_NAMED_CLASSES:
        larger = [{**style, "ms": 7} for style in styles]
        charts.add_legend(figure, [shorten(name, 28) for name in names], larger)


def _pca(points: np.ndarray, n_components: int = 2) -> np.ndarray:
    from sklearn.decomposition import PCA

    with threadpoolctl.threadpool_limits(1):  # At this size, more threads only wait for each other.
        reduced = PCA(min(n_components, *points.shape), random_state=0).fit_transform(points)
    return np.pad(reduced, ((0, 0), (0, max(2 - reduced.shape[1], 0))))  # At least two columns.


def _tsne(points: np.ndarray, **options: Any) -> np.ndarray:
    from sklearn.manifold import TSNE

    quick = {"perplexity": min(30, len(points) / 4), "max_iter": 400, "angle": 0.7}
    # OpenMP's threads spin at each of the many short steps, which is ruinous on a busy machine.
    with threadpoolctl.threadpool_limits(1):
        return TSNE(**quick | {"random_state": 0} | options).fit_transform(points)


def _umap(points: np.ndarray, n_neighbors: int = 15, **options: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ImportWarning):
        import umap

    options = {"init": "pca", "random_state": 0, "n_jobs": 1} | options
    # UMAP announces that its default layout will change. Either one serves.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return umap.UMAP(min(n_neighbors, len(points) - 1), **options).fit_transform(points)
