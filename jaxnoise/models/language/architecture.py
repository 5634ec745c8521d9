"""The sizes and variants of a decoder, as a model's `config.json` states them."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxnoise.errors import UserError

FAMILIES = ("llama", "qwen2")


@dataclasses.dataclass(frozen=True)
class Architecture:
    """What the weights' shapes do not tell. `frequencies` are RoPE's, in radians per position."""

    layers: int
    head_width: int
    norm_epsilon: float
    tied: bool
    frequencies: tuple[float, ...]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Refuses any variant that this decoder would compute wrongly."""
        # transformers 4 writes rope_theta and rope_scaling; transformers 5, rope_parameters.
        rope = {"rope_theta": config.get("rope_theta", 10_000.0)}
        rope |= config.get("rope_scaling") or config.get("rope_parameters") or {}
        rope.setdefault("rope_type", rope.get("type", "default"))
        for key, value, supported in [
            ("model_type", config.get("model_type"), FAMILIES),
            ("hidden_act", config.get("hidden_act", "silu"), ("silu",)),
            ("rope_type", rope["rope_type"], ("default", "llama3")),
            ("use_sliding_window", bool(config.get("use_sliding_window")), (False,)),
            ("quantization_config", bool(config.get("quantization_config")), (False,)),
        ]:
            if value not in supported:
                raise UserError(
                    f"This model has {key} = {value}; the decoder supports "
                    f"{' or '.join(map(str, supported))}. Use a plain Llama or Qwen2 model."
                )
        head_width = (
            config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        )
        return cls(
            layers=config["num_hidden_layers"],
            head_width=head_width,
            norm_epsilon=config.get("rms_norm_eps", 1e-6),
            tied=config.get("tie_word_embeddings", False),
            frequencies=tuple(_frequencies(rope, head_width).tolist()),
        )


def _frequencies(rope: dict[str, Any], head_width: int) -> np.ndarray:
    frequencies = rope["rope_theta"] ** -(np.arange(0, head_width, 2) / head_width)
    if rope["rope_type"] == "default":
        return frequencies
    # Llama 3 slows the waves that turn few times within the original context, and blends between.
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    band = [rope["low_freq_factor"], rope["high_freq_factor"]]
    return frequencies * np.interp(turns, band, [1 / rope["factor"], 1])
