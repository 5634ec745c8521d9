"""Decides each column's role: the label, the id, a kind of feature, or left out."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxnoise.data.tables import clues, leaks, numbers, spellings, units, vectors, words
from jaxnoise.data.tables.table import Table, listing, sample

# A role is also the text that a run prints. Those of features are saved in run folders.
LABEL = "label"
ID = "id"
NUMBER = "numbers"
CATEGORY = "categories"
TEXT = "text"
PICTURES = "images"
BESIDE_PICTURES = "left out, as the images are the inputs"
VECTOR = "lists of numbers"
IGNORED = "ignored"
CONSTANT = "left out, being the same in every row"
IDENTIFIER = "left out, looking like ids"
DATE = "left out, being dates"
LEAK = "left out, giving the label away"
BOOKKEEPING = "left out, being records of the labelling"

FEATURES = NUMBER, CATEGORY, TEXT, VECTOR
_GUESSES = IDENTIFIER, DATE, BOOKKEEPING, LEAK  # `keep_columns` overrules these.

SAMPLE = 20_000  # The rows on which roles are decided.
_SMALL_SAMPLE = 2_000
_FEW_VALUES = 30


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings of the same names under `data`. Lists of columns are separated by commas."""

    label_column: str = "label"
    id_column: str = ""
    ignore_columns: str = ""
    keep_columns: str = ""
    test_label_column: str = ""
    text_model: str = ""
    image_folder: str = ""
    ngrams: bool = False  # No setting: whether text also gives pairs of words, and characters.
    merge_labels: str = "auto"
    ignore_labels: str = ""
    encoding: str = ""


def require_column(table: Table, name: str, setting: str) -> str:
    """Returns the header's name for the column that a setting under `data` names."""
    return table.require(name, f"Name the right one with --config.data.{setting}=NAME.")


def from_options(table: Table, options: Options) -> dict[str, str]:
    """Returns the roles that the settings give, by column."""
    label = require_column(table, options.label_column, "label_column")
    ignored = _listed_columns(table, options.ignore_columns, "ignore_columns")
    kept = _listed_columns(table, options.keep_columns, "keep_columns")
    if test_label := table.find(options.test_label_column):
        ignored.append(test_label)
    roles = dict.fromkeys(ignored, IGNORED)
    if options.id_column:
        roles[require_column(table, options.id_column, "id_column")] = ID
    elif (name := table.find("id")) and name not in (*ignored, *kept):
        roles[name] = ID
    roles[label] = LABEL
    return roles


def assign(
    table: Table, options: Options, class_ids: np.ndarray, class_names: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Returns every column's role, from the settings or else its cells, and notes on leaks."""
    given, kept = from_options(table, options), kept_columns(table, options)
    given = dict.fromkeys(clues.bookkeeping(table.columns) - set(kept), BOOKKEEPING) | given
    labels = leaks.Labels(class_ids, class_names)
    roles = {
        name: given.get(name) or _guess(table, name, labels, keep=name in kept)
        for name in table.columns
    }
    features = {name: role for name, role in roles.items() if role in FEATURES}
    guessed = {name: role for name, role in features.items() if name not in kept}
    votes, suspects = _find_leaks(table, guessed, labels)
    if len(votes) < len(features):
        roles |= dict.fromkeys(votes, LEAK)
    else:  # With nothing else to learn from, they must be meant as the features.
        suspects += votes
    suspects = [name for name in features if name in suspects and roles[name] != LEAK]
    if not suspects:
        return roles, []
    return roles, [
        f"Likely leaks, which predict the label very well alone and are used: {listing(suspects)}. "
        "Name any that new rows will not have in data.ignore_columns."
    ]


def kept_columns(table: Table, options: Options) -> list[str]:
    return _listed_columns(table, options.keep_columns, "keep_columns")


def not_features(table: Table, options: Options) -> set[str]:
    """Returns the label and the ignored columns, as far as a table has them."""
    names = options.label_column, options.test_label_column, options.ignore_columns
    found = map(table.find, [*names, *_parts(options.ignore_columns)])
    return {name for name in found if name}


def describe(source: str, roles: dict[str, str]) -> list[str]:
    """Returns lines that tell the user what each column is used as."""
    lines = [f"Columns of {source}:"]
    for role in (LABEL, ID, *FEATURES, PICTURES, IGNORED, BESIDE_PICTURES, CONSTANT, *_GUESSES):
        if names := [name for name in roles if roles[name] == role]:
            lines.append(f"  {role}: {listing(names)}")
    used = set(roles.values())
    if used.intersection(_GUESSES):
        lines.append("  To use a column that was left out, name it in data.keep_columns.")
    if BESIDE_PICTURES in used:
        lines.append("  To train on those instead, name the images' column in data.ignore_columns.")
    if IDENTIFIER in used and ID not in used:
        lines.append("  Results give row numbers. To have your ids there, set data.id_column.")
    return lines


def _listed_columns(table: Table, names: str, setting: str) -> list[str]:
    if names.strip() and (whole := table.find(names)):  # A name may itself have a comma.
        return [whole]
    return [table.require(part, f"Correct data.{setting}.") for part in _parts(names)]


def _parts(names: str) -> list[str]:
    parts = (part.strip(" '\"") for part in names.strip("[]()").split(","))
    return [part for part in parts if part]


class _Values(NamedTuple):
    """A column's distinct values, whatever their spelling, and each cell's position among them."""

    distinct: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray) -> Self:
        typed = cells.tolist()
        groups = spellings.group(collections.Counter(typed))
        names = {cell: name for name, group in groups.items() for cell in group}
        positions: dict[str, int] = {}  # In the order of the rows.
        codes = [positions.setdefault(names[cell], len(positions)) for cell in typed]
        return cls(list(positions), np.array(codes))


def _guess(table: Table, name: str, labels: leaks.Labels, *, keep: bool) -> str:
    """Returns the role of a column. With `keep`, it is a feature unless it is constant."""
    cells = table.columns[name]
    # If the sample is constant, only the whole column can tell whether anything varies.
    if len(set(sample(cells, SAMPLE).tolist())) > 1:
        cells, labels = sample(cells, SAMPLE), labels._replace(ids=sample(labels.ids, SAMPLE))
    values, codes = _Values.of(cells)
    if len(values) < 2:
        return CONSTANT
    if not keep and leaks.is_copy(name, values, codes, labels):
        return LEAK
    if not keep and clues.are_split_names(values):
        return BOOKKEEPING

    num_filled = int(np.array([value != "" for value in values])[codes].sum())
    values = [value for value in values if value]
    if clues.is_named_like_an_id(name):
        # An id that many rows share, such as a shop's, is a category.
        if len(values) <= num_filled / leaks.MIN_CELLS:
            return CATEGORY
        if not keep:
            return IDENTIFIER
    if not _holds_numbers(cells, len(values)):
        if vectors.length(cells, f"column {name!r} of {table.where}"):
            return VECTOR
        return _guess_from_strings(values, num_filled, keep=keep)

    mostly_unique = num_filled >= leaks.MIN_CELLS and len(values) > 0.9 * num_filled
    are_codes = clues.are_codes(name, [value for value in values if not numbers.is_missing(value)])
    if are_codes and not mostly_unique:
        return CATEGORY
    if keep:
        return NUMBER
    parsed = numbers.parse(sample(cells, _SMALL_SAMPLE), ".")
    known = ~np.isnan(parsed)
    parsed, class_ids = parsed[known], sample(labels.ids, _SMALL_SAMPLE)[known]
    if len(parsed) and clues.are_numeric_dates(name, parsed):
        return DATE
    if mostly_unique and len(values) == num_filled and clues.is_row_counter(values, len(table)):
        return IDENTIFIER
    # Looking like codes is too weak a sign to cost a column that tells the classes apart.
    if len(parsed) and are_codes and not leaks.varies_by_class(parsed, class_ids):
        return IDENTIFIER
    return NUMBER


def _holds_numbers(cells: np.ndarray, num_values: int) -> bool:
    if numbers.numeric_share(cells) >= 0.8:
        return True
    # Among a few values, those such as `10+ years` are worth more as categories than as missing.
    needed = 1 if num_values <= _FEW_VALUES else 0.8
    unit = units.of_column(sample(cells, _SMALL_SAMPLE))
    return bool(unit) and numbers.numeric_share(cells, unit) >= needed


def _guess_from_strings(values: list[str], num_filled: int, *, keep: bool) -> str:
    """Returns the role of a column whose `num_filled` cells have these distinct values."""
    sampled = values[:: max(1, len(values) // 1000)]
    if not keep and clues.are_dates(sampled):
        return DATE
    mostly_unique = num_filled >= leaks.MIN_CELLS and len(values) > 0.9 * num_filled
    mean_words = np.mean([words.count(value) for value in sampled])
    many_values = len(values) > min(100, num_filled / 2)
    is_text = mean_words >= 4 or (mean_words >= 1.5 and many_values)
    if is_text and not clues.are_telephone_numbers(sampled):
        return TEXT
    if mostly_unique:
        return TEXT if keep else IDENTIFIER
    return CATEGORY


def _find_leaks(
    table: Table, features: dict[str, str], labels: leaks.Labels
) -> tuple[list[str], list[str]]:
    """Returns the columns that hold the votes behind the label, and those that may be leaks."""
    labels = labels._replace(ids=sample(labels.ids, _SMALL_SAMPLE))
    quantities, opinions, suspects = {}, {}, []
    for name, role in features.items():
        if role not in (NUMBER, CATEGORY):
            continue
        cells = sample(table.columns[name], _SMALL_SAMPLE)
        values, codes = np.unique(cells, return_inverse=True)
        if role == NUMBER:
            quantities[name] = numbers.parse(cells, ".", units.of_column(cells))
        if len(values) <= 2 * len(labels.names) + 1:
            opinions[name] = leaks.as_classes(values.tolist(), labels.names)[codes]
        recurs = len(values) <= len(cells) / 5
        if (role == NUMBER or recurs) and leaks.is_suspect(quantities.get(name, codes), labels):
            suspects.append(name)
    votes = leaks.vote_counts(quantities, labels) or leaks.voters(opinions, labels)
    tallies = [
        name for name in suspects if name in quantities and leaks.is_named_like_a_tally(name)
    ]
    return list(dict.fromkeys(votes + tallies)), suspects
