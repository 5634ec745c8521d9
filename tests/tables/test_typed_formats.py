"""Excel and Parquet files, whose cells have types."""

import csv
import datetime
import decimal
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from pyarrow import parquet

from jaxnoise.correct import correct
from jaxnoise.data import records, sources, tables
from jaxnoise.data.tables import table
from jaxnoise.errors import UserError
from jaxnoise.train import train
from tests.tables.audited import audited

HEADER = ["id", "price", "count", "paid", "day", "town", "comment", "label"]
ROWS = [
    [
        f"r{n}",
        None if n == 3 else round(n * 377.7 % 2900 - 500, 2),
        n * n % 11,
        n % 5 == 0,
        datetime.date(2024, 1, 1) + datetime.timedelta(n * n),
        ["Köln", "Oslo", None][n % 3],
        f"a {['red', 'blue', 'green', 'grey'][n % 4]} one,\nof lot {n % 5}",
        n * 7 % 13 % 3,
    ]
    for n in range(40)
]


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def save(file, header=HEADER, rows=ROWS):
    if file.suffix == ".xlsx":
        workbook([header, *rows]).save(file)
    elif file.suffix == ".parquet":
        columns = pa.table(list(map(list, zip(*rows, strict=True))), header)
        parquet.write_table(columns, file, row_group_size=16, compression="zstd")
    else:
        with file.open("w", newline="") as stream:
            csv.writer(stream).writerows([header, *rows])
    return file


