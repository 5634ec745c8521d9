"""Data frames of pandas, Polars and pyarrow, read as tables."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxnoise import config
from jaxnoise.correct import correct, correct_frame
from jaxnoise.data import sources, tables
from jaxnoise.errors import UserError
from jaxnoise.files import InMemory
from jaxnoise.train import train
from jaxnoise.training import fingerprint
from tests.tables.audited import audited


def mixed(size=60):
    """Every usual type of column, each with a gap."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": rng.normal(size=size) * 10.0 ** rng.integers(-8, 12, size),
            "share": rng.random(size, np.float32),
            "count": pd.array(rng.integers(9, size=size), "Int64"),
            "paid": pd.array(rng.random(size) < 0.5, "boolean"),
            "plan": pd.Categorical(rng.choice(["free", "pro"], size)),
            "note": [f"a note on lot {n % 7}, with a comma" for n in range(size)],
            "seen": pd.date_range("2024-01-01", periods=size, freq="7h", tz="UTC"),
            "label": rng.choice(["cat", "dog"], size),
        }
    )
    for row, name in enumerate(frame):
        frame.loc[row, name] = None
    return frame


def cells(frame, *expected):
    table = tables.read(InMemory("<frame>", frame), expected)
    return {name: column.tolist() for name, column in table.columns.items()}


def load(frame, **options):
    source = config.resolve({"data.source": frame}).data.source
    return sources.load(source, table_options=tables.Options(**options))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_a_frame_is_the_same_data_as_its_csv_file(tmp_path, convert):
    mixed().to_csv(tmp_path / "t.csv", index=False)
    saved, given = load(tmp_path / "t.csv"), load(convert(mixed()))
    assert given.class_names == saved.class_names == ("cat", "dog")
    assert 7 not in given.train.ids and len(given.train) == 59
    for part in ("inputs", "labels", "ids"):
        np.testing.assert_array_equal(getattr(given.train, part), getattr(saved.train, part))


def test_cells_that_a_csv_file_would_spoil_stay_usable():
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta(["1 day", None]),
            "vector": [np.arange(2000) / 2, [1.5, None]],
            "size": [{"width": 3, "of": {"lid": 0.5}}, None],
            "anything": [datetime.date(2024, 1, 31), 7],
            "large": pd.array([2**62 + 1, None], "Int64"),
        }
    )
    found = cells(frame)
    long, short = found.pop("vector")
    assert json.loads(long) == list(np.arange(2000) / 2) and short == "[1.5, nan]"
    assert found == {
        "wait": ["86400", ""],
        "size.width": ["3", ""],
        "size.of.lid": ["0.5", ""],
        "anything": ["2024-01-31", "7"],
        "large": [str(2**62 + 1), ""],
    }


def test_any_column_names_do_and_an_empty_row_keeps_its_place():
    rows = [[1, 2, 3, 4, 5], [None] * 5]
    found = cells(pd.DataFrame(rows, columns=[0, "x", "x", "X", ("a", "b")]))
    assert found == {
        name: [cell, ""]
        for name, cell in zip(["0", "x.1", "x.2", "X", "a.b"], "12345", strict=True)
    }
    assert cells(pl.DataFrame({"a": [1], "A": [2]})) == cells(pl.DataFrame({"A": [2], "a": [1]}))


def test_an_index_names_the_rows_and_is_no_feature():
    plain = load(mixed())
    assert plain.train.names is None
    indexed = mixed().set_axis(pd.Index(range(200, 80, -2), name="ticket"))
    for dataset in load(indexed), load(indexed, id_column="ticket"):
        assert dataset.train.names[:2].tolist() == ["200", "198"]
        np.testing.assert_array_equal(dataset.train.inputs, plain.train.inputs)
    assert load(pd.concat([mixed(), mixed()])).train.names is None
    assert load(indexed.assign(id=range(5, 65))).train.names[0] == "5"


def test_the_fingerprint_covers_the_cells_and_labels():
    frames = [mixed() for _ in range(4)]
    frames[2].loc[20, "price"] += 1e3
    frames[3].loc[[20, 21], "label"] = frames[3].label[[20, 21]].map({"cat": "dog", "dog": "cat"})
    first, same, *others = (fingerprint.of_dataset(load(frame)) for frame in frames)
    assert first == same and first not in others


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.source": mixed()[:0]}, "<frame> is empty"),
        ({"data.source": mixed().assign(photo=b"\xff")}, "'photo' of <frame> holds objects"),
        ({"data.source": mixed().assign(thing=object())}, "of type object"),
        ({"data.source": mixed(), "data.test_source": mixed()[["label"]]}, "<test frame> has no"),
        ({"data.source": "<frame>"}, "no run keeps"),
        ({"data.source": mixed(), "task": "language"}, "Save the frame as Parquet"),
    ],
)
def test_a_frame_that_cannot_be_used_is_refused(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(settings, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_corrected_frame_differs_in_its_labels_alone(tmp_path):
    frame = mixed().astype({"label": "category"}).set_axis([f"r{row}" for row in range(60)])
    frame.to_csv(tmp_path / "t.csv", index_label="id")
    other = frame.label.map({"cat": "dog", "dog": "cat"})
    run = audited(tmp_path / "t.csv", {10: other.r10, 11: other.r11}, unsafe=[11])
    expected, before = frame.copy(), frame.copy()
    expected.loc["r10", "label"] = other.r10

    pd.testing.assert_frame_equal(correct_frame(run, frame), expected)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(correct_frame(run, frame[::-1]), expected[::-1])
    given, wanted = (pl.from_pandas(each.reset_index(names="id")) for each in (frame, expected))
    assert correct_frame(run, given).equals(wanted)
    decided = correct_frame(
        run, frame, issues=pd.concat([frame.label[10:11], other[11:12]]).to_frame()
    )
    assert decided.label[10:12].tolist() == [frame.label.r10, other.r11]
    with pytest.raises(UserError, match="correct_frame"):
        correct(run, tmp_path / "copy.csv", source=frame)
