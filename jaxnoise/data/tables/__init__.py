"""Tables as people really save them, from a file to a `Dataset`.

`formats` reads the file into a `Table` of text, through `delimited`, `objects`, `parquet` or
`excel`; `frames` reads a data frame. `labels` finds the classes, and `roles` decides what each
other column is, with `clues` and `leaks`. `features` turns those into inputs, with `numbers`,
`units`, `vectors`, `spellings` and `words`. `source` runs these steps in order.
"""

from jaxnoise.data.tables.features import Embedder, Preprocessing, no_embedder
from jaxnoise.data.tables.formats import copy_cells, is_table, read
from jaxnoise.data.tables.roles import Options
from jaxnoise.data.tables.source import (
    example_names,
    load,
    load_as_format_1,
    load_test_pictures,
    unlabelled_pictures,
)
from jaxnoise.data.tables.table import Table

__all__ = [
    "Embedder",
    "Options",
    "Preprocessing",
    "Table",
    "copy_cells",
    "example_names",
    "is_table",
    "load",
    "load_as_format_1",
    "load_test_pictures",
    "no_embedder",
    "read",
    "unlabelled_pictures",
]
