"""Reads prompts and responses from a file, a folder, an archive or a download."""

import contextlib
import dataclasses
import hashlib
import json
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxnoise.data import records
from jaxnoise.data.downloads import download
from jaxnoise.errors import UserError

JSON_SUFFIX = r"\.jsonl?(\.(gz|xz|bz2))?"

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
# zipfile raises RuntimeError for a password or an unknown compression.
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


class Example(NamedTuple):
    """A prompt and its response. `id` does not depend on the order of reading."""

    id: str
    prompt: str
    response: str


def make_example(prompt: str, response: str, given_id: Any = None) -> Example:
    """Returns an example, named after its contents if the source gives it no id."""
    if given_id in (None, ""):
        given_id = hashlib.sha256(f"{prompt}\0{response}".encode()).hexdigest()[:12]
    return Example(str(given_id), prompt, response)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A data set's splits. Of `tests`, the first gives the headline score."""

    train: list[Example]
    validation: list[Example]
    tests: dict[str, list[Example]]


class DataOptions(NamedTuple):
    """What a config says about the data.

    Attributes:
      source: A file of training examples, or a folder or archive of splits. Empty for a download.
      test_source: A file that replaces the test splits.
      prompt_field: Where a user's records keep the prompt.
      response_field: Where they keep the response.
      test_size: How many test examples are wanted; 0 for the data set's own number.
    """

    source: str = ""
    test_source: str = ""
    prompt_field: str = "prompt"
    response_field: str = "response"
    test_size: int = 0


class Record:
    """One JSON object, whose fields are found whatever their letter case.

    `where` begins a message about it, as in `data.jsonl, line 3,`.
    """

    def __init__(self, where: str, fields: Any) -> None:
        if not isinstance(fields, dict):
            raise UserError(f"{where} is not a JSON object. Write it as {{...}}.")
        self.where = where
        self.fields = fields

    def get(self, name: str) -> Any:
        """Returns a field, or None."""
        if name in self.fields:
            return self.fields[name]
        for key, value in self.fields.items():
            if key.strip().casefold() == name.strip().casefold():
                return value
        return None

    def text(self, name: str) -> str:
        """Returns a field that must have a value. One that is not a string is written as JSON."""
        value = self.get(name)
        if value is None:
            raise UserError(
                f"{self.where} has no value for {name!r}; its fields are {list(self.fields)[:20]}. "
                "Mend it, or check language.task, prompt_field and response_field."
            )
        if isinstance(value, list) and any(map(_is_chat_message, value)):
            raise UserError(
                f"{self.where} has a list of chat messages as {name!r}. Give one turn's text."
            )
        return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_records(file: Path) -> Iterator[Record]:
    """Yields the objects of a JSON Lines file or a JSON array."""
    for where, fields in records.read(file):
        yield Record(where, fields)


def _is_chat_message(value: Any) -> bool:
    return isinstance(value, dict) and {"role", "content"} <= value.keys()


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

    read: Callable[[Path], Iterator[Example]]
    splits: Mapping[str, str]
    downloads: tuple[Download, ...] = ()

    def __call__(self, options: DataOptions) -> Corpus:
        paths = [Path(options.source).expanduser()] if options.source else self._download()
        if options.source and not paths[0].is_dir() and not _is_archive(paths[0]):
            splits = {"train": list(self.read(paths[0]))}
        else:
            with _list_files(paths) as files:
                splits = {split: self._read_split(split, files) for split in self.splits}

        train = splits.pop("train")
        validation = splits.pop("validation", [])
        tests = {split: examples for split, examples in splits.items() if examples}
        if not train:
            raise UserError(
                f"{paths[0]} holds no training example. Give a JSON Lines file, or a folder with "
                "train.jsonl or with the publisher's files."
            )
        if test_source := options.test_source:
            tests = {"test": list(self.read(Path(test_source).expanduser()))}
            if not tests["test"]:
                raise UserError(f"{test_source} holds no example. Give another data.test_source.")
        return Corpus(train, validation, tests)

    def _download(self) -> list[Path]:
        if not self.downloads:
            raise UserError(
                "There is no data. Name a JSON Lines file with --config.data.source=PATH."
            )
        remedy = "give its path as data.source"
        return [download(file.url, file.sha256, file.name, remedy) for file in self.downloads]

    def _read_split(self, split: str, files: list[Path]) -> list[Example]:
        pattern = re.compile(f"(?<![a-z]){self.splits[split]}$", re.IGNORECASE)
        matching = [file for file in files if pattern.search(file.as_posix())]
        # A JSON file is a whole split, so a second is a copy or another version, not more data.
        if len(matching) > 1 and any(map(_is_json, matching)):
            first, second = (Path(*file.parts[-2:]) for file in matching[:2])
            raise UserError(
                f"Both {first} and {second} could be the {split} split. Keep one of them."
            )
        return [example for file in matching for example in self.read(file)]


def _is_json(path: Path) -> bool:
    return bool(re.search(f"{JSON_SUFFIX}$", path.name, re.IGNORECASE))


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVE_SUFFIXES)


@contextlib.contextmanager
def _list_files(paths: list[Path]) -> Iterator[list[Path]]:
    """Lists the files at or below `paths`, or within the archive that lies there."""
    files: list[Path] = []
    for path in paths:
        files += path.rglob("*") if path.is_dir() else [path]
    with tempfile.TemporaryDirectory() as scratch:
        # Only a lone archive: one beside its unpacked self would give every example twice.
        if len(files) == 1 and _is_archive(files[0]):
            _unpack(files[0], scratch)
            files += Path(scratch).rglob("*")
        yield sorted(file for file in files if file.is_file() and not file.name.startswith("."))


def _unpack(archive: Path, folder: str) -> None:
    try:
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter="data")
    except _UNREADABLE as error:
        raise UserError(f"Cannot unpack {archive}: {error}. Check the path and file.") from error
