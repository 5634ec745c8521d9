"""Reads a user's text file as lines or as JSON records. It may be compressed."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from typing import Any

from etils import epath

from jaxnoise.errors import UserError

MAX_CHARACTERS = 2**32  # In a file, after decompression.
MAX_LINE = 2**24  # JSON is exempt, because a whole array may stand on one line.

COMPRESSIONS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}

_CHUNK = 2**20
_BYTE_ORDER_MARK = "\ufeff"  # Files that were joined keep the mark of each.
_NEXT_VALUE = re.compile(rf"[^\s{_BYTE_ORDER_MARK}]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_REMEDY = "Write one {...} object on each line."


class Number(str):
    """A JSON number as it was typed, so that `1.10` does not become `1.1`."""


class NotUnicode(UserError):
    """A file is in another encoding, which cannot be told from its bytes."""


def read(path: str | os.PathLike[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each object of a JSON Lines file or a JSON array; see `TextFile.objects`."""
    return TextFile(epath.Path(path)).objects()


@dataclasses.dataclass(frozen=True)
class TextFile:
    """A file of text, which may be compressed as .gz, .bz2 or .xz.

    Attributes:
      path: Where it is.
      encoding: Python's name for its encoding; empty for UTF-8, UTF-16 or UTF-32.
    """

    path: epath.Path
    encoding: str = ""

    def objects(self, *, numbers_as_typed: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields each object of JSON Lines or of a JSON array, after its position in the file.

        The position begins a message, as in `f"{where} has no label"`. An object may span several
        lines. NaN and Infinity, which Python writes for empty cells, become None. Half of a
        surrogate pair, which is left when text is cut in the middle of an emoji, becomes `?`.

        Args:
          numbers_as_typed: Whether to give each number as a `Number`.
        """
        number = Number if numbers_as_typed else None
        decoder = json.JSONDecoder(
            parse_float=number, parse_int=number, parse_constant=lambda _: None
        )
        for line, value in _json_values(self, decoder):
            if isinstance(value, list):
                found = [(f"{self.path}, item {n},", item) for n, item in enumerate(value, 1)]
            else:
                found = [(f"{self.path}, line {line},", value)]
            for where, record in found:
                if not isinstance(record, dict):
                    raise UserError(f"{where} is not a JSON object. {_REMEDY}")
                yield where, record

    def lines(self) -> Iterator[str]:
        """Yields the lines, each with the ending `\\n` and without a byte-order mark."""
        characters = 0
        with _open_text(self) as stream:
            while line := stream.readline(MAX_LINE):
                characters += len(line)
                check_size(self.path, characters)
                if len(line) == MAX_LINE:
                    raise UserError(
                        f"{self.path} is too large: a line may have {MAX_LINE:,} characters. Put "
                        "each example on a line of its own."
                    )
                yield line.removeprefix(_BYTE_ORDER_MARK)

    def verbatim(self) -> tuple[str, str]:
        """Returns the whole text, and the encoding in which it gives the same bytes again."""
        with _open_text(self) as stream:
            content, encoding = bytes(stream.buffer.read()), stream.encoding
            text = content.decode(encoding)
        if text.encode(encoding) != content:  # Some encodings have two codes for one character.
            raise UserError(f"{self.path} cannot be copied exactly. Save it as UTF-8.")
        return text, encoding


def _json_values(source: TextFile, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Yields each top-level value after the line on which it begins, reading a chunk at a time."""
    file, text, line, characters = source.path, "", 1, 0
    with _open_text(source) as stream:
        while True:
            # Doubling keeps the time linear when one value, such as an array, spans many chunks.
            chunk = stream.read(max(_CHUNK, len(text)))
            characters += len(chunk)
            check_size(file, characters)
            text += chunk

            done = 0  # The text before this has been yielded, and its lines counted.
            while match := _NEXT_VALUE.search(text, done):
                start = match.start()
                line += text.count("\n", done, start)
                done = start
                try:
                    value, done = decoder.raw_decode(text, start)
                    if _SURROGATE_ESCAPE.search(text, start, done):
                        value = _without_lone_surrogates(value)
                except json.JSONDecodeError as error:
                    if chunk:
                        break  # The value may go on in the next chunk.
                    raise _not_json(file, error, start, line) from error
                except (ValueError, RecursionError) as error:
                    raise UserError(
                        f"{file}, line {line}, is too deep or has too long a number. {_REMEDY}"
                    ) from error
                yield line, value
                line += text.count("\n", start, done)

            if not chunk:
                return
            text = text[done:]


def _without_lone_surrogates(value: Any) -> Any:
    if isinstance(value, dict):
        return {_without_lone_surrogates(k): _without_lone_surrogates(v) for k, v in value.items()}
    if isinstance(value, list):
        return [_without_lone_surrogates(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="replace").decode()
    return value


def _not_json(file: epath.Path, error: json.JSONDecodeError, start: int, line: int) -> UserError:
    """A value that was cut short fails on a later line than its own, so both are named."""
    last_line = line + error.doc.count("\n", start, error.pos)
    where = f"line {line}" if last_line == line else f"from line {line} to {last_line}"
    excerpt = error.doc[error.pos : error.pos + 20]
    return UserError(f"{file}, {where}, is not JSON ({error.msg}: {excerpt!r}). {_REMEDY}")


@contextlib.contextmanager
def _open_text(source: TextFile) -> Iterator[io.TextIOWrapper]:
    """Opens a file as text, and turns whatever goes wrong in reading it into a `UserError`."""
    file, remedy = source.path, 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
    compression = COMPRESSIONS.get(file.suffix.lower())
    try:
        with file.open("rb") as stored:
            binary: Any = compression.open(stored) if compression else stored
            encoding = source.encoding or _unicode_encoding(binary.read(4))
            binary.seek(0)
            with _decoded(binary, encoding) as text:
                if "\0" in text.readline(_CHUNK):
                    raise UserError(f"{file} is not text in {encoding}. {remedy}")
                text.seek(0)
                yield text
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 15) : error.end + 15].decode(errors="replace")
        raise NotUnicode(
            f"{file} is not {encoding.upper()} text, near {near!r}. {remedy}"
        ) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {file}: {cause}. Check the path and the file.") from error


def _unicode_encoding(start: bytes) -> str:
    """Returns the encoding that a file's first bytes show, under a name that keeps its mark."""
    name = json.detect_encoding(start).removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        return name + ("-le" if start.startswith(b"\xff") else "-be")
    return name


def _decoded(binary: Any, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(binary, encoding)
    except LookupError as error:
        raise UserError(
            f"data.encoding is {encoding!r}, which is no encoding. Give a name such as cp1252."
        ) from error


def check_size(file: epath.Path, characters: int) -> None:
    """Refuses a file that holds too much once it is unpacked."""
    if characters > MAX_CHARACTERS:
        raise UserError(
            f"{file} is too large: it has over {MAX_CHARACTERS:,} characters. Use a part of it."
        )
