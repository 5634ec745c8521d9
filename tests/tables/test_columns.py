"""What columns are used as, and what becomes of labels and features."""

import csv

import numpy as np
import pytest

from jaxnoise.data import sources, tables
from jaxnoise.data.dataset import Split
from jaxnoise.data.pictures import from_array
from jaxnoise.data.splitting import duplicate_groups
from jaxnoise.data.tables import features
from jaxnoise.errors import UserError

RNG = np.random.default_rng(0)
SIZE = 200
KIND = RNG.integers(3, size=SIZE)
GOLD = np.where(RNG.random(SIZE) < 0.4, RNG.integers(3, size=SIZE), KIND)
NAMES = np.array(["cat", "dog", "eel"])
BASE = {"x": (KIND + RNG.normal(size=SIZE)).round(2), "label": NAMES[KIND]}


def save(path, columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return str(path)


@pytest.fixture
def load(tmp_path):
    def load(columns, test=None, **options):
        return sources.load(
            save(tmp_path / "train.csv", columns),
            test_source=save(tmp_path / "test.csv", test) if test else "",
            table_options=tables.Options(**options),
        )

    return load


def role(dataset, name):
    roles = (line.strip().partition(": ") for line in dataset.notes if line.startswith(" "))
    return next(role for role, _, names in roles if name in names.split(", "))


COLUMNS = {
    "age": (RNG.integers(18, 80, SIZE), "numbers"),
    "income": (RNG.integers(10**6, size=SIZE), "numbers"),
    "flag": (RNG.integers(2, size=SIZE), "numbers"),
    "town": (RNG.choice(["New York", "Oslo", ""], SIZE), "categories"),
    "telling": (np.array(list("pqr"))[GOLD], "categories"),
    "shop_id": (RNG.integers(5, size=SIZE), "categories"),
    "note": ([f"it was day {n} of the trip" for n in range(SIZE)], "text"),
    "评论": (["这个很好" + chr(0x4E00 + n) for n in range(SIZE)], "text"),
    "ID": (np.arange(SIZE) // 2, "id"),
    "customerId": (RNG.integers(80, size=SIZE), "left out, looking like ids"),
    "serial": (1000 + 3 * np.arange(SIZE), "left out, looking like ids"),
    "shuffled": (RNG.permutation(SIZE), "left out, looking like ids"),
    "code": ([f"ab-{n:x}-z" for n in range(SIZE)], "left out, looking like ids"),
    "when": ([f"2024-01-{n % 28 + 1:02} 10:00" for n in range(SIZE)], "left out, being dates"),
    "version": (["1"] * SIZE, "left out, being the same in every row"),
    "kind_number": (KIND + 5, "left out, giving the label away"),
    "second_opinion": (NAMES[GOLD], "left out, giving the label away"),
    "gold_label": (GOLD, "left out, giving the label away"),
    "neighbour": (RNG.choice(NAMES, SIZE), "categories"),
}


def test_roles_follow_from_the_cells(load):
    dataset = load(BASE | {name: cells for name, (cells, _) in COLUMNS.items()})
    assert {n: role(dataset, n) for n in COLUMNS} == {n: r for n, (_, r) in COLUMNS.items()}


def test_an_id_that_results_will_not_show_is_pointed_out(load):
    columns = BASE | {"code": COLUMNS["code"][0]}
    assert "data.id_column" in "\n".join(load(columns).notes)
    assert "data.id_column" not in "".join(load(columns, id_column="code").notes)


def test_a_binary_feature_is_not_taken_for_a_binary_label(load):
    dataset = load({"smokes": (GOLD > 0) * 1, "label": (KIND > 0) * 1})
    assert role(dataset, "smokes") == "numbers"


def test_settings_name_columns_and_none_of_those_is_a_feature(load):
    extra = {"key": RNG.normal(size=SIZE), "a": GOLD, "b": GOLD, "truth": NAMES[GOLD]}
    options = {"id_column": "KEY", "ignore_columns": "a, B", "test_label_column": "truth"}
    dataset = load(BASE | extra, test={"truth": ["EEL", "", "cat"], "x": [1, 2, 3]}, **options)
    np.testing.assert_array_equal(dataset.train.inputs, load(BASE).train.inputs)
    assert dataset.train.names.tolist() == [str(key) for key in extra["key"]]
    assert dataset.tests["test"].labels.tolist() == [2, 0]
    assert role(load(BASE | {"k": KIND}, keep_columns="k"), "k") == "numbers"


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (BASE, {"ignore_columns": "z"}, "no column 'z'. Its columns are: x, label"),
        (BASE, {"label_column": "x"}, "like an id or a measurement"),
        (BASE, {"ignore_columns": "x"}, "No column is left"),
        (BASE | {"label": ["a"] * SIZE}, {}, "only the label a"),
        (BASE, {"test": {"x": [1], "label": ["fox"]}}, "Row 0 .* 'fox'"),
        (BASE, {"test": {"y": [1], "label": ["cat"]}}, "no column 'x'"),
        (BASE, {"test": {"x": ["big"], "label": ["cat"]}}, "Numbers are expected .* 'big'"),
    ],
)
def test_refusals(load, columns, options, message):
    with pytest.raises(UserError, match=message):
        load(columns, **options)


