import numpy as np
import pytest

from jaxnoise.data import pictures
from jaxnoise.data.sources import load
from jaxnoise.errors import UserError

X = np.arange(12.0).reshape(6, 2)
Y = np.array([0, 1, 2, 0, 1, 2])
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3), dtype=np.uint8)


def test_digits_are_scikit_learns_in_a_fixed_split():
    from sklearn.datasets import load_digits

    dataset, original = load("digits"), load_digits()
    train, test = dataset.train, dataset.tests["test"]
    assert (len(train), len(test)) == (1400, 397)
    assert sorted([*train.ids, *test.ids]) == list(range(1797))
    for split in (train, test):
        np.testing.assert_array_equal(split.labels, original.target[split.ids])
        expected = original.images[split.ids] * 255 / 16
        np.testing.assert_allclose(split.inputs[..., 0], expected, atol=0.5)


@pytest.mark.parametrize(
    ("y", "names"),
    [
        (Y, "012"),
        (Y.astype(np.uint8)[:, None], "012"),
        (Y.astype(float), "012"),
        (np.eye(3)[Y], "012"),
        (Y + 1, "123"),
        (np.array(["a", "b ", "c", " a", "b", "c"]), "abc"),
        (np.array([b"a", b"b", b"c"] * 2), "abc"),
        (np.array(["-1", "2", "10"] * 2), ("-1", "2", "10")),
    ],
)
def test_labels_in_any_usual_form(write_npz, y, names):
    dataset = load(write_npz(X=X, y=y, X_test=X[1:3], y_test=y[1:3]))
    assert dataset.class_names == tuple(names)
    assert dataset.train.labels.tolist() == Y.tolist()
    assert dataset.tests["test"].labels.tolist() == [1, 2]
    assert (dataset.train.labels.dtype, dataset.train.inputs.dtype) == (np.int32, np.float32)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (IMAGES.astype(int), IMAGES),
        (IMAGES.transpose(0, 3, 1, 2), IMAGES),
        (IMAGES[..., 0], IMAGES[..., :1]),
        (IMAGES / 256, (IMAGES / 256).astype(np.float32)),
        (IMAGES.astype(np.uint16) * 4, IMAGES * np.float32(4)),
    ],
)
def test_images_in_any_usual_form(write_npz, x, expected):
    dataset = load(write_npz(x_train=x, y_train=Y))
    np.testing.assert_array_equal(dataset.train.inputs, expected, strict=True)
    assert dataset.tests == {}


def test_rows_follow_the_ids_and_named_classes_may_be_empty(write_npz):
    ids = np.array([50, 40, 30, 20, 10, 2**40])
    dataset = load(write_npz("pets", x=X, y=Y * 2, ids=ids, class_names=list("abcde")))
    assert (dataset.name, dataset.num_classes) == ("pets", 5)
    assert dataset.train.ids.tolist() == sorted(ids)
    assert dataset.train.labels.tolist() == [2, 0, 4, 2, 0, 4]
    assert dataset.train.inputs[0].tolist() == X[4].tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": [0, 1, 2, 0, -1, 2]}, "Example 4 .* label -1, which is negative"),
        ({"y": [0, 1, 2, 99, 1, 2]}, "Example 3 .* label 99, which skips 3"),
        ({"y": [0, 3, 0, 0, 0, 0], "class_names": list("abc")}, "Example 1 .* label 3.* 0 to 2"),
        ({"x_test": X[:2], "y_test": [0, 3]}, r"Example 1 .*y_test.* label 3"),
        ({"y": [0, 1, 0.5, 0, 1, 2]}, "Example 2 .* label 0.5"),
        ({"y": [0, np.nan, 2, 0, 1, 2]}, "Example 1 .* label nan"),
        ({"y": ["a", "b", "", "a", "b", "a"]}, "Example 2 .* label ''"),
        ({"y": np.zeros(6, int)}, "at least two classes"),
        ({"y": Y[:5]}, "6 rows in x but 5 in y"),
        ({"y": np.ones((6, 3))}, "one label per example"),
        ({"y": Y.astype(object)}, "Python objects"),
        ({"x": np.where(X == 9, np.nan, X)}, "Example 4 .* NaN"),
        ({"x": X[:0], "y": Y[:0]}, "not be empty"),
        ({"x": X.astype(str)}, "must hold numbers"),
        ({"x_test": X}, "no array 'y_test'"),
        ({"x_test": X[:, :1], "y_test": Y}, r"shape \(2,\), but some are .* \(1,\)"),
        ({"x": IMAGES, "x_test": IMAGES / 255, "y_test": Y}, "same form"),
        ({"ids": Y}, "distinct"),
    ],
)
def test_bad_arrays_are_explained(write_npz, arrays, message):
    with pytest.raises(UserError, match=message):
        load(write_npz(**{"x": X, "y": Y, **arrays}))


