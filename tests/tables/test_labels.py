"""Which labels are one class, and which are no class."""

import re

import pytest

from jaxnoise.data import sources, tables
from jaxnoise.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(counts, **options):
        given = [label for label, count in counts.items() for _ in range(count)]
        lines = [f'{row % 7},"{label}"' for row, label in enumerate(given)]
        (tmp_path / "a.csv").write_text("\n".join(["x,label", *lines]))
        path = str(tmp_path / "a.csv")
        return sources.load(path, test_source=path, table_options=tables.Options(**options))

    return load


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"A": 30, "a": 30, "B": 30, "b": 1}, ("A", "a", "B", "b")),
        ({"A": 60, "a": 3}, ("A", "a")),
        ({"AA": 64, "Aa": 32, "aa": 4}, ("AA", "Aa", "aa")),
        ({"AABB": 9, "AaBb": 9, "aabb": 9}, ("AABB", "AaBb", "aabb")),
        ({"1": 30, "1,000": 2, "10": 30}, ("1", "1,000", "10")),
        ({"A": 30, "a": 1, "B": 30}, ("A", "B")),
        ({"Positive": 30, "positive": 20, "NO": 20, "no": 9}, ("NO", "Positive")),
        ({"Y": 30, "y": 20, "N": 20}, ("N", "Y")),
        ({"1": 30, "1.0": 20, "0.000": 9, "0": 20}, ("0", "1")),
    ],
)
def test_spellings_are_merged_only_where_they_are_slips(load, counts, expected):
    dataset = load(counts)
    assert dataset.class_names == expected
    assert set(dataset.train.labels) == set(range(len(expected)))
    assert dataset.tests["test"].labels.tolist() == dataset.train.labels.tolist()


def test_a_setting_overrules_the_merging_either_way(load):
    counts = {"A": 30, "a": 20, "Polish": 30, "polish": 20}
    notes = "\n".join(load(counts).notes)
    assert "data.merge_labels=never" in notes and "data.merge_labels=always" in notes
    assert load(counts, merge_labels="always").class_names == ("A", "Polish")
    assert load(counts, merge_labels="never").class_names == tuple(counts)


@pytest.mark.parametrize("odd", ["-1", "-1.0", "?", "Unlabeled", "0#1", "0 | 2", "1, 2"])
def test_the_setting_that_a_note_names_leaves_the_odd_label_out(load, odd):
    counts = {"0": 9, odd: 4, "1": 9, "2": 9}
    (setting,) = re.findall("data.ignore_labels='(.*)'", "\n".join(load(counts).notes))
    dataset = load(counts, ignore_labels=setting)
    assert dataset.class_names == ("0", "1", "2")
    assert dataset.train.ids.tolist() == [*range(9), *range(13, 31)]
    assert len(dataset.tests["test"]) == 27
    assert f"data.ignore_labels, left out: 4 ({odd})" in dataset.notes[1]


@pytest.mark.parametrize("names", ["-1 1", "-1 0 1", "-2 -1 0 1", "C C# C++", "Sci/Tech World"])
def test_ordinary_classes_are_not_doubted(load, names):
    assert "ignore_labels" not in "".join(load(dict.fromkeys(names.split(), 5)).notes)


def test_a_quantity_is_not_taken_for_classes(load):
    prices = {f"{5 + n / 10:.1f}": 3 for n in range(441)}
    with pytest.raises(UserError, match=r"441 different numbers, from 5 to 49.*label_column"):
        load(prices)
    assert load(prices, keep_columns="label").num_classes == 441
    assert "like a quantity" in "".join(load({str(100 + 7 * n): 3 for n in range(441)}).notes)
    assert "like a quantity" not in "".join(load({str(n): 3 for n in range(100)}).notes)
