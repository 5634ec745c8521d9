"""Pretrained text features, against transformers."""

import json

import jax
import numpy as np
import pytest

from jaxnoise import mesh
from jaxnoise.data import sources, tables
from jaxnoise.errors import UserError
from jaxnoise.models import sentences

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.hub
def test_embeddings_match_transformers():
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    texts = ["The parcel came late.", "", "Très bien, 很好!", "word " * 400]
    with jax.set_mesh(mesh.create()):
        ours = sentences.embedder(MINILM)(texts)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        hidden = transformers.AutoModel.from_pretrained(MINILM)(**batch).last_hidden_state
    summed = (hidden * batch["attention_mask"][..., None]).sum(dim=1)
    np.testing.assert_allclose(ours, torch.nn.functional.normalize(summed).numpy(), atol=1e-5)


def test_a_text_model_replaces_the_words(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nit is a cat,a\nit is not a cat,b\n")
    dataset = sources.load(
        str(tmp_path / "a.csv"),
        table_options=tables.Options(text_model="lengths"),
        embedder=lambda name: lambda texts: np.array([[len(name), len(text)] for text in texts]),
    )
    assert dataset.train.inputs.tolist() == [[7, 11], [7, 15]]
    assert json.loads(dataset.files["preprocessing.json"])["text_model"] == "lengths"


def test_other_architectures_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"needs config\.json"):
        sentences.embedder(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "mpnet"}')
    with pytest.raises(UserError, match="not a plain BERT"):
        sentences.embedder(str(tmp_path))


def test_the_original_names_of_norms_are_read(tmp_path):
    from safetensors.numpy import save_file

    config = {"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12}
    config |= {"num_hidden_layers": 0, "num_attention_heads": 1}
    config |= {"hidden_size": 2, "max_position_embeddings": 16}
    (tmp_path / "config.json").write_text(json.dumps(config))
    words = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": words}))
    weights = {
        "word_embeddings.weight": [[1, -1]],
        "position_embeddings.weight": np.zeros((16, 2)),
        "token_type_embeddings.weight": [[0, 0]],
        "LayerNorm.gamma": [2, 1],
        "LayerNorm.beta": [1, 5],
    }
    named = {f"bert.embeddings.{key}": np.float32(value) for key, value in weights.items()}
    save_file(named, tmp_path / "model.safetensors")
    np.testing.assert_allclose(sentences.embedder(str(tmp_path))(["a"]), [[0.6, 0.8]], atol=1e-6)
