"""The part of classification that runs inside the step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxnoise.audit import Tally
from jaxnoise.data.augment import Augmentation
from jaxnoise.losses import Loss
from jaxnoise.mesh import Tree
from jaxnoise.training.task import Batch


class SoftLabels(NamedTuple):
    """Each example's chance of each class, and a weight per class."""

    chances: Tally
    weights: Any

    def of(self, rows: jax.Array) -> jax.Array:
        return self.weights * self.chances.mean(rows, len(self.weights))


@struct.dataclass
class ClassificationObjective:
    """A loss on augmented examples, which a batch names by `row`.

    Attributes:
      loss: Scores logits against labels.
      inputs: Every example's input, on the device; None if batches bring their own.
      labels: Every example's given label.
      targets: Soft labels to learn in their place, if any.
      augmentation: Applied with a key that depends on the epoch and the row alone.
    """

    loss: Loss
    inputs: Any
    labels: Any
    targets: SoftLabels | None
    augmentation: Augmentation = struct.field(pytree_node=False)

    def count(self, batch: Batch) -> jax.Array:
        return batch["weight"].sum()

    def __call__(self, model: Any, batch: Batch, key: jax.Array) -> tuple[jax.Array, Tree]:
        rows = batch["row"]
        inputs = batch["inputs"] if self.inputs is None else self.inputs[rows]
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, rows)
        logits = model(self.augmentation(keys, inputs))
        labels = self.labels[rows] if self.targets is None else self.targets.of(rows)
        return self.loss(logits, labels, where=batch["weight"] > 0).sum(), logits

    def record(self, memory: Tree, batch: Batch, outputs: Tree) -> Tree:
        rows = jnp.where(batch["weight"] > 0, batch["row"], len(self.labels))
        probabilities = jax.nn.softmax(outputs.astype(jnp.float32))
        predicted = outputs.argmax(axis=-1).astype(jnp.int32)
        return {
            "predicted": memory["predicted"].at[rows].set(predicted, mode="drop"),
            "tally": memory["tally"].add(rows, self.labels[batch["row"]], probabilities),
        }
