"""Reads any source of classification data into a checked `Dataset`."""

import dataclasses
import importlib.util
import json
import os
import re
from collections.abc import Mapping

import numpy as np
from etils import epath

from jaxnoise import expressions
from jaxnoise.data import account, arrays, classes, decoding, folders, pictures, tables, web_images
from jaxnoise.data.dataset import Dataset, LeftOut, Pictures, Split
from jaxnoise.errors import UserError, require_python_3_14
from jaxnoise.files import InMemory

# In a run folder: how many bits its 16-bit images use. Runs of format 1 have none, and took all 16.
DEPTH_FILE = "image_depth.json"

_FILE_SUFFIXES = (
    *(".npz", ".npy", ".csv", ".tsv", ".jsonl", ".json", ".txt", ".gz", ".zip"),
    *(".xlsx", ".parquet"),
)


def load(
    source: str,
    *,
    test_source: str = "",
    image_size: int = 0,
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
    dataset = _load(source, test_source, image_size, options, embedder)
    return dataclasses.replace(dataset, notes=(*account.describe(source, dataset), *dataset.notes))


def _load(
    source: str,
    test_source: str,
    image_size: int,
    options: tables.Options,
    embedder: tables.Embedder,
) -> Dataset:
    path = _existing_path(source)
    if path is not None and path.is_dir() and web_images.is_webvision(path):
        ilsvrc12 = epath.Path(test_source).expanduser() if test_source else None
        return web_images.webvision_mini(path, ilsvrc12)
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
        return dataset  # Its recipe crops at random on the host, so it always streams.
    try:
        dataset = _conform_splits(_with_depth(dataset), shape, image_size)
    except decoding.UnreadableImage:
        pictures.check(_on_disk(dataset))  # There may be more.
        raise
    # Images that stream would stop the run one by one. TFDS has checked its own.
    if path is not None and not (path / "dataset_info.json").exists():
        pictures.check(_on_disk(dataset))
    return dataset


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


def _on_disk(dataset: Dataset) -> list[pictures.LazyPictures]:
    splits = dataset.train, *dataset.tests.values()
    return [split.inputs for split in splits if isinstance(split.inputs, pictures.LazyPictures)]


def _with_depth(dataset: Dataset) -> Dataset:
    """Reads all 16-bit images on one scale, which the run keeps for new images."""
    if isinstance(dataset.train.inputs, np.ndarray) and dataset.train.inputs.ndim != 4:
        return dataset
    bits = pictures.bits_used(_on_disk(dataset))

    def scaled(split: Split) -> Split:
        if not isinstance(split.inputs, pictures.LazyPictures):
            return split
        return dataclasses.replace(split, inputs=dataclasses.replace(split.inputs, bits=bits))

    notes = [f"The 16-bit images use {bits} bits, of which the upper 8 are kept."] if bits else []
    return dataclasses.replace(
        dataset,
        train=scaled(dataset.train),
        tests={name: scaled(split) for name, split in dataset.tests.items()},
        notes=(*dataset.notes, *notes),
        files={**dataset.files, DEPTH_FILE: json.dumps({"bits": bits}).encode()},
    )


def unlabelled(
    source: str | os.PathLike[str] | np.ndarray | tables.Table,
    bits: int = 0,
    table_options: tables.Options | None = None,
) -> tuple[np.ndarray | Pictures, np.ndarray, list[str]]:
    """Returns inputs to predict from, their names, and notes.

    Args:
      source: An array, an .npz file, an image, a folder of images or a table of their paths.
      bits: How many bits the run's 16-bit images use; see `DEPTH_FILE`.
      table_options: What a table's columns are.
    """
    if isinstance(source, np.ndarray):
        return *_unlabelled_arrays({"x": source}, "the array"), []
    if isinstance(source, tables.Table):
        found, names, notes = tables.unlabelled_pictures(source, table_options or tables.Options())
    else:
        path, where = epath.Path(source).expanduser(), os.fspath(source)
        if not path.exists():
            raise UserError(f"There is no file or folder {where}. Check the path.")
        if not path.is_dir() and path.suffix.lower() in (".npz", ".npy"):
            return *_unlabelled_arrays(arrays.read_npz(path, ("x", "ids")), where), []
        images, others = folders.list_files(path) if path.is_dir() else ([path.name], [])
        if not images:
            raise UserError(f"There are no images in {where}. Check the path.")
        names = np.array(images, object)
        found = pictures.from_files(path if path.is_dir() else path.parent, names)
        notes = account.describe_left_out([folders.not_images(others)])
    found = dataclasses.replace(found, bits=bits)
    pictures.check([found])
    return found, names, notes


def _unlabelled_arrays(
    found: Mapping[str, np.ndarray], where: str
) -> tuple[np.ndarray | Pictures, np.ndarray]:
    if "x" not in found:
        raise UserError(f"{where} has no array 'x'. Save it with numpy.savez(PATH, x=inputs).")
    # With one class for all, the inputs pass through the same checks as training inputs.
    zeros = np.zeros(found["x"].shape[:1], int)
    split = arrays.from_arrays({"x": found["x"], "y": zeros}, "", where, held_out=True).train
    names = found.get("ids", split.ids)
    if names.shape != split.ids.shape:
        raise UserError(f"{where} has {len(split):,} rows in x, and needs as many ids.")
    return _checked(split, ("0",), where).inputs, names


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
    elif (
        source.lower().endswith(_FILE_SUFFIXES)
        or tables.is_table(source)
        or re.match(r"[./~]|\w+://", source)
    ):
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
        renamed.get(name, name): _checked(split, names, f"{source} ({name})")
        for name, split in dataset.tests.items()
    }
    train = _checked(dataset.train, names, source)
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


