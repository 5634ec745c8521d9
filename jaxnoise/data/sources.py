"""Reads any source of classification data into a checked `Dataset`."""

import dataclasses
import importlib.util
import os
import re
from collections.abc import Mapping

import numpy as np
from etils import epath

from jaxnoise import expressions
from jaxnoise.data import arrays, classes, folders, pictures, tables, web_images
from jaxnoise.data.dataset import Dataset, Pictures, Split
from jaxnoise.errors import UserError, require_python_3_14

_FILE_SUFFIXES = (".npz", ".npy", ".csv", ".tsv", ".jsonl", ".json", ".txt", ".gz", ".zip")


def load(
    source: str,
    *,
    test_source: str = "",
    image_size: int = 0,
    table_options: tables.Options | None = None,
    embedder: tables.Embedder = tables.no_embedder,
) -> Dataset:
    """Reads and checks a data set. Its rows are in the order of their ids.

    >>> load("digits").train.inputs.shape
    (1400, 8, 8, 1)

    Args:
      source: `digits`; the path of a table, an .npz file, a folder of images, WebVision,
        Clothing1M or a prepared TFDS set; a TFDS name; or a call such as `mylab.data(n=3)`.
      test_source: A source whose test split, or else whose only split, replaces the test split.
        For WebVision it is the ILSVRC12 folder, which adds a second one.
      image_size: The side to which images in memory are cut. 0 keeps a size that they share.
      table_options: What a table's columns are.
      embedder: Loads the pretrained model that `table_options` may name for text.
    """
    if image_size < 0:
        raise UserError(f"The image size cannot be {image_size}. Give pixels, or 0 to keep it.")
    path = _existing(source)
    if path is not None and not path.is_dir() and tables.is_table(path):
        return tables.load(source, test_source, table_options or tables.Options(), embedder)
    if path is not None and path.is_dir() and web_images.is_webvision(path):
        ilsvrc12 = epath.Path(test_source).expanduser() if test_source else None
        return web_images.webvision_mini(path, ilsvrc12)
    dataset, shape = _read(source, held_out=False)
    if len(set(dataset.class_names)) < max(dataset.num_classes, 2):
        raise UserError(
            f"{source} needs at least two classes with distinct names, but has "
            f"{list(dataset.class_names[:10])}."
        )
    if test_source:
        other, _ = _read(test_source, held_out=True)
        test = other.tests.get("test", other.train)
        test = classes.translate(test, other.class_names, dataset.class_names, test_source)
        dataset = dataclasses.replace(dataset, tests={**dataset.tests, "test": test})
    return _settle(dataset, shape, image_size)


def unlabelled(
    source: str | os.PathLike[str] | np.ndarray,
) -> tuple[np.ndarray | Pictures, np.ndarray]:
    """The inputs in an array, an .npz file, an image or a folder of images, and their names."""
    if isinstance(source, np.ndarray):
        found, where = {"x": source}, "the array"
    else:
        path, where = epath.Path(source).expanduser(), os.fspath(source)
        if not path.exists():
            raise UserError(f"There is no file or folder {where}. Check the path.")
        if path.is_dir() or path.suffix.lower() not in (".npz", ".npy"):
            names = np.array(list(folders.image_paths(path)) if path.is_dir() else [path.name], "O")
            if not len(names):
                raise UserError(f"There are no images in {where}. Check the path.")
            return pictures.from_files(path if path.is_dir() else path.parent, names), names
        found = arrays.read_npz(path, ("x", "ids"))
        if "x" not in found:
            raise UserError(f"{where} has no array 'x'. Save it with numpy.savez(PATH, x=inputs).")
    blank = np.zeros(found["x"].shape[:1], int)
    split = arrays.from_arrays({"x": found["x"], "y": blank}, "", where, held_out=True).train
    names = found.get("ids", split.ids)
    if names.shape != split.ids.shape:
        raise UserError(f"{where} has {len(split):,} rows in x, and needs as many ids.")
    return _checked(split, ("0",), where).inputs, names


def _existing(source: str) -> epath.Path | None:
    if not source:
        raise UserError("No data source is given. Name a TFDS data set, a file or a folder.")
    if source == "digits" or re.fullmatch(r"\w+(\.\w+)+\(.*\)", source, re.DOTALL):
        return None
    try:
        path = epath.Path(source).expanduser()
        return path if path.exists() else None
    except (OSError, ImportError) as error:
        raise UserError(f"Cannot reach {source}: {error}") from error


