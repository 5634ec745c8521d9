"""Reads any source of classification data into a checked `Dataset`."""

import dataclasses
import importlib.util
import re
from collections.abc import Mapping

import numpy as np
from etils import epath

from jaxnoise import expressions
from jaxnoise.data import (
    account,
    arrays,
    classes,
    conforming,
    folders,
    pictures,
    tables,
    web_images,
)
from jaxnoise.data.cropping import Resizing
from jaxnoise.data.dataset import DEFAULT_SIDE, Dataset, LeftOut
from jaxnoise.errors import UserError, require_python_3_14
from jaxnoise.files import InMemory

_OTHER_SUFFIXES = ".npz", ".npy", ".gz", ".zip"


def load(
    source: str,
    *,
    test_source: str = "",
    image_size: int = 0,
    resizing: Resizing | None = None,
    table_options: tables.Options | None = None,
    embedder: tables.Embedder = tables.no_embedder,
    format_1_preprocessing: bytes = b"",
) -> Dataset:
    """Reads and checks a data set. Its rows are in the order of their ids.

    >>> load("digits").train.inputs.shape
    (1400, 8, 8, 1)

    Args:
      source: `digits`; the path of a table, an .npz file, a folder of images, WebVision,
        Clothing1M or a prepared TFDS set; a TFDS name; a call such as `mylab.data(n=3)`;
        or a frame or arrays as `files.InMemory`.
      test_source: A source whose test split, or else whose only split, replaces the test split.
        For WebVision it is the ILSVRC12 folder, which adds a second one.
      image_size: The side to which images in memory are cut. 0 keeps a size that they share.
      resizing: How a pretrained network wants its images cut; it replaces `image_size`.
      table_options: What a table's columns are.
      embedder: Loads the pretrained model that `table_options` may name for text.
      format_1_preprocessing: The `preprocessing.json` of a finished run of format 1 to reopen.
    """
    if image_size < 0:
        raise UserError(f"The image size cannot be {image_size}. Give pixels, or 0 to keep it.")
    options = table_options or tables.Options()
    if format_1_preprocessing:
        saved = tables.Preprocessing.from_json(format_1_preprocessing)
        return tables.load_as_format_1(source, test_source, options, embedder, saved)
    dataset = _load(source, test_source, image_size, resizing, options, embedder)
    return dataclasses.replace(dataset, notes=(*account.describe(source, dataset), *dataset.notes))


def _load(
    source: str,
    test_source: str,
    image_size: int,
    resizing: Resizing | None,
    options: tables.Options,
    embedder: tables.Embedder,
) -> Dataset:
    path = _existing_path(source)
    if path is not None and path.is_dir() and web_images.is_webvision(path):
        ilsvrc12 = epath.Path(test_source).expanduser() if test_source else None
        return _streamed(web_images.webvision_mini(path, ilsvrc12), resizing)
    if _is_table(source):
        dataset, shape = tables.load(source, test_source, options, embedder), None
        if isinstance(dataset.train.inputs, np.ndarray):
            return dataset
    else:
        dataset, shape = _read(source, options, held_out=False)
    if len(set(dataset.class_names)) < max(dataset.num_classes, 2):
        raise UserError(
            f"{source} needs at least two classes with distinct names, but has "
            f"{list(dataset.class_names[:10])}."
        )
    if test_source:
        dataset = _with_test(dataset, test_source, options)
    if dataset.name == "clothing1m" and not isinstance(dataset.train.inputs, np.ndarray):
        return _streamed(dataset, resizing)
    # A pass over a prepared TFDS set would be a request for each record, on every host.
    is_files = path is not None and not (path / "dataset_info.json").exists()
    return conforming.conform_splits(dataset, shape, image_size, resizing, check=is_files)


def _streamed(dataset: Dataset, resizing: Resizing | None) -> Dataset:
    """The recipes of WebVision and Clothing1M crop at random on the host, so they always stream."""
    shape = DEFAULT_SIDE, DEFAULT_SIDE, 3
    return conforming.conform_splits(dataset, shape, 0, resizing, stream=True)


def _is_table(source: str) -> bool:
    if isinstance(source, InMemory):
        return tables.is_table(source)
    path = _existing_path(source)
    return path is not None and not path.is_dir() and tables.is_table(path)


