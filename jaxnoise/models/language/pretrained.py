"""Reads a decoder from a model's folder, and writes those that `transformers` and `peft` load."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from jaxnoise import mesh
from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.hub import read_settings
from jaxnoise.models.language.chat import Chat
from jaxnoise.models.language.decoder import (
    ATTENTION_PROJECTIONS,
    HEAD_NORMS,
    NORMS,
    PROJECTIONS,
    Adapter,
    Architecture,
    Decoder,
)

# What an export copies from the original folder.
_COPIED_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
# The weights that belong to no layer: their attributes in `Decoder`, and their names in a file.
_OUTER_WEIGHTS = {
    "embed_tokens": "model.embed_tokens.weight",
    "norm": "model.norm.weight",
    "lm_head": "lm_head.weight",
}


def load(
    folder: str | Path,
    *,
    lora_rank: int = 0,
    lora_alpha: float = 16.0,
    seed: int = 0,
    dtype: DTypeLike = jnp.float32,
    remat_above: float = 2 * 2**30,
    place: Callable[[np.ndarray], jax.Array] = jnp.asarray,
) -> Decoder:
    """Returns a pretrained model.

    Args:
      folder: Holds `config.json` and safetensors files. It may also be a name on the hub.
      lora_rank: If positive, every projection gets `Adapter`s of this rank, and the other weights,
        which stay frozen, are held in `dtype`. Whatever is trained is float32.
      lora_alpha: An adapter's product is scaled by `lora_alpha / lora_rank`.
      seed: For LoRA's factor A. Its factor B starts at zero.
      dtype: The type of the matrix products.
      remat_above: See `Decoder`.
      place: Puts one array on the devices, so that no device need ever hold the whole model.
    """
    if lora_rank and not lora_alpha:
        raise UserError("With lora_alpha = 0 the adapters cannot learn. Use a positive number.")
    folder = hub.locate(folder)
    if not (config := read_settings(folder / "config.json")):
        raise UserError(f"{folder} has no config.json. Give a folder saved by `transformers`.")
    try:
        architecture = _architecture(config)
        weights = _stack_layers(hub.read_weights(folder), architecture)
        stored = dtype if lora_rank else np.float32
        # Popping frees each array on the host once it is on the devices.
        arrays = {name: place(np.asarray(weights.pop(name), stored)) for name in list(weights)}
        model = Decoder(architecture, arrays, dtype, remat_above)
    except KeyError as error:
        raise UserError(f"The model in {folder} lacks {error}. Download it again.") from error
    if lora_rank:
        _add_lora(model, lora_rank, lora_alpha / lora_rank, seed, place)
    return model


def export(model: Decoder, folder: str | Path, chat: Chat | None = None) -> dict[str, bytes]:
    """Returns the files of a model folder by name. Every process calls it; the first gets them.

    Adapters are merged into the weights, which are float32: bfloat16 would round away much of a
    small update.

    Args:
      model: The trained model.
      folder: Where it came from. The tokenizer is copied from there.
      chat: Gives the template and the stop tokens that it was trained with; by default, the
        folder's own.
    """
    state = mesh.fetch(nnx.to_pure_dict(nnx.state(model)), everywhere=False)
    if jax.process_index() != 0:
        return {}
    stacked = {f"{name}.weight": scale for name, scale in state["layers"]["norms"].items()}
    for name, parts in state["layers"]["projections"].items():
        if scale := model.layers.projections[name].lora_scale:
            lora_a, lora_b = parts.pop("down"), parts.pop("up")
            parts["weight"] = parts["weight"] + scale * lora_b.mT @ lora_a
        stacked |= {f"{name}.{kind}": array for kind, array in parts.items()}

    tensors = _unstack_layers(stacked)
    tensors |= {path: state[name] for name, path in _OUTER_WEIGHTS.items() if name in state}

    folder = hub.locate(folder)
    config = read_settings(folder / "config.json") | {"dtype": "float32", "torch_dtype": "float32"}
    return {
        "model.safetensors": _to_safetensors(tensors),
        "config.json": json.dumps(config, indent=2).encode(),
        **_chat_files(chat or Chat(folder)),
    }


def export_adapter(model: Decoder, base: str | Path, chat: Chat | None = None) -> dict[str, bytes]:
    """Returns the files of a LoRA adapter, as `peft` saves one. It is called as `export` is.

    Args:
      model: The trained model, which has adapters.
      base: The model's folder or its name on the hub, from which `peft` will load the rest.
      chat: As for `export`.
    """
    state = mesh.fetch(nnx.to_pure_dict(nnx.state(model, Adapter)), everywhere=False)
    if jax.process_index() != 0:
        return {}
    stacked = {}
    for name, factors in state["layers"]["projections"].items():
        stacked[f"{name}.lora_A.weight"] = factors["down"]
        stacked[f"{name}.lora_B.weight"] = factors["up"].mT
    tensors = {f"base_model.model.{path}": x for path, x in _unstack_layers(stacked).items()}

    projection = model.layers.projections[PROJECTIONS[0]]  # All have the same rank and scale.
    _, rank, _ = projection.down.shape
    on_disk = Path(base).expanduser()
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(on_disk.resolve() if on_disk.is_dir() else base),
        "r": rank,
        "lora_alpha": projection.lora_scale * rank,
        "target_modules": PROJECTIONS,
    }
    return {
        "adapter_model.safetensors": _to_safetensors(tensors),
        "adapter_config.json": json.dumps(config, indent=2).encode(),
        **_chat_files(chat or Chat(base)),
    }


def _chat_files(chat: Chat) -> dict[str, bytes]:
    """Returns the tokenizer, and the template and stop tokens that the model was trained with."""
    folder = chat.folder
    generation = read_settings(folder / "generation_config.json") | {"eos_token_id": chat.stops}
    copied = [name for name in _COPIED_FILES if (folder / name).exists()]
    return {
        "generation_config.json": json.dumps(generation, indent=2).encode(),
        "chat_template.jinja": chat.template.encode(),
        **{name: (folder / name).read_bytes() for name in copied},
    }


def _unstack_layers(stacked: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Returns each layer's tensors under the names that they have in a file."""
    return {
        _tensor_name(name, layer): tensor
        for name, layers in stacked.items()
        for layer, tensor in enumerate(layers)
    }


