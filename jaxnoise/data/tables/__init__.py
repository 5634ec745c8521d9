"""Tables in CSV, TSV or JSON Lines, as people really save them."""

from jaxnoise.data.tables.features import Embedder, Preprocessing, no_embedder
from jaxnoise.data.tables.formats import is_table, read
from jaxnoise.data.tables.roles import Options
from jaxnoise.data.tables.source import example_names, load
from jaxnoise.data.tables.table import Table

__all__ = [
    "Embedder",
    "Options",
    "Preprocessing",
    "Table",
    "example_names",
    "is_table",
    "load",
    "no_embedder",
    "read",
]
