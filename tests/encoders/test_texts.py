"""Text encoders, against transformers."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxnoise import mesh
from jaxnoise.errors import UserError
from jaxnoise.models import encoders, hub
from jaxnoise.models.encoders import texts
from tests.encoder_fixtures import tiny_bert, write_json

TEXTS = ["The parcel came late.", "", "Très bien, 很好!", "word " * 600]


def by_transformers(folder, texts, max_tokens, pooling="mean"):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    model = transformers.AutoModel.from_pretrained(folder)
    vectors = []
    for text in texts:
        ids = tokenizer(text, truncation=True, max_length=max_tokens, return_tensors="pt").input_ids
        with torch.no_grad():
            tokens = model(ids).last_hidden_state[0]
        vectors.append({"mean": tokens.mean(0), "max": tokens.amax(0), "cls": tokens[0]}[pooling])
    return torch.nn.functional.normalize(torch.stack(vectors)).numpy()


@pytest.mark.parametrize(
    ("declared", "pooling"),
    [
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode": "max"}, "max"),
    ],
)
def test_a_tiny_model_follows_its_own_files(tmp_path, declared, pooling):
    write_json(tiny_bert(tmp_path) / "1_Pooling" / "config.json", declared)
    write_json(
        tmp_path / "sentence_bert_config.json", {"max_seq_length": 40, "do_lower_case": True}
    )
    prompts = {"prompts": {"query": "q: ", "passage": "p: "}, "default_prompt_name": "query"}
    write_json(tmp_path / "config_sentence_transformers.json", prompts)
    theirs = by_transformers(tmp_path, [f"q: {text.lower()}" for text in TEXTS], 40, pooling)
    with jax.set_mesh(mesh.create()):
        np.testing.assert_allclose(encoders.text_encoder(str(tmp_path))(TEXTS), theirs, atol=1e-5)


def test_a_run_of_format_1_ignores_those_files(tmp_path):
    write_json(tiny_bert(tmp_path) / "1_Pooling" / "config.json", {"pooling_mode": "cls"})
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": 40})
    ours = encoders.text_encoder(str(tmp_path), encoders.FORMAT_1_RECORD)(TEXTS)
    np.testing.assert_allclose(ours, by_transformers(tmp_path, TEXTS, 256), atol=1e-5)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "max_tokens"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128),
        ("intfloat/e5-small-v2", 512),
    ],
)
def test_real_models_match_transformers(name, max_tokens):
    theirs = by_transformers(hub.locate(name), TEXTS, max_tokens)
    np.testing.assert_allclose(encoders.text_encoder(name)(TEXTS), theirs, atol=1e-5)


def test_a_text_does_not_depend_on_its_neighbours(tmp_path):
    encoder = encoders.text_encoder(str(tiny_bert(tmp_path)))
    many = ["ab " * (n % 60) + "c" * (n // 60) for n in range(100)] + ["half \ud83d"]
    together = encoder(many)
    uncached = encoders.text_encoder(str(tmp_path), {**encoder.record, "uncached": 1})
    np.testing.assert_allclose(together, [uncached([text])[0] for text in many], atol=1e-5)


def test_packing_places_each_text_once_and_wastes_little():
    lengths = np.random.default_rng(0).lognormal(3.5, 0.8, 1000).astype(int).clip(1, 256).tolist()
    packed = texts._pack(lengths)
    placed = []
    for length, rows in packed.items():
        for row in rows:
            used = np.concatenate([np.arange(length)[span] for _, span in row])
            assert used.tolist() == list(range(sum(lengths[text] for text, _ in row)))
            placed += [text for text, _ in row]
    assert sorted(placed) == list(range(1000))
    assert sum(length * len(rows) for length, rows in packed.items()) < 1.03 * sum(lengths)


def test_the_original_names_of_tensors_are_read(tmp_path):
    expected = encoders.text_encoder(str(tiny_bert(tmp_path)))(["a"])
    renamed = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in hub.read_weights(tmp_path).items()
    }
    safetensors.numpy.save_file(renamed, tmp_path / "model.safetensors")
    np.testing.assert_array_equal(encoders.text_encoder(str(tmp_path))(["a"]), expected)


def test_a_record_refuses_another_tokenizer(tmp_path):
    record = encoders.text_encoder(str(tiny_bert(tmp_path))).record
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"a": 4, "b": 3}
    write_json(tmp_path / "tokenizer.json", tokenizer)
    with pytest.raises(UserError, match="no longer the model"):
        encoders.text_encoder(str(tmp_path), record)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", {}, r"has no config\.json"),
        ("config.json", [], "damaged"),
        ("config.json", {"model_type": "mpnet", "hidden_act": "gelu"}, "not a plain bert"),
        ("tokenizer.json", {}, r"Cannot read .*tokenizer\.json"),
        ("modules.json", [], "with its subfolders"),
        ("1_Pooling/config.json", {"pooling_mode_lasttoken": True}, "not supported"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "not supported"),
    ],
)
def test_other_models_are_refused(tmp_path, file, content, message):
    write_json(tiny_bert(tmp_path) / file, content)
    with pytest.raises(UserError, match=message):
        encoders.text_encoder(str(tmp_path))
