import json
import lzma

import pytest

from jaxnoise.data import records
from jaxnoise.errors import UserError

ROWS = [{"text": f"é\u2028 😀 {n}", "size": [n, {"deep": None}]} for n in range(20)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def read(folder, content, name="a.jsonl"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [(where.split(", ")[1], record) for where, record in records.read(folder / name)]


@pytest.mark.parametrize("chunk", [1, 7, 100, 2**20])
def test_records_and_their_lines_do_not_depend_on_the_chunks(chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK", chunk)
    spaced = "\ufeff" + LINES.replace("\n", "\r\n \r\n\ufeff")
    assert read(tmp_path, spaced) == [(f"line {2 * n + 1},", row) for n, row in enumerate(ROWS)]
    array = lzma.compress(json.dumps(ROWS, indent=1).encode())
    assert read(tmp_path, array, "a.xz") == [(f"item {n},", r) for n, r in enumerate(ROWS, 1)]
    with pytest.raises(UserError, match="from line 21 to 22, is not JSON"):
        read(tmp_path, LINES + '{"cut": 1\n' + LINES)


def test_half_an_emoji_becomes_a_question_mark_wherever_it_is(tmp_path):
    [(_, record)] = read(tmp_path, r'{"a\ud83d": ["\uDE00", "\ud83d\ude00", "\\ud83d"]}')
    assert record == {"a?": ["?", "😀", r"\ud83d"]}


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_CHARACTERS", 1000)
    with pytest.raises(UserError, match="over 1,000 characters"):
        read(tmp_path, lzma.compress(b" " * 2000), "a.jsonl.xz")
