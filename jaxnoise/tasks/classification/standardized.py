"""A network together with the scaling of its inputs, so that a checkpoint holds both."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxnoise.data.dataset import Pictures
from jaxnoise.errors import UserError

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SAMPLE_VALUES = 2**24

Scaling = tuple[np.ndarray, np.ndarray]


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


def scaling(
    inputs: np.ndarray | Pictures, mean: tuple[float, ...] = (), std: tuple[float, ...] = ()
) -> Scaling:
    """Returns the mean and deviation of each channel or feature, in the inputs' own units.

    Args:
      inputs: The training inputs. Pictures on disk take ImageNet's figures.
      mean: Replaces the measured mean. For 8-bit images it is a share of 255, as papers give it.
      std: Likewise.
    """
    if isinstance(inputs, np.ndarray):
        sample = inputs[:: max(1, inputs.size // _SAMPLE_VALUES)].reshape(-1, inputs.shape[-1])
        spread = sample.std(axis=0, dtype=np.float64)
        measured = sample.mean(axis=0, dtype=np.float64), np.where(spread > 0, spread, 1)
        unit = 255 if inputs.dtype == np.uint8 and inputs.ndim == 4 else 1
    else:
        measured, unit = (255 * np.array(_IMAGENET_MEAN), 255 * np.array(_IMAGENET_STD)), 255
    width = len(measured[0])
    if {len(mean), len(std)} - {0, 1, width} or not all(s > 0 for s in std):
        raise UserError(
            f"data.mean and data.std take one number, or one per channel ({width}); std above 0."
        )
    first, second = (
        np.broadcast_to(unit * np.array(given), width) if given else own
        for given, own in zip((mean, std), measured, strict=True)
    )
    return first, second
