"""The page of one run."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxnoise import config as configs
from jaxnoise.reports import curves, evidence, features, metrics, page
from jaxnoise.training.folder import RunFolder

MAX_MAPPED = 1000  # t-SNE takes over a second per thousand points.


def run_page(
    folder: RunFolder, summary: dict[str, Any], embeddings: Sequence[str] = ("pca", "tsne")
) -> str:
    """Returns a run's self-contained `report.html`, with the sections that it has data for.

    Args:
      folder: The run's folder.
      summary: What `summary.json` holds or is about to; empty if the run is unfinished.
      embeddings: The maps of the features to draw, among `pca`, `tsne` and `umap`.
    """
    settings, history, arrays = folder.settings(), folder.metrics(), _arrays(folder)
    results = summary or (history[-1] if history else {})
    chosen = summary.get("epoch") if summary.get("selected_on") == "validation" else None
    names = [str(name) for name in arrays.get("class_names", ())]
    audit = folder.path / "audit.json"
    tested = [line for line in history if "test_accuracy" in line]
    return page.render(
        "run.html",
        summary=summary,
        results=results,
        chosen=chosen,
        headlines=_headlines(results, settings["task"]),
        curves=_curves(history, settings["task"], chosen),
        best_test=max(tested, key=lambda line: line["test_accuracy"]) if len(tested) > 1 else None,
        audit=json.loads(audit.read_text()) if audit.exists() else None,
        matrix="noise_counts" in arrays and evidence.noise_matrix(arrays["noise_counts"], names),
        slope="slope" in arrays and evidence.slope(arrays["probabilities"], arrays["slope"]),
        features=_features(arrays, names, list(embeddings)),
        settings=settings,
        defaults=configs.DEFAULTS,
        versions=folder.record().get("versions", {}),
    )


def _arrays(folder: RunFolder) -> dict[str, np.ndarray]:
    file = folder.path / "evidence.npz"
    return dict(np.load(io.BytesIO(file.read_bytes()), allow_pickle=False)) if file.exists() else {}


def _headlines(results: dict[str, Any], task: str) -> list[tuple[str, str]]:
    held_out = [key for split in metrics.HELD_OUT for key in results if key.startswith(split)]
    others = [key for key in results if key.endswith("_accuracy") and key != "train_accuracy"]
    # A rate of 0 says only that the run added no noise: the user's own labels may still be wrong.
    noise = ["noise_rate", "memorized", "fitted"] if results.get("noise_rate") != 0 else []
    keys = [k for k in [*held_out, *others, *noise] if isinstance(results.get(k), float)]
    keys = keys or [key for key in ("train_accuracy", "train_loss") if key in results]
    return [(metrics.title(k, task), metrics.number(results[k], k)) for k in dict.fromkeys(keys)]


def _curves(history: curves.History, task: str, chosen: int | None) -> dict[str, bytes]:
    keys = sorted({key for line in history for key in line}, key=lambda k: (k[:4] != "test", k))
    groups = {
        "Accuracy": [key for key in keys if key.endswith("_accuracy")],
        "Memorization": [key for key in keys if key in ("fitted", "memorized")],
        "Loss": [key for key in keys if key.endswith("_loss")],
    }
    groups = {name: group for name, group in groups.items() if group}
    width = 3.5 if len(groups) == 3 else 5.3
    return {name: curves.run_curves(history, groups[name], task, chosen, width) for name in groups}


def _features(
    arrays: dict[str, np.ndarray], class_names: list[str], methods: list[str]
) -> dict[str, Any] | None:
    if "features" not in arrays or not len(arrays["features"]):
        return None
    labels = arrays["feature_labels"]
    points = arrays["features"].reshape(len(labels), -1)
    rows = np.random.default_rng(0).permutation(len(labels))[:MAX_MAPPED]
    drawable = features.drawable(points[rows])
    maps = features.maps(points[rows], methods) if drawable and methods else {}
    return {
        "size": len(labels),
        "width": points.shape[1],
        "drawn": len(rows),
        "drawable": drawable,
        "named": len(np.unique(labels[rows])) <= evidence.MAX_NAMED_CLASSES,
        "scores": features.cluster_scores(points, labels),
        "chart": maps and evidence.feature_maps(maps, labels[rows], class_names),
        "methods": list(maps),
    }
