"""What it takes to build a run's classifier, with the data or again without it."""

import dataclasses
import json
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxnoise import expressions, models
from jaxnoise.data.dataset import Dataset, Slots
from jaxnoise.errors import UserError
from jaxnoise.models.tabular import Tabular
from jaxnoise.tasks.classification.standardized import Scaling, Standardized, scaling

_SMALL_IMAGE = 64  # The longest side that cnn4 takes; its dense layer grows with the area.


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A classifier's form, which the run folder keeps.

    Attributes:
      network: Its spelling, with `auto` resolved.
      dtype: The type of its arithmetic.
      input_shape: The shape of one input.
      input_dtype: Its type.
      streamed: Whether pictures were cut as they were read from disk, not held in memory.
      slots: The inputs that name a table's words and categories.
      class_names: The name of each output.
    """

    FILE = "model.json"

    network: str
    dtype: str
    input_shape: tuple[int, ...]
    input_dtype: str
    streamed: bool
    slots: Slots
    class_names: tuple[str, ...]

    @classmethod
    def of(cls, dataset: Dataset, name: str, dtype: str, input_shape: tuple[int, ...]) -> Self:
        """Returns the blueprint of the network `name`, which may be `auto`, for this data."""
        inputs = dataset.train.inputs
        input_dtype = inputs.dtype.name if isinstance(inputs, np.ndarray) else "uint8"
        name = _suited(input_shape, dataset.slots) if name.strip() in ("auto", "auto()") else name
        streamed = not isinstance(inputs, np.ndarray)
        return cls(
            name, dtype, input_shape, input_dtype, streamed, dataset.slots, dataset.class_names
        )

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        saved = json.loads(text)
        tuples = {key: tuple(saved[key]) for key in ("input_shape", "class_names")}
        return cls(**{**saved, **tuples, "slots": Slots(*saved["slots"])})

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self), indent=2).encode()

    def scaling(self, inputs: Any, mean: tuple[float, ...], std: tuple[float, ...]) -> Scaling:
        """Returns the scaling of the training inputs, which leaves slots as they are."""
        mean_, std_ = map(np.array, scaling(inputs, mean, std))
        dense = len(mean_) - self.slots.size
        mean_[dense:], std_[dense:] = 0, 1
        return mean_, std_

    def build(self, key: jax.Array, scale: Scaling | None = None) -> Standardized:
        """Returns a new classifier. Without `scale`, it is only fit to receive saved weights."""
        rngs, count = nnx.Rngs(key), len(self.class_names)

        def network(input_shape: tuple[int, ...]) -> Any:
            known = {"num_classes": count, "rngs": rngs, "dtype": jnp.dtype(self.dtype)}
            known["restoring"] = scale is None
            names = expressions.functions(models)
            built = expressions.evaluate(self.network, names, input_shape=input_shape, **known)
            if not isinstance(built, nnx.Module):
                raise UserError(f"model.name={self.network!r} must return a flax.nnx.Module.")
            return built

        if self.slots.size:
            body = Tabular(network, self.input_shape, count, *self.slots, rngs=rngs)
        else:
            body = network(self.input_shape)
        width = self.input_shape[-1]
        return Standardized(body, *(scale or (np.zeros(width), np.ones(width))))


def _suited(input_shape: tuple[int, ...], slots: Slots) -> str:
    if input_shape == (slots.words,):
        return "mlp(widths=())"  # On words alone, hidden layers only memorize sooner.
    if len(input_shape) == 1 or min(input_shape[:2]) < 8:
        return "mlp(widths=(128, 128))"
    return "cnn4" if max(input_shape[:2]) <= _SMALL_IMAGE else "resnet18(stem='imagenet')"
