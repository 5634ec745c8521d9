"""From logits and labels to the log-probabilities that every loss is written in."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxnoise.losses._numerics import row_sum

# Terms are evaluated at this log-probability wherever their result is thrown away, so that no
# infinity reaches a gradient.
PLACEHOLDER_LOG_P = -1.0


class Classes(NamedTuple):
    """Some of each example's classes, along the last axis: its label alone, or all of them.

    Attributes:
        log_p: the log-probability that the model gives each.
        ids: the id of each.
        num_classes: K, the number of classes that the example has in all, masked ones left out.
    """

    log_p: Float[Array, "*batch some"]
    ids: Int[Array, "*#batch some"]
    num_classes: Float[Array, "*#batch 1"]


class Prediction(NamedTuple):
    """A model's distribution over the classes of each example.

    Attributes:
        classes: all classes, masked ones included.
        present: False for a masked class.
        top: the largest log-probability.
    """

    classes: Classes
    present: Bool[Array, "*batch classes"]
    top: Float[Array, "*batch 1"]

    def total(self, terms: Float[Array, "*batch classes"]) -> Float[Array, "*batch 1"]:
        """Sums over the classes that are present."""
        return row_sum(jnp.where(self.present, terms, 0))

    @property
    def scale(self) -> float:
        """A factor under which a `total` of finite terms is finite. A power of two, so exact."""
        return 2.0 ** -self.present.shape[-1].bit_length()

    def without(self, label: Int[Array, "*batch 1"]) -> "Prediction":
        """Leaves one class of each example out of `total`."""
        return self._replace(present=self.present & (self.classes.ids != label))

    def perfect(self) -> tuple[Classes, "Prediction"]:
        """A label for each example, and the one-hot prediction of it, where a loss is least."""
        log_p, index, count = self.classes
        label = jnp.argmax(self.present, axis=-1, keepdims=True).astype(index.dtype)
        certain = jnp.zeros(label.shape, log_p.dtype)
        log_p = jnp.where(index == label, certain, math.log(jnp.finfo(log_p.dtype).tiny))
        prediction = Prediction(Classes(log_p, index, count), self.present, certain)
        return Classes(certain, label, count), prediction


def predict(
    logits: Float[Array, "*batch classes"], labels: Int[Array, "*batch 1"] | None
) -> tuple[Classes, Prediction, Bool[Array, "*batch 1"]]:
    """The labelled classes (all, without `labels`), the prediction, and the unmasked examples.

    A logit of -inf marks a masked class. A label that is no class gets a log-probability of NaN.
    """
    size = logits.shape[-1]
    present = logits != -jnp.inf
    count = jnp.maximum(row_sum(present.astype(logits.dtype)), 1)
    max_logit = jax.lax.stop_gradient(logits).max(-1, keepdims=True)
    kept = max_logit != -jnp.inf
    max_logit = jnp.where(kept, max_logit, 0)
    log_normalizer = jnp.log(jnp.where(kept, jnp.exp(logits - max_logit).sum(-1, keepdims=True), 1))

    index = jnp.expand_dims(jnp.arange(size, dtype=jnp.int32), range(logits.ndim - 1))
    classes = Classes(
        jnp.where(present, logits - max_logit - log_normalizer, PLACEHOLDER_LOG_P), index, count
    )
    prediction = Prediction(classes, present, -log_normalizer)
    if labels is None:
        return classes, prediction, kept

    ids = labels.astype(jnp.int32)
    in_range = (ids >= 0) & (ids < size) & (ids.astype(labels.dtype) == labels)
    ids = jnp.where(in_range, ids, 0)
    logit = jnp.take_along_axis(logits, ids, axis=-1, mode="promise_in_bounds")
    # A factor, unlike a `where`, makes the gradient NaN as well.
    nan_if_invalid = jnp.where(kept & ~(in_range & (logit != -jnp.inf)), jnp.nan, 1)
    log_p = nan_if_invalid * jnp.where(kept, logit - max_logit - log_normalizer, PLACEHOLDER_LOG_P)
    return Classes(log_p, ids, count), prediction, kept