@pytest.mark.parametrize("source", ["missing.npz", "./missing", "/no/such/folder", "a/b.CSV"])
def test_a_missing_file_is_named(source):
    with pytest.raises(UserError, match=f"no file or folder {source}"):
        load(source)


def test_a_cut_off_file_is_named(write_npz, tmp_path):
    write_npz(x=X, y=Y)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "data.npz").read_bytes()[:200])
    with pytest.raises(UserError, match=r"Cannot read .*cut\.npz"):
        load(str(tmp_path / "cut.npz"))


@pytest.mark.parametrize(
    ("train", "test"),
    [(Y + 1, [3, 3]), (np.array(list("abcabc")), ["c", "c"]), (np.array(list("abcabc")), [2, 2])],
)
def test_a_test_source_takes_the_training_classes(write_npz, train, test):
    dataset = load(write_npz(x=X, y=train), test_source=write_npz("test", x=X[:2], y=test))
    assert dataset.tests["test"].labels.tolist() == [2, 2]


def test_a_test_source_with_another_class_is_refused(write_npz):
    with pytest.raises(UserError, match=r"Example 1 of .*test.npz has label '7'"):
        load(write_npz(x=X, y=Y), test_source=write_npz("test", x=X[:2], y=[0, 7]))


def test_arrays_are_resized_in_memory_or_else_as_they_stream(monkeypatch):
    assert load("digits", image_size=16).tests["test"].inputs.shape == (397, 16, 16, 1)
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", 1000)
    assert load("digits", image_size=16).train.inputs[0].size == (8, 8)


def test_a_users_function(write_module):
    lab = write_module(
        "from jaxnoise.data.dataset import Dataset, Split\n"
        "def arrays(n=2): return {'x': np.eye(n), 'y': list(range(n))}\n"
        "def whole(last):\n"
        "    train = Split(np.eye(2), np.array([0, last]), np.array([9, 4]))\n"
        "    return Dataset('mine', train, {}, ('a', 'b'))\n"
        "def nothing(): pass\n"
    )
    assert load(f"{lab}.arrays(n=3)").num_classes == 3
    assert load(f"{lab}.arrays").name == "arrays"
    assert load(f"{lab}.whole(1)").train.labels.tolist() == [1, 0]
    with pytest.raises(UserError, match=r"Example 4 .* label 2"):
        load(f"{lab}.whole(2)")
    with pytest.raises(UserError, match="gave a NoneType"):
        load(f"{lab}.nothing()")
    with pytest.raises(UserError, match="Cannot import"):
        load("no_such_lab.data()")


def test_classes_that_look_alike_are_pointed_out(write_npz):
    *_, note = load(write_npz(x=X, y=np.array(["Cat", "cat", "dog"])[Y])).notes
    assert note.endswith(": 'Cat' and 'cat'")


def test_arrays_that_are_not_used_are_counted(write_npz):
    notes = load(write_npz(X_train=X, y_train=Y, x_val=X, y_val=Y)).notes
    assert notes[1].endswith("left out: 2 (x_val, y_val)")
