"""The files that tell a user which labels to look at: label_issues.csv and audit.json."""

import base64
import collections
import functools
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from jaxnoise.audit import Issues, Tally
from jaxnoise.data.dataset import Dataset
from jaxnoise.files import to_csv, to_npz

_SUSPECTS, _PAIRS, _THUMBNAIL = 24, 10, (128, 128)


def gather(
    predictions: Iterable[tuple[np.ndarray, np.ndarray]], labels: np.ndarray, num_classes: int
) -> Tally:
    """Returns a tally over all labels of batches of rows and their `[rows, K]` probabilities."""
    tally = Tally.empty(len(labels), num_classes)
    sums: Any = tally.sums
    classes: Any = tally.classes
    for rows, probabilities in predictions:
        if classes is None:
            sums[rows] = probabilities
        else:
            sums[rows], classes[rows] = _likeliest(probabilities, labels[rows], sums.shape[1])
    return tally


@functools.partial(jax.jit, static_argnames="count")
def _likeliest(probabilities: jax.Array, labels: jax.Array, count: int) -> Tally:
    size, num_classes = probabilities.shape
    return Tally.empty(size, num_classes, count).add(jnp.arange(size), labels, probabilities)


class LabelIssues(NamedTuple):
    """The audit's word on each row of `dataset.train`. `audit.Issues` explains the arrays."""

    dataset: Dataset
    given: np.ndarray
    suggested: np.ndarray
    score: np.ndarray
    flagged: np.ndarray
    safe: np.ndarray
    summary: dict[str, Any]

    @classmethod
    def of(
        cls, dataset: Dataset, given: np.ndarray, parts: Sequence[tuple[np.ndarray, Issues]]
    ) -> Self:
        """Joins the audits of some rows each. The first one's estimate of the noise counts."""
        order = np.argsort(np.concatenate([rows for rows, _ in parts]))
        suggested, score, flagged, safe = (
            np.concatenate([getattr(issues, name) for _, issues in parts])[order]
            for name in ("suggested", "score", "flagged", "safe")
        )
        first = parts[0][1]
        summary = {
            "estimated_noise_rate": first.noise.rate if first.noise.informative else None,
            "estimated_noise_range": list(first.noise_range),
            "weak": bool(first.weak),
            "flagged": int(flagged.sum()),
            "safe": int(safe.sum()),
        }
        return cls(dataset, given, suggested, score, flagged, safe, summary)

    def files(self, per_class: list[dict[str, Any]]) -> dict[str, bytes | str]:
        """Returns the files by name. `correct` tells a user's edits by the untouched .npz."""
        untouched = to_npz(
            row=self.dataset.train.ids,
            suggested=self.suggested,
            flagged=self.flagged,
            safe=self.safe,
        )
        return {
            "label_issues.csv": self._csv(),
            "label_issues.npz": untouched,
            "audit.json": self._json(per_class),
        }

    def _csv(self) -> str:
        train, names = self.dataset.train, np.array(self.dataset.class_names, object)
        columns = {
            "id": train.ids if train.names is None else train.names,
            "given_label": names[self.given],
            "suggested_label": names[self.suggested],
            "score": self.score.round(9),
            "flagged": np.where(self.flagged, "true", "false"),
            "safe": np.where(self.safe, "true", "false"),
        }
        if self.dataset.fields is not None:  # Votes on one item share a table's id, but no row.
            columns["row"] = train.ids
        order = self._order()
        rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
        return to_csv(list(columns), rows)

    def _json(self, per_class: list[dict[str, Any]]) -> bytes:
        names, flagged = self.dataset.class_names, self.flagged
        pairs = zip(self.given[flagged].tolist(), self.suggested[flagged].tolist(), strict=True)
        content = {
            **self.summary,
            "size": len(flagged),
            "suspects": [self._suspect(row) for row in self._order()[:_SUSPECTS]],
            "confused": [
                {"given": names[given], "suggested": names[suggested], "count": count}
                for (given, suggested), count in collections.Counter(pairs).most_common(_PAIRS)
            ],
            "per_class": per_class,
        }
        return json.dumps(content).encode()

    def _order(self) -> np.ndarray:
        return np.argsort(-self.score, kind="stable")

    def _suspect(self, row: int) -> dict[str, Any]:
        dataset, train = self.dataset, self.dataset.train
        suspect = {
            "id": str((train.ids if train.names is None else train.names)[row]),
            "given": dataset.class_names[self.given[row]],
            "suggested": dataset.class_names[self.suggested[row]],
            "score": float(self.score[row]),
        }
        example = train.inputs[row]
        if not isinstance(example, np.ndarray) or example.ndim > 1:
            return {**suspect, "png": _thumbnail(example)}
        if dataset.fields is not None:
            return {**suspect, "fields": dataset.fields(int(train.ids[row]))}
        values = np.array2string(example, threshold=20, precision=3, max_line_width=1000)
        return {**suspect, "fields": {"x": values}}


def _thumbnail(image: np.ndarray | Image.Image) -> str:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8:
            image = (255 * (image - image.min()) / (np.ptp(image) or 1)).astype(np.uint8)
        image = Image.fromarray(image[..., :3] if image.shape[-1] >= 3 else image[..., 0])
    small = image.convert("RGB")
    small.thumbnail(_THUMBNAIL)
    png = io.BytesIO()
    small.save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()
