"""What the models ask of a GPU, read from their lowered code. tests/gpu runs them on one."""

import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax._src.cudnn import fused_attention_stablehlo

from jaxnoise import models
from jaxnoise.models import language
from tests.language_fixtures import tiny_model

TOKENS = np.zeros((2, 8), np.int32)


def for_cuda(model, inputs):
    graph, state = nnx.split(model)
    gradient = jax.grad(lambda state: nnx.merge(graph, state, copy=True)(inputs).sum())
    return jax.jit(gradient).trace(state).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("kind", ["images", "language"])
def test_products_have_the_precision_that_jax_is_set_to(kind, tmp_path):
    if kind == "images":
        model, inputs = models.cnn4((8, 8, 1), 3, rngs=nnx.Rngs(0)), np.zeros((2, 8, 8, 1))
    else:
        model, inputs = language.load(tiny_model(tmp_path), lora_rank=2), TOKENS
    assert "HIGHEST" not in for_cuda(model, inputs)  # Which would forbid TF32.
    with jax.default_matmul_precision("highest"):
        code = for_cuda(model, inputs)
    products = re.findall(r"stablehlo\.(?:convolution|dot_general).*", code)
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("kind", "capability", "dtype", "head_dim", "fused"),
    [
        ("NVIDIA H100 80GB HBM3", "9.0", jnp.bfloat16, 8, True),
        ("NVIDIA H100 80GB HBM3", "9.0", jnp.float32, 8, False),
        ("NVIDIA H100 80GB HBM3", "9.0", jnp.bfloat16, 12, False),
        ("NVIDIA GeForce RTX 2080", "7.5", jnp.bfloat16, 8, False),
        ("AMD Instinct MI300X", "gfx942", jnp.bfloat16, 8, False),
    ],
)
def test_attention_is_cudnns_where_that_applies(
    kind, capability, dtype, head_dim, fused, tmp_path, monkeypatch
):
    model = language.load(tiny_model(tmp_path, head_dim=head_dim), lora_rank=2, dtype=dtype)
    device = types.SimpleNamespace(device_kind=kind, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91900)
    assert ("__cudnn$fmha" in for_cuda(model, TOKENS)) == fused
