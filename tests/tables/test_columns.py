"""What columns are used as, and what becomes of labels and features."""

import csv

import numpy as np
import pytest

from jaxnoise.data import sources, tables
from jaxnoise.data.dataset import Slots, Split
from jaxnoise.data.pictures import from_array
from jaxnoise.data.splitting import duplicate_groups
from jaxnoise.data.tables import features, words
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
    "weight": ([f"{n / 10} kg" for n in RNG.integers(900, size=SIZE)], "numbers"),
    "seat": ([f"{n % 9}{'ABCDEF'[n % 6]}" for n in range(SIZE)], "categories"),
    "tenure": (
        RNG.choice([*(f"{n} years" for n in range(2, 10)), "10+ years"], SIZE),
        "categories",
    ),
    "area": (RNG.choice(["02134", "10115", "90210"], SIZE), "categories"),
    "zip": (RNG.choice([10115, 80331, 90210], SIZE), "categories"),
    "month": ([f"{n % 12 + 1:02}" for n in range(SIZE)], "numbers"),
    "genotype": (RNG.choice(["AA", "Aa", "aa"], SIZE), "categories"),
    "mobile": ([f"0{n}" for n in RNG.integers(10**9, 10**10, SIZE)], "left out, looking like ids"),
    "contact": ([f"+44 20 79{n:02} {n:04}" for n in range(SIZE)], "left out, looking like ids"),
    "embedding": ([str(v) for v in RNG.normal(size=(SIZE, 12))], "lists of numbers"),
    "place": ([f"{a:.3f}, {b:.3f}" for a, b in RNG.normal(size=(SIZE, 2))], "lists of numbers"),
    "OrderDate": (RNG.integers(30_000, 45_322, SIZE), "left out, being dates"),
    "signup": (RNG.integers(45_000, 45_322, SIZE), "left out, being dates"),
    "pressure": (45_000 + 30 * KIND + RNG.integers(90, size=SIZE), "numbers"),
    "amount_due": (RNG.integers(6_000, 50_000, SIZE), "numbers"),
    "departure": ([f"{800 * k + n:04}" for n, k in enumerate(KIND)], "numbers"),
    "salary": (RNG.integers(30_000, 50_000, SIZE), "numbers"),
    **dict.fromkeys(
        ["pay", "salary_offered", "sales_to_date"],
        (41_000 + np.arange(SIZE) * 7919 % 8000, "numbers"),
    ),
    "shipped": (20240101 + RNG.integers(28, size=SIZE), "left out, being dates"),
    "seen_at": (1_706_659_200 + RNG.integers(10**6, size=SIZE), "left out, being dates"),
    "lead_time": (RNG.random(SIZE), "numbers"),
    "part": (RNG.choice(["train", "test"], SIZE), "left out, being records of the labelling"),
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


def test_a_labelling_tools_columns_are_no_features(load):
    tool = {"annotator": GOLD + 7, "lead_time": RNG.random(SIZE), "label:confidence": KIND / 2}
    dataset = load(BASE | tool)
    assert {role(dataset, name) for name in tool} == {"left out, being records of the labelling"}
    assert role(load(BASE | tool, keep_columns="lead_time"), "lead_time") == "numbers"


def votes_for(truth, voters=5, classes=3):
    """Each voter's choice, and the number of votes for each class."""
    rng = np.random.default_rng(1)
    guesses = rng.integers(classes, size=(voters, SIZE))
    choices = np.where(rng.random((voters, SIZE)) < 0.6, truth, guesses)
    return choices, np.eye(classes, dtype=int)[choices].sum(axis=0)


@pytest.mark.parametrize("scale", [1, 0.2, 20])
def test_votes_beside_their_majority_are_a_leak(load, scale):
    _, counts = votes_for(KIND)
    votes = dict(zip("abc", scale * counts.T, strict=True))
    dataset = load({"x": BASE["x"], "n": GOLD + 3, **votes, "label": NAMES[counts.argmax(1)]})
    assert {role(dataset, name) for name in votes} == {"left out, giving the label away"}
    assert role(dataset, "x") == role(dataset, "n") == "numbers"


def test_one_count_of_votes_is_a_leak_if_it_decides_the_label(load):
    _, counts = votes_for(KIND > 0, classes=2)
    columns = {"x": BASE["x"], "yes_votes": counts[:, 1], "helpful_votes": GOLD}
    dataset = load(columns | {"label": counts.argmax(1)})
    assert role(dataset, "yes_votes") == "left out, giving the label away"
    assert role(dataset, "helpful_votes") == "numbers"


def test_voters_beside_their_majority_are_a_leak(load):
    choices, counts = votes_for(KIND > 0, voters=3, classes=2)
    voters = dict(zip("abc", choices, strict=True))
    dataset = load({"x": BASE["x"], **voters, "label": counts.argmax(1)})
    assert {role(dataset, name) for name in voters} == {"left out, giving the label away"}


@pytest.mark.parametrize(("name", "classes"), [("true_label", 2), ("y_true", 2), ("v7", 3)])
def test_the_truth_behind_noisy_labels_is_a_leak(load, name, classes):
    truth = KIND % classes
    noisy = np.where(np.arange(SIZE) % 5, truth, (truth + 1) % classes)
    dataset = load({"x": BASE["x"], name: truth, "label": noisy})
    assert role(dataset, name) == "left out, giving the label away"


def test_a_column_that_decides_the_label_is_used_and_named(load):
    strong = {f"s{k}": 9 + 8 * (k == KIND) + RNG.normal(size=SIZE) for k in range(3)}
    dataset = load(BASE | strong | {"size": KIND + RNG.random(SIZE)})
    assert dataset.train.inputs.shape[1] == 5
    assert any(note.startswith("Likely leaks") and ": size." in note for note in dataset.notes)
    assert "Likely leaks" not in "".join(load(BASE).notes)