def _with_test(dataset: Dataset, source: str, options: tables.Options) -> Dataset:
    """Returns the data set with the test split, or else the only split, of another source."""
    if _is_table(source):
        other = tables.load_test_pictures(source, options, dataset.class_names)
    else:
        other, _ = _read(source, options, held_out=True)
    test = other.tests.get("test", other.train)
    test = classes.translate(test, other.class_names, dataset.class_names, source)
    left_out = [*dataset.left_out, *other.left_out]
    if "test" in dataset.tests:
        left_out.append(
            LeftOut("Test examples that data.test_source replaces", len(dataset.tests["test"]))
        )
    return dataclasses.replace(
        dataset,
        tests={**dataset.tests, "test": test},
        notes=tuple(dict.fromkeys((*dataset.notes, *other.notes))),
        left_out=tuple(left_out),
    )


def _existing_path(source: str) -> epath.Path | None:
    if not source:
        raise UserError("No data source is given. Name a TFDS data set, a file or a folder.")
    if isinstance(source, InMemory):
        return None
    if re.fullmatch(r"<[\w ]*frame>", source):
        raise UserError(f"{source} stands for a data frame, which no run keeps. Give it again.")
    if source == "digits" or re.fullmatch(r"\w+(\.\w+)+\(.*\)", source, re.DOTALL):
        return None
    try:
        path = epath.Path(source).expanduser()
        return path if path.exists() else None
    except (OSError, ImportError) as error:
        raise UserError(f"Cannot reach {source}: {error}") from error


def _read(
    source: str, options: tables.Options, *, held_out: bool
) -> tuple[Dataset, pictures.Shape | None]:
    """The data set as its source gives it, and the shape of its pictures if the source says."""
    shape = None
    if source == "digits":
        dataset = arrays.digits()
    elif isinstance(source, InMemory):
        dataset = arrays.from_arrays(source.data, "arrays", source, held_out=held_out)
    elif (path := _existing_path(source)) is not None:
        dataset, shape = _read_path(path, options, held_out)
    elif _is_function(source):
        dataset = _call(source, held_out)
    elif _is_named_like_a_file(source) or re.match(r"[./~]|\w+://", source):
        raise UserError(f"There is no file or folder {source}. Check the path.")
    else:
        feature = f"There is no file or folder {source}, and reading a TFDS data set"
        require_python_3_14("tensorflow_datasets", feature)
        from jaxnoise.data import tfds_sets

        dataset, shape = tfds_sets.from_name(
            source, options.label_column, options.test_label_column
        )
    names = dataset.class_names
    # A split's metric is NAME_accuracy, which must not replace the two that a run has of its own.
    renamed = {"train": "train_set", "validation": "validation_set"}
    tests = {
        renamed.get(name, name): conforming.checked(split, names, f"{source} ({name})")
        for name, split in dataset.tests.items()
    }
    train = conforming.checked(dataset.train, names, source)
    return dataclasses.replace(dataset, train=train, tests=tests), shape


def _read_path(
    path: epath.Path, options: tables.Options, held_out: bool
) -> tuple[Dataset, pictures.Shape | None]:
    if not path.is_dir():
        return arrays.from_npz(path, held_out=held_out), None
    if (path / "dataset_info.json").exists():
        require_python_3_14("tensorflow_datasets", f"Reading the TFDS data set in {path}")
        from jaxnoise.data import tfds_sets

        return tfds_sets.from_directory(path, options.label_column, options.test_label_column)
    if web_images.is_clothing1m(path):
        return web_images.clothing1m(path), None
    return folders.from_folder(path, held_out=held_out), None


def _is_named_like_a_file(source: str) -> bool:
    return source.lower().endswith(_OTHER_SUFFIXES) or tables.is_table(source)


def _is_function(source: str) -> bool:
    """Returns whether a source is a dotted name that is called, or whose package is installed."""
    match = re.fullmatch(r"(?P<package>[^\W\d]\w*)(\.\w+)+(?P<call>\(.*\))?", source, re.DOTALL)
    if match is None or _is_named_like_a_file(source):
        return False
    return bool(match["call"]) or importlib.util.find_spec(match["package"]) is not None


def _call(source: str, held_out: bool) -> Dataset:
    result = expressions.evaluate(source, {})
    if isinstance(result, Mapping):
        name = source.partition("(")[0].rpartition(".")[2]
        return arrays.from_arrays(result, name, source, held_out=held_out)
    if not isinstance(result, Dataset):
        raise UserError(
            f"{source} gave a {type(result).__name__}. Return a dict of x and y, or a Dataset."
        )
    return result