def parts(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(file, old, new, name="xl/worksheets/sheet1.xml"):
    contents = parts(file)
    assert old in contents[name]
    contents[name] = contents[name].replace(old, new)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, content in contents.items():
            archive.writestr(part, content)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_it_gives_the_same_examples_as_a_csv_copy(name, tmp_path):
    plain, typed = (sources.load(str(save(tmp_path / file))) for file in ("a.csv", name))
    assert typed.class_names == plain.class_names == ("0", "1", "2")
    for part in ("inputs", "labels", "ids", "names"):
        np.testing.assert_array_equal(getattr(typed.train, part), getattr(plain.train, part))
    assert typed.fields(1)["day"] == "2024-01-02"


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (table, "MAX_ROWS"),
        (table, "MAX_COLUMNS"),
        (table, "MAX_CELLS"),
        (records, "MAX_CHARACTERS"),
    ],
)
def test_limits(name, module, limit, tmp_path, monkeypatch):
    monkeypatch.setattr(module, limit, 4)
    with pytest.raises(UserError, match=r"(more than|over) 4 "):
        tables.read(save(tmp_path / name))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_value_that_is_stored_once_counts_each_time(name, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_CHARACTERS", 200_000)
    file = save(tmp_path / name, ["text", "label"], [["word " * 2000, "a"]] * 40)
    with pytest.raises(UserError, match="too large"):
        tables.read(file)


def test_a_zip_bomb_is_refused_unread(tmp_path):
    rewrite(save(tmp_path / "a.xlsx"), b"<sheetData>", b"<sheetData>" + b" " * 2**25)
    with pytest.raises(UserError, match="200 times its size"):
        tables.read(tmp_path / "a.xlsx")


def test_a_sheet_may_not_go_on_past_excels_last_row(tmp_path):
    rewrite(save(tmp_path / "a.xlsx"), b'<row r="41"', b'<row r="4000000000"')
    with pytest.raises(UserError, match="rows in a sheet"):
        tables.read(tmp_path / "a.xlsx")


def test_a_sheet_is_read_as_it_is_shown(tmp_path):
    book = workbook([["Read me first"]])
    sheet = book.create_sheet("Data")
    for row in [["Title"], [], [None, "zip", "when", "label"], [None, 1234, 45322.5, "007", "x"]]:
        sheet.append(row)
    sheet["B4"].number_format, sheet["C4"].number_format = "00000", "d.m.yy h:mm"
    book.save(tmp_path / "a.xlsx")
    rewrite(tmp_path / "a.xlsx", b'ref="A1:E4"', b'ref="A1:A1"', "xl/worksheets/sheet2.xml")
    found = tables.read(tmp_path / "a.xlsx")
    cells = {"zip": "01234", "when": "2024-01-31 12:00:00", "label": "007", "unnamed 5": "x"}
    assert found.row(0) == cells
    assert "other than 'Data', left out: Sheet" in found.notes[-1]


def test_a_corrected_workbook_keeps_its_charts_styles_and_formulas(tmp_path):
    book = workbook([["Title"], HEADER, *ROWS[:9], [], *ROWS[9:]])
    sheet, chart = book.active, BarChart()
    chart.add_data(Reference(sheet, 2, 3, 2, 9))
    sheet.add_chart(chart)
    sheet["C3"], sheet["H3"].font = "=1+1", Font(bold=True)
    book.save(source := tmp_path / "a.xlsx")
    assert correct(audited(source, {0: "2", 9: "0"}), tmp_path / "b.xlsx") == 2

    sheet["H3"], sheet["H13"] = 2, 0
    book.save(tmp_path / "right.xlsx")
    name = "xl/worksheets/sheet1.xml"
    assert parts(tmp_path / "b.xlsx") == parts(source) | {
        name: parts(tmp_path / "right.xlsx")[name]
    }


def test_a_label_in_a_workbook_may_change_its_type_but_not_lose_a_formula(tmp_path):
    source = save(tmp_path / "a.xlsx", ["x", "label"], [[1, 7], [2, "a&b"], [1, 7], [2, "a&b"]])
    rewrite(source, b'<c r="B4" t="n">', b'<c r="B4" t="n"><f>3+4</f>')
    correct(audited(source, {0: "a&b", 1: "7"}), tmp_path / "b.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "b.xlsx").active["B"]
    assert [cell.value for cell in cells] == ["label", "a&b", 7, "=3+4", "a&b"]
    with pytest.raises(UserError, match=r"line 4 .* is a formula"):
        correct(audited(source, {2: "a&b"}), tmp_path / "c.xlsx")


def test_parquet_types_become_text(tmp_path):
    messages = [{"role": "user", "content": "hi"}]
    columns = {
        "label": pa.array(["a"]).dictionary_encode(),
        "single": pa.array([0.1], pa.float32()),
        "gap": [float("nan")],
        "money": [decimal.Decimal("6.20")],
        "when": pa.array([1706659200 * 10**9 + 1], pa.timestamp("ns")),
        "size": [{"w": 3}],
        "v": [[1.5, None]],
        "messages": [messages],
        "__index_level_0__": [7],
    }
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    cells = ["a", "0.1", "", "6.20", "2024-01-31", "3", "1.5", "", json.dumps(messages), "7"]
    found = tables.read(tmp_path / "a.parquet").row(0)
    assert list(found.values()) == cells
    assert list(found)[5:] == ["size.w", "v.0", "v.1", "messages", "unnamed 10"]
    with pytest.raises(UserError, match=r"'image' .* binary data"):
        tables.read(save(tmp_path / "b.parquet", ["image", "label"], [[b"\x89PNG", "a"]]))


def test_a_corrected_parquet_file_keeps_its_types_and_compression(tmp_path):
    rows = [[None] * len(HEADER), *ROWS]
    source = save(tmp_path / "a.parquet", rows=rows)
    assert correct(audited(source, {20: "0"}), tmp_path / "b.parquet") == 1
    rows[21] = [*rows[21][:-1], 0]
    right = parquet.read_table(save(tmp_path / "right.parquet", rows=rows))
    assert parquet.read_table(tmp_path / "b.parquet").equals(right, check_metadata=True)
    assert (
        parquet.read_metadata(tmp_path / "b.parquet").row_group(0).column(0).compression == "ZSTD"
    )


@pytest.mark.slow
def test_every_format_gives_the_same_label_issues_and_hides_ignored_columns(tmp_path, capsys):
    rows = [[*row, f"secret{n}@example.org"] for n, row in enumerate(ROWS)]
    settings = {"data.ignore_columns": "mail", "model.name": "auto", "loss": "vce(a=4)"}
    for suffix in ("csv", "xlsx", "parquet"):
        source = save(tmp_path / f"a.{suffix}", [*HEADER, "mail"], rows)
        quick = {"batch_size": 8, "epochs": 2, "report": suffix == "csv"}
        train({**settings, **quick, "data.source": source}, tmp_path / suffix)
    first, *others = (file.read_text() for file in tmp_path.glob("*/label_issues.csv"))
    assert others == [first, first] and first.count("\n") == len(ROWS) + 1

    printed = capsys.readouterr().out
    assert "epoch 2  excess_loss " in printed and "train_loss" not in printed
    assert "Oslo" in (tmp_path / "csv/report.html").read_text()
    for file in filter(lambda path: path.is_file(), tmp_path.glob("*/**/*")):
        contents = [file.read_bytes(), *(parts(file).values() if file.suffix == ".npz" else ())]
        # NumPy keeps text in four bytes a character.
        assert not any(b"secret" in content.replace(b"\0", b"") for content in contents), file
