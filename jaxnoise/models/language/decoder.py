"""The decoder: pre-norm blocks of grouped-query attention and a gated SiLU network, with LoRA.

The layers' parameters are stacked along a leading axis, so that one compiled block serves all.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import PartitionSpec
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxnoise import mesh
from jaxnoise.mesh import Tree
from jaxnoise.models.language.packing import Indices, Packed

# Maps queries, keys and values `[rows, length, heads, head_dim]`, a cache and the layer's index to
# the attended values and the new cache.
Attention = Callable[[Array, Array, Array, Tree, Array], tuple[Array, Tree]]

ATTENTION_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj")
MLP_PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
PROJECTIONS = ATTENTION_PROJECTIONS + MLP_PROJECTIONS
NORMS = ("input_layernorm", "post_attention_layernorm")
HEAD_NORMS = ("q_norm", "k_norm")  # Qwen3 also normalizes each head's query and key.

_SAVED_ACTIVATION = "saved_activation"  # Marks what the backward pass need not recompute.


@dataclasses.dataclass(frozen=True)
class Architecture:
    """What the weights' shapes do not tell. RoPE's frequencies are in radians per position."""

    num_layers: int
    head_dim: int
    norm_epsilon: float
    tied_embeddings: bool
    rope_frequencies: tuple[float, ...]
    norms: tuple[str, ...]


class Adapter(nnx.Param):
    """A LoRA factor. As a filter, it selects what LoRA trains."""


class Projection(nnx.Module):
    """A linear map, optionally with LoRA: `x Wᵀ + b + scale · x Aᵀ B`.

    Reference: Hu et al., LoRA: Low-Rank Adaptation of Large Language Models, 2021.
    """

    def __init__(self, weight: Float[Array, "layers out in"], bias: Array | None) -> None:
        self.weight = nnx.Param(weight)
        self.bias = None if bias is None else nnx.Param(bias)
        self.lora_scale = 0.0

    def add_lora(
        self,
        lora_a: Float[Array, "layers rank in"],
        lora_b: Float[Array, "layers rank out"],
        scale: float,
    ) -> None:
        """Adds the factors A and B. Checkpoints know them as `down` and `up`."""
        self.down = Adapter(lora_a)
        self.up = Adapter(lora_b)
        self.lora_scale = scale

    def __call__(self, x: Float[Array, "... in"]) -> Float[Array, "... out"]:
        y = _linear(x, self.weight[...])
        if self.lora_scale:
            low_rank = checkpoint_name(_linear(x, self.down[...]), _SAVED_ACTIVATION)
            scaled_lora_b = (self.lora_scale * self.up[...]).astype(x.dtype)
            y += _apply_lora_b(low_rank, scaled_lora_b)
        if self.bias is not None:
            y += self.bias[...].astype(x.dtype)
        return checkpoint_name(y, _SAVED_ACTIVATION)


def _linear(x: Array, weight: Array) -> Array:
    return jnp.einsum("...i,oi->...o", x, weight.astype(x.dtype))


@jax.custom_vjp
def _apply_lora_b(low_rank: Array, lora_b: Array) -> Array:
    """`low_rank @ lora_b`. Autodiff would transpose the large gradient, which is slow on a CPU."""
    return low_rank @ lora_b


def _lora_b_forward(low_rank: Array, lora_b: Array) -> tuple[Array, tuple[Array, Array]]:
    return _apply_lora_b(low_rank, lora_b), (low_rank, lora_b)


def _lora_b_backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    low_rank, lora_b = inputs
    return _linear(gradient, lora_b), jnp.einsum("...r,...o->ro", low_rank, gradient)


_apply_lora_b.defvjp(_lora_b_forward, _lora_b_backward)


class Block(nnx.Module):
    """One layer. Its parts have the names that they have in safetensors files."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, Array], dtype: DTypeLike):
        self.architecture = architecture
        self.dtype = dtype
        self.norms = nnx.Dict(
            {name: nnx.Param(weights[f"{name}.weight"]) for name in architecture.norms}
        )
        self.projections = nnx.Dict(
            {
                name: Projection(weights[f"{name}.weight"], weights.get(f"{name}.bias"))
                for name in PROJECTIONS
            }
        )

    def __call__(
        self, x: Array, rope: tuple[Array, Array], attention: Attention, cache: Tree, layer: Array
    ) -> tuple[Array, Tree]:
        project = self.projections

        normed = self._norm(x, "input_layernorm")
        by_head = (*x.shape[:-1], -1, self.architecture.head_dim)
        q = project["q_proj"](normed).reshape(by_head)
        k = project["k_proj"](normed).reshape(by_head)
        v = project["v_proj"](normed).reshape(by_head)
        if "q_norm" in self.architecture.norms:
            q, k = self._norm(q, "q_norm"), self._norm(k, "k_norm")
        attended, cache = attention(_apply_rope(q, *rope), _apply_rope(k, *rope), v, cache, layer)
        x += project["o_proj"](attended.reshape(*x.shape[:-1], -1))

        normed = self._norm(x, "post_attention_layernorm")
        gated = jax.nn.silu(project["gate_proj"](normed)) * project["up_proj"](normed)
        return x + project["down_proj"](gated), cache

    def _norm(self, x: Array, name: str) -> Array:
        scale, epsilon = self.norms[name][...], self.architecture.norm_epsilon
        return _rms_norm(x.astype(jnp.float32), scale, epsilon).astype(self.dtype)


