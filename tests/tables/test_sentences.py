"""Text in a table: pretrained embeddings, and n-grams."""

import json
import types

import numpy as np
import pytest

from jaxnoise.data import sources, tables
from jaxnoise.data.tables import features


class Lengths(types.SimpleNamespace):
    source, width, record = "lengths", 1, {"checksum": "1"}

    def __call__(self, texts):
        return np.array([[len(text)] for text in texts])


def load(tmp_path, **options):
    (tmp_path / "a.csv").write_text("text,label\nit is a cat,a\nit is not a cat,b\n")
    return sources.load(
        str(tmp_path / "a.csv"),
        table_options=tables.Options(**options),
        embedder=lambda name, record: Lengths(),
    )


def test_a_text_model_replaces_the_words(tmp_path):
    dataset = load(tmp_path, text_model="lengths")
    assert dataset.train.inputs.tolist() == [[11], [15]]
    saved = json.loads(dataset.files["preprocessing.json"])
    assert (saved["text_model"], saved["text_encoder"]) == ("lengths", {"checksum": "1"})


def test_ngrams_stand_beside_it_with_unit_length_for_each_kind(tmp_path):
    dataset = load(tmp_path, text_model="auto", ngrams=True)
    (column,) = json.loads(dataset.files["preprocessing.json"])["columns"]
    assert {"cat", "it is", "#cat", "# cat"} <= set(column["tokens"])
    assert dataset.embedded == 1 and dataset.train.inputs[:, 0].tolist() == [11, 15]
    weights = dataset.slots.unpack(dataset.train.inputs).toarray()
    runs = np.char.startswith(column["tokens"], "#")
    for kind in (runs, ~runs):
        np.testing.assert_allclose(np.linalg.norm(weights[:, kind], axis=1), 1, atol=1e-3)


@pytest.mark.parametrize(("name", "embedded"), [("auto", 0), ("lengths", 1)])
def test_very_many_texts_get_an_encoder_only_by_name(name, embedded, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "MAX_ENCODED_TEXTS", 1)
    dataset = load(tmp_path, text_model=name, ngrams=True)
    assert (dataset.embedded, dataset.slots.tokens) == (embedded, 4)
    assert any("go without an encoder" in note for note in dataset.notes) == (not embedded)
