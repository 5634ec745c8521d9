"""The page of one run, with its charts: curves, the noise matrix and the slope of the loss."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxnoise import config as configs
from jaxnoise.data.splitting import fixed_sample
from jaxnoise.reports import charts, features, markup, metrics, review
from jaxnoise.reports.markup import shorten
from jaxnoise.training.folder import RunFolder

_MAX_EMBEDDED = 1000  # t-SNE takes over a second per thousand points.
_MAX_ANNOTATED_CLASSES = 12


def run_page(
    folder: RunFolder, summary: dict[str, Any], embeddings: Sequence[str] = ("pca", "tsne")
) -> str:
    """Returns a run's self-contained `report.html`, with the sections that it has data for.

    Args:
      folder: The run's folder.
      summary: What `summary.json` holds or is about to; empty if the run is unfinished.
      embeddings: The 2-D embeddings of the features to draw, among `pca`, `tsne` and `umap`.
    """
    settings = folder.settings()
    history = folder.metrics()
    arrays = features.saved_arrays(folder)
    results = summary or (history[-1] if history else {})
    chosen = summary.get("epoch") if summary.get("selected_on") == "validation" else None
    class_names = [str(name) for name in arrays.get("class_names", ())]

    audit = suspects = matrix = slope = None
    if (folder.path / "audit.json").exists():
        audit = json.loads((folder.path / "audit.json").read_text())
    if (folder.path / "suspects.json").exists():
        suspects = json.loads((folder.path / "suspects.json").read_text())
    if "noise_counts" in arrays:
        matrix = _noise_matrix_chart(arrays["noise_counts"], class_names)
    if "slope" in arrays:
        slope = _slope_chart(arrays["probabilities"], arrays["slope"])
    return markup.html(
        "run.html",
        summary=summary,
        results=results,
        chosen=chosen,
        headlines=_headlines(results, settings["task"]),
        curves=_curves(history, settings["task"], chosen),
        best_test=_best_test_epoch(history),
        audit=audit,
        review=review.page_data(audit, class_names, folder.record()) if audit else None,
        script=review.script(),
        suspects=suspects,
        matrix=matrix,
        slope=slope,
        features=_features(arrays, class_names, list(embeddings)),
        settings=settings,
        defaults=configs.DEFAULTS,
        versions=folder.record().get("versions", {}),
    )


def _best_test_epoch(history: charts.History) -> dict[str, Any] | None:
    tested = [line for line in history if "test_accuracy" in line]
    if len(tested) < 2:
        return None
    return max(tested, key=lambda line: line["test_accuracy"])


def _headlines(results: dict[str, Any], task: str) -> list[tuple[str, str]]:
    held_out = [key for split in metrics.HELD_OUT for key in results if key.startswith(split)]
    others = [key for key in results if key.endswith("_accuracy") and key != "train_accuracy"]
    # A rate of 0 says only that the run added no noise: the user's own labels may still be wrong.
    noise = ["noise_rate", "memorized", "fitted"] if results.get("noise_rate") != 0 else []
    keys = [k for k in [*held_out, *others, *noise] if isinstance(results.get(k), float)]
    keys = [key for key in keys if key != metrics.RANKING]
    keys = keys or [key for key in ("train_accuracy", "train_loss") if key in results]
    return [(metrics.title(k, task), metrics.number(results[k], k)) for k in dict.fromkeys(keys)]


def _curves(history: charts.History, task: str, chosen: int | None) -> dict[str, bytes]:
    """Returns a chart by heading. Test metrics come first, and so keep one colour."""
    logged = {key for line in history for key in line}
    if "excess_loss" in logged:  # The same curve, counted from 0.
        logged.discard("train_loss")
    keys = sorted(logged, key=lambda key: (not key.startswith("test"), key))
    groups = {
        "Accuracy": [key for key in keys if key.endswith("_accuracy")],
        "Memorization": [key for key in keys if key in ("fitted", "memorized")],
        "Loss": [key for key in keys if key.endswith("_loss")],
    }
    groups = {name: group for name, group in groups.items() if group}
    width = 3.5 if len(groups) == 3 else 5.3
    return {name: _curve_chart(history, groups[name], task, chosen, width) for name in groups}


def _curve_chart(
    history: charts.History, keys: Sequence[str], task: str, chosen: int | None, width: float
) -> bytes:
    """Draws metrics of one unit, with a line at the chosen epoch."""
    with charts.new_figure(width, 2.7) as figure:
        axes = figure.subplots()
        names = [metrics.title(key, task) for key in keys]
        styles = [charts.series_style(index) for index in range(len(keys))]
        for index, metric in enumerate(keys):
            charts.plot_curve(axes, [history], metric, index)
        charts.format_axes(axes, keys[0], len(history))
        if chosen is not None:
            names.append("Epoch chosen on validation")
            styles.append({"color": "black", "linestyle": ":", "linewidth": 1})
            axes.axvline(chosen, **styles[-1])
        charts.add_legend(figure, names, styles)
        return charts.save(figure)


def _noise_matrix_chart(counts: np.ndarray, class_names: Sequence[str]) -> bytes:
    """Draws the share of each true class that was given each label."""
    from matplotlib.colors import PowerNorm
    from matplotlib.ticker import PercentFormatter

    size = len(counts)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [shorten(name, 16) for name in class_names] if size <= charts.MAX_NAMED_CLASSES else []
    longest = max(map(len, names), default=0)
    upright = longest * size <= 36  # The names fit side by side.
    with charts.new_figure(5.3, 4.3 if upright else 4.6) as figure:
        axes = figure.subplots()
        figure.set_layout_engine("compressed")
        # A root scale: with many classes, each wrong label has a tiny share.
        image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.4, 0, 1), interpolation="none")
        axes.grid(False)
        axes.spines[:].set_visible(False)
        suffix = "" if names else " (number)"
        axes.set(xlabel=f"Given label{suffix}", ylabel=f"True class{suffix}")
        if names:
            axes.set_xticks(range(size), names, rotation=0 if upright else 90)
            axes.set_yticks(range(size), names)
            axes.tick_params(length=0, labelsize=9 if size <= _MAX_ANNOTATED_CLASSES else 7)
        if size > _MAX_ANNOTATED_CLASSES:
            ticks = [0, 0.01, 0.05, 0.2, 0.5, 1]
            figure.colorbar(image, ticks=ticks, format=PercentFormatter(1, 0))
            return charts.save(figure)
        for row, column in np.argwhere(counts):
            share = shares[row, column]
            text = f"{100 * share:.0f}" if share >= 0.01 else "<1"
            colour = "white" if share > 0.35 else "black"
            axes.text(column, row, text, color=colour, ha="center", va="center", in_layout=False)
        return charts.save(figure)


def _slope_chart(probabilities: np.ndarray, slopes: np.ndarray) -> bytes:
    """Draws the size of the loss's slope beside cross-entropy's, which has no bound."""
    with charts.new_figure(5.3, 4.1) as figure:
        axes = figure.subplots()
        styles = [
            {"color": charts.series_style(0)["color"], "lw": 2.6},
            {"color": "black", "ls": "--", "lw": 1},
        ]
        axes.plot(probabilities, np.abs(slopes), **styles[0])
        axes.plot(probabilities, 1 / probabilities, **styles[1])
        charts.use_log_scale(axes)
        axes.set(xlim=(0, 1), xlabel="Probability of the given label", ylabel="Size of the slope")
        charts.add_legend(figure, ["This run's loss", "Cross-entropy"], styles)
        return charts.save(figure)


def _features(
    arrays: dict[str, np.ndarray], class_names: list[str], methods: list[str]
) -> dict[str, Any] | None:
    if "features" not in arrays or not len(arrays["features"]):
        return None
    labels = arrays["feature_labels"]
    points = arrays["features"].reshape(len(labels), -1)
    rows = fixed_sample(len(labels), _MAX_EMBEDDED)
    drawable = features.drawable(points[rows])
    embeddings = features.embed(points[rows], methods) if drawable and methods else {}
    chart = features.embedding_chart(embeddings, labels[rows], class_names) if embeddings else None
    return {
        "size": len(labels),
        "width": points.shape[1],
        "drawn": len(rows),
        "drawable": drawable,
        "named": len(np.unique(labels[rows])) <= charts.MAX_NAMED_CLASSES,
        "scores": features.cluster_scores(points, labels),
        "chart": chart,
        "methods": list(embeddings),
    }
