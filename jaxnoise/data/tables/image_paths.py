"""Tables that list image files: which column has their paths, and which folder the files."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath

from jaxnoise.data import decoding, folders
from jaxnoise.data.tables import roles
from jaxnoise.data.tables.table import Table, listing, sample
from jaxnoise.errors import UserError

_SAMPLE = 10
_MOST_FOLDERS = 200
_MOST_COLUMNS = 12  # Of those that are tried as names without a suffix.
_LEFT_OFF_SUFFIXES = ".jpg", ".png", ".jpeg", ".tif"


class ImagePaths(NamedTuple):
    """Where a table's images are: in `folder`, each called by its cell and then `suffix`."""

    column: str
    folder: epath.Path
    suffix: str = ""

    def paths(self, table: Table) -> np.ndarray:
        """Returns each row's path under the folder, or an empty string if it has none."""
        paths = map(_path, table.columns[self.column].tolist())
        return np.array([path and path + self.suffix for path in paths], object)

    def note(self, table: Table) -> str:
        return f"The images in column {self.column!r} of {table.where} are in {self.folder}."


def find(table: Table, options: roles.Options, *, training: bool) -> ImagePaths | None:
    """Returns where a table's images are, or None if it is a table of features.

    Args:
      table: The cells.
      options: The run's settings.
      training: It is the training table. Any other must list images, and may have them in
        another folder than `options.image_folder`.
    """
    excluded = roles.not_features(table, options)
    columns = [name for name in table.columns if name not in excluded]
    listed = [name for name in columns if _holds_paths(table.columns[name])]
    guesses = [(name, "") for name in listed]
    if options.image_folder and not listed:  # Competitions list their images without the suffix.
        guesses = list(itertools.product(columns[:_MOST_COLUMNS], ("", *_LEFT_OFF_SUFFIXES)))

    for places in _places(table, options.image_folder, training) if guesses else ():
        candidates = (ImagePaths(name, f, suffix) for name, suffix in guesses for f in places)
        if found := [candidate for candidate in candidates if _exist(table, candidate)]:
            return _only_one(table, found)

    if training and not listed and not options.image_folder:
        return None
    if not guesses:
        raise UserError(f"{table.where} has no column of image paths, such as cats/1.jpg. Add one.")
    name = guesses[0][0]
    remedy = "Put the table beside them, or give their whole paths."
    if training:
        remedy = (
            "Name their folder with --config.data.image_folder=PATH. To train on the other "
            "columns instead, name this one in data.ignore_columns."
        )
    raise UserError(
        f"Cannot find the images in column {name!r} of {table.where}, such as "
        f"{_sampled(table.columns[name])[:1]}. {remedy}"
    )


def _holds_paths(cells: np.ndarray) -> bool:
    """Addresses on the web do not count, because nothing is fetched."""
    paths = [path.lower() for path in _sampled(cells)]
    local = [path for path in paths if "http://" not in path and "https://" not in path]
    return sum(path.endswith(decoding.SUFFIXES) for path in local) > 0.7 * len(paths)


def _places(table: Table, image_folder: str, training: bool) -> Iterator[list[epath.Path]]:
    """Yields lists of folders that the paths may start from, the likeliest first."""
    named = [epath.Path(image_folder).expanduser()] if image_folder else []
    if named and training:
        yield named
        return
    home = epath.Path(table.where).parent
    yield [home]
    yield [epath.Path(".")]
    children = _inside([home])
    yield list(
        dict.fromkeys(folder.resolve() for folder in (*named, *children, *_inside(children)))
    )


def _inside(parents: list[epath.Path]) -> list[epath.Path]:
    found: list[epath.Path] = []
    for parent in parents:
        with contextlib.suppress(UserError):  # Not ours to list.
            found += [parent / name for name in folders.subfolders(parent)]
    return found[:_MOST_FOLDERS]


def _exist(table: Table, candidate: ImagePaths) -> bool:
    """Returns whether most of a sample of the images are there. The rest are named later."""
    paths = _sampled(table.columns[candidate.column])
    present = 0
    for path in paths:
        with contextlib.suppress(OSError, ValueError, ImportError):  # Not a path at all.
            present += (candidate.folder / (path + candidate.suffix)).is_file()
    return present > len(paths) / 2


def _only_one(table: Table, found: list[ImagePaths]) -> ImagePaths:
    if len(columns := dict.fromkeys(paths.column for paths in found)) > 1:
        raise UserError(
            f"{table.where} has several columns of images: {listing(columns)}. Name all but one "
            "in data.ignore_columns."
        )
    # Both train/1.jpg and test/1.jpg may exist, and then test.csv means the second.
    kind = folders.split_kind(epath.Path(table.where).name)
    same_kind = [paths for paths in found if kind and folders.split_kind(paths.folder.name) == kind]
    found = same_kind or found
    if len(places := dict.fromkeys(str(paths.folder) for paths in found)) > 1:
        raise UserError(
            f"The images of {table.where} could be those in any of {', '.join(places)}. Put the "
            "table in the right one, or begin the paths with its name."
        )
    return found[0]


def _sampled(cells: np.ndarray) -> list[str]:
    return [_path(cell) for cell in sample(cells[cells != ""], _SAMPLE).tolist()]


def _path(cell: str) -> str:
    return cell.strip().replace("\\", "/")  # Windows parts folders with a backslash.
