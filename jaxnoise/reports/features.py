"""How well a model's features separate the classes: two scores, and 2-D embeddings."""

import importlib.util
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Shaped

from jaxnoise.errors import UserError
from jaxnoise.reports import charts
from jaxnoise.reports.markup import shorten

METHODS = {"pca": "PCA", "tsne": "t-SNE", "umap": "UMAP"}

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


def embed(features: np.ndarray, methods: list[str]) -> dict[str, np.ndarray]:
    """Returns points in the plane by the title of each method that has enough examples."""
    from sklearn.decomposition import PCA

    if missing := [name for name in methods if name not in installed()]:
        raise UserError(
            f"Cannot draw {missing[0]!r}. Use {', '.join(installed())}; "
            "umap needs pip install '.[umap]' in a clone."
        )
    pca = PCA(min(_COMPONENTS, *features.shape), random_state=0)
    reduced = pca.fit_transform(features.astype(np.float64))
    reduced = reduced / reduced[:, 0].std()
    reduced = np.pad(reduced, ((0, 0), (0, 1)))  # A column of zeros, so there are at least two.
    if len(np.unique(features, axis=0)) < _MIN_NEIGHBOURHOOD:
        methods = [name for name in methods if name == "pca"]
    functions = {"pca": lambda points: points[:, :2], "tsne": _tsne, "umap": _umap}
    return {METHODS[name]: functions[name](reduced) for name in methods}


def embedding_chart(
    embeddings: Mapping[str, np.ndarray], labels: np.ndarray, class_names: Sequence[str]
) -> bytes:
    """Draws each embedding's points by class, and names the classes if they are few."""
    classes, class_index = np.unique(labels, return_inverse=True)
    size = 4.0 if len(labels) > 100 else 6.5
    count = min(len(classes), charts.NUM_STYLES)
    styles = [{**charts.series_style(i), "ls": "none", "mew": 0} for i in range(count)]
    with charts.new_figure(10.8, 4.4 if len(embeddings) < 3 else 3.7) as figure:
        panels = figure.subplots(1, len(embeddings), squeeze=False)[0]
        for axes, (name, points) in zip(panels, embeddings.items(), strict=True):
            for index, style in enumerate(styles):
                x, y = points[class_index % charts.NUM_STYLES == index].T
                axes.plot(x, y, ms=size, alpha=0.85, **style)
            axes.set(title=name, xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#d5dadf")
        if len(classes) <= charts.MAX_NAMED_CLASSES:
            names = [class_names[k] if k < len(class_names) else str(k) for k in classes]
            larger = [{**style, "ms": 7} for style in styles]
            charts.add_legend(figure, [shorten(name, 28) for name in names], larger)
        return charts.save(figure)


def _tsne(points: np.ndarray) -> np.ndarray:
    import threadpoolctl
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(30, len(points) / 4), max_iter=400, angle=0.7, random_state=0)
    # OpenMP's threads spin at each of the many short steps, which is ruinous on a busy machine.
    with threadpoolctl.threadpool_limits(1):
        return tsne.fit_transform(points)


def _umap(points: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=ImportWarning):
        import umap

    neighbours = min(15, len(points) - 1)
    # UMAP announces that its default layout will change. Either one serves.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return umap.UMAP(neighbours, init="pca", random_state=0, n_jobs=1).fit_transform(points)
