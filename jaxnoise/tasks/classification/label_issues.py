"""The files that tell a user which labels to look at: label_issues.csv and audit.json."""

import base64
import collections
import io
import json
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from jaxnoise.data.dataset import Dataset
from jaxnoise.files import to_csv

_SUSPECTS, _PAIRS, _THUMBNAIL = 24, 10, (128, 128)


class LabelIssues(NamedTuple):
    """The audit's word on each row of `dataset.train`."""

    dataset: Dataset
    given: np.ndarray
    suggested: np.ndarray
    score: np.ndarray

    @property
    def flagged(self) -> np.ndarray:
        return self.suggested != self.given

    def csv(self) -> str:
        train, names = self.dataset.train, np.array(self.dataset.class_names, object)
        columns = {
            "id": train.ids if train.names is None else train.names,
            "given_label": names[self.given],
            "suggested_label": names[self.suggested],
            "score": self.score.round(9),
            "flagged": np.where(self.flagged, "true", "false"),
        }
        if self.dataset.fields is not None:  # Votes on one item share a table's id, but no row.
            columns["row"] = train.ids
        order = self._order()
        rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
        return to_csv(list(columns), rows)

    def json(self, rate: float | None, per_class: list[dict[str, Any]]) -> bytes:
        names, flagged = self.dataset.class_names, self.flagged
        pairs = zip(self.given[flagged].tolist(), self.suggested[flagged].tolist(), strict=True)
        content = {
            "flagged": int(flagged.sum()),
            "size": len(flagged),
            "estimated_noise_rate": rate,
            "suspects": [self._suspect(row) for row in self._order()[:_SUSPECTS] if flagged[row]],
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
