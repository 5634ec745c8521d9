"""Image classification sets of TensorFlow Datasets, read without TensorFlow."""

import difflib
import functools
import importlib.util
import os
import re
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from PIL import Image
from tensorflow_datasets.proto import tf_example_pb2

from jaxnoise.data import pictures
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError, gist

_HELD_OUT = ("test", "validation", "val", "valid")
_NAME_FIELDS = ("id", "file_name", "image/filename")


def from_name(name: str) -> tuple[Dataset, pictures.Shape | None]:
    """A data set by its TFDS name, prepared on first use, and its images' shape if it is fixed."""
    visibility = tfds.core.visibility
    # With community sets visible, an unknown name is looked up in a remote index.
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        builder = _builder(name)
    _fields(builder)  # Refuses a set of another kind before downloading it.
    if not (builder.data_path / "dataset_info.json").exists():
        _prepare(builder)
    return _read(builder)


def from_directory(folder: epath.Path) -> tuple[Dataset, pictures.Shape | None]:
    """As `from_name`, from the folder that holds a prepared set's `dataset_info.json`."""
    try:
        builder = tfds.builder_from_directory(folder)
    except Exception as error:  # Other libraries write such a file too, and TFDS fails anywhere.
        raise UserError(
            f"{folder} has a dataset_info.json, but TFDS cannot open it: {gist(error)}\n"
            "Prepare the set again, or if it is not TFDS's, move that file out."
        ) from error
    return _read(builder)


def _builder(name: str) -> Any:
    base, _, version = name.partition(":")
    # "namespace:name" would reach for a hub; "name:1.0.0" is a version.
    is_plain_name = re.fullmatch(r"\w+(/[\w.=,/-]+)?", base, re.ASCII)
    if is_plain_name and re.fullmatch(r"[\d.*]*", version):
        try:
            # TFDS reads the variable only as it is imported, which is too early for a notebook.
            return tfds.builder(name, try_gcs=False, data_dir=os.environ.get("TFDS_DATA_DIR"))
        except tfds.core.registered.DatasetNotFoundError:
            pass
        except ImportError as error:
            raise _needs_tensorflow(name) from error
        except (ValueError, TypeError, AssertionError) as error:
            raise UserError(f"TFDS cannot open {name!r}: {gist(error)}") from error
    known = ["digits", *tfds.list_builders(with_community_datasets=False)]
    close = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f"Did you mean {close[0]}?" if close else "Check the path or the name."
    raise UserError(f"{name!r} is neither a file, a folder nor a TFDS data set. {hint}")


def _prepare(builder: Any) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise _needs_tensorflow(builder.name)
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    try:
        builder.download_and_prepare(download_config=config, file_format="array_record")
    except (OSError, AssertionError, tfds.download.DownloadError) as error:
        raise UserError(
            f"Cannot download and prepare {builder.name}: {gist(error)}\nCheck the network, or "
            "set TFDS_DATA_DIR to a folder that has it prepared."
        ) from error


def _needs_tensorflow(name: str) -> UserError:
    return UserError(f"Preparing {name} needs TensorFlow. In a clone: pip install '.[prepare]'")


def _fields(builder: Any) -> tuple[str, str]:
    """The names of the image and label features."""
    features, supervised = builder.info.features, builder.info.supervised_keys or ()
    keys = list(features) if isinstance(features, tfds.features.FeaturesDict) else []

    def find(kind: type, usual: str) -> str:
        fitting = [key for key in keys if isinstance(features[key], kind)]
        preferred = [key for key in (*supervised, usual) if key in fitting]
        if not preferred and len(fitting) != 1:
            raise UserError(
                f"{builder.name} is not an image classification set: it has no single {usual} "
                f"among {keys}. Choose another, or read it in a function of your own."
            )
        return (preferred or fitting)[0]

    return find(tfds.features.Image, "image"), find(tfds.features.ClassLabel, "label")


def _read(builder: Any) -> tuple[Dataset, pictures.Shape | None]:
    image, label = _fields(builder)
    info = builder.info
    if tfds.core.FileFormat.ARRAY_RECORD not in info.available_file_formats():
        raise UserError(
            f"{builder.data_dir} was not prepared in the array_record format. Set TFDS_DATA_DIR "
            "to another folder, and it will be prepared there."
        )
    names = list(info.splits)
    if "train" not in names and len(names) != 1:
        raise UserError(f"{builder.name} has no split 'train', only {names}. Choose another set.")
    first = "train" if "train" in names else names[0]
    train = _split(builder, first, image, label)
    tests: dict[str, Split] = {}
    for name in _HELD_OUT:
        if name == first or name not in names:
            continue
        # A competition's test split is there, but with -1 for every label.
        if _record(_source(builder, name), 0)[label].int64_list.value[0] >= 0:
            tests["test"] = _split(builder, name, image, label)
            break
    shape = info.features[image].shape
    dataset = Dataset(builder.name, train, tests, tuple(info.features[label].names))
    return dataset, None if None in shape else shape


def _source(builder: Any, split: str) -> Any:
    """The split's raw records. TFDS's own decoding takes several times as long as ours."""
    raw = tfds.decode.DeserializeMethod.RAW_BYTES
    return builder.as_data_source(split, deserialize_method=raw, file_format="array_record")


def _record(source: Any, row: int) -> Any:
    return tf_example_pb2.Example.FromString(source[row]).features.feature


def _split(builder: Any, split: str, image: str, label: str) -> Split:
    source = _source(builder, split)
    name_field = next((key for key in _NAME_FIELDS if key in builder.info.features), None)
    labels, names = [], []
    for row in range(len(source)):
        example = _record(source, row)
        labels.append(example[label].int64_list.value[0])
        if name_field:  # It holds either text or an integer.
            names += [text.decode() for text in example[name_field].bytes_list.value[:1]]
            names += [str(number) for number in example[name_field].int64_list.value[:1]]
    rows = np.arange(len(labels))
    images = pictures.LazyPictures(
        functools.partial(_open, source, image, f"{builder.name}'s {split} split"), rows
    )
    if name_field == "id":
        # TFDS stores examples shuffled. An id such as CIFAR's "train_00042" is the original index.
        matches = (re.fullmatch(r"\D*(\d{1,9})", name) for name in names)
        ids = np.array([int(match[1]) for match in matches if match])
        if len(np.unique(ids)) == len(rows):
            return Split(images, np.array(labels), ids)
    return Split(images, np.array(labels), rows, np.array(names, object) if names else None)


def _open(source: Any, field: str, where: str, row: int) -> Image.Image:
    content = _record(source, row)[field].bytes_list.value[0]
    return pictures.decode(content, f"in record {row} of {where}")
