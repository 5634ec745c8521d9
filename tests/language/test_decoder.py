import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxnoise.errors import UserError
from jaxnoise.models import language
from jaxnoise.models.language import packing
from jaxnoise.models.language.decoder import Projection
from tests.language_fixtures import tiny_model

PROMPTS = [np.array(tokens) for tokens in ([5, 6, 7, 8, 9, 10, 11], [5, 6, 1], [5, 6, 2, 3, 4])]


@nnx.jit
def logits(model, tokens):
    return model(tokens) @ model.head.T


def alone(model, sequence):
    return logits(model, np.pad(sequence, (0, 16 - len(sequence)))[None])[0, : len(sequence)]


def test_packed_sequences_give_what_they_give_alone(tiny):
    model = language.load(tiny)
    packed = packing.pack([[*PROMPTS, np.zeros(0, int)]], 2, length=11, width=7)
    together = np.asarray(logits(model, packed))[0]
    for in_row, prompt in zip(packed.unpack_indices[0], PROMPTS, strict=False):
        np.testing.assert_allclose(together[in_row[: len(prompt)]], alone(model, prompt), atol=1e-5)


def test_cached_generation_is_greedy_and_stops(tiny):
    model = language.load(tiny)
    expected = []
    for sequence in PROMPTS:
        for _ in range(6):
            sequence = np.append(sequence, np.argmax(np.asarray(alone(model, sequence))[-1]))
        expected.append(sequence[-6:].tolist())
    stop = expected[1][3]
    results = language.generate(model, PROMPTS, (stop,), max_new_tokens=6, cached_tokens=26)
    cut = [tokens[: tokens.index(stop)] if stop in tokens else tokens for tokens in expected]
    assert [result.tokens.tolist() for result in results] == cut
    assert 6 in map(len, cut)
    last = alone(model, PROMPTS[2])[-1]
    np.testing.assert_allclose(model.head @ results[2].features, last, atol=1e-4)


def test_bfloat16_halves_the_frozen_weights_and_keeps_the_logits(tiny):
    model = language.load(tiny, lora_rank=2, dtype=jnp.bfloat16)
    _, adapters, frozen = nnx.split(model, language.Adapter, ...)
    assert {x.dtype.name for x in jax.tree.leaves(adapters)} == {"float32"}
    assert {x.dtype.name for x in jax.tree.leaves(frozen)} == {"bfloat16"}
    exact = alone(language.load(tiny), PROMPTS[0])
    np.testing.assert_allclose(np.float32(alone(model, PROMPTS[0])), exact, atol=0.15)


def test_the_adapters_gradient_is_that_of_the_merged_weight():
    weight, lora_a, lora_b, x = (
        np.random.default_rng(0).normal(size=shape).astype(np.float32)
        for shape in [(5, 4), (2, 4), (2, 5), (3, 6, 4)]
    )

    def adapted(x, lora_a, lora_b):
        projection = Projection(weight, None)
        projection.add_lora(lora_a, lora_b, 0.5)
        return jnp.sin(projection(x)).sum()

    def merged(x, lora_a, lora_b):
        return jnp.sin(x @ (weight + 0.5 * lora_b.T @ lora_a).T).sum()

    ours, theirs = (jax.jit(jax.grad(f, (0, 1, 2)))(x, lora_a, lora_b) for f in (adapted, merged))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)


@pytest.mark.slow
def test_remat_gives_the_same_gradient_in_less_memory(tmp_path):
    folder, tokens = tiny_model(tmp_path, num_hidden_layers=12), np.arange(256).reshape(8, 32)
    results = []
    for remat_above in (0, 2**30):
        graph, state = nnx.split(language.load(folder, remat_above=remat_above))
        gradient = jax.jit(
            jax.grad(lambda s, graph=graph: jnp.sin(nnx.merge(graph, s)(tokens)).mean())
        )
        compiled = gradient.lower(state).compile()
        results.append((compiled(state), compiled.memory_analysis().temp_size_in_bytes))
    (lean, less), (usual, more) = results
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), lean, usual)
    assert less < more / 2


def test_batches_are_balanced_into_few_shapes():
    rng = np.random.default_rng(0)
    lengths = rng.integers(20, 200, 8000)
    batches = np.arange(8000).reshape(-1, 16)
    balanced = packing.balance_rows(batches, lengths, 4)
    assert (np.sort(balanced.reshape(-1, 16)) == batches).all()
    needed = packing.smallest_shapes(lengths[balanced], 10)
    shapes = packing.bucket_shapes(needed)
    assert (shapes >= needed).all() and len(np.unique(shapes, axis=0)) <= 4
    assert 4 * shapes[:, 0].sum() < 1.15 * lengths.sum()  # Padding to the longest takes 1.7.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, "model_type = gemma"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_type = yarn"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"num_hidden_layers": 3}, "lacks 'model.layers.2"),
        ({"tie_word_embeddings": False}, "lacks 'lm_head"),
    ],
)
def test_a_model_that_would_be_computed_wrongly_is_refused(tmp_path, changes, message):
    file = tiny_model(tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(UserError, match=message):
        language.load(tmp_path)
