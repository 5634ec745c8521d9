"""Small copies of training examples, so that a report can show them without the data."""

import base64
import functools
import io
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from jaxnoise.data.dataset import Dataset

_MAX_SIDE, _MAX_LOSSLESS_SIDE = 192, 64
_MAX_COLUMNS, _MAX_CHARACTERS, _MAX_VALUES = 100, 6000, 20
_LONGEST_NUMBER = 24
_DECODERS = 4  # Each may hold a whole photograph.


def of_rows(dataset: Dataset, rows: np.ndarray) -> list[dict[str, Any]]:
    """Returns for each training row its `fields`, a base64 `png` or `jpeg`, or both."""
    with ThreadPoolExecutor(_DECODERS) as pool:
        return list(pool.map(functools.partial(_excerpt, dataset), rows.tolist()))


def _excerpt(dataset: Dataset, row: int) -> dict[str, Any]:
    train = dataset.train
    example = (train.inputs if train.originals is None else train.originals)[row]
    excerpt: dict[str, Any] = {}
    if dataset.fields is not None:
        excerpt["fields"] = _abridged(dataset.fields(int(train.ids[row])))
    if not isinstance(example, np.ndarray) or example.ndim > 1:
        return excerpt | _thumbnail(example)
    return excerpt or {"fields": {"x": _first_values(example)}}


def _first_values(vector: np.ndarray) -> str:
    shown = ", ".join(f"{value:.4g}" for value in vector[:_MAX_VALUES].tolist())
    return shown + _omission(len(vector) - _MAX_VALUES, "values")


def _abridged(cells: dict[str, str]) -> dict[str, str]:
    """Cuts a row down to size. Texts outlast other columns, and the longest are cut first."""
    texts_first = sorted(cells, key=lambda name: len(cells[name]) <= _LONGEST_NUMBER)
    shortest_first = sorted(texts_first[:_MAX_COLUMNS], key=lambda name: len(cells[name]))
    kept, characters_left = {}, _MAX_CHARACTERS
    for index, name in enumerate(shortest_first):
        share = characters_left // (len(shortest_first) - index)
        text = cells[name][:share]
        characters_left -= len(text)
        kept[name] = text + _omission(len(cells[name]) - share, "characters")
    abridged = {name: kept[name] for name in cells if name in kept}
    if more := _omission(len(cells) - len(kept), "columns"):
        abridged["…"] = more.strip()
    return abridged


def _omission(count: int, unit: str) -> str:
    return f" [{count:,} more {unit}]" if count > 0 else ""


def _thumbnail(image: np.ndarray | Image.Image) -> dict[str, str]:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8:
            image = (255 * (image - image.min()) / (np.ptp(image) or 1)).astype(np.uint8)
        image = Image.fromarray(image[..., :3] if image.shape[-1] >= 3 else image[..., 0])
    small = image.convert("L" if image.mode == "L" else "RGB")
    small.thumbnail((_MAX_SIDE, _MAX_SIDE))
    # The page enlarges a tiny picture, and with it every flaw that JPEG would add.
    format = "png" if max(small.size) <= _MAX_LOSSLESS_SIDE else "jpeg"
    file = io.BytesIO()
    small.save(file, format)
    return {format: base64.b64encode(file.getvalue()).decode()}
