"""A run's classifier: a network with the scaling of its inputs, and what it takes to rebuild it."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxnoise import expressions, models
from jaxnoise.data.cropping import Resizing
from jaxnoise.data.dataset import Dataset, Pictures, Slots
from jaxnoise.errors import UserError
from jaxnoise.models.tabular import Tabular
from jaxnoise.tasks.settings import is_auto

_SMALL_IMAGE = 64  # The longest side that cnn4 takes; its dense layer grows with the area.
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SAMPLE_VALUES = 2**24
_PEER_KEYS = 2**31 - 1  # Counted down from here, because `nnx.Rngs` folds in 0, 1, 2 and so on.
# With dropout they learn the classes well before they begin to memorize wrong labels.
_AUTO_MLP, _AUTO_CNN = "mlp(widths=(128, 128), dropout=0.3)", "cnn4(dropout=0.5)"


class Scaling(NamedTuple):
    """A mean and a deviation. `given` says of each whether a setting chose it."""

    mean: np.ndarray
    std: np.ndarray
    given: tuple[bool, bool] = (False, False)


class Standardized(nnx.Module):
    """Standardizes raw inputs along their last axis, then applies a network.

    `peers` are the further networks of a method that trains several. They do not predict.
    """

    def __init__(
        self, network: Any, mean: np.ndarray, std: np.ndarray, peers: Sequence[Any] = ()
    ) -> None:
        self.network, self.peers = network, nnx.List(peers)
        self.mean = nnx.Variable(np.asarray(mean, np.float32))
        self.std = nnx.Variable(np.asarray(std, np.float32))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.network(self._standardize(inputs))

    def peer_logits(self, inputs: jax.Array, index: int) -> jax.Array:
        return self.peers[index](self._standardize(inputs))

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
      cross_fit: Whether it is `auto`'s ensemble, with one such network per fold.
      expands_columns: Whether numbers also enter in quantile bins, and categories one-hot.
      embedded: How many of the inputs before the slots come from a pretrained encoder.
      category_tokens: How many of the slots' tokens are categories. They come first.
      image_model: The pretrained encoder that turns a picture into the input, if any.
      image_encoder: That encoder's `record`.
      resizing: How pictures are cut, if pretrained weights declare that.
      networks: How many such networks the run's method trains.
    """

    FILE = "model.json"

    network: str
    dtype: str
    input_shape: tuple[int, ...]
    input_dtype: str
    streamed: bool
    slots: Slots
    class_names: tuple[str, ...]
    cross_fit: bool = False
    expands_columns: bool = False
    embedded: int = 0
    category_tokens: int = 0
    image_model: str = ""
    image_encoder: dict[str, Any] | None = None
    resizing: Resizing | None = None
    networks: int = 1

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        name: str,
        dtype: str,
        input_shape: tuple[int, ...],
        cross_fit: bool = False,
    ) -> Self:
        """Returns the spec of the network `name`, which may be `auto`, for this data."""
        inputs, slots = dataset.train.inputs, dataset.slots
        category_tokens = 0
        if isinstance(inputs, np.ndarray) and slots.categories:
            first_slot = input_shape[0] - slots.size
            category_tokens = int(inputs[:, first_slot : first_slot + slots.categories].max()) + 1
        network = _default_network(input_shape, slots, cross_fit) if is_auto(name) else name
        return cls(
            network=network,
            # On a CPU, XLA gives NaN for stacked networks that embed tokens in bfloat16.
            dtype="float32" if cross_fit and slots.size else dtype,
            input_shape=input_shape,
            input_dtype=inputs.dtype.name if isinstance(inputs, np.ndarray) else "uint8",
            streamed=not isinstance(inputs, np.ndarray),
            slots=slots,
            class_names=dataset.class_names,
            cross_fit=cross_fit,
            expands_columns=cross_fit and network == _AUTO_MLP,
            embedded=dataset.embedded,
            category_tokens=category_tokens,
        )

    @property
    def numbers(self) -> int:
        """How many inputs are plain numbers, such as a table's. They come first."""
        if len(self.input_shape) > 1:
            return 0
        return self.input_shape[0] - self.embedded - self.slots.size

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3 or bool(self.image_model)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        saved = json.loads(text)
        if saved.get("resizing"):
            saved["resizing"] = Resizing(*saved["resizing"])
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
        first_slot = width - self.slots.size
        if self.embedded:  # Its columns share one scale, and some hardly vary.
            embedding = slice(first_slot - self.embedded, first_slot)
            spread[embedding] = np.sqrt(np.mean(spread[embedding] ** 2))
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
        center[first_slot:], spread[first_slot:] = 0, 1
        return Scaling(center, spread, given=(bool(mean), bool(std)))

    def build(self, key: jax.Array, scale: Scaling | None = None) -> Standardized:
        """Returns a new classifier. Without `scale`, it is only fit to receive saved weights."""
        keys = [key, *(jax.random.fold_in(key, _PEER_KEYS - i) for i in range(self.networks - 1))]
        network, *peers = (
            self.build_network(key, self.input_shape, self.slots, restoring=scale is None)
            for key in keys
        )
        width = self.input_shape[-1]
        scale = scale or Scaling(np.zeros(width), np.ones(width))
        return Standardized(network, *self.scaling_for(network, scale)[:2], peers)

    def build_network(
        self,
        key: jax.Array,
        input_shape: tuple[int, ...],
        slots: Slots,
        *,
        restoring: bool,
        own: Callable | None = None,
    ) -> Any:
        """Returns a new network for scaled inputs. `own` is what the name `own` stands for."""
        rngs, num_classes = nnx.Rngs(key), len(self.class_names)
        names = {"own": own} if own else expressions.functions(models)
        known = {"num_classes": num_classes, "rngs": rngs, "dtype": jnp.dtype(self.dtype)}

        def network(input_shape: tuple[int, ...]) -> Any:
            built = expressions.evaluate(
                self.network, names, input_shape=input_shape, restoring=restoring, **known
            )
            if not isinstance(built, nnx.Module):
                raise UserError(f"model.name={self.network!r} must return a flax.nnx.Module.")
            return built

        if slots.size:
            return Tabular(network, input_shape, num_classes, *slots, rngs=rngs)
        return network(input_shape)

    def scaling_for(self, network: Any, scale: Scaling) -> Scaling:
        """Returns the scaling that pretrained weights declare, except where a setting gave one."""
        declared = getattr(network, "pixel_scaling", None)
        if not declared or self.input_dtype != "uint8":  # Only 8-bit pixels have a known range.
            return scale
        mean, std = 255 * np.array(declared)
        mean_is_set, std_is_set = scale.given
        return Scaling(scale.mean if mean_is_set else mean, scale.std if std_is_set else std)


def _moments(inputs: np.ndarray | Pictures) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(inputs, np.ndarray):
        return 255 * np.array(_IMAGENET_MEAN), 255 * np.array(_IMAGENET_STD)
    stride = max(1, inputs.size // _SAMPLE_VALUES)
    sample = inputs[::stride].reshape(-1, inputs.shape[-1])
    std = sample.std(axis=0, dtype=np.float64)
    return sample.mean(axis=0, dtype=np.float64), np.where(std > 0, std, 1)


def _default_network(input_shape: tuple[int, ...], slots: Slots, cross_fit: bool) -> str:
    if input_shape == (slots.words,):
        return "mlp(widths=())"  # On words alone, hidden layers only memorize sooner.
    if len(input_shape) == 1 or min(input_shape[:2]) < 8:
        return _AUTO_MLP if cross_fit else "mlp(widths=(128, 128))"
    if max(input_shape[:2]) <= _SMALL_IMAGE:
        return _AUTO_CNN if cross_fit else "cnn4"
    return "resnet18(stem='imagenet')"
