"""Finds a text source's splits: in a file, a folder, an archive or a download."""

import contextlib
import dataclasses
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from jaxnoise.data.downloads import download
from jaxnoise.data.language import public_sets, records
from jaxnoise.data.language.examples import Corpus, Example, example
from jaxnoise.errors import UserError

_JSON = r"\.jsonl?(\.(gz|xz|bz2))?"
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
# zipfile raises RuntimeError for a password or an unknown compression.
_UNREADABLE = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


@dataclasses.dataclass(frozen=True)
class Source:
    """How a data set is published.

    Attributes:
      read: Gives the examples in one file.
      splits: For `train`, perhaps `validation`, and each test split, a regular expression for the
        end of its files' paths, from the start of a word.
      downloads: By its name in the cache, each file's address, and its SHA-256 if that is known.
    """

    read: Callable[[Path], Iterator[Example]]
    splits: Mapping[str, str]
    downloads: Mapping[str, tuple[str, str | None]] = dataclasses.field(default_factory=dict)


_GSM8K = "https://raw.githubusercontent.com/openai/grade-school-math/master/grade_school_math/data"
_MALLS = "https://huggingface.co/datasets/yuan-yang/MALLS-v0/resolve/main"
_SAF = "https://github.com/SebOchs/SAF/archive/286004c808d872b3beeddef7c9649a8d85a9d5ba.zip"
_TWO_FILES = {"train": f"train{_JSON}", "test": f"test{_JSON}"}
_SAF_FILES = rf"({_JSON}|/english/[^/]+\.xml)"

PUBLIC = {
    "newsgroups": Source(
        public_sets.newsgroups,
        {split: rf"{split}({_JSON}|/[^/]+/\d+)" for split in ("train", "test")},
        {
            "20news-bydate.tar.gz": (
                "https://ndownloader.figshare.com/files/5975967",
                "8f1b2514ca22a5ade8fbb9cfa5727df95fa587f4c87b786e15c759fa66d95610",
            )
        },
    ),
    "malls": Source(
        public_sets.malls,
        _TWO_FILES,
        {f"malls-{s}.json": (f"{_MALLS}/MALLS-v0.1-{s}.json", None) for s in ("train", "test")},
    ),
    "gsm8k": Source(
        public_sets.gsm8k,
        _TWO_FILES,
        {
            "gsm8k-train.jsonl": (
                f"{_GSM8K}/train.jsonl",
                "17f347dc51477c50d4efb83959dbb7c56297aba886e5544ee2aaed3024813465",
            ),
            "gsm8k-test.jsonl": (
                f"{_GSM8K}/test.jsonl",
                "3730d312f6e3440559ace48831e51066acaca737f6eabec99bccb9e4b3c39d14",
            ),
        },
    ),
    "openbookqa": Source(
        public_sets.openbookqa,
        {**_TWO_FILES, "validation": f"dev{_JSON}"},
        {
            "openbookqa.zip": (
                "https://s3-us-west-2.amazonaws.com/ai2-website/data/OpenBookQA-V1-Sep2018.zip",
                "82368cf05df2e3b309c17d162e10b888b4d768fad6e171e0a041954c8553be46",
            )
        },
    ),
    "saf": Source(
        public_sets.saf,
        {
            "train": f"training{_SAF_FILES}",
            "unseen_answers": f"unseen_answers{_SAF_FILES}",
            "unseen_questions": f"unseen_questions{_SAF_FILES}",
        },
        {"saf.zip": (_SAF, None)},
    ),
}


def own(prompt_field: str, response_field: str) -> Source:
    """A user's records, with the prompt and the response in these fields and perhaps an `id`."""

    def read(file: Path) -> Iterator[Example]:
        for record in records.read(file):
            yield example(record.text(prompt_field), record.text(response_field), record.get("id"))

    names = {"train": "train(ing)?", "validation": "(val|valid|validation|dev)", "test": "test"}
    return Source(read, {split: name + _JSON for split, name in names.items()})


def load(source: Source, path: str = "", test_path: str = "") -> Corpus:
    """Reads a data set.

    Args:
      source: Its format.
      path: A file of training examples, or a folder or archive of splits. By default, a download.
      test_path: A file that replaces the test splits.
    """
    if not path and not source.downloads:
        raise UserError("There is no data. Name a JSON Lines file with --config.data.source=PATH.")
    paths = [Path(path).expanduser()] if path else _download(source)
    if path and not paths[0].is_dir() and not path.lower().endswith(_ARCHIVES):
        splits = {"train": list(source.read(paths[0]))}
    else:
        with _files(paths) as files:
            splits = {split: _read_split(source, split, files) for split in source.splits}
    train, validation = splits.pop("train"), splits.pop("validation", [])
    if not train:
        raise UserError(
            f"{paths[0]} holds no training example. Give a JSON Lines file, or a folder with "
            "train.jsonl or with the publisher's files."
        )
    tests = {split: examples for split, examples in splits.items() if examples}
    if test_path:
        tests = {"test": list(source.read(Path(test_path).expanduser()))}
        if not tests["test"]:
            raise UserError(f"{test_path} holds no example. Give another data.test_source.")
    return Corpus(train, validation, tests)


def _download(source: Source) -> list[Path]:
    remedy = "give its path as data.source"
    return [download(*origin, name, remedy) for name, origin in source.downloads.items()]


def _read_split(source: Source, split: str, files: list[Path]) -> list[Example]:
    pattern = re.compile(f"(?<![a-z]){source.splits[split]}$", re.IGNORECASE)
    matching = [file for file in files if pattern.search(file.as_posix())]
    # A file of records is a whole split, so a second is a copy or another version, not more data.
    if len(matching) > 1 and any(re.search(f"(?i){_JSON}$", file.name) for file in matching):
        first, second = (Path(*file.parts[-2:]) for file in matching[:2])
        raise UserError(f"Both {first} and {second} could be the {split} split. Keep one of them.")
    return [found for file in matching for found in source.read(file)]


@contextlib.contextmanager
def _files(paths: list[Path]) -> Iterator[list[Path]]:
    """Lists the files at or below `paths`, or within the archive that lies there."""
    with tempfile.TemporaryDirectory() as scratch:
        files = [f for path in paths for f in (path.rglob("*") if path.is_dir() else [path])]
        # Only a lone archive: one beside its unpacked self would give every example twice.
        if len(files) == 1 and files[0].name.lower().endswith(_ARCHIVES):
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
