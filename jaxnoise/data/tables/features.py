"""From cells to one array of inputs, by steps that are fitted on the training file's features.

A row of inputs is its dense features, then its slots; see `dataset.Slots`.
"""

import collections
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from jaxnoise.data.dataset import Slots
from jaxnoise.data.tables import numbers, roles, spellings, units, vectors, words
from jaxnoise.data.tables.table import Table, canonical, listing, sample
from jaxnoise.errors import UserError

MAX_WORDS = 20_000
MAX_CATEGORIES = 12_000
MAX_INPUT_BYTES = 2**33
MAX_ENCODED_TEXTS = 50_000  # More go without n-grams, and without an encoder unless one is named.

_CHUNK = 2**13
_FAR = 20  # In spreads from the median.


class Encoder(Protocol):
    """A pretrained model, from texts to `[N, width]` vectors."""

    source: str
    width: int
    record: dict[str, Any]

    def __call__(self, texts: Sequence[str], /) -> np.ndarray: ...


# Loads an encoder by name; again as it was, if it is given the `record` from an earlier time.
type Embedder = Callable[[str, Mapping[str, Any] | None], Encoder]


def no_embedder(name: str, record: Mapping[str, Any] | None) -> Encoder:
    raise UserError(f"To use {name}, pass embedder=jaxnoise.models.encoders.text_encoder.")


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column becomes inputs.

    Attributes:
      name: Its name in the training file.
      role: One of `roles.FEATURES`.
      dense: How many dense features it fills. For numbers, a second one marks missing values.
      slots: How many slots it fills.
      mark: The decimal mark of numbers.
      center: Their median.
      spread: Half the distance from their 16th to their 84th percentile, which for a normal
        distribution is the standard deviation.
      tokens: The categories or words that are known.
      idf: The inverse document frequency of each word.
      unit: The unit of numbers, such as `kg` or `%`. None in runs that did not look for one.
      digits: The length of categories that are codes with leading zeros, else 0.
      ngrams: Whether its words include pairs of words, and runs of characters.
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
    unit: str | None = None
    digits: int = 0
    ngrams: bool = False


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """All that a run has to keep in order to read another table as it read its own."""

    FILE = "preprocessing.json"

    columns: list[Column]
    id_column: str
    separator: str
    text_model: str
    text_encoder: dict[str, Any] = dataclasses.field(default_factory=dict)  # Its `record`.

    @classmethod
    def fit(
        cls,
        table: Table,
        features: Mapping[str, str],
        id_column: str,
        text_model: str,
        embedder: Embedder,
        ngrams: bool = False,
    ) -> Self:
        """Fits the columns that `features` gives roles. Their order in the file does not count."""
        columns_by_role = collections.Counter(features.values())  # They share its vocabulary.
        numeric = [name for name, role in features.items() if role == roles.NUMBER]
        marks = numbers.decimal_marks(table, numeric)
        # Text comes last, because the slots of words follow those of categories.
        in_order = sorted(
            features, key=lambda name: (features[name] == roles.TEXT, canonical(name))
        )
        texts = len(table) * columns_by_role[roles.TEXT]
        few = texts <= MAX_ENCODED_TEXTS
        encoded = texts and text_model and (few or text_model != "auto")
        encoder = embedder(text_model, None) if encoded else None
        columns = []
        for name in in_order:
            cells, role = table.columns[name], features[name]
            if role == roles.NUMBER:
                column = _fit_numbers(name, sample(cells), marks[name])
            elif role == roles.CATEGORY:
                column = _fit_categories(name, cells, MAX_CATEGORIES // columns_by_role[role])
            elif role == roles.VECTOR:
                column = _fit_vectors(name, cells, f"column {name!r} of {table.where}")
            elif encoder and not ngrams:
                column = Column(name, role, dense=encoder.width)
            else:
                column = _fit_words(name, cells, MAX_WORDS // columns_by_role[role], ngrams and few)
                column = dataclasses.replace(column, dense=encoder.width if encoder else 0)
            columns.append(column)
        if encoder is None:
            return cls(columns, id_column, table.separator, "")
        return cls(columns, id_column, table.separator, encoder.source, encoder.record)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        saved = json.loads(text)
        return cls(**{**saved, "columns": [Column(**column) for column in saved["columns"]]})

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @property
    def slots(self) -> Slots:
        return Slots(
            categories=sum(c.slots for c in self.columns if c.role == roles.CATEGORY),
            words=sum(c.slots for c in self.columns if c.role == roles.TEXT),
            tokens=sum(len(c.tokens) for c in self.columns),
        )

    @property
    def embedded(self) -> int:
        """How many dense features come from the encoder. They are the last."""
        return sum(column.dense for column in self.columns if column.role == roles.TEXT)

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
        columns = dict(zip(names, self.columns, strict=True))
        marks = self._decimal_marks(table, columns)

        inputs = np.zeros((len(table), self.width), np.float32)
        notes = []
        first_dense, first_slot, first_token = 0, self.width - self.slots.size, 0
        for name, column in columns.items():
            cells, where = table.columns[name], f"column {name!r} of {table.where}"
            dense = inputs[:, first_dense : first_dense + column.dense]
            slots = inputs[:, first_slot : first_slot + column.slots]
            if column.role == roles.NUMBER:
                values = numbers.parse(cells, marks[name], column.unit)
                notes += _check_numbers(cells, values, where)
                notes += _check_scale(cells, values, column, where)
                dense[:] = _scaled(values, column)
            elif column.role == roles.VECTOR:
                values = vectors.parse(cells, column.dense, where)
                dense[:] = np.nan_to_num((values - column.center) / column.spread).clip(-30, 30)
            elif column.role == roles.CATEGORY and column.slots:
                ids = _category_ids(cells, column)
                notes += _note_unknown(cells[ids < 0], where)
                slots[:, 0] = Slots.pack(first_token + ids, ids >= 0)
            elif column.role == roles.TEXT:
                if column.dense:
                    dense[:] = embedder(self.text_model, self.text_encoder)(cells.tolist())
                if column.slots:
                    _weigh_words(slots, cells, column, first_token)
            first_dense += column.dense
            first_slot += column.slots
            first_token += len(column.tokens)
        return inputs, notes

    def _decimal_marks(self, table: Table, columns: Mapping[str, Column]) -> dict[str, str]:
        fitted = {name: c.mark for name, c in columns.items() if c.role == roles.NUMBER}
        # A file with another separator may well come from another locale.
        same_locale = table.separator == self.separator
        return numbers.decimal_marks(table, fitted, known=fitted if same_locale else {})


def _fit_words(name: str, cells: np.ndarray, max_words: int, ngrams: bool) -> Column:
    tokens, idf, slots = words.fit(cells, max_words, ngrams)
    return Column(name, roles.TEXT, slots=slots, tokens=tokens, idf=idf, ngrams=ngrams)


def _weigh_words(slots: np.ndarray, cells: np.ndarray, column: Column, first_token: int) -> None:
    encode = words.encoder(column.tokens, column.idf, column.slots, first_token, column.ngrams)
    for start in range(0, len(cells), _CHUNK):
        rows = slice(start, start + _CHUNK)
        slots[rows] = encode(cells[rows].tolist())


def _fit_numbers(name: str, cells: np.ndarray, mark: str) -> Column:
    unit = units.of_column(cells)
    values = numbers.parse(cells, mark, unit)
    known = values[~np.isnan(values)]
    low, center, high = np.quantile(known, (0.16, 0.5, 0.84)) if len(known) else (0, 0, 0)
    spread = (high - low) / 2
    if not spread:  # Most values are the same, so the others set the scale.
        distances = np.abs(known[known != center] - center)
        spread = np.median(distances) if len(distances) else 1
    dense = 2 if len(known) < len(values) else 1
    center, spread = float(center), float(spread)
    return Column(name, roles.NUMBER, dense, mark=mark, center=center, spread=spread, unit=unit)


def _fit_vectors(name: str, cells: np.ndarray, where: str) -> Column:
    """Scales all entries alike, which keeps the distances between embeddings."""
    size = vectors.length(sample(cells, roles.SAMPLE), where)
    values = vectors.parse(sample(cells, 1000), size, where)
    known = values[~np.isnan(values)].astype(float)
    center, spread = (known.mean(), known.std()) if len(known) else (0, 1)
    return Column(name, roles.VECTOR, size, center=float(center), spread=float(spread or 1))


def _scaled(values: np.ndarray, column: Column) -> np.ndarray:
    """Returns `3 asinh(z / 3)` for `z = (value - center) / spread`, and perhaps what is missing.

    That is nearly linear within three spreads of the median, and logarithmic beyond.
    """
    with np.errstate(over="ignore"):
        z = (values - column.center) / column.spread
        scaled = 3 * np.arcsinh(z / 3)
    scaled = np.nan_to_num(scaled.clip(-30, 30))
    if column.dense == 1:
        return scaled[:, None]
    return np.stack([scaled, np.isnan(values)], axis=1)


def _check_numbers(cells: np.ndarray, values: np.ndarray, where: str) -> list[str]:
    """Returns a note on the cells that are not numbers, and refuses if they are the majority."""
    counts = collections.Counter(cells[np.isnan(values)].tolist())
    invalid = {cell: count for cell, count in counts.items() if not numbers.is_missing(cell)}
    if not invalid:
        return []
    total = sum(invalid.values())
    examples = listing(map(repr, invalid), 3)
    if total > np.count_nonzero(~np.isnan(values)):
        raise UserError(f"Numbers are expected in {where}, but it holds {examples}. Correct them.")
    return [f"Cells in {where} that are not numbers, read as missing: {total:,} ({examples})"]


def _check_scale(cells: np.ndarray, values: np.ndarray, column: Column, where: str) -> list[str]:
    """Returns notes on numbers that may be in another unit than those of the training file."""
    notes = []
    if column.unit is not None:
        usual = abs(column.center) or column.spread
        notes += numbers.check_units(cells, values, column.unit, usual, where)
    known = values[~np.isnan(values)]
    if column.dense == 1 and (missing := len(values) - len(known)):
        notes.append(f"Numbers missing in {where}, read as the training median: {missing:,}")
    if len(known) and abs(np.median(known) - column.center) > _FAR * column.spread:
        notes.append(
            f"Numbers in {where} are about {np.median(known):.4g}, but those trained on were about "
            f"{column.center:.4g}. Are they in the same unit?"
        )
    return notes


def _fit_categories(name: str, cells: np.ndarray, max_categories: int) -> Column:
    by_cell = collections.Counter(cells.tolist())
    groups = spellings.group(by_cell)
    token_of = {cell: token for token, group in groups.items() for cell in group}
    counts: collections.Counter[str] = collections.Counter()
    for cell, count in by_cell.items():
        counts[token_of[cell]] += count
    tokens = [token for token, count in counts.most_common(max_categories) if count > 1]
    codes = [token for token in tokens if token.isdecimal()]
    padded = len(set(map(len, codes))) == 1 and any(code.startswith("0") for code in codes)
    digits = len(codes[0]) if padded else 0
    return Column(name, roles.CATEGORY, slots=1 if tokens else 0, tokens=tokens, digits=digits)


def _category_ids(cells: np.ndarray, column: Column) -> np.ndarray:
    """Returns the position of each cell among the column's tokens, or -1."""
    find, typed = spellings.finder(column.tokens), cells.tolist()
    by_cell = {}
    for cell in set(typed):
        position = find(cell)
        if position is None and (code := spellings.key(cell)).isdecimal():
            position = find(code.zfill(column.digits))  # A spreadsheet drops leading zeros.
        by_cell[cell] = -1 if position is None else position
    return np.array([by_cell[cell] for cell in typed])


def _note_unknown(cells: np.ndarray, where: str) -> list[str]:
    if not len(cells):
        return []
    examples = listing(map(repr, dict.fromkeys(cells.tolist())), 3)
    return [f"Cells in {where} whose value is too rare or new to use: {len(cells):,} ({examples})"]
