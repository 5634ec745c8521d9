"""A loss on a packed batch of responses."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import struct

from jaxnoise import losses
from jaxnoise.mesh import Tree
from jaxnoise.models.language import Decoder
from jaxnoise.models.language.packing import Packed
from jaxnoise.tasks.language.batches import IGNORED
from jaxnoise.training.task import Arrays, StepInfo


@struct.dataclass
class TokenObjective:
    """What the step minimizes: a loss over the tokens of the responses. It has no state."""

    loss: losses.Loss

    def init(self, weights: Tree) -> dict[str, Tree]:
        return {}

    def count(self, batch: Arrays) -> jax.Array:
        return jnp.sum(batch["labels"] != IGNORED, dtype=jnp.float32)

    def __call__(
        self, state: Tree, model: Decoder, batch: Arrays, info: StepInfo
    ) -> tuple[jax.Array, Tree]:
        return self.total(model, batch), None

    def update(
        self, state: Tree, batch: Arrays, outputs: Tree, weights: Tree, info: StepInfo
    ) -> dict[str, Tree]:
        return state

    def total(
        self, model: Decoder, batch: Arrays, reduction: Literal["sum", "none"] = "sum"
    ) -> jax.Array:
        """Returns the loss summed over the batch's response tokens, or that of each token."""
        hidden = model(Packed(*(batch[field] for field in Packed._fields)))
        labels = batch["labels"]
        return losses.linear_head(
            self.loss, hidden, model.head, labels, where=labels != IGNORED, reduction=reduction
        )
