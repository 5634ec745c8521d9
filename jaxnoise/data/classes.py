"""From the labels that a source gives to class ids and class names."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from jaxnoise.data.dataset import Split
from jaxnoise.errors import UserError

# Not every dash or point: `A-` is another grade than `A`, and `1.5` is not `15`.
_FILLER = re.compile(r"[\s_]|(?<=[^\W\d])-(?=[^\W\d])|\.$")


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names, sorted by value if all are numerals and as text otherwise."""
    distinct = sorted(set(map(str, names)))
    return tuple(sorted(distinct, key=int) if _numerals(distinct) else distinct)


def find_classes(labels: np.ndarray, where: str) -> tuple[str, ...]:
    """The class names of training labels that are strings, or integers counted from 0 or 1."""
    values = np.unique(labels)
    if labels.dtype.kind == "U":
        return in_order(values)
    # A gap or a negative number is more often a typo or a mark for "unlabelled" than a class.
    first = 1 if values[0] == 1 else 0
    for expected, value in enumerate(values.tolist(), first):
        if value != expected:
            cause = "is negative" if value < 0 else f"skips {expected}"
            raise UserError(
                f"Example {np.argmax(labels == value)} of {where} has label {value}, which "
                f"{cause}. Correct or drop it; if it is a class, add `class_names` or save the "
                "labels as strings."
            )
    return tuple(map(str, values))


def lookalikes(class_names: Iterable[str]) -> tuple[str, ...]:
    """A note on classes that may be one class in several spellings, if there are any."""
    alike: dict[str, list[str]] = {}
    for name in class_names:
        key = _FILLER.sub("", unicodedata.normalize("NFKC", name).casefold())
        alike.setdefault(key, []).append(name)
    found = [" and ".join(map(repr, names)) for names in alike.values() if len(names) > 1]
    if not found:
        return ()
    return (f"Classes that look alike, kept apart until they are spelled alike: {_few(found)}",)


def encode(split: Split, class_names: Sequence[str], where: str) -> Split:
    """Returns the split with class ids in place of labels that are class names."""
    by_name = {name: class_id for class_id, name in enumerate(class_names)}
    values, value_of_row = np.unique(split.labels, return_inverse=True)
    class_ids = np.array([by_name.get(str(value), -1) for value in values])[value_of_row]
    _refuse_unknown(split, class_ids < 0, _few(class_names), where)
    return dataclasses.replace(split, labels=class_ids.astype(np.int32))


def check_ids(split: Split, num_classes: int, where: str) -> Split:
    """Returns the split with int32 labels, if each is a class id."""
    outside = (split.labels < 0) | (split.labels >= num_classes)
    _refuse_unknown(split, outside, f"0 to {num_classes - 1}", where)
    return dataclasses.replace(split, labels=split.labels.astype(np.int32))


def to_ids(split: Split, class_names: Sequence[str], where: str) -> Split:
    """Returns the split with class ids. Strings are class names, and integers already are ids."""
    if split.labels.dtype.kind == "U":
        return encode(split, class_names, where)
    return check_ids(split, len(class_names), where)


def translate(split: Split, old: Sequence[str], new: Sequence[str], where: str) -> Split:
    """Relabels a split from one source's classes to another's, by name where both have names."""
    labels = np.array(old)[split.labels]
    if _numerals(old) and not _numerals(new):
        labels = labels.astype(np.int64)
    return to_ids(dataclasses.replace(split, labels=labels), new, where)


def example_name(split: Split, row: int | np.integer) -> str:
    """What the user calls the example in this row."""
    return str((split.ids if split.names is None else split.names)[row])


def _refuse_unknown(split: Split, is_unknown: np.ndarray, classes: str, where: str) -> None:
    if is_unknown.any():
        row = is_unknown.argmax()
        raise UserError(
            f"Example {example_name(split, row)} of {where} has label {split.labels[row].item()!r}"
            f", but the classes are {classes}. Correct the label or drop the example."
        )


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _numerals(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)
