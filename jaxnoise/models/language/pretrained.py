"""Reads a decoder from a model's folder, and writes one that `transformers` loads."""

import json
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxnoise import mesh
from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.hub import read_settings
from jaxnoise.models.language.architecture import Architecture
from jaxnoise.models.language.decoder import NORMS, PROJECTIONS, Decoder

COPIED = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)


def load(
    folder: Path,
    *,
    lora_rank: int = 0,
    lora_alpha: float = 16.0,
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
    remat_above: float = 2 * 2**30,
    place: Callable[[np.ndarray], jax.Array] = jnp.asarray,
) -> Decoder:
    """Returns the model in `folder`, which `hub.locate` gives for a name on the hub.

    Args:
      folder: Holds `config.json` and safetensors files.
      lora_rank: If positive, every projection gets `Adapter`s of this rank, and the other weights,
        which stay frozen, are held in `dtype`. Whatever is trained is float32.
      lora_alpha: An adapter's product is scaled by `lora_alpha / lora_rank`.
      seed: For the adapters' first factor; the second starts at zero.
      dtype: The type of the matrix products.
      remat_above: See `Decoder`.
      place: Puts one array on the devices, so that no device need ever hold the whole model.
    """
    if lora_rank and not lora_alpha:
        raise UserError("With lora_alpha = 0 the adapters cannot learn. Use a positive number.")
    if not (config := read_settings(folder / "config.json")):
        raise UserError(f"{folder} has no config.json. Give a folder saved by `transformers`.")
    try:
        architecture = Architecture.from_config(config)
        weights = _stack(hub.read_weights(folder), architecture.layers)
        stored = dtype if lora_rank else np.float32
        arrays = {name: place(np.asarray(weights.pop(name), stored)) for name in list(weights)}
        model = Decoder(architecture, arrays, dtype, remat_above)
    except KeyError as error:
        raise UserError(f"The model in {folder} lacks {error}. Download it again.") from error
    rng = np.random.default_rng(seed)
    for name in PROJECTIONS if lora_rank else ():
        projection = model.layers.projections[name]
        layers, outputs, inputs = projection.weight.shape
        down = rng.uniform(-1, 1, (layers, lora_rank, inputs)) / np.sqrt(inputs)
        up = np.zeros((layers, lora_rank, outputs), np.float32)
        projection.adapt(place(down.astype(np.float32)), place(up), lora_alpha / lora_rank)
    return model


def export(model: Decoder, folder: Path) -> dict[str, bytes]:
    """Returns the files of a model folder by name. Every process must call it.

    Adapters are merged into the weights, which are float32: bfloat16 would round away much of a
    small update. `folder` is where the model came from; its tokenizer and template are copied.
    """
    import safetensors.numpy

    state = mesh.fetch(nnx.to_pure_dict(nnx.state(model)))
    stacked = {f"{name}.weight": scale for name, scale in state["layers"]["norms"].items()}
    for name, parts in state["layers"]["projections"].items():
        if scale := model.layers.projections[name].scale:
            parts["weight"] = parts["weight"] + scale * parts.pop("up").mT @ parts.pop("down")
        stacked |= {f"{name}.{kind}": array for kind, array in parts.items()}
    tensors = {_path(name, i): x for name, array in stacked.items() for i, x in enumerate(array)}
    tensors |= {path: state[name] for name, path in _OUTER.items() if name in state}
    tensors = {path: np.ascontiguousarray(x, np.float32) for path, x in tensors.items()}
    config = read_settings(folder / "config.json") | {"dtype": "float32", "torch_dtype": "float32"}
    return {
        "model.safetensors": safetensors.numpy.save(tensors, metadata={"format": "pt"}),
        "config.json": json.dumps(config, indent=2).encode(),
        **{name: (folder / name).read_bytes() for name in COPIED if (folder / name).exists()},
    }


_OUTER = {
    "embed_tokens": "model.embed_tokens.weight",
    "norm": "model.norm.weight",
    "lm_head": "lm_head.weight",
}


def _path(name: str, layer: int) -> str:
    """Returns what safetensors files call a layer's `q_proj.weight`, for example."""
    part = name.split(".")[0]
    parent = "" if part in NORMS else "self_attn." if part in PROJECTIONS[:4] else "mlp."
    return f"model.layers.{layer}.{parent}{name}"


def _stack(tensors: dict[str, np.ndarray], layers: int) -> dict[str, np.ndarray]:
    weights = {f"{name}.weight": tensors[path] for name, path in _OUTER.items() if path in tensors}
    biases = [f"{part}.bias" for part in PROJECTIONS if _path(f"{part}.bias", 0) in tensors]
    for name in [f"{part}.weight" for part in NORMS + PROJECTIONS] + biases:
        weights[name] = np.stack([tensors.pop(_path(name, layer)) for layer in range(layers)])
    return weights
