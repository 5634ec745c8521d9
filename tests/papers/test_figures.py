"""Each figure of the papers, drawn by its command from made-up runs."""

import dataclasses
import importlib.util
import sys
import types

import numpy as np
import pytest

from jaxnoise import files, papers
from jaxnoise import train as trainer
from jaxnoise.errors import UserError
from jaxnoise.reports import charts, cluster_scores, features
from jaxnoise.sweep import main, sweep
from jaxnoise.sweeps.plan import Cell
from jaxnoise.training.folder import RunFolder

LABELS = np.arange(30) % 3
POINTS = (4 * np.eye(5)[LABELS] + np.random.default_rng(0).normal(size=(30, 5))).astype("f")
CLASSES = ["$cat$", "_dog", "bird"]


@pytest.fixture
def drawn(monkeypatch):
    """Replaces training, and lists the figures that are saved."""

    def train(settings, workdir, **_):
        folder, accuracy = RunFolder(workdir), 0.5 + settings["seed"] / 5
        keys = "test_accuracy", "validation_accuracy", "validation_token_accuracy"
        history = [{"epoch": n, **dict.fromkeys(keys, accuracy * n / 2)} for n in (1, 2)]
        folder.write_metrics(history)
        points = POINTS * np.nan if settings["loss"] == "wrll()" else POINTS
        arrays = {"features": points, "feature_labels": LABELS, "class_names": np.array(CLASSES)}
        folder.write("evidence.npz", files.to_npz(**arrays))
        folder.write_json("summary.json", history[-1])

    figures, save = [], charts.save
    monkeypatch.setattr(trainer, "train", train)
    monkeypatch.setattr(trainer, "check", lambda *args, **kwargs: None)
    monkeypatch.setattr("jaxnoise.reports.sweep_page", lambda *args, **kwargs: "")
    monkeypatch.setattr(charts, "save", lambda *args: figures.append(args[0]) or save(*args))
    return figures


def draw(name, folder, *flags):
    main(["--table", name, "--workdir", str(folder), *flags])
    pdf = (folder / "figure.pdf").read_bytes()
    assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf


def titles(figure):
    return [axes.get_title() for axes in figure.axes]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_every_figure_and_no_table_has_a_drawing():
    assert [name for name in papers.TABLES if papers.table(name).figure] == [
        *(f"variation_bounded/figure{number}" for number in (1, 2)),
        *(f"additive/figure{number}" for number in (1, 2, "2b", 3)),
    ]


def test_the_gradient_panels_need_no_training(drawn, tmp_path):
    draw("variation_bounded/figure1", tmp_path, "--gather")
    assert titles(drawn[-1]) == ["(e) VCE", "(f) VEL", "(g) VMSE", "(h) Unbounded"]
    vce, _, vmse, unbounded = drawn[-1].axes
    u = vce.lines[2].get_xdata()
    np.testing.assert_allclose(vce.lines[2].get_ydata(), 10 / (u + 4), rtol=1e-5)
    np.testing.assert_allclose(vmse.lines[1].get_ydata(), 2 * (9 - u) / 10, rtol=1e-5)
    np.testing.assert_allclose(unbounded.lines[0].get_ydata(), 1 / u, rtol=1e-5)


def test_accuracies_stand_above_their_gradients_and_a_loss_may_have_none(drawn, tmp_path):
    plan = papers.table("variation_bounded/figure1").only(["ce"])
    own = Cell("NCE", plan.cells[0].column, {"loss": "nce()"}, "Unbounded")
    sweep(dataclasses.replace(plan, cells=(*plan.cells, own)), tmp_path)
    top, bottom = drawn[-1].axes
    assert [line.get_ydata().tolist() for line in top.lines] == [[0.25, 0.5]] * 2
    assert [line.get_color() for line in top.lines] == [line.get_color() for line in bottom.lines]
    assert [np.isnan(line.get_ydata()).all() for line in bottom.lines] == [False, True]


def test_embeddings_have_a_panel_per_loss_with_its_score(drawn, tmp_path):
    draw("additive/figure1", tmp_path)
    assert titles(drawn[-1]) == ["(a) CE", "(b) NRFL", "(c) WRLL"]
    assert legend(drawn[-1]) == CLASSES
    ce, _, diverged = drawn[-1].axes
    assert ce.get_xlabel() == f"Silhouette {cluster_scores(POINTS, LABELS).silhouette:.4g}"
    expected = features.project(POINTS.astype(float), "pca")[LABELS == 1]
    np.testing.assert_allclose(ce.lines[1].get_xydata(), expected)
    assert "not finite" in diverged.texts[0].get_text()


def test_a_panel_whose_run_has_not_finished_says_so(drawn, tmp_path):
    draw("variation_bounded/figure2", tmp_path, "--shard", "0/4")
    assert [len(axes.lines) for axes in drawn[-1].axes] == [3, 0, 0, 0]
    assert drawn[-1].axes[1].texts[0].get_text() == "Not trained yet"


def test_curves_are_means_over_seeds(drawn, tmp_path):
    draw("additive/figure2b", tmp_path, "--only", "ce", "--only", "nrfl", "--seeds", "2")
    assert titles(drawn[-1]) == ["Llama", "Qwen", "", ""]
    assert legend(drawn[-1]) == ["CE", "NRFL"]
    np.testing.assert_allclose(drawn[-1].axes[3].lines[1].get_xydata(), [[1, 0.3], [2, 0.6]])
    assert drawn[-1].axes[3].get_ylim() == pytest.approx((0.2, 0.8), abs=0.01)  # With the band.


def test_the_figure_of_other_settings_does_not_stay(drawn, tmp_path):
    draw("additive/figure2", tmp_path, "--only", "mnist,ce")
    main(["--table", "additive/figure2", "--workdir", str(tmp_path), "--gather", "--only", "wrll"])
    assert not (tmp_path / "figure.pdf").exists()


def test_umap_gets_the_papers_settings_and_the_features_as_they_are(drawn, tmp_path, monkeypatch):
    calls = []

    def umap(n_neighbors, **options):
        def fit_transform(points):
            calls.append(({"n_neighbors": n_neighbors, **options}, points))
            return points[:, :2]

        return types.SimpleNamespace(fit_transform=fit_transform)

    spec = importlib.util.spec_from_loader("umap", None)
    monkeypatch.setitem(sys.modules, "umap", types.SimpleNamespace(UMAP=umap, __spec__=spec))
    draw("additive/figure3", tmp_path, "--only", "ce")
    ((options, points),) = calls
    published = {"n_neighbors": 15, "min_dist": 1.0, "metric": "euclidean", "random_state": 21}
    assert published.items() <= options.items()
    np.testing.assert_array_equal(points, POINTS)


def test_a_missing_library_is_named_before_training(drawn, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(UserError, match=r"\.\[umap\]"):
        sweep(papers.table("additive/figure3"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_users_row_gets_a_panel_under_its_printed_name(drawn, tmp_path):
    draw("additive/figure1", tmp_path, "--only", "ce", "--loss", "gce()", "--loss", "Ours=mae()")
    assert titles(drawn[-1]) == ["(a) CE", "(b) GCE", "(c) Ours"]
