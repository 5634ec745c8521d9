import bz2
import dataclasses
import functools
import gzip
import hashlib
import http.server
import json
import lzma
import shutil
import threading
import zipfile

import pytest

from jaxnoise.errors import UserError
from jaxnoise.tasks.language.catalog import TASKS
from jaxnoise.tasks.language.sources import DataOptions, Download, Example
from tests.language_fixtures import write_lines

ROWS = [{"prompt": "é\u2028?", "response": "a"}, {"prompt": "b", "response": "7"}]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


def load(task, source="", test_source=""):
    return TASKS[task].load(DataOptions(str(source), str(test_source)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.txt", ("\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n") + "\r\n").encode()),
        ("a.JSONL", LINES.replace("prompt", "Prompt ").replace('"7"', "7").encode()),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.json", json.dumps(ROWS, indent=2).encode()),
        ("a.json", "".join(json.dumps(row, indent=2) for row in ROWS).encode()),
        ("a.jsonl.gz", gzip.compress(LINES.encode())),
        ("a.jsonl.xz", lzma.compress(LINES.encode())),
        ("a.jsonl.BZ2", bz2.compress(LINES.encode())),
    ],
    ids=["plain", "windows", "case", "utf16", "array", "indented", "gzip", "xz", "bz2"],
)
def test_a_file_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    train = load("own", tmp_path / name).train
    assert [example[1:3] for example in train] == [("é\u2028?", "a"), ("b", "7")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES.encode() + b'\n\n{"prompt": ,}', "line 4, is not JSON"),
        ("a.jsonl", LINES.encode() + b'\n{"q": 1}', r"line 3, has no value for 'prompt'.*\['q'\]"),
        ("a.jsonl", b'{"prompt": "a", "response": null}', "(?s)No record .*have no response"),
        ("a.jsonl", b'{"prompt": "a", "response": NaN}', "(?s)No record .*have no response"),
        ("a.jsonl", b'{"prompt": "a"\n' + LINES.encode(), "from line 1 to 2, is not JSON"),
        ("a.jsonl", b"```json\n" + LINES.encode(), "line 1, is not JSON .*```json"),
        ("a.jsonl", b'"text"', "not a JSON object"),
        ("a.jsonl", b"[" * 100_000, "too deep"),
        ("a.jsonl", LINES.encode("cp1252", "ignore"), "Save it as UTF-8"),
        ("a.jsonl", b"\n", "no training example"),
        ("a.jsonl.gz", gzip.compress(LINES.encode())[:30], "Cannot read"),
        ("a.zip", b"not a zip", "Cannot unpack"),
        ("a.jsonl", None, "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load("own", tmp_path / name)


@pytest.mark.parametrize("choices", [None, [], 4, ["ice"]])
def test_a_question_without_proper_choices_names_its_line(tmp_path, choices):
    record = {"question": {"stem": "Hot?", "choices": choices}, "answerKey": "A"}
    with pytest.raises(UserError, match=r"line 1, (has no choices|is not a JSON object)"):
        load("openbookqa", write_lines(tmp_path / "a.jsonl", [record]))


def test_a_folder_gives_splits_and_a_test_file_replaces_its_own(tmp_path):
    for name in ("train", "dev", "test", "latest"):
        write_lines(tmp_path / f"{name}.jsonl", [{"prompt": name, "response": {"a": 1}, "id": 0}])
    corpus = load("own", tmp_path)
    assert corpus.train == [Example("0", "train", '{"a": 1}')]
    assert [e.prompt for e in corpus.validation + corpus.tests["test"]] == ["dev", "test"]
    assert "Files not used, as no split is read from them: latest.jsonl." in corpus.notes
    other = load("own", tmp_path, tmp_path / "latest.jsonl")
    assert [example.prompt for example in other.tests["test"]] == ["latest"]


@pytest.mark.parametrize("copy", ["train.jsonl.gz", "old/train.jsonl", "noisy_train.jsonl"])
def test_two_files_for_one_split_are_not_merged(tmp_path, copy):
    for name in ("train.jsonl", "train.jsonl.bak"):
        write_lines(tmp_path / name, ROWS)
    assert len(load("own", tmp_path).train) == len(ROWS)
    write_lines(tmp_path / copy, ROWS)
    with pytest.raises(UserError, match=f"{copy} .*could be the train split"):
        load("own", tmp_path)


def test_shards_make_one_split(tmp_path):
    for shard in range(2):
        (tmp_path / f"train-0000{shard}-of-00002.csv").write_text(f"prompt,response\n{shard},a\n")
    assert [example.prompt for example in load("own", tmp_path).train] == ["0", "1"]


@pytest.mark.parametrize("source", ["data", "data/inner/train.jsonl", "data.zip"])
def test_data_in_a_bucket(bucket, source):
    for split in ("train", "test"):
        write_lines(bucket / "data" / "inner" / f"{split}.jsonl", ROWS)
    shutil.make_archive(bucket / "data", "zip", bucket / "data")
    corpus = load("own", f"gs://bucket/{source}", "gs://bucket/data/inner/test.jsonl")
    assert corpus == load("own", bucket / "data")


def test_a_post_with_broken_headers_does_not_name_its_group(tmp_path):
    post = {
        "text": "a!b\nDistribution: rec.autos\nSubject: Oil\n\nWhich?",
        "label_name": "rec.autos",
    }
    (example,) = load("newsgroups", write_lines(tmp_path / "a.jsonl", [post])).train
    assert example.prompt.endswith("\na!b\nSubject: Oil\n\nWhich?")


def test_a_public_split_is_named_by_a_whole_word(tmp_path):
    for name in ("train", "latest"):
        write_lines(tmp_path / f"{name}.jsonl", [{"question": name, "answer": "#### 1"}])
    assert load("gsm8k", tmp_path).tests == {}


def test_unreadable_archives_and_xml_name_their_cause(tmp_path):
    file, path = write_lines(tmp_path / "train.jsonl", ROWS), tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(file, file.name)
        archive.infolist()[0].flag_bits |= 1  # Marks it as encrypted.
    with pytest.raises(UserError, match=r"Cannot unpack .* password"):
        load("own", path)
    with pytest.raises(UserError, match=r"a\.zip"):
        load("own", file, path)
    with pytest.raises(UserError, match=r"Cannot read .*absent"):
        load("saf", tmp_path / "absent.xml")


CHOICES = [{"label": "A", "text": "ice"}, {"label": "B", "text": "fire"}]
QUESTION = json.dumps(
    {"id": "7", "question": {"stem": "Hot?", "choices": CHOICES}, "answerKey": "B"}
)
XML = """<question><questionText>Why?</questionText>
<referenceAnswers><referenceAnswer>So.</referenceAnswer></referenceAnswers>
<studentAnswers><studentAnswer id="1"><response> No idea. </response><score>0.50</score>
</studentAnswer></studentAnswers></question>"""
# A file in each split of the publisher's layout, its contents, and the example that it gives.
PUBLISHED = {
    "newsgroups": (
        [f"20news-bydate-{split}/sci.med/42" for split in ("train", "test")],
        "From: a\nSubject: Fever\nNewsgroups: sci.med\n\nIt is 39°.\n",
        ("\n\nSubject: Fever\nIt is 39°.", "sci.med"),
    ),
    "malls": (
        ["MALLS-v0.1-train.json", "MALLS-v0.1-test.json"],
        json.dumps([{"NL": "All run.", "FOL": "∀x Runs(x)"}]),
        ("\n\nAll run.", "∀x Runs(x)"),
    ),
    "gsm8k": (
        ["train.jsonl", "test.jsonl"],
        json.dumps({"question": "1+1?", "answer": "Two.\n#### 2"}),
        ("\n\n1+1?", "Two.\n#### 2"),
    ),
    "openbookqa": (
        [f"OpenBookQA/Data/Main/{split}.jsonl" for split in ("train", "dev", "test")],
        QUESTION,
        ("\n\nHot?\nA. ice\nB. fire", "B"),
    ),
    "saf": (
        [f"SAF/data/{s}/english/1.xml" for s in ("training", "unseen_answers", "unseen_questions")],
        XML,
        ("Question: Why?\n\nReference answer: So.\n\nStudent's answer: No idea.", "0.5"),
    ),
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The address at which a loopback server offers `tmp_path`."""
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("task", PUBLISHED)
def test_the_publishers_format_from_a_folder_and_a_download(task, tmp_path, served):
    names, content, (ending, response) = PUBLISHED[task]
    source, folder = TASKS[task].load, tmp_path / "set"
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="latin-1")
    corpus = load(task, folder)
    found = corpus.train + corpus.validation + [e for test in corpus.tests.values() for e in test]
    assert len(found) == len(source.splits)
    assert all(e.prompt.endswith(ending) and e.response == response for e in found)

    offered = [f"set/{name}" for name in names]
    if len(source.downloads) == 1:
        zipped = source.downloads[0].name.endswith(".zip")
        shutil.make_archive(str(tmp_path / "all"), "zip" if zipped else "gztar", folder)
        offered = ["all.zip" if zipped else "all.tar.gz"]
        assert load(task, tmp_path / offered[0]) == corpus
    local = []
    for download, path in zip(source.downloads, offered, strict=True):
        sha256 = hashlib.sha256((tmp_path / path).read_bytes()).hexdigest()
        local.append(Download(download.name, f"{served}/{path}", sha256))
    assert dataclasses.replace(source, downloads=local)(DataOptions()) == corpus


@pytest.mark.parametrize(("name", "message"), [("train.jsonl", "SHA-256"), ("absent", "404")])
def test_a_failed_download_gives_the_remedy(name, message, tmp_path, served):
    write_lines(tmp_path / "train.jsonl", ROWS)
    download = Download(name, f"{served}/{name}", "0" * 64)
    with pytest.raises(UserError, match=f"(?s){message}.*data.source"):
        dataclasses.replace(TASKS["gsm8k"].load, downloads=[download])(DataOptions())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "folder", "sizes"),
    [
        ("newsgroups", "20newsgroups", [11314, 0, 7532]),
        ("gsm8k", "gsm8k", [7473, 0, 1319]),
        ("openbookqa", "openbookqa", [4957, 500, 500]),
        ("saf", "saf", [1476, 0, 252, 384]),
    ],
)
def test_the_real_sets_have_their_sizes(shared, task, folder, sizes):
    corpus = load(task, shared / "data" / folder)
    assert list(map(len, [corpus.train, corpus.validation, *corpus.tests.values()])) == sizes
