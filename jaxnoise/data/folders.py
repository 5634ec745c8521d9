"""Image data sets with a folder per class, perhaps under folders for training and testing."""

import collections
import re
from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from jaxnoise.data import classes, decoding, pictures
from jaxnoise.data.dataset import Dataset, LeftOut, Split
from jaxnoise.errors import UserError

MAX_DEPTH = 20

_TRAIN = ("train", "training")
_HELD_OUT = (
    *("test", "testing", "val", "valid", "validation", "validate", "eval", "evaluation"),
    *("dev", "holdout", "heldout"),
)
_PLAIN_HELD_OUT = _HELD_OUT[:5]
_HIDDEN = ".", "__MACOSX"

type Parts = tuple[str, ...]  # A path under the root: its folders, then its file name.


def from_folder(root: epath.Path, *, held_out: bool = False) -> Dataset:
    """Reads `root/CLASS/**/IMAGE`, or that layout under folders such as `train` and `test`.

    Args:
      root: The folder.
      held_out: It is only tested on, so it may have a single class.
    """
    images, others = list_files(root)
    paths = [tuple(path.split("/")) for path in images]
    top = _wrappers(paths, held_out)
    train_paths, paths_by_split = _assign_splits(paths, top)

    train, loose = _labelled(train_paths, classes_found=())
    if not train:
        raise UserError(
            f"{root} has no folders of images. Put each class's images in a folder of its own, "
            f"such as {root / 'cat' / '1.jpg'}, or give a table of their paths and labels."
        )
    class_names = classes.in_order(train.values())
    tests: dict[str, Split] = {}
    for name, split_paths in paths_by_split.items():
        labels, unlabelled = _labelled(split_paths, class_names)
        loose += unlabelled  # Competitions ship a test folder of loose, unlabelled images.
        if labels:
            tests[name.lower() if tests else "test"] = _split(root, labels, class_names)

    assigned = set(train_paths).union(*paths_by_split.values())
    outside = ["/".join(path) for path in paths if path not in assigned]
    left_out = (
        LeftOut("Images that are in no class's folder", len(loose), loose),
        LeftOut("Images outside the folders for training and testing", len(outside), outside),
        not_images(others),
    )
    notes = classes.lookalikes(class_names)
    train_split = _split(root, train, class_names)
    return Dataset(root.name, train_split, tests, class_names, notes, left_out=left_out)


def list_files(folder: epath.Path) -> tuple[list[str], list[str]]:
    """Returns the sorted paths under `folder`, relative to it: of images, and of other files."""
    images: list[str] = []
    others: list[str] = []
    for path, is_image in _walk(folder, 0):
        (images if is_image else others).append(path)
    return images, others


def not_images(paths: list[str]) -> LeftOut:
    return LeftOut("Files that are not images", len(paths), paths)


def image_paths(folder: epath.Path) -> list[str]:
    return list_files(folder)[0]


def subfolders(folder: epath.Path) -> list[str]:
    """The sorted names of the folders in `folder`, without those that systems add."""
    return [entry.name for entry in _entries(folder) if _is_folder(entry)]


def file_split(root: epath.Path, paths: Sequence[str], labels: Sequence[int | str]) -> Split:
    """The split of the images at these paths under `root`, with their positions for ids."""
    names = np.array(paths, dtype=object)
    return Split(pictures.from_files(root, names), np.array(labels), np.arange(len(names)), names)


def split_kind(name: str) -> str:
    """Returns the word, if any, by which a name says that it is for training or testing.

    >>> [split_kind(name) for name in ("training_set", "seg_test", "Val2017", "strain")]
    ['training', 'test', 'val', '']
    """
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    stems = (re.sub("(data)?(set|data|images|imgs)$", "", word) for word in words)
    return next((stem for stem in stems if stem in _TRAIN + _HELD_OUT), "")


def _wrappers(paths: list[Parts], held_out: bool) -> int:
    """Returns how many folders, such as an archive's own, only wrap all that has a class."""
    depth = 0
    while len({path[depth] for path in paths if len(path) > depth + 1}) == 1:
        inner = {path[depth + 1] for path in paths if len(path) > depth + 2}
        # Data to test on may have one class, with folders of its own.
        if not inner or (held_out and not any(map(split_kind, inner))):
            break
        depth += 1
    return depth


