"""A folder of images for each class."""

from collections.abc import Iterator, Sequence

import numpy as np
from etils import epath

from jaxnoise.data import classes, pictures
from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.errors import UserError

MAX_DEPTH = 20

# Formats that Pillow cannot open are listed too: such an image is reported, not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".avif", ".heic", ".heif", ".jxl"),
)
_TRAIN = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")


def from_folder(root: epath.Path) -> Dataset:
    """Reads `root/CLASS/**/IMAGE`, or that layout under `root/train` and `root/test` or `val`."""
    folders = subfolders(root)
    by_role = {name.lower(): name for name in folders}
    trains = [by_role[role] for role in _TRAIN if role in by_role]
    held_out = [by_role[role] for role in _HELD_OUT if role in by_role]
    # "train" may also be a class, beside "bus" and "car".
    nested = trains and (held_out or len(folders) == 1 or not _holds_images(root / trains[0]))
    prefix = f"{trains[0]}/" if nested else ""
    found = _class_images(root, prefix)
    class_names = classes.in_order(found)
    train = _split(root, prefix, found, class_names)
    tests: dict[str, Split] = {}
    for name in held_out if nested else ():
        # Competitions ship a test folder of loose, unlabelled images.
        if subfolders(root / name):
            split = _split(root, f"{name}/", _class_images(root, f"{name}/"), class_names)
            tests[name.lower() if tests else "test"] = split
    return Dataset(root.name, train, tests, class_names, classes.lookalikes(class_names))


def subfolders(folder: epath.Path) -> list[str]:
    """The sorted names of the folders in `folder`, without those that systems add."""
    return sorted(entry.name for entry in _entries(folder) if entry.is_dir())


def image_paths(folder: epath.Path, depth: int = 0) -> Iterator[str]:
    """The paths of all images under `folder`, relative to it, in sorted order."""
    if depth > MAX_DEPTH:
        raise UserError(f"{folder} is over {MAX_DEPTH} folders deep. Does a link point upwards?")
    for entry in sorted(_entries(folder), key=lambda entry: entry.name):
        if _is_image(entry):
            yield entry.name
        elif entry.is_dir():
            yield from (f"{entry.name}/{path}" for path in image_paths(entry, depth + 1))


def file_split(root: epath.Path, paths: Sequence[str], labels: Sequence[int | str]) -> Split:
    """The split of the images at these paths under `root`, with their positions for ids."""
    names = np.array(paths, dtype=object)
    return Split(pictures.from_files(root, names), np.array(labels), np.arange(len(names)), names)


def _class_images(root: epath.Path, prefix: str) -> dict[str, list[str]]:
    folder = root / prefix
    found = {name: list(image_paths(folder / name)) for name in subfolders(folder)}
    if not any(found.values()):
        raise UserError(
            f"{folder} has no folders of images. Put each class's images in a folder of its own, "
            f"such as {folder / 'cat' / '1.jpg'}."
        )
    return {name: paths for name, paths in found.items() if paths}


def _split(
    root: epath.Path, prefix: str, found: dict[str, list[str]], class_names: Sequence[str]
) -> Split:
    paths = [f"{prefix}{name}/{path}" for name, paths in found.items() for path in paths]
    labels = [name for name, paths in found.items() for _ in paths]
    return classes.encode(file_split(root, paths, labels), class_names, str(root), by_name=True)


def _entries(folder: epath.Path) -> list[epath.Path]:
    try:
        return [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise UserError(f"Cannot list the folder {folder}: {error.strerror or error}.") from error


def _is_image(entry: epath.Path) -> bool:
    return entry.name.lower().endswith(_SUFFIXES)


def _holds_images(folder: epath.Path) -> bool:
    return any(map(_is_image, _entries(folder)))
