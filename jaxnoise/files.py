"""Writing files safely: whole or not at all, one writer at a time, and with text kept as text."""

import contextlib
import contextvars
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np
from etils import epath

from jaxnoise.errors import NotDownloaded, UserError

type PathLike = str | os.PathLike[str]

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# In any locale, it cannot run.
_NUMBER = re.compile(r" *[+-][\d., %$€£¥₹\u00a0\u202f]*([eE][+-]?\d+)?")
_PLAIN = re.compile(r'\w[^,"\r\n]*')  # It needs neither quotes nor an apostrophe.


class InMemory(str):
    """Stands where a path would, for data that has no file.

    As text it is only a name, such as `<frame>`, which is all that messages and `config.json` get.

    Attributes:
      data: A data frame. Inside jaxnoise it may also be a `Table`, or arrays by name.
    """

    data: Any

    def __new__(cls, name: str, data: Any = None) -> Self:
        source = super().__new__(cls, name)
        source.data = data
        return source


def is_frame(value: object) -> bool:
    """Returns whether a value is a data frame, without importing pandas or Polars."""
    import narwhals

    return narwhals.dependencies.is_into_dataframe(value)


_downloads_allowed = contextvars.ContextVar("downloads_allowed", default=True)


@contextlib.contextmanager
def no_downloads() -> Iterator[None]:
    """Meanwhile, whatever would download data or a model raises `NotDownloaded`."""
    token = _downloads_allowed.set(False)
    try:
        yield
    finally:
        _downloads_allowed.reset(token)


def before_download(what: str, model: str = "") -> None:
    """Call it before any download. `model` is the name on the hub, if it is of a model."""
    if not _downloads_allowed.get():
        raise NotDownloaded(what, model)


def is_local(path: PathLike) -> bool:
    """Returns whether a path is on a disk, and not in a bucket."""
    return "://" not in os.fspath(path)


def write_atomically(file: epath.Path, content: bytes | str) -> None:
    """Replaces a file so that a crash leaves the old one or the new one, never a part."""
    if isinstance(content, str):  # An image's path need not be valid Unicode.
        content = content.encode(errors="backslashreplace")
    if not is_local(file):  # A bucket shows an object only once it is whole.
        file.write_bytes(content)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(file).with_name(f".{file.name}.draft")
    try:
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)  # On a full disk, it would hold the last of the space.


@contextlib.contextmanager
def lock(folder: epath.Path, *, wait: bool) -> Iterator[None]:
    """Keeps other processes out of a local folder. In a bucket it does nothing.

    Args:
      folder: It is made if it does not exist.
      wait: Whether to wait for a process that holds the lock, or to refuse.
    """
    with contextlib.ExitStack() as stack:
        try:
            if is_local(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(folder / ".lock", timeout=-1 if wait else 0))
        except filelock.Timeout as error:
            raise UserError(
                f"Another run is using {folder}. Stop it, or give another --workdir."
            ) from error
        except OSError as error:
            raise UserError(f"Cannot use {folder}: {error}. Give another --workdir.") from error
        yield


def to_npz(**arrays: np.ndarray) -> bytes:
    """Returns the contents of an .npz file, with no pickle in it."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def to_csv(header: Sequence[str], rows: Iterable[Iterable[object]], separator: str = ",") -> str:
    """Returns CSV text. An apostrophe goes before text that a spreadsheet would run.

    >>> to_csv(["label"], [["=1+1"], ["-1"], ["cat"]]).split()
    ['label', "'=1+1", '-1', 'cat']
    """
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def csv_cell(text: str) -> str:
    """Returns text as `to_csv` writes it."""
    return text if _PLAIN.fullmatch(text) else to_csv([text], []).removesuffix("\r\n")


def without_apostrophe(cell: str) -> str:
    """Undoes what `to_csv` does to a cell.

    >>> without_apostrophe("'=1+1"), without_apostrophe("'s-Hertogenbosch")
    ('=1+1', "'s-Hertogenbosch")
    """
    return cell[1:] if cell and _inert(cell[1:]) == cell else cell


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell
