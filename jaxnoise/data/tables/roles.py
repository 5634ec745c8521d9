"""Decides each column's role: the label, the id, a kind of feature, or left out."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxnoise.data.tables import labels, numbers, words
from jaxnoise.data.tables.table import Table, canonical, listing, sample

# A role is also the text that a run prints. Those of features are saved in run folders.
LABEL = "label"
ID = "id"
NUMBER = "numbers"
CATEGORY = "categories"
TEXT = "text"
IGNORED = "ignored"
CONSTANT = "left out, being the same in every row"
IDENTIFIER = "left out, looking like ids"
DATE = "left out, being dates"
LEAK = "left out, giving the label away"

FEATURES = NUMBER, CATEGORY, TEXT
_GUESSES = IDENTIFIER, DATE, LEAK  # `keep_columns` overrules these.

_MIN_CELLS = 20  # With fewer, "all different" and "always agrees" happen by chance.
_SAMPLE = 20_000
_ID_NAME = re.compile(r"(.*[\W_])?(id|uuid|guid|idx)|id[\W_].*|index|row|unnamed:? \d+")
_LABEL_NAME = re.compile(r"label|truth|annotat|^(gold|target|true|clean)[\W_]?(class|standard)?$")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAYS = (
    r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?",  # 2024-01-31
    r"\d\d?(?P<b>[-/.])\d\d?(?P=b)(\d\d)?\d\d",  # 31.1.2024
    rf"\d\d?[- ]{_MONTH}[- ]\d{{2,4}}",  # 31 jan 2024
    rf"{_MONTH} \d\d?,? \d{{4}}",  # january 31, 2024
)
_TIME = r"[t ]\d\d?:\d\d.{0,20}"
_DATE = re.compile(f"({'|'.join(_DAYS)})({_TIME})?")
# Sharing such values with the label does not make a column a copy of it.
_COMMON_VALUES = re.compile(r"[-+\d.,]+|.|yes|no|true|false")


@dataclasses.dataclass(frozen=True)
class Options:
    """The settings of the same names under `data`. Lists of columns are separated by commas."""

    label_column: str = "label"
    id_column: str = ""
    ignore_columns: str = ""
    keep_columns: str = ""
    test_label_column: str = ""
    text_model: str = ""
    merge_labels: str = "auto"
    ignore_labels: str = ""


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
) -> dict[str, str]:
    """Returns every column's role: from the settings if they give one, else from its cells."""
    given = from_options(table, options)
    kept = _listed_columns(table, options.keep_columns, "keep_columns")
    return {
        name: given.get(name) or _guess(name, cells, class_ids, class_names, keep=name in kept)
        for name, cells in table.columns.items()
    }


def kept_columns(table: Table, options: Options) -> list[str]:
    return _listed_columns(table, options.keep_columns, "keep_columns")


def describe(source: str, roles: dict[str, str]) -> list[str]:
    """Returns lines that tell the user what each column is used as."""
    lines = [f"Columns of {source}:"]
    for role in (LABEL, ID, *FEATURES, IGNORED, CONSTANT, *_GUESSES):
        if names := [name for name in roles if roles[name] == role]:
            lines.append(f"  {role}: {listing(names)}")
    used = set(roles.values())
    if used.intersection(_GUESSES):
        lines.append("  To use a column that was left out, name it in data.keep_columns.")
    if IDENTIFIER in used and ID not in used:
        lines.append("  Results give row numbers. To have your ids there, set data.id_column.")
    return lines


def _listed_columns(table: Table, names: str, setting: str) -> list[str]:
    if names.strip() and (whole := table.find(names)):  # A name may itself have a comma.
        return [whole]
    parts = (part.strip(" '\"") for part in names.strip("[]()").split(","))
    return [table.require(part, f"Correct data.{setting}.") for part in parts if part]


def _guess(
    name: str, cells: np.ndarray, class_ids: np.ndarray, class_names: Sequence[str], *, keep: bool
) -> str:
    """Returns the role of a column. With `keep`, it is a feature unless it is constant."""
    num_rows = len(cells)
    # If the sample is constant, only the whole column can tell whether anything varies.
    if len(set(sample(cells, _SAMPLE).tolist())) > 1:
        cells, class_ids = sample(cells, _SAMPLE), sample(class_ids, _SAMPLE)
    values, codes = _factorize(cells)
    if len(values) < 2:
        return CONSTANT

    is_filled = np.array([value != "" for value in values])[codes]
    num_filled = int(is_filled.sum())
    may_leak = not keep and len(cells) >= _MIN_CELLS and len(values) <= 2 * len(class_names) + 2
    if may_leak and _leaks(name, values, codes[is_filled], class_ids[is_filled], class_names):
        return LEAK

    values = [value for value in values if value]
    if _is_named_like_an_id(name):
        # An id that many rows share, such as a shop's, is a category.
        if len(values) <= num_filled / _MIN_CELLS:
            return CATEGORY
        if not keep:
            return IDENTIFIER
    if numbers.numeric_share(cells) >= 0.8:
        all_unique = num_filled >= _MIN_CELLS and len(values) == num_filled
        if not keep and all_unique and _is_row_counter(values, num_rows):
            return IDENTIFIER
        return NUMBER
    return _guess_from_strings(values, num_filled, keep=keep)


def _guess_from_strings(values: list[str], num_filled: int, *, keep: bool) -> str:
    """Returns the role of a column whose `num_filled` cells have these distinct values."""
    sampled = values[:: max(1, len(values) // 1000)]
    date_share = np.mean([bool(_DATE.fullmatch(value)) for value in sampled])
    if not keep and date_share > 0.8:
        return DATE
    mean_words = np.mean([words.count(value) for value in sampled])
    many_values = len(values) > min(100, num_filled / 2)
    if mean_words >= 4 or (mean_words >= 1.5 and many_values):
        return TEXT
    mostly_unique = num_filled >= _MIN_CELLS and len(values) > 0.9 * num_filled
    if mostly_unique:
        return TEXT if keep else IDENTIFIER
    return CATEGORY


def _factorize(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the distinct values in canonical form, and each cell's position among them."""
    typed = cells.tolist()
    by_value: dict[str, int] = {}
    by_cell = {}
    for cell in dict.fromkeys(typed):
        by_cell[cell] = by_value.setdefault(canonical(cell), len(by_value))
    return list(by_value), np.array([by_cell[cell] for cell in typed])


def _is_named_like_an_id(name: str) -> bool:
    spaced = re.sub("(?<=[a-z])I[dD]$", " id", name)  # customerId
    return bool(_ID_NAME.fullmatch(spaced.casefold()))


def _is_row_counter(values: list[str], num_rows: int) -> bool:
    """Returns whether distinct whole numbers fill most of a range, or rise in small steps."""
    if not all(value.isdecimal() and len(value) < 19 for value in values):
        return False
    integers = np.array([int(value) for value in values])
    rising = (np.diff(integers) > 0).all()
    max_mean_step = 10 if rising else 1.2
    return bool(np.ptp(integers) < num_rows * max_mean_step)


def _leaks(
    name: str,
    values: list[str],
    codes: np.ndarray,
    class_ids: np.ndarray,
    class_names: Sequence[str],
) -> bool:
    """Returns whether a column is the label under other names, or another opinion on it.

    Args:
      name: The column's name.
      values: Its distinct values.
      codes: The position among `values` of each cell that is not empty.
      class_ids: The labels of those cells' rows.
      class_names: The name of each class id.
    """
    num_classes = len(class_names)
    num_values = len(np.unique(codes))
    pairs, pair_counts = np.unique(codes * num_classes + class_ids, return_counts=True)
    one_class_per_value = len(pairs) == num_values == num_classes
    if one_class_per_value and len(codes) >= max(_MIN_CELLS, 2 * num_classes):
        return len(np.unique(class_ids)) == num_classes

    class_keys = {labels.key(class_name) for class_name in class_names}
    shared = [value for value in values if labels.key(value) in class_keys]
    has_class_values = len(shared) > num_values / 2
    has_label_name = bool(_LABEL_NAME.search(canonical(name)))
    only_common = all(_COMMON_VALUES.fullmatch(value) for value in shared)
    if not has_label_name and (not has_class_values or only_common):
        return False
    # One sign is weak: an honest `origin` has the same values as the label `destination`.
    threshold = 0.1 if has_class_values and has_label_name else 0.3

    # Goodman and Kruskal's lambda is the share of errors that knowing the column saves. With the K
    # classes weighted equally, so that a column that tracks a rare class counts too, it is
    # (Σ_value max_class P(value | class) - 1) / (K - 1).
    pair_values, pair_classes = np.divmod(pairs, num_classes)
    class_sizes = np.bincount(class_ids, minlength=num_classes)
    likelihoods = pair_counts / class_sizes[pair_classes]
    best = np.zeros(len(values))
    np.maximum.at(best, pair_values, likelihoods)
    classes_seen = int(np.count_nonzero(class_sizes))
    return bool(best.sum() - 1 > threshold * max(classes_seen - 1, 1))
