"""The part of classification that runs inside the step: a method, applied to augmented rows."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx, struct

from jaxnoise import methods
from jaxnoise.audit import Tally
from jaxnoise.data.augment import Augmentation
from jaxnoise.losses import cross_entropy
from jaxnoise.mesh import Tree
from jaxnoise.training.task import Arrays, StepInfo


@struct.dataclass
class ClassificationObjective:
    """The `Objective` of a classifier. A batch names its examples by `row`.

    Its state has the method's own under `method`. Under `memory` it has what the model said of each
    example as it trained: the latest class in `predicted`, and the summed probabilities in `tally`.

    Attributes:
      method: Gives each example's loss.
      inputs: Every example's input, on the device; None if batches bring their own.
      labels: Every example's label.
      num_classes: The number of classes.
      augmentation: Applied with a key that depends on the epoch, the row and the view alone.
      trusted: Whether each label has been checked, if any has. Such a label also gets
        cross-entropy, so that no robust loss or method discounts it as noise.
    """

    method: methods.Method
    inputs: Any
    labels: Any
    num_classes: int = struct.field(pytree_node=False)
    augmentation: Augmentation = struct.field(pytree_node=False)
    trusted: Any = None

    def init(self, weights: Tree) -> dict[str, Tree]:
        size = len(self.labels)
        memory = {
            "predicted": jnp.zeros(size, jnp.int32),
            "tally": jax.tree.map(jnp.zeros_like, Tally.empty(size, self.num_classes)),
        }
        return {
            "memory": memory,
            "method": self.method.init(self.labels, self.num_classes, weights),
        }

    def count(self, batch: Arrays) -> jax.Array:
        return batch["weight"].sum()

    def __call__(
        self, state: Tree, model: Any, batch: Arrays, info: StepInfo
    ) -> tuple[jax.Array, Tree]:
        def net(inputs: jax.Array, weights: Tree = None, member: int = 0) -> jax.Array:
            chosen = model if weights is None else _for_evaluation(model, weights)
            return chosen.peer_logits(inputs, member - 1) if member else chosen(inputs)

        losses, logits = self.method.losses(state["method"], net, self._examples(batch, info))
        if losses.shape != batch["weight"].shape:
            raise ValueError(f"A method must return a loss per example, not shape {losses.shape}.")
        if self.trusted is not None:
            rows = batch["row"]
            losses += cross_entropy()(logits, self.labels[rows], where=self.trusted[rows])
        return jnp.where(batch["weight"] > 0, losses, 0).sum(), logits

    def update(
        self, state: Tree, batch: Arrays, outputs: Tree, weights: Tree, info: StepInfo
    ) -> dict[str, Tree]:
        examples, memory = self._examples(batch, info), state["memory"]
        probabilities = jax.nn.softmax(outputs.astype(jnp.float32))
        predicted = outputs.argmax(axis=-1).astype(jnp.int32)
        memory = {
            "predicted": memory["predicted"].at[examples.rows].set(predicted, mode="drop"),
            "tally": memory["tally"].add(examples.rows, examples.labels, probabilities),
        }
        method = self.method.update(state["method"], examples, outputs, weights)
        return {"memory": memory, "method": method}

    def _examples(self, batch: Arrays, info: StepInfo) -> methods.Batch:
        rows = batch["row"]

        def view(index: int, strong: bool = False) -> jax.Array:
            keys = jax.vmap(jax.random.fold_in, (None, 0))(info.epoch_key, rows)
            if index:
                keys = jax.vmap(jax.random.fold_in, (0, None))(keys, index)
            inputs = batch["inputs"] if self.inputs is None else self.inputs[rows]
            return (self.augmentation.strong() if strong else self.augmentation)(keys, inputs)

        real_rows = jnp.where(batch["weight"] > 0, rows, len(self.labels))
        return methods.Batch(real_rows, self.labels[rows], view, info.key, info.progress)


def _for_evaluation(model: Any, weights: Tree) -> Any:
    """Returns a copy of the model with other weights, in evaluation mode."""
    other = nnx.merge(nnx.graphdef(model), weights["params"], weights["buffers"], copy=True)
    other.eval()
    return other
