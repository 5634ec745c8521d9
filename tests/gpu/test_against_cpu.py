"""The same computation on the GPU and on the CPU. Run with `pytest --gpu tests/gpu`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxnoise import losses, models, noise
from jaxnoise.data.augment import AUGMENTATIONS
from jaxnoise.models import encoders, language
from jaxnoise.models.language import decoder
from tests.encoder_fixtures import tiny_bert, tiny_vision
from tests.language_fixtures import tiny_model
from tests.losses.catalog import draw, evaluate, every_loss

pytestmark = pytest.mark.gpu

# Bounds on the relative error. TF32 keeps 11 bits of each factor, and bfloat16 keeps 8.
FLOAT32, TF32, BFLOAT16 = 1e-4, 1e-2, 5e-2


def on(platform, compute):
    with jax.default_device(jax.devices(platform)[0]):
        return jax.device_get(compute())


def error(found, expected):
    """‖found − expected‖ / ‖expected‖, over all the arrays of a tree."""
    found, expected = (
        np.concatenate([np.ravel(x).astype(np.float64) for x in jax.tree.leaves(tree)])
        for tree in (found, expected)
    )
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_every_loss_and_its_gradient():
    logits, labels = draw((64, 10), scale=4)
    logits[:8, 9], labels[:8] = -np.inf, 0  # A masked class.

    def compute():
        return evaluate(every_loss(10), logits, labels, where=np.arange(64) < 60)

    found, expected = on("gpu", compute), on("cpu", compute)
    for name in expected:
        for part in (0, 1):
            assert error(found[name][part], expected[name][part]) < FLOAT32, name


@pytest.mark.parametrize(("dtype", "bound"), [(jnp.float32, TF32), (jnp.bfloat16, BFLOAT16)])
def test_linear_head(dtype, bound):
    (hidden, _), (head, _) = draw((600, 32), scale=1), draw((1000, 32), seed=1, scale=0.3)
    labels, kept = draw((600, 1000))[1], np.arange(600) % 3 > 0
    loss = 5 * losses.nce() + losses.vce(a=0.001)

    def chunked(hidden, head):
        return losses.linear_head(
            loss, hidden.astype(dtype), head.astype(dtype), labels, where=kept
        )

    def dense(hidden, head):
        return loss(hidden @ head.T, labels, where=kept).sum()

    found = on("gpu", lambda: jax.jit(jax.value_and_grad(chunked, (0, 1)))(hidden, head))
    expected = on("cpu", lambda: jax.jit(jax.value_and_grad(dense, (0, 1)))(hidden, head))
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert error(*pair) < bound


def test_noise_and_augmentation_draw_the_same():
    labels = np.arange(1000) % 10
    images = np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype=np.uint8)

    @jax.jit
    def compute():
        key = jax.random.key(0)
        noisy = noise.corrupt(key, labels, noise.symmetric(10, 0.4))
        return noisy, AUGMENTATIONS["crop_flip"](jax.random.split(key, 16), images)

    np.testing.assert_equal(on("gpu", compute), on("cpu", compute))


@pytest.mark.parametrize("name", ["mlp", "cnn8", "resnet18", "googlenet"])
def test_a_networks_logits(name):
    images, _ = draw((4, 16, 16, 3), scale=1)
    with jax.default_device(jax.devices("cpu")[0]):
        model = getattr(models, name)((16, 16, 3), 10, rngs=nnx.Rngs(0))
    model.eval()
    graph, state = nnx.split(model)
    state = jax.device_get(state)

    def compute():
        return jax.jit(lambda state, x: nnx.merge(graph, state)(x))(state, images)

    assert error(on("gpu", compute), on("cpu", compute)) < TF32


def test_a_cnns_gradient_at_full_precision():
    images, labels = draw((16, 12, 12, 3), scale=1)[0], np.arange(16) % 10

    def compute():
        model = models.cnn4((12, 12, 3), 10, rngs=nnx.Rngs(0))
        return nnx.jit(nnx.grad(lambda model: losses.vce(4)(model(images), labels).sum()))(model)

    with jax.default_matmul_precision("highest"):
        assert error(on("gpu", compute), on("cpu", compute)) < FLOAT32


@pytest.mark.parametrize("length", [1, 37])
def test_cudnns_attention_and_its_gradients(length):
    inputs = [draw((3, length, heads, 64), seed, 1)[0] for seed, heads in enumerate((9, 3, 3))]

    def gradient(dtype):
        def total(inputs):
            attended = decoder._causal_attention(*(x.astype(dtype) for x in inputs))
            return jnp.sin(attended.astype(jnp.float32)).sum()

        return jax.jit(jax.grad(total))

    assert (
        "__cudnn$fmha" in gradient(jnp.bfloat16).lower(inputs).as_text()
    ) == decoder._is_ampere()
    found = on("gpu", lambda: gradient(jnp.bfloat16)(inputs))
    assert error(found, on("cpu", lambda: gradient(jnp.float32)(inputs))) < BFLOAT16


@pytest.mark.parametrize(("dtype", "bound"), [(jnp.float32, TF32), (jnp.bfloat16, BFLOAT16)])
def test_the_decoders_hidden_states(dtype, bound, tmp_path):
    folder, tokens = tiny_model(tmp_path), draw((2, 19, 256))[1]

    def hidden(dtype):
        return nnx.jit(lambda model: model(tokens))(language.load(folder, dtype=dtype))

    assert error(on("gpu", lambda: hidden(dtype)), on("cpu", lambda: hidden(jnp.float32))) < bound


@pytest.mark.parametrize("kind", ["texts", "images"])
def test_an_encoders_vectors(kind, tmp_path, monkeypatch):
    if kind == "texts":
        load, folder = encoders.text_encoder, tiny_bert(tmp_path / "model")
        inputs = ["The parcel came late", "", "word " * 20]
    else:
        load, folder = encoders.image_encoder, tiny_vision(tmp_path / "model")
        inputs = np.random.default_rng(0).integers(256, size=(3, 20, 24, 3), dtype=np.uint8)
    vectors = {}
    for platform in ("gpu", "cpu"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / platform))  # A cache each.
        vectors[platform] = on(platform, lambda: load(str(folder))(inputs))
    assert error(vectors["gpu"], vectors["cpu"]) < TF32
