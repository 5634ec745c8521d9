"""A run's classifier: a network with the scaling of its inputs, and what it takes to rebuild it."""

import dataclasses
import json
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxnoise import expressions, models
from jaxnoise.data.dataset import Dataset, Pictures, Slots
from jaxnoise.errors import UserError
from jaxnoise.models.tabular import Tabular
from jaxnoise.tasks.settings import is_auto

_SMALL_IMAGE = 64  # The longest side that cnn4 takes; its dense layer grows with the area.
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SAMPLE_VALUES = 2**24


class Scaling(NamedTuple):
    """A mean and a deviation. `given` says of each whether a setting chose it."""

    mean: np.ndarray
    std: np.ndarray
    given: tuple[bool, bool] = (False, False)


class Standardized(nnx.Module):
    """Standardizes raw inputs along their last axis, then applies a network."""

    def __init__(self, network: Any, mean: np.ndarray, std: np.ndarray) -> None:
        self.network = network
        self.mean = nnx.Variable(np.asarray(mean, np.float32))
        self.std = nnx.Variable(np.asarray(std, np.float32))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.network(self._standardize(inputs))

    def features(self, inputs: jax.Array) -> jax.Array:
        """Returns the input of the last layer, or the logits of a network that hides it."""
        return getattr(self.network, "features", self.network)(self._standardize(inputs))

    def _standardize(self, inputs: jax.Array) -> jax.Array:
        return (inputs.astype(jnp.float32) - self.mean[...]) / self.std[...]


@dataclasses.dataclass(frozen=True)
class ClassifierSpec:
    """A classifier's form, which the run folder keeps.

    Attributes:
      network: Its `model.name`, with `auto` resolved.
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
        """Returns the spec of the network `name`, which may be `auto`, for this data."""
        inputs = dataset.train.inputs
        input_dtype = inputs.dtype.name if isinstance(inputs, np.ndarray) else "uint8"
        name = _default_network(input_shape, dataset.slots) if is_auto(name) else name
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

    def scaling(
        self, inputs: np.ndarray | Pictures, mean: tuple[float, ...], std: tuple[float, ...]
    ) -> Scaling:
        """Returns the mean and deviation of each channel or feature, in the inputs' own units.

        Args:
          inputs: The training inputs. Pictures on disk take ImageNet's figures.
          mean: Replaces the measured mean. For 8-bit images it is a share of 255, as in papers.
          std: Likewise.
        """
        center, spread = _moments(inputs)
        width = len(center)
        if {len(mean), len(std)} - {0, 1, width} or not all(s > 0 for s in std):
            raise UserError(
                f"data.mean and data.std take one number, or one per channel ({width}); "
                "std above 0."
            )
        unit = 255 if self.input_dtype == "uint8" and len(self.input_shape) == 3 else 1
        if mean:
            center[:] = unit * np.array(mean)
        if std:
            spread[:] = unit * np.array(std)
        # Slots name words and categories, so they stay as they are.
        first_slot = width - self.slots.size
        center[first_slot:], spread[first_slot:] = 0, 1
        return Scaling(center, spread, given=(bool(mean), bool(std)))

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
        mean, std, given = scale or Scaling(np.zeros(width), np.ones(width))
        # Pretrained weights expect the scaling that they were trained with. Only 8-bit pixels have
        # a known range, so others keep their measured figures.
        declared = getattr(body, "pixel_scaling", None)
        if declared and self.input_dtype == "uint8":
            mean, std = np.where(np.reshape(given, (2, 1)), [mean, std], 255 * np.array(declared))
        return Standardized(body, mean, std)


def _moments(inputs: np.ndarray | Pictures) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(inputs, np.ndarray):
        return 255 * np.array(_IMAGENET_MEAN), 255 * np.array(_IMAGENET_STD)
    stride = max(1, inputs.size // _SAMPLE_VALUES)
    sample = inputs[::stride].reshape(-1, inputs.shape[-1])
    std = sample.std(axis=0, dtype=np.float64)
    return sample.mean(axis=0, dtype=np.float64), np.where(std > 0, std, 1)


def _default_network(input_shape: tuple[int, ...], slots: Slots) -> str:
    if input_shape == (slots.words,):
        return "mlp(widths=())"  # On words alone, hidden layers only memorize sooner.
    if len(input_shape) == 1 or min(input_shape[:2]) < 8:
        return "mlp(widths=(128, 128))"
    return "cnn4" if max(input_shape[:2]) <= _SMALL_IMAGE else "resnet18(stem='imagenet')"
