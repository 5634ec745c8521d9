"""Parquet files, through pyarrow: reading the cells, and writing a copy with some replaced."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from jaxnoise.data import records
from jaxnoise.data.tables import objects
from jaxnoise.data.tables.table import Table, as_text, check_size
from jaxnoise.errors import UserError, gist

_BATCH_ROWS = 4096
_PANDAS_INDEX = "__index_level_0__"  # In a CSV file it is a column with no name.


def read(file: epath.Path, expected: Sequence[str]) -> Table:
    """Reads the cells as text. Structs and lists become columns as they do in JSON."""
    return objects.to_table(read_objects(file), str(file))


def read_objects(file: epath.Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each row after its position, with its structs and lists whole."""
    import pyarrow as pa

    try:
        yield from _objects(file)
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UserError(
            f"Cannot read {file} as Parquet: {gist(error)}. Check the path, or save it again."
        ) from error


def _objects(file: epath.Path) -> Iterator[tuple[str, dict[str, Any]]]:
    from pyarrow import parquet

    with file.open("rb") as stream, parquet.ParquetFile(stream) as source:
        metadata = source.metadata
        groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
        values = sum(g.column(n).num_values for g in groups for n in range(g.num_columns))
        check_size(metadata.num_rows, metadata.num_columns, str(file), values)
        sizes = [group.total_byte_size for group in groups]
        records.check_size(file, sum(sizes))
        names = ["" if name == _PANDAS_INDEX else name for name in source.schema_arrow.names]
        if len(set(names)) < len(names):
            raise UserError(f"{file} has two columns of one name. Rename or remove one.")
        # A value that recurs is stored once, so each row may be as large as its whole group.
        batch_rows = np.clip(records.MAX_CHARACTERS // max([1, *sizes]), 1, _BATCH_ROWS)
        characters, number = 0, 0
        for batch in source.iter_batches(int(batch_rows)):
            arrays = [_plain(column) for column in batch.columns]
            characters += sum(array.nbytes for array in arrays)
            records.check_size(file, characters)
            columns = [
                _cells(column, f"Column {name!r} of {file}")
                for name, column in zip(names, arrays, strict=True)
            ]
            for cells in zip(*columns, strict=True):
                yield f"{file}, row {number},", dict(zip(names, cells, strict=True))
                number += 1


def _plain(column: Any) -> Any:
    """Returns an array in a type whose values Python takes as they are meant."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_float32(column.type):  # Widening it at once would give 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(column.type):  # Python's times end at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column


def _cells(column: Any, where: str) -> list[Any]:
    try:
        return [_as_json(value) for value in column.to_pylist()]
    except UnicodeDecodeError as error:
        raise UserError(
            f"{where} holds binary data. Drop it; if it holds pictures, save them as files and "
            "put their paths in its place."
        ) from error


def _as_json(value: Any) -> Any:
    """Returns a value as the reader of JSON would have given it."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {k: item if isinstance(item, bool) else _as_json(item) for k, item in value.items()}
    if isinstance(value, list | tuple):
        # A gap in a list of numbers must not turn the whole list into text.
        return [records.Number() if item is None else _as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return records.Number(as_text(value)) if type(value) in (int, float) else as_text(value)


def copy_cells(file: epath.Path, table: Table, column: str, models: Mapping[int, int]) -> bytes:
    """Returns the file with the same types, metadata and compression. See `formats.copy_cells`."""
    from pyarrow import parquet

    with file.open("rb") as stream, parquet.ParquetFile(stream) as source:
        whole, first_group = source.read(), source.metadata.row_group(0)
    position = whole.schema.get_field_index(table.origin.header[table.origin.position(column)])
    if position < 0:
        raise UserError(f"{column!r} is nested within {file}. Give an --output that ends in .csv.")
    taken = np.arange(whole.num_rows)
    for row, model in models.items():
        taken[table.origin.rows[row]] = table.origin.rows[model]
    whole = whole.set_column(position, whole.field(position), whole[position].take(taken))
    codec = first_group.column(0).compression.replace("UNCOMPRESSED", "NONE")
    copy = io.BytesIO()
    parquet.write_table(whole, copy, compression=codec)
    return copy.getvalue()