class Decoder(nnx.Module):
    """A Llama, Qwen2 or Qwen3 language model; `load` makes one.

    Calling it gives hidden states, not logits: pass them and `head` to `losses.linear_head`.
    `dtype` is the type of the matrix products; the residual stream is float32. A backward pass
    recomputes each layer if keeping all their activations would take over `remat_above` bytes on
    a device.
    """

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, Array],
        dtype: DTypeLike,
        remat_above: float,
    ) -> None:
        self.architecture = architecture
        self.dtype = dtype
        self.remat_above = remat_above
        self.embed_tokens = nnx.Param(weights["embed_tokens.weight"])
        self.layers = Block(architecture, weights, dtype)
        self.norm = nnx.Param(weights["norm.weight"])
        tied = architecture.tied_embeddings
        self.lm_head = None if tied else nnx.Param(weights["lm_head.weight"])

    @property
    def head(self) -> Float[Array, "vocabulary features"]:
        """The output matrix."""
        matrix = self.embed_tokens if self.lm_head is None else self.lm_head
        return matrix[...].astype(self.dtype)

    def __call__(self, tokens: Int[Indices, "rows length"] | Packed) -> Array:
        """Returns `[rows, length, features]`, for sequences padded on the right or packed."""
        if not isinstance(tokens, Packed):
            positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
            tokens = Packed(tokens, unpack_indices=positions[:, None], repack_indices=positions)
        hidden, _ = self.prefill(tokens)
        return hidden

    def prefill(
        self, packed: Packed, cache: Tree = None, store: Callable[..., Tree] | None = None
    ) -> tuple[Array, Tree]:
        """Runs whole sequences. Each layer calls `store(cache, layer, keys, values)`, if given."""
        rows, _, width = packed.unpack_indices.shape

        def unpack(x: Array) -> Array:
            return gather_rows(x, packed.unpack_indices).reshape(-1, width, *x.shape[2:])

        def repack(x: Array) -> Array:
            return gather_rows(x.reshape(rows, -1, *x.shape[2:]), packed.repack_indices)

        def attention(q: Array, k: Array, v: Array, cache: Tree, layer: Array) -> Tree:
            q, k, v = unpack(q), unpack(k), unpack(v)
            attended = repack(_causal_attention(q, k, v))
            if store:
                cache = store(cache, layer, k, v)
            return checkpoint_name(attended, _SAVED_ACTIVATION), cache

        positions = packed.repack_indices % width
        remat = self._activation_bytes(packed) > self.remat_above
        return self.forward(packed.tokens, positions, attention, cache, remat)

    def forward(
        self,
        tokens: Indices,
        positions: Indices,
        attention: Attention,
        cache: Tree,
        remat: bool = False,
    ) -> tuple[Array, Tree]:
        """Returns the hidden states of tokens at these positions, and the updated cache."""
        frequencies = jnp.array(self.architecture.rope_frequencies, jnp.float32)
        angles = positions[..., None, None] * frequencies
        rope = jnp.cos(angles), jnp.sin(angles)
        graph, stacked_weights = nnx.split(self.layers)

        def apply_layer(carry: Tree, layer: Tree) -> tuple[Tree, None]:
            x, cache = carry
            weights, index = layer
            block = nnx.merge(graph, weights)
            return block(_shard_by_row(x), rope, attention, cache, index), None

        # Even without remat, elementwise results are cheaper to compute again than to store.
        policy = None if remat else jax.checkpoint_policies.save_only_these_names(_SAVED_ACTIVATION)
        body = jax.checkpoint(apply_layer, prevent_cse=False, policy=policy)

        x = self.embed_tokens[...][tokens].astype(jnp.float32)
        indices = jnp.arange(self.architecture.num_layers)
        (x, cache), _ = jax.lax.scan(body, (x, cache), (stacked_weights, indices))
        x = _rms_norm(x, self.norm[...], self.architecture.norm_epsilon)
        return x.astype(self.dtype), cache

    def _activation_bytes(self, packed: Packed) -> float:
        """Roughly what a backward pass keeps on each device without remat."""
        layers, mlp_features, features = self.layers.projections["up_proj"].weight.shape
        values_per_token = layers * (5 * features + 2 * mlp_features)
        total = packed.tokens.size * values_per_token * jnp.dtype(self.dtype).itemsize
        return total / max(mesh.size(), 1)


def gather_rows(x: Array, indices: Indices) -> Array:
    """Returns `x[row, indices[row]]` for each row."""
    return jax.vmap(lambda row, index: row.at[index].get(mode="promise_in_bounds"))(x, indices)


def _causal_attention(q: Array, k: Array, v: Array) -> Array:
    """Uses cuDNN's fused kernel where it applies, which never stores the attention weights."""
    head_dim = q.shape[-1]
    fused = q.dtype == jnp.bfloat16 and head_dim % 8 == 0 and head_dim <= 128 and _is_ampere()
    implementation: Literal["cudnn", "xla"] = "cudnn" if fused else "xla"
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation=implementation)


def _is_ampere() -> bool:
    """Whether the devices are NVIDIA GPUs of the Ampere generation or a later one."""
    device = jax.local_devices()[0]
    return device.device_kind.startswith("NVIDIA") and float(device.compute_capability) >= 8


def _rms_norm(x: Array, scale: Array, epsilon: float) -> Array:
    """Returns `scale · x / √(mean(x²) + epsilon)`."""
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon) * scale


def _apply_rope(x: Float[Array, "... heads head_dim"], cos: Array, sin: Array) -> Array:
    """Rotates each pair of features. Feature i pairs with feature i + head_dim / 2."""
    first, second = jnp.split(x, 2, axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(rotated, axis=-1).astype(x.dtype)


def _shard_by_row(x: Array) -> Array:
    """Keeps activations sharded by row, so that it is sharded weights that get gathered."""
    if mesh.AXIS not in jax.sharding.get_abstract_mesh().auto_axes or len(x) % mesh.size():
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(mesh.AXIS))
