"""A distribution over classes per example, in memory that does not grow with the classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxnoise._sharding import call_with_auto_axes

MAX_DENSE_CELLS = 2**24
CANDIDATES = 16


class Tally(NamedTuple):
    """Summed probabilities of each example's candidate classes, such as over the epochs of a run.

    Up to `MAX_DENSE_CELLS` examples times classes, every class is a candidate and the tally is
    exact. Beyond that an example keeps its given label and its likeliest classes so far. It is a
    pytree, to be carried through a training step and saved with it.

    >>> tally = Tally.empty(num_examples=2, num_classes=2)
    >>> for p in ([1.0, 0.0], [0.5, 0.5]):
    ...     tally = tally.add(jnp.array([1]), jnp.array([0]), jnp.array([p]))
    >>> tally.mean(jnp.array([1]), num_classes=2).tolist()
    [[0.75, 0.25]]
    """

    sums: Float[Array | np.ndarray, "N M"]
    classes: Int[Array | np.ndarray, "N M"] | None  # None where every class is a candidate.

    @classmethod
    def empty(cls, num_examples: int, num_classes: int, candidates: int | None = None) -> "Tally":
        """Returns a tally of no predictions, with `candidates` classes per example."""
        if candidates is None:
            dense = num_examples * num_classes <= MAX_DENSE_CELLS
            candidates = num_classes if dense else CANDIDATES
        shape = (num_examples, min(candidates, num_classes))
        classes = None if candidates >= num_classes else np.zeros(shape, np.int32)
        return cls(np.zeros(shape, np.float32), classes)

    def add(
        self, rows: Int[Array, " B"], labels: Int[Array, " B"], probabilities: Float[Array, "B K"]
    ) -> "Tally":
        """Adds predictions for distinct rows. A row past the end is ignored, as padding."""
        return call_with_auto_axes(Tally._add, self, rows, labels, probabilities, like=self.sums)

    def _add(self, rows: Array, labels: Array, probabilities: Array) -> "Tally":
        sums, classes = jax.tree.map(jnp.asarray, self)
        if classes is None:
            return Tally(sums.at[rows].add(probabilities, mode="drop"), None)
        batch = jnp.arange(len(rows))
        summed = probabilities + self._spread(rows, probabilities.shape[1])
        kept = jax.lax.top_k(summed.at[batch, labels].set(jnp.inf), sums.shape[1])[1]
        return Tally(
            sums.at[rows].set(jnp.take_along_axis(summed, kept, axis=1), mode="drop"),
            classes.at[rows].set(kept, mode="drop"),
        )

    def mean(self, rows: Int[Array, " B"], num_classes: int) -> Float[Array, "B K"]:
        """Returns the mean probabilities of some rows. Classes that were not kept have none."""
        sums = self._spread(rows, num_classes)
        return sums / jnp.maximum(sums.sum(axis=1, keepdims=True), jnp.finfo(sums.dtype).tiny)

    def most_likely(self) -> Int[np.ndarray, " N"]:
        """Returns each example's likeliest class."""
        best = np.asarray(self.sums).argmax(axis=1)
        return (
            best if self.classes is None else np.asarray(self.classes)[np.arange(len(best)), best]
        )

    def take(self, rows: Int[Array | np.ndarray, " B"]) -> "Tally":
        """Returns the tally of some rows."""
        return jax.tree.map(lambda part: part[rows], self)

    def _spread(self, rows: Int[Array, " B"], num_classes: int) -> Float[Array, "B K"]:
        sums, classes = jax.tree.map(jnp.asarray, self).take(rows)
        if classes is None:
            return sums
        batch = jnp.arange(len(rows))[:, None]
        return jnp.zeros((len(rows), num_classes), sums.dtype).at[batch, classes].add(sums)


def classes_of(tally: Tally) -> Int[np.ndarray, "N M"]:
    """Returns the class that each of a tally's sums is for."""
    if tally.classes is None:
        return np.broadcast_to(np.arange(tally.sums.shape[1]), tally.sums.shape)
    return np.asarray(tally.classes)
