"""Brings inputs to the devices a batch at a time, and runs a model over them."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from flax import nnx
from jax.sharding import PartitionSpec
from ml_collections import ConfigDict

from jaxnoise import mesh
from jaxnoise.data import pictures
from jaxnoise.data.augment import AUGMENTATIONS, Augmentation
from jaxnoise.data.batching import in_batches
from jaxnoise.data.dataset import Dataset, Pictures
from jaxnoise.errors import UserError
from jaxnoise.mesh import Tree

Inputs = np.ndarray | Pictures


@dataclasses.dataclass(frozen=True)
class InputPipeline:
    """How inputs are batched. Pictures on disk are cut to `image_size`."""

    batch_size: int
    augmentation: Augmentation
    image_size: int

    @classmethod
    def of(cls, dataset: Dataset, config: ConfigDict) -> Self:
        name, inputs = config.data.augment, dataset.train.inputs
        if name not in AUGMENTATIONS:
            raise UserError(
                f"data.augment cannot be {name!r}. Use one of: {', '.join(AUGMENTATIONS)}."
            )
        if name != "none" and isinstance(inputs, np.ndarray) and inputs.ndim != 4:
            raise UserError(
                f"data.augment={name!r} needs images, and no data.image_model. "
                "Use --config.data.augment=none."
            )
        return cls(config.batch_size, AUGMENTATIONS[name], config.data.image_size or dataset.side)

    def for_inference(self, input_shape: tuple[int, ...]) -> Self:
        """Takes larger batches of feature vectors, for which dispatch is most of the cost."""
        factor = 8 if len(input_shape) == 1 else 1
        return dataclasses.replace(self, batch_size=factor * self.batch_size)

    def input_shape(self, inputs: Inputs) -> tuple[int, ...]:
        if isinstance(inputs, np.ndarray):
            return inputs.shape[1:]
        return self.image_size, self.image_size, 3

    def read(
        self, inputs: Inputs, rows: np.ndarray, seed: tuple[int, ...] | None = None
    ) -> Iterator[np.ndarray]:
        """Yields the inputs of `[steps, batch]` rows. A seed makes the crops random."""
        if isinstance(inputs, np.ndarray):
            return (inputs[batch] for batch in rows)
        return pictures.stream(inputs, rows, self.augmentation.crop, self.image_size, seed)

    def apply(
        self, model: Any, inputs: Inputs, rows: np.ndarray | None = None, method: str = "__call__"
    ) -> Iterator[np.ndarray]:
        """Yields a model's outputs for the rows, batch by batch, in every process."""
        graph, state = nnx.split(model)
        weights = nnx.to_pure_dict(state)
        rows, real = in_batches(np.arange(len(inputs)) if rows is None else rows, self.batch_size)
        waiting: list[jax.Array] = []  # One batch stays in flight while the next is prepared.
        for batch in self.read(inputs, mesh.local_share(rows)):
            waiting.append(_apply(graph, method, weights, mesh.shard_batch(batch)))
            if len(waiting) > 1:
                yield np.asarray(waiting.pop(0))
        for last in waiting:
            yield np.asarray(last)[real[-1] > 0]

    def outputs(
        self, model: Any, inputs: Inputs, rows: np.ndarray | None = None, method: str = "__call__"
    ) -> np.ndarray:
        """Returns all that `apply` yields, as one array."""
        return np.concatenate(list(self.apply(model, inputs, rows, method)))

    def predict(self, model: Any, inputs: Inputs, rows: np.ndarray | None = None) -> np.ndarray:
        """Returns the likeliest class of each row."""
        batches = [logits.argmax(axis=-1) for logits in self.apply(model, inputs, rows)]
        return np.concatenate([np.zeros(0, np.int32), *batches])


def softmax(logits: np.ndarray) -> np.ndarray:
    """Computes on the host, where `apply` leaves its outputs."""
    shares = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float32)
    return shares / shares.sum(axis=1, keepdims=True)


@functools.partial(jax.jit, static_argnums=(0, 1), out_shardings=PartitionSpec())
def _apply(graph: nnx.GraphDef, method: str, weights: Tree, inputs: jax.Array) -> jax.Array:
    return getattr(nnx.merge(graph, weights, copy=True), method)(inputs)
