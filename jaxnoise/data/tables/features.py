"""From cells to one array of inputs, by steps that are fitted on the training file's features.

A row of inputs is its dense features, then its slots; see `dataset.Slots`.
"""

import collections
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from jaxnoise.data.dataset import Slots
from jaxnoise.data.tables import labels, numbers, roles, words
from jaxnoise.data.tables.table import Table, fold, listing, sample
from jaxnoise.errors import UserError

MAX_WORDS = 20_000
MAX_CATEGORIES = 12_000
MAX_INPUT_BYTES = 2**33

_CHUNK = 2**13

Encoder = Callable[[Sequence[str]], np.ndarray]  # From texts to `[N, D]` inputs.
Embedder = Callable[[str], Encoder]  # Takes the name of a pretrained model.


def no_embedder(name: str) -> Encoder:
    raise UserError(f"To use {name}, pass embedder=jaxnoise.models.sentences.embedder.")


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column becomes inputs.

    Attributes:
      name: Its name in the training file.
      role: One of `roles.FEATURES`.
      dense: The dense features that it fills. For numbers, a second one marks missing values.
      slots: The slots that it fills.
      mark: The decimal mark of numbers.
      center: Their median.
      spread: Their scale.
      tokens: The categories or words that are known.
      idf: The inverse document frequency of each word.
    """

    name: str
    role: str
    dense: int = 0
    slots: int = 0
    mark: str = "."
    center: float = 0.0
    spread: float = 1.0
    tokens: list[str] = dataclasses.field(default_factory=list)
    idf: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """All that a run has to keep in order to read another table as it read its own."""

    FILE = "preprocessing.json"

    columns: list[Column]
    id_column: str
    separator: str
    text_model: str

    @classmethod
    def fit(
        cls,
        table: Table,
        features: Mapping[str, str],
        id_column: str,
        text_model: str,
        embedder: Embedder,
    ) -> Self:
        """Fits the columns that `features` gives roles. Their order in the file does not count."""
        sharing = collections.Counter(features.values())
        marks = numbers.decimal_marks(table, [n for n in features if features[n] == roles.NUMBER])
        columns = []
        for name in sorted(features, key=lambda name: (features[name] == roles.TEXT, fold(name))):
            cells, role = table.columns[name], features[name]
            if role == roles.NUMBER:
                column = _fit_numbers(name, sample(cells), marks[name])
            elif role == roles.CATEGORY:
                column = _fit_categories(name, cells, MAX_CATEGORIES // sharing[role])
            elif text_model:
                column = Column(name, role, dense=embedder(text_model)([""]).shape[1])
            else:
                tokens, idf, slots = words.fit(cells, MAX_WORDS // sharing[role])
                column = Column(name, role, slots=slots, tokens=tokens, idf=idf)
            columns.append(column)
        return cls(columns, id_column, table.separator, text_model)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        saved = json.loads(text)
        return cls(**{**saved, "columns": [Column(**column) for column in saved["columns"]]})

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @property
    def slots(self) -> Slots:
        categories, text = (
            sum(column.slots for column in self.columns if column.role == role)
            for role in (roles.CATEGORY, roles.TEXT)
        )
        return Slots(categories, text, sum(len(column.tokens) for column in self.columns))

    @property
    def width(self) -> int:
        return sum(column.dense + column.slots for column in self.columns)

    def transform(self, table: Table, embedder: Embedder) -> tuple[np.ndarray, list[str]]:
        """Returns the `[N, D]` inputs of a table, and notes on cells that could not be used."""
        remedy = "The model was trained with it: add it, with empty cells if it is not known."
        names = [table.require(column.name, remedy) for column in self.columns]
        if 4 * len(table) * self.width > MAX_INPUT_BYTES:
            raise UserError(
                f"{len(table):,} rows of {self.width:,} inputs each exceed the limit of "
                f"{MAX_INPUT_BYTES / 2**30:.0f} GiB. Use fewer rows or columns of {table.where}."
            )
        pairs = list(zip(names, self.columns, strict=True))
        known = {name: column.mark for name, column in pairs if column.role == roles.NUMBER}
        # A file with another separator may well come from another locale.
        alike = table.separator == self.separator
        marks = numbers.decimal_marks(table, known, known if alike else {})
        inputs = np.zeros((len(table), self.width), np.float32)
        dense, slot, token, notes = 0, self.width - self.slots.size, 0, []
        for name, column in pairs:
            cells, where = table.columns[name], f"column {name!r} of {table.where}"
            if column.role == roles.NUMBER:
                values = numbers.parse(cells, marks[name])
                notes += _unreadable(cells, values, where)
                inputs[:, dense : dense + column.dense] = _scaled(values, column)
            elif column.role == roles.CATEGORY and column.slots:
                ids = _category_ids(cells, column)
                notes += _unknown(cells[ids < 0], where)
                inputs[:, slot] = Slots.pack(token + ids, ids >= 0)
            elif column.dense or column.slots:
                encode = embedder(self.text_model) if column.dense else _tf_idf(column, token)
                first = dense if column.dense else slot
                for start in range(0, len(table), _CHUNK):
                    block = encode(cells[start : start + _CHUNK].tolist())
                    inputs[start : start + _CHUNK, first : first + block.shape[1]] = block
            dense += column.dense
            slot += column.slots
            token += len(column.tokens)
        return inputs, notes


def _fit_numbers(name: str, cells: np.ndarray, mark: str) -> Column:
    values = numbers.parse(cells, mark)
    known = values[~np.isnan(values)]
    low, center, high = np.quantile(known, (0.16, 0.5, 0.84)) if len(known) else (0, 0, 0)
    off_center = np.abs(known[known != center] - center)
    spread = (high - low) / 2 or (np.median(off_center) if len(off_center) else 1)
    dense = 1 + (len(known) < len(values))
    return Column(name, roles.NUMBER, dense, mark=mark, center=float(center), spread=float(spread))


def _scaled(values: np.ndarray, column: Column) -> np.ndarray:
    """Nearly linear within three spreads of the median, and logarithmic beyond."""
    with np.errstate(over="ignore"):
        scaled = 3 * np.arcsinh((values - column.center) / column.spread / 3)
    both = np.nan_to_num(scaled.clip(-30, 30)), np.isnan(values)
    return np.stack(both[: column.dense], axis=1)


def _unreadable(cells: np.ndarray, values: np.ndarray, where: str) -> list[str]:
    counts = collections.Counter(cells[np.isnan(values)].tolist())
    strays = {cell: count for cell, count in counts.items() if not numbers.is_missing(cell)}
    total, examples = sum(strays.values()), listing(map(repr, strays), 3)
    if total > np.count_nonzero(~np.isnan(values)):
        raise UserError(f"Numbers are expected in {where}, but it holds {examples}. Correct them.")
    note = f"Cells in {where} that are not numbers, read as missing: {total:,} ({examples})"
    return [note] if total else []


def _fit_categories(name: str, cells: np.ndarray, most: int) -> Column:
    counts: collections.Counter[str] = collections.Counter()
    for cell, count in collections.Counter(cells.tolist()).items():
        counts[labels.key(cell)] += count
    tokens = [token for token, count in counts.most_common(most) if count > 1]
    return Column(name, roles.CATEGORY, slots=int(bool(tokens)), tokens=tokens)


def _category_ids(cells: np.ndarray, column: Column) -> np.ndarray:
    """The position of each cell among the column's tokens, or -1."""
    index = {token: number for number, token in enumerate(column.tokens)}
    typed = cells.tolist()
    known = {cell: index.get(labels.key(cell), -1) for cell in set(typed)}
    return np.array([known[cell] for cell in typed])


def _unknown(cells: np.ndarray, where: str) -> list[str]:
    examples = listing(map(repr, dict.fromkeys(cells.tolist())), 3)
    note = f"Cells in {where} whose value is too rare or new to use: {len(cells):,} ({examples})"
    return [note] if len(cells) else []


def _tf_idf(column: Column, first_token: int) -> Encoder:
    vectorizer = words.vectorizer(column.tokens, column.idf)

    def encode(texts: Sequence[str]) -> np.ndarray:
        ids, weights = words.heaviest(vectorizer.transform(texts), column.slots)
        return Slots.pack(first_token + ids, weights)

    return encode
