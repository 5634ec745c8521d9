"""Data sets that arrive as arrays: an .npz file, a user's function, scikit-learn's digits."""

import dataclasses
import importlib.util
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from jaxnoise.data import classes
from jaxnoise.data.dataset import Dataset, LeftOut, Split
from jaxnoise.errors import UserError

_DIGITS_TRAIN_SIZE = 1400
_KEYS = ("x", "y", "x_test", "y_test", "class_names", "ids", "ids_test")


def digits() -> Dataset:
    """scikit-learn's 1,797 handwritten digits of 8 × 8 pixels, in a fixed shuffled split."""
    # Importing scikit-learn takes a hundred times as long as reading its file.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise UserError("The digits come with scikit-learn: pip install scikit-learn")
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    images = np.round(table[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8, 1)
    whole = Split(images, table[:, -1].astype(np.int32), np.arange(len(table)))
    # RandomState, unlike Generator, promises the same stream in every NumPy version.
    parts = np.split(np.random.RandomState(0).permutation(len(whole)), [_DIGITS_TRAIN_SIZE])
    train, test = (whole.take(np.sort(rows)) for rows in parts)
    return Dataset("digits", train, {"test": test}, tuple("0123456789"))


def read_npz(path: epath.Path, keys: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Those of `keys`, in any letter case, that an .npz file holds. Nothing is unpickled."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {key.lower(): archive[key] for key in archive if key.lower() in keys}
    except ValueError as error:
        raise UserError(
            f"{path} holds Python objects or a damaged array ({error}). Save plain arrays; for "
            "text labels, y.astype(str)."
        ) from error
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path} as an .npz file: {error}.") from error


def from_npz(path: epath.Path, *, held_out: bool = False) -> Dataset:
    """The data set in an .npz file; see `from_arrays`."""
    arrays = read_npz(path, (*_KEYS, "x_train", "y_train"))
    for key in ("x", "y"):
        if f"{key}_train" in arrays:
            arrays.setdefault(key, arrays[f"{key}_train"])
    dataset = from_arrays(arrays, path.stem, str(path), held_out=held_out)
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    unused = [name for name in names if name.lower() not in arrays]
    return dataclasses.replace(dataset, left_out=(_unused_arrays(unused, str(path)),))


def from_arrays(
    arrays: Mapping[str, Any], name: str, where: str, *, held_out: bool = False
) -> Dataset:
    """The data set of `x` and `y`, and optionally `x_test`, `y_test`, `class_names` and `ids`.

    Args:
      arrays: The arrays by name.
      name: The data set's name.
      where: What messages call the source.
      held_out: The source is only tested on, so it need not have every class.
    """
    suffixes = ["", "_test"] if "x_test" in arrays or "y_test" in arrays else [""]
    if held_out and len(suffixes) == 2:
        suffixes = ["_test"]
    splits = [_split(arrays, suffix, where) for suffix in suffixes]
    if "class_names" in arrays:
        names = tuple(np.asarray(arrays["class_names"]).astype(str).reshape(-1).tolist())
    elif held_out:
        names = classes.in_order(np.unique(splits[0].labels))
    else:
        names = classes.find_classes(splits[0].labels, where)
    # Without `class_names`, an integer label is its class's name: labels may count from 1.
    encode = classes.to_ids if "class_names" in arrays else classes.encode
    train = encode(splits[0], names, f"{where} (y{suffixes[0]})")
    tests = {}
    if len(splits) > 1:
        tests["test"] = encode(splits[1], names, f"{where} (y_test)")
    left_out = _unused_arrays([key for key in arrays if key not in _KEYS], where)
    return Dataset(name, train, tests, names, classes.lookalikes(names), left_out=(left_out,))


def _unused_arrays(names: list[str], where: str) -> LeftOut:
    return LeftOut(f"Arrays of {where} whose names are not {', '.join(_KEYS)}", len(names), names)


def _split(arrays: Mapping[str, Any], suffix: str, where: str) -> Split:
    x, y = f"x{suffix}", f"y{suffix}"
    for key in (x, y):
        if key not in arrays:
            raise UserError(
                f"{where} has no array {key!r}. It needs x and y, and may have x_test and y_test."
            )
    inputs = _inputs(np.asarray(arrays[x]), f"{x} of {where}")
    labels = _labels(np.asarray(arrays[y]), f"{y} of {where}")
    if len(inputs) != len(labels):
        raise UserError(
            f"{where} has {len(inputs):,} rows in {x} but {len(labels):,} in {y}. Give one label "
            "per example."
        )
    ids = arrays.get(f"ids{suffix}", np.arange(len(labels)))
    return Split(inputs, labels, np.asarray(ids))


def _inputs(x: np.ndarray, where: str) -> np.ndarray:
    """`[N, D]` float32 features or `[N, H, W, C]` images, uint8 where that loses nothing."""
    if x.dtype.kind not in "biuf" or not 2 <= x.ndim <= 4 or not x.size:
        raise UserError(
            f"{where} is {x.dtype} of shape {x.shape}. It must hold numbers, as [N, D] features "
            "or [N, H, W] or [N, H, W, C] images, and not be empty."
        )
    if x.ndim == 3:
        x = x[..., None]
    elif x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:  # Channels come first.
        x = np.moveaxis(x, 1, 3)
    as_bytes = x.ndim == 4 and x.dtype.kind in "iu" and x.min() >= 0 and x.max() <= 255
    return np.ascontiguousarray(x, np.uint8 if as_bytes else np.float32)


def _labels(y: np.ndarray, where: str) -> np.ndarray:
    """A vector of integers or strings, from that or from a column, whole floats or one-hot rows."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():  # One-hot rows.
        y = y.argmax(axis=1)
    if y.ndim != 1 or y.dtype.kind not in "biufSUO":
        raise UserError(f"{where} is {y.dtype} of shape {y.shape}. Give one label per example.")
    if y.dtype.kind in "SUO":
        text = np.strings.decode(y, errors="replace") if y.dtype.kind == "S" else y.astype(str)
        y = np.strings.strip(text)
        bad = np.isin(y, ("", "nan"))
    else:
        bad = ~np.isfinite(y) | (y != np.round(y))
    if bad.any():
        raise UserError(
            f"Example {bad.argmax()} in {where} has label {y[bad.argmax()].item()!r}. A label is a "
            "whole number or a name: correct it or drop the example."
        )
    return y if y.dtype.kind == "U" else y.astype(np.int64)