def test_too_many_inputs_are_refused(load, monkeypatch):
    monkeypatch.setattr(features, "MAX_INPUT_BYTES", 100)
    with pytest.raises(UserError, match="exceed the limit"):
        load(BASE)


def test_labels_are_merged_aloud_and_unlabelled_rows_keep_their_number(load):
    given = ["Big cat", "", "big  CAT ", "Big cat", "1", " ", "1.0", "01"]
    dataset = load({"x": range(8), "label": given})
    assert dataset.class_names == ("01", "1", "Big cat")
    assert dataset.train.ids.tolist() == [0, 2, 3, 4, 6, 7]
    assert dataset.train.labels.tolist() == [2, 2, 2, 1, 1, 0]
    assert dataset.fields(2) == {"x": "2", "label": "big  CAT "}
    notes = "\n".join(dataset.notes)
    assert "'Big cat' = 'big  CAT '" in notes and "no label, left out: 2" in notes
    assert "fewest first: '01' 1, '1' 2, 'Big cat' 3" in notes


def test_classes_that_look_alike_are_pointed_out(load):
    given = ["log in", "login", "Log-in.", "ｌｏｇｉｎ", "A", "A-", "1.5", "15", "-15"]
    dataset = load({"x": range(9), "label": given})
    assert dataset.num_classes == 9
    assert dataset.notes[-1].endswith(": 'log in' and 'Log-in.' and 'login' and 'ｌｏｇｉｎ'")


def test_unseen_categories_are_counted(load):
    test = {"label": ["cat"] * 3 + ["Source: us"], "x": [1, 2, 3, ""]}
    test["town"] = ["Rome", "oslo", "Rome", ""]
    dataset = load(BASE | {"town": COLUMNS["town"][0]}, test=test)
    assert len(dataset.tests["test"]) == 3
    assert dataset.notes[-1].endswith("too rare or new to use: 2 ('Rome')")


def test_missing_and_extreme_numbers_stay_finite(load):
    cells = ["", "NA", "n/a", "inf", "oops", "1e300", *BASE["x"][6:]]
    dataset = load(BASE | {"x": cells})
    assert np.abs(dataset.train.inputs).max() <= 30
    assert dataset.train.inputs[:, 1].tolist() == [1] * 5 + [0] * (SIZE - 5)
    assert "read as missing: 1 ('oops')" in dataset.notes[-1]


def test_preprocessing_depends_on_neither_labels_nor_test_data(load):
    columns = BASE | {name: COLUMNS[name][0] for name in ("town", "note")}
    test = {"x": [1e6], "town": ["Rome"], "note": ["unseen words"], "label": ["cat"]}
    first, second = load(columns), load(columns | {"label": NAMES[GOLD]}, test=test)
    assert first.files == second.files
    assert not second.tests["test"].inputs[0, 1:].any()


def test_slots_hold_tf_idf(load):
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = [" ".join(f"w{n}" for n in RNG.integers(30, size=8)) for _ in range(SIZE)]
    dataset = load({"text": texts, "label": KIND})
    (column,) = tables.Preprocessing.from_json(dataset.files["preprocessing.json"]).columns
    halves, tokens = np.modf(dataset.train.inputs)
    dense = np.zeros((SIZE, dataset.slots.tokens))
    np.add.at(dense, (np.arange(SIZE)[:, None], tokens.astype(int)), 2 * halves)
    expected = TfidfVectorizer(sublinear_tf=True, vocabulary=column.tokens).fit_transform(texts)
    np.testing.assert_allclose(dense, expected.toarray(), atol=1e-4)


def test_votes_on_one_item_form_a_group(load):
    columns = {"id": ["a", "b", "a", "", "", "c"], "x": [1, 2, 3, 4, 5, 2], "label": list("pqqpqp")}
    assert duplicate_groups(load(columns).train).tolist() == [0, 1, 0, 2, 3, 1]


@pytest.mark.parametrize("form", [np.asarray, from_array])
def test_identical_images_form_a_group(form):
    images = RNG.integers(256, size=(3, 4, 4, 3), dtype=np.uint8)[[0, 1, 0, 2, 1]]
    assert duplicate_groups(Split(form(images), np.arange(5), np.arange(5))).tolist() == [
        0,
        1,
        0,
        2,
        1,
    ]
