"""A table gives the same data however it was saved, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json

import numpy as np
import pytest

from jaxnoise.data import records, sources, tables
from jaxnoise.data.tables import numbers, table
from jaxnoise.errors import UserError

HEADER = ["id", "unit price", "town", "comment", "label"]
ROWS = [
    [
        f"r{n}",
        "" if n == 3 else f"{(n * 377.7) % 2900 - 500:.2f}",
        ["Köln", "Oslo", "Lyon"][n % 3],
        f'a "fine", {["red", "blue", "green", "grey"][n % 4]} one;\nit is number {n % 5}',
        ["NA", "None", "007", "7"][n * n % 7 % 4 if n else 3],
    ]
    for n in range(30)
]


def written(rows, separator=",", end="\n", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return text.getvalue()


def prices(spell):
    return [HEADER, *([row[0], row[1] and spell(float(row[1])), *row[2:]] for row in ROWS)]


def german(price):
    return f"{price:,.2f}".translate(str.maketrans(",.", ".,"))


def load(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return sources.load(str(path))


CLEAN = written([HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FULL_WIDTH = str.maketrans("0123456789.-", "０１２３４５６７８９．－")
SAVED = {
    "semicolons.csv": written([HEADER, *ROWS], ";"),
    "decimal commas.csv": written(prices(lambda p: f"{p:.2f}".replace(".", ",")), ";"),
    "quoted decimal commas.csv": written(prices(german)),
    "euros.csv": written(prices(lambda p: german(p).replace(".", "\u202f") + " €"), ";"),
    "accounting.csv": written(prices(lambda p: f"${p:,.2f}" if p > 0 else f"(${-p:,.2f})")),
    "tabs.tsv": written([HEADER, *ROWS], "\t"),
    "tabs.CSV": written([HEADER, *ROWS], "\t"),
    "bom.csv": "\ufeff" + written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "empty rows.csv": written([[], HEADER, *ROWS[:5], [], [""] * 5, [" "], *ROWS[5:], [""] * 5]),
    "title.csv": "Prices, by town; 2024\n\n" + CLEAN,
    "padded title.csv": written([["Label", "", "", "", ""], ["By", "me", "", "", ""]]) + CLEAN,
    "sep line.csv": "sep=;\n" + written([HEADER, *ROWS], ";"),
    "header.csv": written([[" ID", "Unit  Price ", "TOWN", "Comment", " Label "], *ROWS]),
    "column order.csv": written([row[::-1] for row in [HEADER, *ROWS]]),
    "trailing separator.csv": written([[*row, ""] for row in [HEADER, *ROWS]]),
    "footnote.csv": written([row[::-1] for row in [HEADER, *ROWS]]) + "\nSource: our shop\n",
    "mixed marks.csv": written(prices(lambda p: german(p) if p > 900 else f"{p:.2f}"), ";"),
    "joined.csv": written([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
    "joined with marks.csv": "".join(
        "\ufeff" + written([HEADER, *part]) for part in (ROWS[:9], ROWS[9:])
    ),
    "curly quotes.csv": CLEAN.replace('""fine""', "“fine”"),
    "full-width digits.csv": written(prices(lambda p: f"{p:.2f}".translate(FULL_WIDTH))),
    "nul.csv": written([HEADER, *([row[0], *(c and f"{c}\0" for c in row[1:])] for row in ROWS)]),
    "null record.jsonl": "\n".join(map(json.dumps, [*RECORDS, {"other": None}])),
    "spaces.csv": written([HEADER, *([f" {cell} " for cell in row] for row in ROWS)]),
    "Unicode text.txt": written([HEADER, *ROWS], "\t").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "no mark.csv": CLEAN.encode("utf-16-le"),
    "spaces.data": written([HEADER, *ROWS], " ", quoting=csv.QUOTE_ALL).replace('" "', '"   "'),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "array.json": json.dumps(RECORDS, indent=2),
    "lines.jsonl": "\n\n".join(
        json.dumps({**record, "unit price": float(record["unit price"] or "nan")})
        for record in RECORDS
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_gives_the_same_as_the_clean_file(name, tmp_path):
    clean, other = load(tmp_path, CLEAN), load(tmp_path, SAVED[name], name)
    assert other.class_names == clean.class_names == ("007", "7", "NA", "None")
    for part in ("inputs", "labels", "ids", "names"):
        np.testing.assert_array_equal(getattr(other.train, part), getattr(clean.train, part))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows of data"),
        ("a.csv", "x,label\n", "no rows of data"),
        ("a.csv", "Title\nx;y;kind\n1,5;2,5;a\n", "no column 'label'. Its columns are: x, y, kind"),
        ("a.csv", "x,Label,label\n1,a,a\n", "two columns called 'label'"),
        ("a.csv", "x,label\n1,a\n2,5,b\n", "Line 3 .* 3 cells, but the header has 2"),
        ("a.csv", 'x,label\n1,a\n"2,b\n3,a\n', "line 3 .* unclosed quote"),
        ("a.csv", 'x,label\n"1,234",a\n999,b\n', "'1,234' in column 'x' .* decimal or"),
        (
            "a.csv",
            "x,label\nKöln,a\n".encode("cp1252"),
            "not UTF-8 .* --config.data.encoding=cp1252",
        ),
        ("a.csv", "東,label\n1,a\n".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-20], "Cannot read"),
        ("a.xlsx", b"PK", "as an Excel workbook"),
        ("a.parquet", b"PAR1", "as Parquet"),
        ("a.xls", b"", "Save it as CSV, .xlsx"),
        ("a.csv", "1,1,a\n2,3,b\n4,5,a\n", "no header.* --config.data.label_column=2"),
        ("a.jsonl", '{"label": "a"}\n{"label": \n', "line 2"),
        ("a.jsonl", '{"x": 1, "label": ["a", "b"]}', "holds lists"),
        ("a.jsonl", "[1, 2]\n", "not a JSON object"),
        ("a.jsonl", '{"a":' * 30 + "1" + "}" * 30, "deeper than 20"),
        ("a.jsonl", "[" * 1_000_000, "too deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_name_the_cause(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content, name)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (table, "MAX_ROWS", "more than 4 rows"),
        (table, "MAX_COLUMNS", "more than 4 columns"),
        (table, "MAX_CELLS", "more than 4 cells"),
        (records, "MAX_LINE", "too large"),
        (records, "MAX_CHARACTERS", "too large"),
    ],
)
def test_limits(module, limit, message, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(UserError, match=message):
        load(tmp_path, CLEAN)


def read(folder, name, content):
    (folder / name).write_text(content)
    return tables.read(folder / name)


def test_quotes_between_tabs_may_be_plain_text(tmp_path):
    found = read(tmp_path, "a.tsv", 'text\tlabel\n"Yes" she said\ta\n"open\tb\n')
    assert found.columns["text"].tolist() == ['"Yes" she said', '"open']


def test_rows_of_units_and_totals_are_left_out(tmp_path):
    rows = [HEADER, ["", "EUR", "", "", ""], *ROWS, ["Total", "27000", "", "", ""]]
    dataset = load(tmp_path, written(rows))
    np.testing.assert_array_equal(dataset.train.inputs, load(tmp_path, CLEAN).train.inputs)
    assert any(note.endswith("no label, left out: 2") for note in dataset.notes)


def test_curly_and_straight_quotes_are_one_label(tmp_path):
    dataset = load(tmp_path, "x,label\n1,don't\n2,don’t\n3,do\n4,don't\n")
    assert dataset.class_names == ("do", "don't")


def test_short_rows_are_counted(tmp_path):
    found = read(tmp_path, "a.csv", "label,x,y\na,1,2\nb,3\n")
    assert found.row(1) == {"label": "b", "x": "3", "y": ""}
    assert "1 (the first is line 3)" in found.notes[0]


def test_json_keeps_numbers_as_typed_and_unfolds_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK_CELLS", 1)
    lines = '{"label": 1.10, "v": [1, 2]}\n{"Label": true, "size": {"w": 3}, "tags": ["a"]}\n'
    found = read(tmp_path, "a.jsonl", lines)
    assert found.row(0) == {"label": "1.10", "v.0": "1", "v.1": "2", "size.w": "", "tags": ""}
    assert found.row(1) == {"label": "true", "v.0": "", "v.1": "", "size.w": "3", "tags": '["a"]'}


@pytest.mark.parametrize(("other", "expected"), [("0,5", 1.234), ("0.5", 1234)])
def test_another_column_settles_an_ambiguous_number(other, expected, tmp_path):
    found = read(tmp_path, "a.csv", f"x;y;label\n1,234;{other};a\n")
    mark = numbers.decimal_marks(found, ["x", "y"])["x"]
    assert numbers.parse(found.columns["x"], mark).tolist() == [expected]


def test_three_decimals_throughout_need_no_guess(tmp_path):
    clean = "x,label\n1.250,a\n20.125,b\n3.500,a\n"
    saved = load(tmp_path, clean.replace(",", ";").replace(".", ","))
    np.testing.assert_array_equal(saved.train.inputs, load(tmp_path, clean).train.inputs)


def test_a_decimal_mark_carries_over_only_to_a_file_of_the_same_kind(tmp_path):
    def test_inputs(train, test):
        (tmp_path / "train.csv").write_text(train)
        (tmp_path / "test.csv").write_text(test)
        dataset = sources.load(f"{tmp_path}/train.csv", test_source=f"{tmp_path}/test.csv")
        return dataset.tests["test"].inputs.tolist()

    median = "x;label\n1,500;a\n"
    assert test_inputs("x;label\n0,5;a\n1,5;b\n2,5;a\n", median) == [[0]]
    with pytest.raises(UserError, match="decimal or a number of thousands"):
        test_inputs("x,label\n0.5,a\n1.5,b\n2.5,a\n", median)


def test_half_an_emoji_is_no_error(tmp_path):
    assert read(tmp_path, "a.jsonl", '{"text": "hi \\ud83d"}').row(0) == {"text": "hi ?"}


def test_another_encoding_is_a_setting_that_leaves_unicode_alone(tmp_path):
    for encoding in ("cp1252", "utf-8", "utf-16"):
        (tmp_path / "a.csv").write_text("town,label\nKöln – Süd,€\n", encoding)
        found = tables.read(tmp_path / "a.csv", encoding="cp1252")
        assert found.row(0) == {"town": "Köln – Süd", "label": "€"}
    (tmp_path / "a.csv").write_text("town,label\nKöln,a\n", "cp1252")
    with pytest.raises(UserError, match="is no encoding"):
        tables.read(tmp_path / "a.csv", encoding="western")


def with_stray_quotes(separator, label_first=False, last=29):
    rows = [["text", "label"], *([f"note {n}", "ab"[n % 2]] for n in range(40))]
    rows[9][0], rows[last][0] = '"so it begins', 'a screen of 27"'
    return "".join(separator.join(row[::-1] if label_first else row) + "\n" for row in rows)


@pytest.mark.parametrize("last", [10, 29])
@pytest.mark.parametrize("label_first", [False, True])
def test_two_stray_quotes_swallow_no_rows(label_first, last, tmp_path):
    found = read(tmp_path, "a.tsv", with_stray_quotes("\t", label_first, last))
    assert len(found) == 40
    assert found.columns["text"][8] == '"so it begins'
    with pytest.raises(UserError, match=r"line 10 .* stray"):
        read(tmp_path, "a.csv", with_stray_quotes(",", label_first, last))


def test_text_whose_lines_look_like_rows_is_kept_and_pointed_out(tmp_path):
    found = read(tmp_path, "a.csv", 'text,label\n"Well, yes\nand, no\nor so",a\nshort,b\n')
    assert found.columns["text"].tolist() == ["Well, yes\nand, no\nor so", "short"]
    assert "Line 2" in found.notes[0]


FLOWERS = [["1", "1", "1", "1"], *([f"{n}.5", f"{n + 9}", "0", "ab1"[n % 3]] for n in range(60))]
FLOWERS[40][1] = "3"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", written(FLOWERS)),
        ("a.csv", written(FLOWERS, ";").replace(".", ",")),
        ("a.data", written(FLOWERS).replace(",", ", ") + "\n"),
        ("a.data", written(FLOWERS).replace(",", "   ")),
        ("a.test", "|1x3 Cross validator\n" + written(FLOWERS)),
    ],
    ids=["commas", "decimal commas", "padded", "spaces", "title"],
)
def test_a_file_with_no_header_is_read_whole(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    for expected in (["3", "id"], ["#0", "#1"], ["3", "#0"]):
        found = tables.read(tmp_path / name, expected)
        assert list(found.columns) == ["#0", "#1", "#2", "#3"]
        assert found.columns[found.find("3")].tolist() == [row[3] for row in FLOWERS]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (["0", "1", "2", "3"], ["3", "id"]),
        (["2", "1", "0", "label"], ["0", "1", "2"]),
        (["name", "2019", "2020", "2021"], ["2021", "id"]),
        (["w", "x", "y", "kind"], ["3", "id"]),
    ],
)
def test_a_header_may_hold_numbers(header, expected, tmp_path):
    (tmp_path / "a.csv").write_text(written([["Title"], header, *FLOWERS]))
    found = tables.read(tmp_path / "a.csv", expected)
    assert (list(found.columns), len(found)) == (header, len(FLOWERS))


def test_a_title_and_a_repeated_header_are_counted(tmp_path):
    found = read(tmp_path, "a.csv", "Title\n\nx,label\n1,a\nx,label\n2,b\n")
    assert [note.split(", left out: ")[1] for note in found.notes] == ["2", "1"]


def test_a_second_header_may_be_spelled_but_not_ordered_differently(tmp_path):
    assert len(read(tmp_path, "a.csv", "x,label\n1,a\nX,Label \n2,b\n")) == 2
    with pytest.raises(UserError, match=r"Line 3 .* another order"):
        read(tmp_path, "a.csv", "x,label\n1,a\nlabel,x\nb,2\n")


def test_a_row_of_data_that_holds_a_columns_name_is_no_header(tmp_path):
    with pytest.raises(UserError, match="no header above its data"):
        read(tmp_path, "a.csv", "pen,a\nink,b\ncup,a\nlabel,b\njar,a\nlid,b\n")