def _read(source: str, *, held_out: bool) -> tuple[Dataset, pictures.Shape | None]:
    """The data set as its source gives it, and the shape of its pictures if the source says."""
    shape = None
    if source == "digits":
        dataset = arrays.digits()
    elif (path := _existing(source)) is not None:
        dataset, shape = _read_path(path, held_out)
    elif _is_function(source):
        dataset = _call(source, held_out)
    elif source.lower().endswith(_FILE_SUFFIXES) or re.match(r"[./~]|\w+://", source):
        raise UserError(f"There is no file or folder {source}. Check the path.")
    else:
        feature = f"There is no file or folder {source}, and reading a TFDS data set"
        require_python_3_14("tensorflow_datasets", feature)
        from jaxnoise.data import tfds_sets

        dataset, shape = tfds_sets.from_name(source)
    names = dataset.class_names
    # A split's metric is NAME_accuracy, which must not replace the two that a run has of its own.
    renamed = {"train": "train_set", "validation": "validation_set"}
    tests = {
        renamed.get(name, name): _checked(split, names, f"{source} ({name})")
        for name, split in dataset.tests.items()
    }
    train = _checked(dataset.train, names, source)
    return dataclasses.replace(dataset, train=train, tests=tests), shape


def _read_path(path: epath.Path, held_out: bool) -> tuple[Dataset, pictures.Shape | None]:
    if not path.is_dir():
        return arrays.from_npz(path, held_out=held_out), None
    if (path / "dataset_info.json").exists():
        require_python_3_14("tensorflow_datasets", f"Reading the TFDS data set in {path}")
        from jaxnoise.data import tfds_sets

        return tfds_sets.from_directory(path)
    if web_images.is_clothing1m(path):
        return web_images.clothing1m(path), None
    return folders.from_folder(path), None


def _is_function(source: str) -> bool:
    match = re.fullmatch(r"([^\W\d]\w*)(\.\w+)+(\(.*\))?", source, re.DOTALL)
    if match is None or source.lower().endswith(_FILE_SUFFIXES):
        return False
    return bool(match[3]) or importlib.util.find_spec(match[1]) is not None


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
    split = classes.encode(split, class_names, where, by_name=False)
    return split if (ids[:-1] < ids[1:]).all() else split.take(np.argsort(ids))


def _settle(dataset: Dataset, shape: pictures.Shape | None, image_size: int) -> Dataset:
    """Gives all splits the training split's shape, and decodes them if they fit in memory."""
    first = dataset.train.inputs
    splits = [dataset.train, *dataset.tests.values()]
    if isinstance(first, np.ndarray):
        wanted = first.shape[1:]
    elif dataset.name == "clothing1m":
        return dataset
    else:
        wanted = shape or pictures.natural_shape(first)
    if image_size and len(wanted) == 3:
        wanted = (image_size, image_size, wanted[2])
    kept = isinstance(first, np.ndarray) and first.shape[1:] == wanted
    resident = kept or pictures.fits_in_memory(sum(map(len, splits)), wanted)
    dtype = first.dtype if isinstance(first, np.ndarray) else np.dtype(np.uint8)

    def settle(split: Split) -> Split:
        return dataclasses.replace(split, inputs=conform(split.inputs, wanted, dtype, resident))

    tests = {name: settle(split) for name, split in dataset.tests.items()}
    return dataclasses.replace(dataset, train=settle(dataset.train), tests=tests, side=wanted[0])


def conform(
    inputs: np.ndarray | Pictures, shape: tuple[int, ...], dtype: np.dtype, resident: bool
) -> np.ndarray | Pictures:
    """The inputs as an array of this form or, unless `resident`, as pictures to cut later."""
    given = (inputs.dtype, inputs.shape[1:]) if isinstance(inputs, np.ndarray) else None
    if resident and given == (dtype, shape):
        return inputs
    kinds = [(dtype, shape)] + ([given] if given else [])
    if not all(kind == np.uint8 and len(sides) == 3 and sides[2] <= 4 for kind, sides in kinds):
        found = f"{given[0]} of shape {given[1]}" if given else "image files"
        raise UserError(
            f"The run takes inputs as {dtype} of shape {shape}, but some are {found}. Give every "
            "split the same form; only uint8 images can be resized."
        )
    source = pictures.from_array(inputs) if isinstance(inputs, np.ndarray) else inputs
    return pictures.to_array(source, shape) if resident else source
