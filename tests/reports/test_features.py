import sys

import numpy as np
import pytest

from jaxnoise import reports
from jaxnoise.errors import UserError
from jaxnoise.reports import features

LABELS = np.arange(60) % 3
POINTS = 10 * np.eye(8)[LABELS] + np.random.default_rng(0).normal(size=(60, 8))


def test_scores_equal_their_definitions():
    scores = reports.cluster_scores([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    assert scores.silhouette == pytest.approx((9 / 11 + 7 / 9) / 2)
    assert scores.calinski_harabasz == pytest.approx((100 / 1) / (4 / 2))


@pytest.mark.parametrize(
    ("points", "labels"),
    [(np.eye(3), [0, 0, 0]), (np.eye(3), [0, 1, 2]), (np.ones((3, 2)), [0, 0, 1])],
)
def test_undefined_scores_are_nan(points, labels):
    assert np.isnan(reports.cluster_scores(points, labels)).all()


def test_scores_refuse_mismatched_shapes():
    with pytest.raises(UserError, match="labels"):
        reports.cluster_scores(np.eye(3), [0, 1])


@pytest.mark.parametrize("method", ["pca", "tsne", pytest.param("umap", marks=pytest.mark.slow)])
def test_embeddings_keep_classes_apart(method):
    if method == "umap":
        pytest.importorskip("umap")
    (points,) = features.embed(POINTS, [method]).values()
    assert points.shape == (60, 2)
    assert reports.cluster_scores(points, LABELS).silhouette > 0.6


def test_umap_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(UserError, match=r"\.\[umap\]"):
        features.embed(POINTS, ["umap"])
