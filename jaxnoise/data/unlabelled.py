"""Reads arrays and images to predict from."""

import dataclasses
import os
from collections.abc import Mapping

import numpy as np
from etils import epath

from jaxnoise.data import account, arrays, conforming, folders, pictures, tables
from jaxnoise.data.dataset import Pictures
from jaxnoise.errors import UserError


def read(
    source: str | os.PathLike[str] | np.ndarray | tables.Table,
    bits: int = 0,
    table_options: tables.Options | None = None,
) -> tuple[np.ndarray | Pictures, np.ndarray, list[str]]:
    """Returns inputs to predict from, their names, and notes.

    Args:
      source: An array, an .npz file, an image, a folder of images or a table of their paths.
      bits: How many bits the run's 16-bit images use; see `conforming.DEPTH_FILE`.
      table_options: What a table's columns are.
    """
    if isinstance(source, np.ndarray):
        return *_from_arrays({"x": source}, "the array"), []
    if isinstance(source, tables.Table):
        found, names, notes = tables.unlabelled_pictures(source, table_options or tables.Options())
    else:
        path, where = epath.Path(source).expanduser(), os.fspath(source)
        if not path.exists():
            raise UserError(f"There is no file or folder {where}. Check the path.")
        if not path.is_dir() and path.suffix.lower() in (".npz", ".npy"):
            return *_from_arrays(arrays.read_npz(path, ("x", "ids")), where), []
        images, others = folders.list_files(path) if path.is_dir() else ([path.name], [])
        if not images:
            raise UserError(f"There are no images in {where}. Check the path.")
        names = np.array(images, object)
        found = pictures.from_files(path if path.is_dir() else path.parent, names)
        notes = account.describe_left_out([folders.not_images(others)])
    found = dataclasses.replace(found, bits=bits)
    pictures.check([found])
    return found, names, notes + account.describe_left_out([pictures.later_frames([found])])


def _from_arrays(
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
    return conforming.checked(split, ("0",), where).inputs, names