AMOUNTS = (RNG.integers(10, 900, SIZE) / 10).tolist()


def with_amounts(spell, count=SIZE):
    return {"amount": list(map(spell, AMOUNTS[:count])), "label": NAMES[KIND[:count]]}


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: f"{x} kg",
        lambda x: f"{x}KG".replace(".", ","),
        lambda x: f"{x} kg" if x > 30 else f"{1000 * x:.0f} g",
        lambda x: f"{x}k" if x > 30 else f"{1000 * x:.0f}",
        lambda x: f"{x} m²",
    ],
)
def test_numbers_with_units_are_numbers(load, spell):
    dataset = load(with_amounts(spell), test=with_amounts(spell, 1))
    np.testing.assert_allclose(
        dataset.train.inputs, load(with_amounts(str)).train.inputs, atol=1e-6
    )
    np.testing.assert_array_equal(dataset.tests["test"].inputs, dataset.train.inputs[:1])


@pytest.mark.parametrize(
    ("trained", "new", "message"),
    [
        ("{} kg", "{} cm", "Numbers are expected"),
        ("{}", "{} kg", "Numbers are expected"),
        ("${}", "{} EUR", r"mix \$ and €"),
        ("{}%", "{}", "100 times off"),
        ("{}", "{}%", "100 times off"),
        ("[{}, 1]", "[{}, 1, 2]", "Lists of 2 numbers are expected"),
        ("[{} 1. ... 2. 3.]", "", "cut short"),
    ],
)
def test_a_column_on_another_scale_is_refused(load, trained, new, message):
    with pytest.raises(UserError, match=message):
        load(with_amounts(trained.format), test=with_amounts(new.format, 9))


@pytest.mark.parametrize(
    ("trained", "new", "note"),
    [
        ("{} kg".format, str, "no unit, read as 'kg': 9"),
        ("{}%".format, lambda x: x / 100, "no unit, read as fractions: 9"),
        (str, lambda x: "", "read as the training median: 9"),
        (str, lambda x: 1000 * x, "Are they in the same unit?"),
    ],
)
def test_a_column_that_may_be_on_another_scale_is_pointed_out(load, trained, new, note):
    assert load(with_amounts(trained), test=with_amounts(new, 9)).notes[-1].endswith(note)


def test_a_list_in_a_cell_gives_its_numbers(load):
    vectors = RNG.normal(size=(SIZE, 3)).round(4)
    test = {"v": [" ".join(map(str, vectors[0])), ""], "label": ["cat", "cat"]}
    dataset = load({"v": [str(v.tolist()) for v in vectors], "label": NAMES[KIND]}, test=test)
    expected = (vectors - vectors.mean()) / vectors.std()
    np.testing.assert_allclose(dataset.train.inputs, expected, atol=1e-5)
    np.testing.assert_allclose(dataset.tests["test"].inputs, [expected[0], [0, 0, 0]], atol=1e-5)


def test_a_code_is_known_without_its_leading_zeros(load):
    test = {"area": ["02134", "2134", "2134.0"], "label": ["cat"] * 3}
    inputs = (
        load({"area": COLUMNS["area"][0], "label": NAMES[KIND]}, test=test).tests["test"].inputs
    )
    assert inputs[0] == inputs[1] == inputs[2] > 0


def test_ignored_columns_are_not_shown(load):
    dataset = load(
        BASE | {"mail": [f"{n}@example.org" for n in range(SIZE)]}, ignore_columns="mail"
    )
    assert list(dataset.fields(0)) == ["x", "label"]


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


@pytest.mark.parametrize("retyped", ["it’s a red one", "it's a\u00a0red one"])
def test_a_curly_quote_or_a_no_break_space_changes_no_input(load, retyped):
    texts = [f"it's a {['red', 'blue', 'green'][n % 3]} one" for n in range(SIZE)]
    plain, other = (load(BASE | {"note": t}, ngrams=True) for t in (texts, [retyped, *texts[1:]]))
    assert plain.slots.words
    np.testing.assert_array_equal(other.train.inputs, plain.train.inputs)


def test_stock_answers_keep_the_words_that_tell_them_apart(load):
    answers = np.array([f"please help with my {word}" for word in ("invoice", "parcel", "code")])
    texts = [*answers[KIND[:-3]], *["please help with my unicorn"] * 3]
    dataset = load({**BASE, "message": texts}, ngrams=True)
    tokens = tables.Preprocessing.from_json(dataset.files["preprocessing.json"]).columns[-1].tokens
    assert {"invoice", "parcel", "code"} <= set(tokens) and "unicorn" not in tokens


def test_words_and_runs_are_weighed_as_in_scikit_learn():
    from sklearn.feature_extraction.text import TfidfVectorizer

    texts = ["The cat, the CAT_1 sat", "the cat sat\tdown", "Café au lait", "café 杯", "", "new"]
    terms, idf, slots = words.fit(np.array(texts, np.dtypes.StringDType()), 100, ngrams=True)
    inputs = words.encoder(terms, idf, slots, 0, ngrams=True)(texts)
    found = Slots(0, slots, len(terms)).unpack(inputs).toarray()
    for analyzer, are_runs in [(words.words_and_pairs, False), (words.character_runs, True)]:
        part = np.flatnonzero(np.strings.startswith(terms, "#") == are_runs)
        theirs = TfidfVectorizer(analyzer=analyzer, sublinear_tf=True)
        theirs.set_params(vocabulary=[terms[i] for i in part]).idf_ = np.array(idf)[part]
        np.testing.assert_allclose(found[:, part], theirs.transform(texts).toarray(), atol=1e-4)
