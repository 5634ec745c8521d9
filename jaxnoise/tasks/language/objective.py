"""What the step minimizes: a loss over the tokens of the responses."""

import jax
import jax.numpy as jnp
from flax import struct

from jaxnoise import losses
from jaxnoise.mesh import Tree
from jaxnoise.models.language import Decoder
from jaxnoise.models.language.packing import Packed
from jaxnoise.tasks.language.sequences import IGNORED
from jaxnoise.training.task import Batch


@struct.dataclass
class TokenObjective:
    """The `Objective` of a language task."""

    loss: losses.Loss

    def count(self, batch: Batch) -> jax.Array:
        return jnp.sum(batch["labels"] != IGNORED, dtype=jnp.float32)

    def __call__(self, model: Decoder, batch: Batch, key: Tree = None) -> tuple[jax.Array, Tree]:
        hidden = model(Packed(*(batch[field] for field in Packed._fields)))
        labels = batch["labels"]
        return losses.linear_head(
            self.loss, hidden, model.head, labels, where=labels != IGNORED
        ), None

    def record(self, memory: Tree, batch: Batch, outputs: Tree) -> Tree:
        return memory
