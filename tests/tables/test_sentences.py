"""Pretrained text features in a table."""

import json

import numpy as np

from jaxnoise.data import sources, tables


def test_a_text_model_replaces_the_words(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nit is a cat,a\nit is not a cat,b\n")
    dataset = sources.load(
        str(tmp_path / "a.csv"),
        table_options=tables.Options(text_model="lengths"),
        embedder=lambda name: lambda texts: np.array([[len(name), len(text)] for text in texts]),
    )
    assert dataset.train.inputs.tolist() == [[7, 11], [7, 15]]
    assert json.loads(dataset.files["preprocessing.json"])["text_model"] == "lengths"
