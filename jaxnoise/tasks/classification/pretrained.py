"""Pictures and text through pretrained models: when that happens, with which, and at what size."""

import ast
import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from jaxnoise.data.augment import AUGMENTATIONS
from jaxnoise.data.cropping import Resizing
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError
from jaxnoise.models import encoders, hub, resnet
from jaxnoise.tasks.settings import is_auto

MAX_PICTURES = 100_000
MIN_SIDE = 32  # Smaller pictures, such as digits, are little like an encoder's photographs.


def text_model(config: ConfigDict) -> str:
    """Returns the encoder that a table is to use: a name, `auto`, or none as the empty string."""
    return _chosen(config.data.text_model, by_default=is_auto(config.loss))


def image_model(config: ConfigDict, dataset: Dataset) -> str:
    """Returns the encoder for this data set's pictures, or the empty string for none."""
    by_default = is_auto(config.loss) and is_auto(config.model.name)
    name = _chosen(config.data.image_model, by_default=by_default and config.data.augment == "none")
    inputs = dataset.train.inputs
    pictures, side = True, dataset.side
    if isinstance(inputs, np.ndarray):
        pictures = inputs.dtype == np.uint8 and inputs.ndim == 4 and inputs.shape[-1] <= 4
        side = min(inputs.shape[1:3])
    if name == "auto":
        suits = pictures and side >= MIN_SIDE and len(inputs) <= MAX_PICTURES
        return encoders.DEFAULT_IMAGE_MODEL if suits else ""
    if name and not pictures:
        raise UserError("data.image_model needs 8-bit images. Use --config.data.image_model=none.")
    return name


def resizing(config: ConfigDict) -> Resizing | None:
    """Returns the resizing that a pretrained ResNet declares, unless the settings cut otherwise."""
    augmentation = AUGMENTATIONS.get(config.data.augment)
    if config.data.image_size or (augmentation and augmentation.crop != "center"):
        return None
    # The images are cut before the network is built, which is when a bad name is explained.
    with contextlib.suppress(SyntaxError, RecursionError, MemoryError):
        match ast.parse(config.model.name.strip(), mode="eval").body:
            case ast.Call(ast.Name(network), keywords=keywords) if network.startswith("resnet"):
                for keyword in keywords:
                    match keyword:
                        case ast.keyword("pretrained", ast.Constant(str(source))) if source:
                            declared = resnet.declared_resizing(source)
                            return Resizing(*declared) if declared else None
    return None


def load_text_encoder(name: str, record: Mapping[str, Any] | None) -> encoders.Encoder:
    """The `Embedder` of tables. A run of format 1 has an empty record."""
    if record is not None:
        return _text_encoder(name, json.dumps(record or encoders.FORMAT_1_RECORD))
    with _offline_remedy("data.text_model"):
        return encoders.text_encoder(encoders.DEFAULT_TEXT_MODEL if name == "auto" else name)


def embed_pictures(dataset: Dataset, name: str) -> tuple[Dataset, dict[str, Any]]:
    """Returns the data with a vector for each picture, and `ClassifierSpec`'s fields about that."""
    with _offline_remedy("data.image_model"):
        encoder = encoders.image_encoder(name)

    def embedded(split: Split) -> Split:
        pictures = split.inputs if split.originals is None else split.originals
        return dataclasses.replace(split, inputs=encoder(pictures), originals=None)

    vectors = dataclasses.replace(
        dataset,
        train=embedded(dataset.train),
        tests={name: embedded(split) for name, split in dataset.tests.items()},
        notes=(*dataset.notes, f"Pictures are read by the pretrained encoder {name}."),
        embedded=encoder.width,
    )
    return vectors, {"image_model": name, "image_encoder": encoder.record}


def _chosen(setting: str, *, by_default: bool) -> str:
    if is_auto(setting) or (not setting and by_default):
        return "auto"
    if setting.strip().lower() in ("", "none", "none()"):
        return ""
    # A folder is made absolute, because predictions may be asked for from elsewhere.
    folder = epath.Path(setting).expanduser()
    return str(folder.resolve()) if folder.is_dir() else setting


@functools.lru_cache(1)
def _text_encoder(name: str, record: str) -> encoders.Encoder:
    """Loads once for all of a run's columns and tables. The record is JSON, so as to be hashed."""
    return encoders.text_encoder(name, json.loads(record))


@contextlib.contextmanager
def _offline_remedy(setting: str) -> Iterator[None]:
    try:
        yield
    except hub.DownloadError as error:
        raise UserError(f"{error} To train without it, add --config.{setting}=none.") from error
