"""Reads prompts and responses from a file, a folder, an archive or a download."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from jaxnoise.data import records, tables
from jaxnoise.data.downloads import download
from jaxnoise.data.tables import formats, objects, parquet
from jaxnoise.data.tables.table import canonical, listing
from jaxnoise.errors import UserError
from jaxnoise.files import is_local
from jaxnoise.models.language import Message


def _pattern(suffixes: Iterable[str]) -> str:
    """Returns a regular expression for any of these suffixes, compressed or not."""
    kinds, compressions = ("|".join(map(re.escape, s)) for s in (suffixes, records.COMPRESSIONS))
    return f"({kinds})({compressions})?"


_JSON = formats.suffixes(objects.read)
_VAGUE = ".txt", ".data", ".test"  # Read as JSON, and not looked for in folders.
JSON_SUFFIX = _pattern(_JSON)
TABLE_SUFFIX = _pattern(suffix for suffix in formats.suffixes() if suffix not in (*_JSON, *_VAGUE))
SHARD = r"-\d+-of-\d+(-[0-9a-f]+)?"  # As in train-00000-of-00002.parquet, from the hub.

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
# zipfile raises RuntimeError for a password or an unknown compression.
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclasses.dataclass(frozen=True)
class Origin:
    """How users find a record in their file. It changes neither equality nor a fingerprint.

    Attributes:
      id: The record's own id, or else its number in its file, from 0.
      place: Such as `data.jsonl, line 3`.
    """

    id: str = dataclasses.field(default="", compare=False, repr=False)
    place: str = dataclasses.field(default="", compare=False, repr=False)


class Example(NamedTuple):
    """A prompt and its response, which may be the last turn of a conversation.

    Attributes:
      id: Does not depend on the order of reading.
      prompt: The user's last message.
      response: The assistant's answer to it.
      history: The messages before the prompt, with any system prompt.
      earlier_responses: The indices in `history` of the responses that are learnt too.
      origin: Where it was read, if it is one of a user's own records.
    """

    id: str
    prompt: str
    response: str
    history: tuple[Message, ...] = ()
    earlier_responses: tuple[int, ...] = ()
    origin: Origin = Origin()

    @property
    def context(self) -> tuple[Message, ...]:
        """Everything that the model sees before the response."""
        return (*self.history, Message("user", self.prompt))

    def turns(self) -> list["Example"]:
        """Returns an example for each response that is learnt, with this one's own last."""
        history = self.history
        earlier = [
            Example(f"{self.id}/{i}", history[i - 1].content, history[i].content, history[: i - 1])
            for i in self.earlier_responses
        ]
        return [*earlier, self._replace(earlier_responses=())]

    def with_responses(self, responses: Sequence[str]) -> "Example":
        """Returns the conversation with another response for each of its `turns`."""
        history = list(self.history)
        for index, text in zip(self.earlier_responses, responses[:-1], strict=True):
            history[index] = Message("assistant", text)
        return self._replace(response=responses[-1], history=tuple(history))


def make_example(
    prompt: str,
    response: str,
    given_id: Any = None,
    history: Sequence[Message] = (),
    earlier_responses: Sequence[int] = (),
) -> Example:
    """Returns an example, named after its contents if the source gives it no id."""
    if given_id in (None, ""):
        texts = [*(message.content for message in history), prompt, response]
        given_id = hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
    return Example(str(given_id), prompt, response, tuple(history), tuple(earlier_responses))


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A data set's splits, and notes on reading them. Of `tests`, the first gives the headline."""

    train: list[Example]
    validation: list[Example]
    tests: dict[str, list[Example]]
    notes: Sequence[str] = dataclasses.field(default=(), compare=False)


class DataOptions(NamedTuple):
    """What a config says about the data.

    Attributes:
      source: A file of training examples, or a folder or archive of splits. Empty for a download.
      test_source: A file that replaces the test splits.
      prompt_field: Where a user's records keep the prompt.
      response_field: Where they keep the response.
      test_size: How many test examples are wanted; 0 for the data set's own number.
      ignored_fields: Fields of a user's records that are not to be read, between commas.
      encoding: That of a user's CSV files that are not in Unicode.
    """

    source: str = ""
    test_source: str = ""
    prompt_field: str = "prompt"
    response_field: str = "response"
    test_size: int = 0
    ignored_fields: str = ""
    encoding: str = ""