def _assign_splits(
    paths: list[Parts], top: int
) -> tuple[dict[Parts, Parts], dict[str, dict[Parts, Parts]]]:
    """Returns the images to train on, and those of each held-out split, below `top` folders.

    Each path maps to what is left of it without the wrappers and its split's folder.
    """
    by_folder = _by_folder(paths, top)
    if train := _training_folder(by_folder):
        return by_folder[train], {name: by_folder[name] for name in _held_out(by_folder, train)}

    # The other way round: cat/train, cat/test, dog/train, dog/test.
    by_inner = _by_folder(paths, top + 1)
    if len(by_inner) > 1 and all(map(split_kind, by_inner)):
        train = next((name for name in by_inner if split_kind(name) in _TRAIN), "")
        splits = {
            name: {path: (path[top], *rest) for path, rest in found.items()}
            for name, found in by_inner.items()
        }
        if train:
            return splits[train], {name: splits[name] for name in _held_out(splits, train)}

    # The classes, perhaps beside a `test` that has them again.
    tests = {
        name: by_folder[name]
        for name in _held_out(by_folder, "")
        if (inner := _folders_in(by_folder[name])) and inner <= set(by_folder) - {name}
    }
    held = set().union(*tests.values())
    return {path: path[top:] for path in paths if path not in held}, tests


def _by_folder(paths: list[Parts], depth: int) -> dict[str, dict[Parts, Parts]]:
    """Groups paths by their folder at this depth. Each maps to the part of it below that folder."""
    groups = collections.defaultdict[str, dict[Parts, Parts]](dict)
    for path in paths:
        if len(path) > depth + 1:
            groups[path[depth]][path] = path[depth + 1 :]
    return dict(groups)


def _folders_in(found: dict[Parts, Parts]) -> set[str]:
    return {rest[0] for rest in found.values() if len(rest) > 1}


def _training_folder(by_folder: dict[str, dict[Parts, Parts]]) -> str:
    """Returns the folder that holds the classes to train on, or "" if the folders are classes."""
    candidates = [name for name in by_folder if split_kind(name) in _TRAIN]
    for name in sorted(candidates, key=lambda name: (name.lower() not in _TRAIN, len(name))):
        plain = name.lower() in _TRAIN
        if plain and any(other.lower() in _PLAIN_HELD_OUT for other in by_folder):
            return name
        # "train" may also be a class, beside "bus" and "car", and so may "freight_train".
        loose = sum(len(rest) == 1 for rest in by_folder[name].values())
        if _held_out(by_folder, name) and loose < len(by_folder[name]) / 2:
            return name
        if len(candidates) + len(_held_out(by_folder, name)) == len(by_folder) or (
            plain and not loose
        ):
            return name
    return ""


def _held_out(by_folder: dict[str, dict[Parts, Parts]], train: str) -> list[str]:
    """Returns the folders to test on, those called `test` first."""
    names = [name for name in by_folder if name != train and split_kind(name) in _HELD_OUT]
    return sorted(names, key=lambda name: (_HELD_OUT.index(split_kind(name)), len(name)))


def _labelled(
    found: dict[Parts, Parts], classes_found: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Returns the class of each image that is in a folder, and the paths of those that are not."""
    depth = 0
    while True:  # Past wrappers, as in training_set/training_set/cats.
        names = {rest[depth] for rest in found.values() if len(rest) > depth + 1}
        if len(names) != 1 or names <= set(classes_found):
            break
        has_folders = any(len(rest) > depth + 2 for rest in found.values())
        if not (split_kind(*names) or (classes_found and has_folders)):
            break
        depth += 1
    labels = {"/".join(path): rest[depth] for path, rest in found.items() if len(rest) > depth + 1}
    return labels, ["/".join(path) for path, rest in found.items() if len(rest) <= depth + 1]


def _split(root: epath.Path, labels: dict[str, str], class_names: Sequence[str]) -> Split:
    split = file_split(root, list(labels), list(labels.values()))
    return classes.encode(split, class_names, str(root))


def _walk(folder: epath.Path, depth: int) -> Iterator[tuple[str, bool]]:
    """Yields each file's path under `folder`, and whether it is an image."""
    if depth > MAX_DEPTH:
        raise UserError(f"{folder} is over {MAX_DEPTH} folders deep. Does a link point upwards?")
    for entry in _entries(folder):
        if _is_folder(entry):
            for path, is_image in _walk(entry, depth + 1):
                yield f"{entry.name}/{path}", is_image
        else:
            yield entry.name, decoding.is_image(entry)


def _is_folder(entry: epath.Path) -> bool:
    """Goes by the suffix first, which in a bucket saves a request for each image."""
    return not entry.name.lower().endswith(decoding.SUFFIXES) and entry.is_dir()


def _entries(folder: epath.Path) -> list[epath.Path]:
    try:
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        raise UserError(f"Cannot list the folder {folder}: {error.strerror or error}.") from error
    return sorted(entries, key=lambda entry: entry.name)
