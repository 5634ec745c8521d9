"""Reads records from JSON Lines, or from one JSON array; either may be compressed."""

import bz2
import gzip
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxnoise.errors import UserError

MAX_BYTES = 2**31  # Of one file, after decompression.

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # Python writes an empty cell as NaN.
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # What cutting an emoji in JavaScript leaves.


class Record:
    """One JSON object, whose fields are found whatever their letter case."""

    def __init__(self, fields: Any, where: str) -> None:
        if not isinstance(fields, dict):
            raise UserError(f"{where} is not a JSON object. Write one {{...}} on each line.")
        self.fields, self.where = fields, where

    def get(self, name: str) -> Any:
        """Returns a field, or None."""
        alike = (value for key, value in self.fields.items() if _plain(key) == _plain(name))
        return self.fields[name] if name in self.fields else next(alike, None)

    def text(self, name: str) -> str:
        """Returns a field that must have a value. One that is not a string is spelled as JSON."""
        value = self.get(name)
        if value is None:
            raise UserError(
                f"{self.where} has no value for {name!r}; its fields are {list(self.fields)[:20]}. "
                "Mend it, or check language.task, prompt_field and response_field."
            )
        if isinstance(value, list) and any(map(_is_message, value)):
            raise UserError(
                f"{self.where} has a list of chat messages as {name!r}. Give one turn's text."
            )
        text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if _SURROGATE.search(text):
            raise UserError(f"{self.where} has half of a character, such as \\ud83d. Remove it.")
        return text


def read(file: Path) -> Iterator[Record]:
    """Yields a file's records. Blank lines, and objects spread over several lines, are fine."""
    text = _text(file)
    start, end, line = 0, 0, 1
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        start, line = following, line + text.count("\n", start, following)
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{file}, {_fault(error, line)}. Write one object on each line."
            ) from error
        if isinstance(value, list):
            yield from (Record(item, f"{file}, item {n},") for n, item in enumerate(value, 1))
        else:
            yield Record(value, f"{file}, line {line},")


def _fault(error: Exception, line: int) -> str:
    """Describes a value that begins on `line`. One that was cut short fails on a later line."""
    if not isinstance(error, json.JSONDecodeError):
        return f"line {line}, is too deep or too long"
    lines = f"line {line}," if error.lineno == line else f"from line {line} to {error.lineno},"
    return f"{lines} is not JSON ({error.msg}: {error.doc[error.pos : error.pos + 20]!r})"


def _text(file: Path) -> str:
    try:
        with _OPENERS.get(file.suffix.lower(), open)(file, "rb") as stream:
            pieces = iter(lambda: stream.read(2**24), b"")
            content = b"".join(itertools.islice(pieces, MAX_BYTES // 2**24 + 1))
        if len(content) > MAX_BYTES:
            raise UserError(f"{file} holds over {MAX_BYTES:,} bytes. Train on a part of it.")
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as JSON Lines in UTF-8.") from error
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {file}: {error}. Check the path and the file.") from error


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and {"role", "content"} <= value.keys()


def _plain(name: str) -> str:
    return name.strip().casefold()
