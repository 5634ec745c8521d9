"""The language task: its batches and its metrics."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxnoise import losses, mesh
from jaxnoise.data import batching
from jaxnoise.mesh import Tree
from jaxnoise.models.language import Adapter, Decoder
from jaxnoise.tasks.language.exam import Exam
from jaxnoise.tasks.language.objective import TokenObjective
from jaxnoise.tasks.language.sequences import Feed
from jaxnoise.training.task import Arrays, Results


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """Learns given responses, and scores what the model then generates.

    Attributes:
      model: The model before training. If it has adapters, only they are trained.
      objective: The loss to minimize.
      train: The given, possibly wrong, responses to learn.
      validation: Given responses that are held out, if any.
      exam: The tests. They are taken once, at the end: generating costs more than an epoch may.
      facts: What the summary says about the data.
      export: Gives the files of the trained model, if they are wanted.
    """

    model: Decoder
    objective: TokenObjective
    train: Feed
    validation: Feed | None
    exam: Exam
    facts: dict[str, Any]
    export: Callable[[Decoder], dict[str, bytes]] | None

    @property
    def trainable(self) -> nnx.filterlib.Filter:
        return Adapter if jax.tree.leaves(nnx.state(self.model, Adapter)) else nnx.Param

    @property
    def size(self) -> int:
        return len(self.train.sequences)

    @property
    def fingerprint(self) -> str:
        sequences = self.train.sequences
        return batching.fingerprint(sequences.starts, *sequences.tokens)

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        return self.train.batches(epoch, start)

    def evaluate(self, model: Decoder, state: Tree) -> dict[str, float]:
        """Returns the share of held-out response tokens that are the model's first choice."""
        if self.validation is None:
            return {}
        parts, batches = nnx.split(model), map(mesh.shard_batch, self.validation.batches(0))
        hits, count = np.sum([jax.device_get(_hits(*parts, batch)) for batch in batches], axis=0)
        return {"validation_accuracy": float(hits / count)}

    def finish(self, model: Decoder, state: Tree) -> Results:
        result = self.exam.take(model)
        exported = self.export(model) if self.export else {}
        files = {**result.files, **{f"model/{name}": content for name, content in exported.items()}}
        return Results(self.facts | result.summary, files, result.lines)


class _FirstChoice(losses.Loss):
    """1 where the label is the likeliest token. As a `Loss`, it needs no full logits either."""

    def per_label(self, labels: Any, prediction: Any) -> jax.Array:
        likeliest = prediction.classes.log_p.argmax(axis=-1, keepdims=True)
        return (labels.ids == likeliest).astype(labels.log_p.dtype)


@functools.partial(jax.jit, static_argnames="graph")
def _hits(graph: nnx.GraphDef, state: Tree, batch: Arrays) -> tuple[jax.Array, jax.Array]:
    objective = TokenObjective(_FirstChoice())
    return objective.total(nnx.merge(graph, state), batch), objective.count(batch)
