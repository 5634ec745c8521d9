"""A corrected copy is its source with some labels replaced, byte for byte."""

import bz2
import csv
import gzip
import io
import json
import random

import pytest

from jaxnoise.correct import correct
from jaxnoise.data import tables
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification.finished_run import FinishedRun
from tests.tables.audited import audited

CLASSES = ["+ve", "-ve", 'so, "só"']
TEXTS = ["@anna thanks", "-5 dollars", " indented", "=1+1", 'two\r\n"lines"', "Köln; 6.20", "+ve"]
GIVEN = [CLASSES[n % 3] for n in range(21)]
CHANGES = {0: "-ve", 4: CLASSES[2], 20: "+ve"}
RIGHT = [CHANGES.get(row, label) for row, label in enumerate(GIVEN)]


def rows(labels):
    return [[f"{n:03}", TEXTS[n % 7], label, f"{n % 4}.50"] for n, label in enumerate(labels)]


def written(rows, separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def table(labels, *args, **options):
    return written([["", "text", " Label", "size"], *rows(labels)], *args, **options)


def untidy(labels):
    head = ["", "text", "label", "size"]
    body = rows(labels)
    first = written([["A title"], [], head, *body[:3], [""] * 4], end="\r")
    return f"\ufeff{first}\ufeff" + written([head, *body[3:]], end="\r\n").rstrip()


def objects(labels):
    return [{"text": row[1], "old": {"label": "x"}, "label": row[2]} for row in rows(labels)]


SAVED = {
    "plain.csv": lambda labels: table(labels).encode(),
    "untidy.csv": lambda labels: untidy(labels).encode(),
    "quoted.csv": lambda labels: table(labels, ";", quoting=csv.QUOTE_ALL).encode("cp1252"),
    "little-endian.txt": lambda labels: table(labels, "\t").encode("utf-16"),
    "big-endian.tsv": lambda labels: ("\ufeff" + table(labels, "\t")).encode("utf-16-be"),
    "bare quotes.tsv": lambda labels: "".join(
        f'"{n % 2} inch\t{label}\n' for n, label in enumerate(["label", *labels])
    ).encode(),
    "lines.jsonl": lambda labels: "\r\n\r\n".join(map(json.dumps, [{}, *objects(labels)])).encode(),
    "array.json": lambda labels: json.dumps(objects(labels), indent=3, ensure_ascii=False).encode(),
}


def corrected(folder, name, content, changes=CHANGES, output=None, **options):
    (folder / name).write_bytes(content)
    copy = folder / (output or f"copy of {name}")
    assert correct(audited(folder / name, changes, **options), copy) == len(changes)
    return copy.read_bytes()


@pytest.mark.parametrize("name", SAVED)
def test_every_other_byte_is_the_sources(name, tmp_path):
    assert corrected(tmp_path, name, SAVED[name](GIVEN), encoding="cp1252") == SAVED[name](RIGHT)


def test_the_copy_is_compressed_as_its_name_says(tmp_path):
    packed, right = gzip.compress(table(GIVEN).encode()), table(RIGHT).encode()
    assert gzip.decompress(corrected(tmp_path, "a.csv.gz", packed)) == right
    assert bz2.decompress(corrected(tmp_path, "a.csv.gz", packed, output="b.csv.bz2")) == right
    assert corrected(tmp_path, "a.csv.gz", packed, output="b.csv") == right


def test_a_json_label_keeps_its_type_wherever_it_is_nested(tmp_path):
    def lines(labels):
        return "".join(f'{{"x":{n % 2}.0, "y" : {{"k":[7, {k}]}}}}\n' for n, k in enumerate(labels))

    source = lines([0, 1, 1, 0]).encode()
    copy = corrected(tmp_path, "a.jsonl", source, {2: "0"}, label_column="y.k.1")
    assert copy.decode() == lines([0, 1, 0, 0])


def test_a_file_with_no_header_gains_none_and_needs_its_columns_in_place(tmp_path):
    source = b" 1  cat  5\n 2  dog  6\n 3  cat  5\n 1  dog  7\n"
    copy = corrected(tmp_path, "a.data", source, {0: "dog"}, label_column="1")
    assert copy == source.replace(b"cat", b"dog", 1)
    (tmp_path / "new.data").write_text("1,5,9\n2,6,8\n")
    with pytest.raises(UserError, match="#1 holds no labels"):
        FinishedRun(tmp_path / "run").read_table(tmp_path / "new.data", ["#0", "#2"])


def test_a_bare_list_of_images_keeps_its_first_row(tmp_path):
    corrected(tmp_path, "a.csv", table(GIVEN).encode())
    (tmp_path / "new.csv").write_text("new/1.JPG,cat\nnew/2.jpg,cat\n")
    assert len(FinishedRun(tmp_path / "run").read_table(tmp_path / "new.csv", ())) == 2


def test_another_format_can_be_had_as_csv_or_tsv(tmp_path, capsys):
    tabs = corrected(tmp_path, "a.csv", table(GIVEN).encode(), output="b.tsv")
    assert [row[2] for row in csv.reader(io.StringIO(tabs.decode()), "excel-tab")][1:] == RIGHT
    text = corrected(tmp_path, "a.jsonl", SAVED["lines.jsonl"](GIVEN), output="b.csv").decode()
    assert text.startswith("text,old.label,label\r\n'@anna thanks,x,'-ve\r\n")
    assert "gained an apostrophe" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"ends in \.jsonl"):
        correct(tmp_path / "run", tmp_path / "b.xlsx")


@pytest.mark.parametrize("separator", ",;\t|")
def test_cells_are_found_among_any_others(separator, tmp_path):
    rng = random.Random(0)
    file = tmp_path / "a.csv"
    for _ in range(25):
        cells = [
            ["".join(rng.choices('ab ,;\t|"\n\r\u2028é', k=rng.randrange(5))) for _ in "xyz"]
            for _ in range(6)
        ]
        rows = [["x", "y", "label", "z"], *([x, y, f"!{z}", "k"] for x, y, z in cells)]
        file.write_bytes(written(rows, separator, "\r\n").encode())
        copy, _ = tables.copy_cells(file, tables.read(file), "label", {1: 4, 5: 0}, file)
        rows[2][2], rows[6][2] = rows[5][2], rows[1][2]
        assert copy == written(rows, separator, "\r\n").encode()
