"""The decoder, its tokens, its text and its export, beside `transformers`."""

import jax
import numpy as np
import pytest
from flax import nnx

from jaxnoise.models import hub, language
from jaxnoise.tasks.language.batches import Sequences
from jaxnoise.tasks.language.sources import Example
from tests.language_fixtures import tiny_model

pytestmark = pytest.mark.slow

TEXTS = ["What is the capital of France?", "Write a poem about cats.", "Is ∀x P(x) true?"]
ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,  # Short, so that all three bands matter here.
}
VARIANTS = {
    "qwen2": {"model_type": "qwen2", "rope_theta": 1e6, "rms_norm_eps": 1e-3},
    "qwen3": {"model_type": "qwen3", "head_dim": 16, "rope_theta": 1e6},
    "llama3": {"rope_theta": 500.0, "rope_scaling": ROPE, "head_dim": 16},
    "untied": {"rope_parameters": ROPE | {"rope_theta": 50.0}, "tie_word_embeddings": False},
}


def compare(model, folder, tolerance, loader=("transformers", "AutoModelForCausalLM")):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    library, name = loader
    theirs = getattr(pytest.importorskip(library), name).from_pretrained(folder, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    chat = language.Chat(folder)
    prompts = chat.prompts(TEXTS)
    logits = nnx.jit(lambda model: model(prompts[0][None]) @ model.head.T)(model)
    expected = theirs(torch.tensor(prompts[0][None])).logits.detach()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=tolerance)
    results = language.generate(model, prompts, chat.stops, max_new_tokens=12)
    for text, prompt, result in zip(TEXTS, prompts, results, strict=True):
        messages = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        assert inputs["input_ids"][0].tolist() == prompt.tolist()
        new = theirs.generate(**inputs, max_new_tokens=12, do_sample=False)[0, len(prompt) :]
        assert result.tokens.tolist() == [t for t in new.tolist() if t not in chat.stops]
        assert chat.decode(result.tokens) == tokenizer.decode(new, skip_special_tokens=True)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_random_model_matches(tmp_path, variant):
    folder = tiny_model(tmp_path, **VARIANTS[variant])
    compare(language.load(folder), folder, 1e-4)


@pytest.mark.parametrize("variant", ["qwen2", "qwen3"])
def test_exported_adapters_match_merged_and_alone(tmp_path, variant, monkeypatch):
    folder, rng = tiny_model(tmp_path / "base", **VARIANTS[variant]), np.random.default_rng(0)
    model = language.load(folder, lora_rank=4, lora_alpha=6)
    adapters = nnx.state(model, language.Adapter)
    nnx.update(
        model, jax.tree.map(lambda x: x + np.float32(rng.normal(0, 0.05, x.shape)), adapters)
    )
    for name, content in language.export(model, folder).items():
        (tmp_path / name).write_bytes(content)
    compare(model, tmp_path, 1e-4)

    monkeypatch.chdir(tmp_path)
    alone = tmp_path / "adapter"
    alone.mkdir()
    for name, content in language.export_adapter(model, "base").items():
        (alone / name).write_bytes(content)
    monkeypatch.chdir(alone)  # The base model is found from anywhere.
    compare(model, alone, 1e-4, ("peft", "AutoPeftModelForCausalLM"))


@pytest.mark.hub
def test_a_conversation_is_one_sequence_with_smollm2s_own_tokens():
    folder = hub.locate("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    roles = ["system", "user", "assistant", "user", "assistant"]
    messages = list(map(language.Message, roles, ["Be brief.", "2 + 2?", "4", "Sure?", "Yes."]))
    example = Example("0", "Sure?", "Yes.", tuple(messages[:3]), earlier_responses=(2,))
    sequences = Sequences.encode(language.Chat(folder), [example], max_length=100)
    (tokens,), (spans,) = sequences.tokens, sequences.spans
    theirs = tokenizer.apply_chat_template([message._asdict() for message in messages])
    assert tokens.tolist() == theirs["input_ids"][:-1]  # A line break follows the end token.
    assert [tokenizer.decode(tokens[a:b]) for a, b in spans] == ["4<|im_end|>", "Yes.<|im_end|>"]


@pytest.mark.hub
def test_smollm2_matches():
    folder = hub.locate("HuggingFaceTB/SmolLM2-135M-Instruct")
    compare(language.load(folder), folder, 1e-3)
