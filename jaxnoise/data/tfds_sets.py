"""Image classification sets of TensorFlow Datasets, read without TensorFlow."""

import contextlib
import difflib
import functools
import hashlib
import importlib.util
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.proto import tf_example_pb2

from jaxnoise import files
from jaxnoise.data import decoding, pictures
from jaxnoise.data.dataset import Dataset, LeftOut, Split
from jaxnoise.data.shards import Shards
from jaxnoise.errors import UserError, gist

_HELD_OUT = ("test", "validation", "val", "valid")
_NAME_FIELDS = ("id", "file_name", "image/filename")
_CLEAN = "clean_label"  # CIFAR-N's own name for what TFDS calls `label`.


def from_name(
    name: str, label_column: str, test_label_column: str
) -> tuple[Dataset, pictures.Shape | None]:
    """A data set by its TFDS name, prepared on first use, and its images' shape if it is fixed.

    The two columns name the features to train and to test on, as in a table.
    """
    visibility = tfds.core.visibility
    # With community sets visible, an unknown name is looked up in a remote index.
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        builder = _builder(name)
    _fields(builder, label_column)  # Refuses a set of another kind before downloading it.
    if not (builder.data_path / "dataset_info.json").exists():
        _prepare(builder)
    return _read(builder, label_column, test_label_column)


def from_directory(
    folder: epath.Path, label_column: str, test_label_column: str
) -> tuple[Dataset, pictures.Shape | None]:
    """As `from_name`, from the folder that holds a prepared set's `dataset_info.json`."""
    try:
        builder = tfds.builder_from_directory(folder)
    except Exception as error:  # Other libraries write such a file too, and TFDS fails anywhere.
        raise UserError(
            f"{folder} has a dataset_info.json, but TFDS cannot open it: {gist(error)}\n"
            "Prepare the set again, or if it is not TFDS's, move that file out."
        ) from error
    return _read(builder, label_column, test_label_column)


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
    files.before_download(f"the TFDS data set {builder.name}")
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


def _fields(builder: Any, label_column: str) -> tuple[str, str, str]:
    """Returns the names of three features: the image, the set's own label and the one asked for."""
    features, supervised = builder.info.features, builder.info.supervised_keys or ()
    keys = list(features) if isinstance(features, tfds.features.FeaturesDict) else []
    images = [key for key in keys if isinstance(features[key], tfds.features.Image)]
    labels = [key for key in keys if isinstance(features[key], tfds.features.ClassLabel)]

    def find(fitting: list[str], *usual: str) -> str:
        preferred = [key for key in (*supervised, *usual) if key in fitting]
        if not preferred and len(fitting) != 1:
            raise UserError(
                f"{builder.name} is not an image classification set: it has no single {usual[0]} "
                f"among {keys}. Choose another, or read it in a function of your own."
            )
        return (preferred or fitting)[0]

    image, own = find(images, "image"), find(labels, "label", label_column)
    # Other labellings of the same classes, as in cifar10_n, are what such a set is for.
    size = features[own].num_classes
    noisy = [
        key for key in labels if key != own and "label" in key and features[key].num_classes == size
    ]
    choices = [*sorted(set(labels) - {own}), _CLEAN if noisy else own]
    if label_column == (_CLEAN if noisy else "label"):
        return image, own, own
    if label_column not in choices:
        problem = "several labels for each image" if noisy else f"no label {label_column!r}"
        raise UserError(
            f"{builder.name} has {problem}. Set --config.data.label_column to one of: "
            f"{', '.join(choices)}."
        )
    return image, own, label_column