class Record:
    """One JSON object or row of a table, whose fields are found whatever their letter case.

    `where` begins a message about it, as in `data.jsonl, line 3,`.
    """

    def __init__(self, where: str, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise UserError(f"{where} is not a JSON object. Write it as {{...}}.")
        self.where = where
        self.fields = fields

    def get(self, name: str) -> Any:
        """Returns a field, or None."""
        value = self.fields.get(self._key(name))
        is_nan = isinstance(value, records.Number) and not value  # As Parquet's reader gives it.
        return None if is_nan else value

    def require(self, name: str) -> Any:
        """Returns a field that must be there, though it may be null."""
        if self._key(name) is None:
            raise self._no_value(name)
        return self.get(name)

    def text(self, name: str) -> str:
        """Returns a field that must have a value. One that is not a string is written as JSON."""
        value = self.get(name)
        if value is None:
            raise self._no_value(name)
        try:
            return value.strip() if isinstance(value, str) else _to_json(value)
        except RecursionError as error:
            raise UserError(f"{self.where} is too deep. Flatten it.") from error

    def _key(self, name: str) -> str | None:
        if name in self.fields:
            return name
        return next((key for key in self.fields if canonical(key) == canonical(name)), None)

    def _no_value(self, name: str) -> UserError:
        return UserError(
            f"{self.where} has no value for {name!r}; its fields are {list(self.fields)[:20]}. "
            "Mend it, or check language.task, prompt_field and response_field."
        )


def _to_json(value: Any) -> str:
    """Like `json.dumps`, but each number stays as it was typed: 3.50 is not 3.5."""
    if isinstance(value, records.Number):
        return str(value) or "null"
    if isinstance(value, list):
        return "[" + ", ".join(map(_to_json, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_to_json(k)}: {_to_json(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)


def read_records(
    file: epath.Path,
    expected: Iterable[str] = (),
    encoding: str | None = None,
    notes: list[str] | None = None,
) -> Iterator[Record]:
    """Yields the rows of a table, or else the objects of a JSON Lines file or a JSON array.

    Args:
      file: A table is known by its suffix.
      expected: Names of fields, by which a table's header is told from a title above it.
      encoding: That of a CSV or TSV file that is not in Unicode.
      notes: Receives what the table's reader has to say.
    """
    if file.suffix.lower() in formats.suffixes(parquet.read):
        yield from itertools.starmap(Record, parquet.read_objects(file))
        return
    if not tables.is_table(file) or re.search(f"{_pattern([*_JSON, *_VAGUE])}$", file.name.lower()):
        yield from itertools.starmap(Record, records.TextFile(file).objects(numbers_as_typed=True))
        return
    table = tables.read(file, expected, encoding)
    if notes is not None:
        notes += table.notes
    for row in range(len(table)):
        fields = {name: cell if cell.strip() else None for name, cell in table.row(row).items()}
        yield Record(f"{file}, data row {row + 1},", fields)


class Download(NamedTuple):
    """A published file: its name in the cache, its address, and its SHA-256 if that is known."""

    name: str
    url: str
    sha256: str | None = None


@dataclasses.dataclass(frozen=True)
class FileSource:
    """A data set that is kept in files. Calling it loads the data set.

    Attributes:
      read: Gives the examples in one file.
      splits: For `train`, perhaps `validation`, and each test split, a regular expression for the
        end of its files' paths, from the start of a word.
      downloads: The files to fetch when the user names none.
    """

    read: Callable[[epath.Path], Iterator[Example]]
    splits: Mapping[str, str]
    downloads: tuple[Download, ...] = ()

    def __call__(self, options: DataOptions) -> Corpus:
        paths = [epath.Path(options.source).expanduser()] if options.source else self._download()
        test_file = epath.Path(options.test_source).expanduser() if options.test_source else None
        lone_file = options.source and not paths[0].is_dir() and not _is_archive(paths[0])
        with contextlib.nullcontext(paths) if lone_file else _list_files(paths) as files:
            by_split = {"train": files} if lone_file else self._assign(files)
            if test_file:
                kept = [split for split in ("train", "validation") if split in by_split]
                by_split = {split: by_split[split] for split in kept} | {"test": [test_file]}
            splits = {
                split: [example for file in its_files for example in self.read(file)]
                for split, its_files in by_split.items()
            }
        if not splits["train"]:
            raise UserError(
                f"{paths[0]} holds no training example. Give a file of records, or a folder with "
                "train.jsonl or with the publisher's files."
            )
        if test_file and not splits["test"]:
            raise UserError(f"{test_file} holds no example. Give another data.test_source.")

        notes = [
            f"Read {len(splits[split]):,} {split} examples from {_names(its_files)}."
            for split, its_files in by_split.items()
            if its_files
        ]
        if unused := sorted(set(files).difference(*by_split.values())):
            notes.append(f"Files not used, as no split is read from them: {_names(unused)}.")
        train, validation = splits.pop("train"), splits.pop("validation", [])
        tests = {split: examples for split, examples in splits.items() if examples}
        return Corpus(train, validation, tests, notes)

    def _download(self) -> list[epath.Path]:
        if not self.downloads:
            raise UserError(
                "There is no data. Name a file of records with --config.data.source=PATH."
            )
        remedy = "give its path as data.source"
        paths = [download(file.url, file.sha256, file.name, remedy) for file in self.downloads]
        return [epath.Path(path) for path in paths]

    def _assign(self, files: list[epath.Path]) -> dict[str, list[epath.Path]]:
        """Returns each split's files."""
        by_split = {}
        for split, ending in self.splits.items():
            pattern = re.compile(f"(?<![a-z]){ending}$", re.IGNORECASE)
            matching = [file for file in files if pattern.search(file.as_posix())]
            # A table beside a JSON file of the same split is the same data in another form.
            if any(map(_is_json, matching)):
                matching = [file for file in matching if not _is_table(file)]
            # Such a file is a whole split, so a second is a copy or another version, not more data.
            whole = sorted({re.sub(SHARD, "", file.as_posix()): file for file in matching}.values())
            if len(whole) > 1 and any(_is_json(file) or _is_table(file) for file in whole):
                first, second = (Path(*file.parts[-2:]) for file in whole[:2])
                raise UserError(
                    f"Both {first} and {second} could be the {split} split. Keep one of them."
                )
            by_split[split] = matching
        return by_split


def _names(files: list[epath.Path]) -> str:
    return listing([file.name for file in files], limit=5)


def _is_json(path: epath.Path) -> bool:
    return bool(re.search(f"{JSON_SUFFIX}$", path.name, re.IGNORECASE))


def _is_table(path: epath.Path) -> bool:
    return bool(re.search(f"{TABLE_SUFFIX}$", path.name, re.IGNORECASE))


def _is_archive(path: epath.Path) -> bool:
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES)


@contextlib.contextmanager
def _list_files(paths: list[epath.Path]) -> Iterator[list[epath.Path]]:
    """Lists the files at or below `paths`, or within the archive that lies there."""
    files = [file for path in paths for file in _files_below(path)]
    with tempfile.TemporaryDirectory() as scratch:
        # Only a lone archive: one beside its unpacked self would give every example twice.
        if len(files) == 1 and _is_archive(files[0]):
            _unpack(files[0], scratch)
            files = _files_below(epath.Path(scratch))
        yield sorted(files)


def _files_below(path: epath.Path) -> list[epath.Path]:
    if not path.is_dir():
        return [path]
    if is_local(path):  # Unlike `iterdir`, this is not led in circles by a link.
        files = [epath.Path(file) for file in Path(path).rglob("*") if file.is_file()]
    else:
        files = [file for child in path.iterdir() for file in _files_below(child)]
    return [file for file in files if not file.name.startswith(".")]


def _unpack(archive: epath.Path, folder: str) -> None:
    try:
        with archive.open("rb") as stream:
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(stream) as zipped:
                    zipped.extractall(folder)
            else:
                with tarfile.open(fileobj=stream) as tarred:
                    tarred.extractall(folder, filter="data")
    except _UNREADABLE as error:
        raise UserError(f"Cannot unpack {archive}: {error}. Check the path and file.") from error
