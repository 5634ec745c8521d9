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
    expected = np.arange(len(values)) + (values[0] == 1)
    if (strays := values[values != expected]).size:
        cause = "is negative" if strays[0] < 0 else f"skips {expected[-len(strays)]}"
        raise UserError(
            f"Example {np.argmax(labels == strays[0])} of {where} has label {strays[0]}, which "
            f"{cause}. Correct or drop it; if it is a class, add `class_names` or save the labels "
            "as strings."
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


def encode(split: Split, class_names: Sequence[str], where: str, *, by_name: bool) -> Split:
    """The split with class ids for labels. Unless `by_name`, integers already are class ids."""
    given = split.labels
    if by_name or given.dtype.kind == "U":
        index = {name: label for label, name in enumerate(class_names)}
        values, inverse = np.unique(given, return_inverse=True)
        labels = np.array([index.get(str(value), -1) for value in values])[inverse]
        classes = _few(class_names)
    else:
        labels, classes = given, f"0 to {len(class_names) - 1}"
    if (outside := np.flatnonzero((labels < 0) | (labels >= len(class_names)))).size:
        row = outside[0]
        raise UserError(
            f"Example {example_name(split, row)} of {where} has label {given[row].item()!r}, but "
            f"the classes are {classes}. Correct the label or drop the example."
        )
    return dataclasses.replace(split, labels=labels.astype(np.int32))


def translate(split: Split, old: Sequence[str], new: Sequence[str], where: str) -> Split:
    """Relabels a split from one source's classes to another's, by name where both have names."""
    named = dataclasses.replace(split, labels=np.array(old)[split.labels])
    if _numerals(old) and not _numerals(new):
        numbered = dataclasses.replace(split, labels=named.labels.astype(np.int64))
        return encode(numbered, new, where, by_name=False)
    return encode(named, new, where, by_name=True)


def example_name(split: Split, row: int | np.integer) -> str:
    """What the user calls the example in this row."""
    return str((split.ids if split.names is None else split.names)[row])


def _few(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")


def _numerals(names: Sequence[str]) -> bool:
    return all(name.removeprefix("-").isdecimal() for name in names)
