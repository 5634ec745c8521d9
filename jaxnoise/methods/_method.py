"""The Method type, and what a training step gives it."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np
from jaxtyping import Array, Float, Int, Key

from jaxnoise._pytree import Pytree
from jaxnoise.losses import Loss


@dataclasses.dataclass(frozen=True)
class Batch:
    """The examples of one training step.

    Attributes:
      rows: Each example's index into per-example state. Examples that only fill a short batch have
        an index past the end, so `state.at[rows].set(...)` drops them. Their losses are ignored.
      labels: The given labels, some of which may be wrong.
      view: `view(i)` returns the inputs under their `i`-th independent augmentation.
        `view(i, strong=True)` adds a strong one, if they are images.
      key: A random key that is new in each step.
      progress: The share of training that is done, from 0 to 1.
    """

    rows: Int[Array, " B"]
    labels: Int[Array, " B"]
    view: Callable[..., Array]
    key: Key[Array, ""]
    progress: Float[Array, ""]


class Network(Protocol):
    """The model in training, as a function from inputs to logits."""

    def __call__(self, inputs: Array, weights: Any = None, member: int = 0) -> Float[Array, "B K"]:
        """Uses the weights being trained or, in evaluation mode, others such as a teacher's.

        `member` chooses among the networks of a method that has several.
        """


class Method(Pytree):
    """A way to train with a loss: an immutable pytree whose leaves are its hyperparameters.

    This class is plain training. A subclass lists its hyperparameters as annotated fields, and
    overrides what it needs, usually `init`, `losses` and `update`. All are pure, and those last two
    run inside the jitted step.

    Attributes:
      loss: Scores logits against labels.
      networks: How many networks it trains. Each starts from its own weights, and the first is
        the one that predicts. A class variable.
      mixes_inputs: Whether it blends inputs, which must then be quantities. A class variable.
    """

    networks: ClassVar[int] = 1
    mixes_inputs: ClassVar[bool] = False
    loss: Loss

    def init(self, labels: Int[Array, " N"], num_classes: int, weights: Any) -> Any:
        """Returns the method's state before the first step: any pytree of arrays.

        Args:
          labels: Every example's given label, by row.
          num_classes: The number of classes.
          weights: The model's initial weights, in the form that `Network` takes.
        """
        return None

    def losses(
        self, state: Any, net: Network, batch: Batch
    ) -> tuple[Float[Array, " B"], Float[Array, "B K"]]:
        """Returns each example's loss, and the logits by which its label is audited."""
        logits = net(batch.view(0))
        return self.loss(logits, batch.labels), logits

    def update(self, state: Any, batch: Batch, logits: Float[Array, "B K"], weights: Any) -> Any:
        """Returns the next state, from the logits of `losses` and the weights after the step."""
        return state

    def next_epoch(self, state: Any) -> Any:
        """Returns the state for the next epoch. It runs outside `jit`, so it may use NumPy."""
        return state

    def predictions(self, state: Any) -> Float[np.ndarray, "N K"] | None:
        """Returns probabilities to audit the labels by, if it has better ones than the mean."""
        return None


def plain(loss: Loss) -> Method:
    """Plain training: the loss of one view of each example, with no state.

    >>> import jax, jax.numpy as jnp, jaxnoise as jn
    >>> method, inputs = plain(jn.losses.mae()), jnp.zeros((2, 4))
    >>> batch = Batch(jnp.arange(2), jnp.array([0, 3]), lambda i: inputs, jax.random.key(0), 0.0)
    >>> losses, logits = method.losses(None, lambda inputs: inputs, batch)
    >>> losses.shape, logits.shape
    ((2,), (2, 4))
    """
    return Method(loss)