def _read(
    builder: Any, label_column: str, test_label_column: str
) -> tuple[Dataset, pictures.Shape | None]:
    image, own_label, label = _fields(builder, label_column)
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

    # Noisy labels are tested against the clean ones, and take their names.
    same_classes = info.features[label].num_classes == info.features[own_label].num_classes
    reference = own_label if same_classes and "label" in label else label
    test_label = reference
    if test_label_column:
        test_label = (
            own_label if test_label_column == "label" else _fields(builder, test_label_column)[2]
        )
    tests: dict[str, Split] = {}
    unused = [name for name in names if name != first]
    for name in (name for name in _HELD_OUT if name in unused):
        # A competition's test split is there, but with -1 for every label.
        if _features(_shards(builder, name)[0])[test_label].int64_list.value[0] >= 0:
            tests["test"] = _split(builder, name, image, test_label)
            unused.remove(name)
            break
    dataset = Dataset(
        builder.name,
        _split(builder, first, image, label),
        tests,
        tuple(info.features[reference].names),
        notes=(f"Labels: {label!r} for training, and {test_label!r} for testing.",),
        left_out=tuple(
            LeftOut(f"Examples of the split {name!r}", info.splits[name].num_examples)
            for name in unused
        ),
    )
    shape = info.features[image].shape
    return dataset, None if None in shape else shape


def _shards(builder: Any, split: str) -> Shards:
    info = builder.info.splits[split]
    template = info.filename_template.replace(filetype_suffix="array_record")
    return Shards(info.replace(filename_template=template).file_instructions)


def _features(record: bytes) -> Any:
    """TFDS's own decoding needs TensorFlow, and takes several times as long."""
    return tf_example_pb2.Example.FromString(record).features.feature


def _split(builder: Any, split: str, image: str, label: str) -> Split:
    """Reads a split in one pass. A small one's images stay in memory, still encoded."""
    shards = _shards(builder, split)
    name_field = next((key for key in _NAME_FIELDS if key in builder.info.features), "")
    records: Shards | list[bytes] = shards
    if builder.info.splits[split].num_bytes <= pictures.MEMORY_LIMIT / 4:
        records = list(shards)
        labels, names = _labels_and_names(records, label, name_field)
    else:
        labels, names = _kept_labels_and_names(shards, label, name_field)

    rows = np.arange(len(labels))
    where = f"{builder.name}'s {split} split"
    open_row = functools.partial(_open, records, image, where)
    images = pictures.LazyPictures(open_row, rows, lambda _: shards.stamp)
    if name_field == "id":
        # TFDS stores examples shuffled. An id such as CIFAR's "train_00042" is the original index.
        matches = (re.fullmatch(r"\D*(\d{1,9})", name) for name in names)
        ids = np.array([int(match[1]) for match in matches if match])
        if len(np.unique(ids)) == len(rows):
            return Split(images, labels, ids)
    return Split(images, labels, rows, np.array(names, object) if names else None)


def _labels_and_names(
    records: Shards | list[bytes], label: str, name_field: str
) -> tuple[np.ndarray, list[str]]:
    labels, names = [], []
    for example in map(_features, records):
        labels.append(example[label].int64_list.value[0])
        if name_field:  # It holds either text or an integer.
            names += [text.decode() for text in example[name_field].bytes_list.value[:1]]
            names += [str(number) for number in example[name_field].int64_list.value[:1]]
    return np.array(labels), names


def _kept_labels_and_names(
    shards: Shards, label: str, name_field: str
) -> tuple[np.ndarray, list[str]]:
    """Finding the labels means reading every image, so they are kept in the user's cache."""
    key = hashlib.sha256(f"{shards.version} {label}".encode()).hexdigest()
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    file = Path(root, "jaxnoise", "labels", f"{key}.npz")
    # The cache only saves time, so a run does without one that is damaged or read-only.
    unusable = contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with unusable, np.load(file) as kept:
        return kept["labels"], json.loads(kept["names"].tobytes())
    labels, names = _labels_and_names(shards, label, name_field)
    with contextlib.suppress(OSError):
        text = np.frombuffer(json.dumps(names).encode(), np.uint8)
        files.write_atomically(epath.Path(file), files.to_npz(labels=labels, names=text))
    return labels, names


def _open(records: Shards | list[bytes], field: str, where: str, row: int) -> decoding.Decoded:
    content = _features(records[row])[field].bytes_list.value[0]
    return decoding.decode(content, f"in record {row} of {where}")