def _to_safetensors(tensors: dict[str, np.ndarray]) -> bytes:
    import safetensors.numpy

    contiguous = {path: np.ascontiguousarray(x, np.float32) for path, x in tensors.items()}
    return safetensors.numpy.save(contiguous, metadata={"format": "pt"})


def _architecture(config: dict[str, Any]) -> Architecture:
    """Reads a `config.json`, and refuses any variant that the decoder would compute wrongly."""
    # transformers 4 writes rope_theta and rope_scaling; transformers 5, rope_parameters.
    rope = {"rope_theta": config.get("rope_theta", 10_000.0)}
    rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope.setdefault("rope_type", rope.get("type", "default"))

    _require("model_type", config.get("model_type"), ["llama", "qwen2", "qwen3"])
    _require("hidden_act", config.get("hidden_act", "silu"), ["silu"])
    _require("rope_type", rope["rope_type"], ["default", "llama3"])
    _require("use_sliding_window", bool(config.get("use_sliding_window")), [False])
    _require("quantization_config", bool(config.get("quantization_config")), [False])

    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return Architecture(
        num_layers=config["num_hidden_layers"],
        head_dim=head_dim,
        norm_epsilon=config.get("rms_norm_eps", 1e-6),
        tied_embeddings=config.get("tie_word_embeddings", False),
        rope_frequencies=tuple(_rope_frequencies(rope, head_dim).tolist()),
        norms=NORMS + HEAD_NORMS if config["model_type"] == "qwen3" else NORMS,
    )


def _require(key: str, value: Any, supported: list[Any]) -> None:
    if value not in supported:
        raise UserError(
            f"This model has {key} = {value}; the decoder supports "
            f"{' or '.join(map(str, supported))}. Use a plain Llama, Qwen2 or Qwen3 model."
        )


def _rope_frequencies(rope: dict[str, Any], head_dim: int) -> np.ndarray:
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_dim, 2) / head_dim)
    if rope["rope_type"] == "default":
        return frequencies
    # Llama 3 divides the low frequencies by `factor`, keeps the high ones, and blends between.
    cycles_in_context = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    band = [rope["low_freq_factor"], rope["high_freq_factor"]]
    return frequencies * np.interp(cycles_in_context, band, [1 / rope["factor"], 1])


def _add_lora(
    model: Decoder, rank: int, scale: float, seed: int, place: Callable[[np.ndarray], jax.Array]
) -> None:
    rng = np.random.default_rng(seed)
    for name in PROJECTIONS:
        projection = model.layers.projections[name]
        layers, outputs, inputs = projection.weight.shape
        lora_a = rng.uniform(-1, 1, (layers, rank, inputs)) / np.sqrt(inputs)
        lora_b = np.zeros((layers, rank, outputs), np.float32)
        projection.add_lora(place(lora_a.astype(np.float32)), place(lora_b), scale)


def _tensor_name(name: str, layer: int) -> str:
    """Returns what safetensors files call one layer's weight.

    >>> _tensor_name("q_proj.weight", 3)
    'model.layers.3.self_attn.q_proj.weight'
    """
    part = name.split(".")[0]
    if part in NORMS:
        return f"model.layers.{layer}.{name}"
    parent = "self_attn" if part in ATTENTION_PROJECTIONS + HEAD_NORMS else "mlp"
    return f"model.layers.{layer}.{parent}.{name}"


def _stack_layers(
    tensors: dict[str, np.ndarray], architecture: Architecture
) -> dict[str, np.ndarray]:
    """Returns a file's tensors as `Decoder` takes them, each layer's stacked with the others'."""
    weights = {
        f"{name}.weight": tensors[path] for name, path in _OUTER_WEIGHTS.items() if path in tensors
    }
    names = [f"{part}.weight" for part in architecture.norms + PROJECTIONS]
    names += [f"{part}.bias" for part in PROJECTIONS if _tensor_name(f"{part}.bias", 0) in tensors]
    for name in names:
        paths = [_tensor_name(name, layer) for layer in range(architecture.num_layers)]
        weights[name] = np.stack([tensors.pop(path) for path in paths])
    return weights