def _is_function(source: str) -> bool:
    """Returns whether a source is a dotted name that is called, or whose package is installed."""
    match = re.fullmatch(r"(?P<package>[^\W\d]\w*)(\.\w+)+(?P<call>\(.*\))?", source, re.DOTALL)
    if match is None or source.lower().endswith(_FILE_SUFFIXES):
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


def _checked(split: Split, class_names: tuple[str, ...], where: str) -> Split:
    """The split in the order of its ids, if nothing in it would spoil a run."""
    ids, labels = np.asarray(split.ids), np.asarray(split.labels)
    if not len(labels):
        raise UserError(f"{where} has no examples. Add some, or leave the split out.")
    if not ids.shape == labels.shape == (len(split.inputs),) or labels.dtype.kind not in "iuU":
        raise UserError(f"{where} needs one input, one integer label and one id per example.")
    if ids.dtype.kind not in "iu" or ids.min() < 0 or len(np.unique(ids)) < len(ids):
        raise UserError(f"The ids of {where} must be distinct integers, none below 0.")
    split = dataclasses.replace(split, ids=ids, labels=labels)
    if isinstance(split.inputs, np.ndarray) and split.inputs.dtype.kind == "f":
        finite = np.isfinite(split.inputs).reshape(len(split), -1).all(axis=1)
        if not finite.all():
            raise UserError(
                f"Example {classes.example_name(split, finite.argmin())} of {where} has NaN or "
                "infinity among its inputs. Fill in the value or drop the example."
            )
    split = classes.to_ids(split, class_names, where)
    is_sorted = (ids[:-1] < ids[1:]).all()
    return split if is_sorted else split.take(np.argsort(ids))


def _conform_splits(dataset: Dataset, shape: pictures.Shape | None, image_size: int) -> Dataset:
    """Gives all splits the training split's shape, and decodes them if they fit in memory."""
    train = dataset.train.inputs
    if isinstance(train, np.ndarray):
        shape, dtype = train.shape[1:], train.dtype
    else:
        shape, dtype = shape or pictures.default_shape(train), np.dtype(np.uint8)
    if image_size and len(shape) == 3:
        shape = (image_size, image_size, shape[2])

    already_in_memory = isinstance(train, np.ndarray) and train.shape[1:] == shape
    count = len(dataset.train) + sum(len(split) for split in dataset.tests.values())
    resident = already_in_memory or pictures.fits_in_memory(count, shape)

    def conformed(split: Split) -> Split:
        inputs = conform(split.inputs, shape, dtype, resident)
        originals = None if inputs is split.inputs else split.inputs
        return dataclasses.replace(split, inputs=inputs, originals=originals)

    tests = {name: conformed(split) for name, split in dataset.tests.items()}
    return dataclasses.replace(dataset, train=conformed(dataset.train), tests=tests, side=shape[0])


def conform(
    inputs: np.ndarray | Pictures, shape: tuple[int, ...], dtype: np.dtype, resident: bool
) -> np.ndarray | Pictures:
    """Returns the inputs in the form that a run takes, resizing images where that is needed.

    Args:
      inputs: Features, images in an array, or pictures on disk.
      shape: The shape of one example.
      dtype: Its type.
      resident: Whether to return an array in memory, or else pictures to crop as they stream.
    """
    resizable = _is_uint8_image(shape, dtype)
    found = "image files"
    if isinstance(inputs, np.ndarray):
        if resident and (inputs.shape[1:], inputs.dtype) == (shape, dtype):
            return inputs
        resizable = resizable and _is_uint8_image(inputs.shape[1:], inputs.dtype)
        found = f"{inputs.dtype} of shape {inputs.shape[1:]}"
    if not resizable:
        raise UserError(
            f"The run takes inputs as {dtype} of shape {shape}, but some are {found}. Give every "
            "split the same form; only uint8 images can be resized."
        )
    source = pictures.from_array(inputs) if isinstance(inputs, np.ndarray) else inputs
    return pictures.to_array(source, shape) if resident else source


def _is_uint8_image(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return dtype == np.uint8 and len(shape) == 3 and shape[2] <= 4
