"""Excel workbooks: reading a sheet through openpyxl, and writing a copy with new labels."""

import contextlib
import dataclasses
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

from etils import epath

from jaxnoise.data import records
from jaxnoise.data.tables import grid
from jaxnoise.data.tables.table import Table, as_text, check_size, listing
from jaxnoise.errors import UserError, gist

# Real workbooks unpack to 5 to 30 times their size.
MAX_UNPACKING_RATIO = 200
_LAST_LINE = 2**20  # Excel's own limit.
_SMALL_BYTES = 2**24  # Below this, any ratio is harmless.

_FORMULA = re.compile(rb"<(\w+:)?f\b[^>]*?(/>|>.*?</(\w+:)?f>)", re.DOTALL)


def read(file: epath.Path, expected: Sequence[str]) -> Table:
    """Reads the first visible sheet of those whose header has the most expected names."""
    with _open(file) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        headers = {sheet: grid.best_header(_head(sheet, file), expected) for sheet in sheets}
        filled = [sheet for sheet in sheets if headers[sheet].names] or sheets
        sheet = max(filled, key=lambda sheet: headers[sheet].expected_names)
        table = grid.to_table(_rows(sheet, file), -headers[sheet].earliness, expected, str(file))
    notes = table.notes
    if others := [other.title for other in filled if other is not sheet]:
        notes += (f"Sheets of {file} other than {sheet.title!r}, left out: {listing(others, 10)}",)
    origin = table.origin._replace(sheet=sheet._worksheet_path)
    return dataclasses.replace(table, separator=",", notes=notes, origin=origin)


@contextlib.contextmanager
def _open(file: epath.Path) -> Iterator[Any]:
    import openpyxl

    try:
        with file.open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # On styles that it cannot keep.
            parts = zipfile.ZipFile(stream).infolist()
            unpacked = sum(part.file_size for part in parts)
            records.check_size(file, unpacked)
            if unpacked > max(_SMALL_BYTES, MAX_UNPACKING_RATIO * file.stat().length):
                raise UserError(
                    f"{file} unpacks to over {MAX_UNPACKING_RATIO} times its size, which no "
                    "ordinary workbook does. Save its table as CSV."
                )
            yield openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    except (UserError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged file causes.
        raise UserError(
            f"Cannot read {file} as an Excel workbook: {gist(error)}. Check the path, or save it "
            "again as .xlsx with no password."
        ) from error


def _head(sheet: Any, file: epath.Path) -> dict[int, list[str]]:
    """Returns the first rows at one width, as they would be in a CSV file."""
    head = dict(itertools.islice(_rows(sheet, file), grid.HEADER_WITHIN))
    width = max(map(len, head.values()), default=0)
    return {line: row + [""] * (width - len(row)) for line, row in head.items()}


def _rows(sheet: Any, file: epath.Path) -> grid.Rows:
    sheet.reset_dimensions()  # Some programs state a wrong size, at which reading would stop.
    cells, characters, width = 0, 0, 0
    for line, stored in enumerate(sheet.iter_rows(), 1):
        if line > _LAST_LINE:
            raise UserError(f"{file} has more than {_LAST_LINE:,} rows in a sheet. Save it as CSV.")
        if not stored:
            continue
        cells += len(stored)
        check_size(line, 1, str(file), cells)  # Empty cells take time too.
        row = ["" if cell.value is None else _text(cell) for cell in stored]
        while row and not row[-1]:
            row.pop()
        characters += sum(map(len, row))
        records.check_size(file, characters)
        if not grid.is_blank(row):
            width = max(width, len(row))
            yield line, row + [""] * (width - len(row))


def _text(cell: Any) -> str:
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "")  # The carriage return of a line break.
    if type(cell.value) is int and not cell.number_format.strip("0"):  # A postcode's is 00000.
        return str(cell.value).zfill(len(cell.number_format))
    return as_text(cell.value)


class _Cell(NamedTuple):
    """A `<c>` element in a sheet's XML."""

    tag: str
    attributes: dict[str, str]
    start: int
    content: slice


def copy_cells(file: epath.Path, table: Table, column: str, models: Mapping[int, int]) -> bytes:
    """Returns the workbook with nothing else changed. See `formats.copy_cells`.

    The cells are replaced in the sheet's XML, because a workbook that openpyxl saves has lost its
    charts and the values of its formulas.
    """
    origin, copy = table.origin, io.BytesIO()
    lines = {origin.rows[row]: origin.rows[model] for row, model in sorted(models.items())}
    with file.open("rb") as stream, zipfile.ZipFile(stream) as source:
        xml = source.read(origin.sheet)
        cells = _find_cells(xml, origin.position(column) + 1, {*lines, *lines.values()})
        pieces, done = [], 0
        for line, model in lines.items():
            if _FORMULA.search(xml[cells[line].content]):
                raise UserError(
                    f"The label in line {line:,} of {file} is a formula. Paste the column's values "
                    "over its formulas, or give an --output that ends in .csv."
                )
            pieces += [
                xml[done : cells[line].start],
                _with_value_of(cells[model], cells[line], xml),
            ]
            done = cells[line].content.stop
        xml = b"".join([*pieces, xml[done:]])
        with zipfile.ZipFile(copy, "w") as target:
            for part in source.infolist():
                target.writestr(part, xml if part.filename == origin.sheet else source.read(part))
    return copy.getvalue()


def _with_value_of(model: _Cell, cell: _Cell, xml: bytes) -> bytes:
    """Returns a cell's start tag and content. It keeps its style, unless its type changes."""
    same_type = model.attributes.get("t") == cell.attributes.get("t")
    copied = () if same_type else ("t", "s")
    attributes = {key: value for key, value in cell.attributes.items() if key not in copied}
    attributes |= {key: value for key, value in model.attributes.items() if key in copied}
    written = "".join(f" {key}={quoteattr(value)}" for key, value in attributes.items())
    return f"<{cell.tag}{written}>".encode() + _FORMULA.sub(b"", xml[model.content])


def _find_cells(xml: bytes, column: int, lines: Collection[int]) -> dict[int, _Cell]:
    """Returns the cells of one column by line. Both are counted from 1."""
    from openpyxl.utils.cell import coordinate_to_tuple

    parser = expat.ParserCreate()
    found = {}
    line, position = 0, 0  # A row or cell that does not say where it is follows the last one.
    opened: tuple[dict[str, str], int] = {}, 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal line, position, opened
        name = tag.rpartition(":")[2]
        if name == "row":
            line, position = int(float(attributes.get("r", line + 1))), 0
        elif name == "c":
            position = (
                coordinate_to_tuple(attributes["r"])[1] if "r" in attributes else position + 1
            )
            opened = attributes, parser.CurrentByteIndex

    def end(tag: str) -> None:
        if position == column and line in lines and tag.rpartition(":")[2] == "c":
            attributes, at = opened
            content = slice(xml.index(b">", at) + 1, parser.CurrentByteIndex)
            found[line] = _Cell(tag, attributes, at, content)

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.Parse(xml, True)
    return found
