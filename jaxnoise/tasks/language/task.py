"""Fine-tuning as the training loop sees it: the batches, the metrics and the results."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import PartitionSpec

from jaxnoise import losses, mesh
from jaxnoise.mesh import Tree
from jaxnoise.models.language import Adapter, Decoder
from jaxnoise.tasks import settings
from jaxnoise.tasks.language.batches import PackedLoader
from jaxnoise.tasks.language.evaluation import Evaluator
from jaxnoise.tasks.language.label_issues import Auditor
from jaxnoise.tasks.language.objective import TokenObjective
from jaxnoise.training.task import Arrays, Results

type Exporter = Callable[[Decoder], dict[str, bytes]]


@dataclasses.dataclass(frozen=True)
class FineTuning:
    """Learns given responses, and scores what the model then generates.

    Attributes:
      model: The model before training. If it has adapters, only they are trained.
      objective: The loss to minimize.
      train: The given, possibly wrong, responses to learn.
      validation: Given responses that are held out, if any, one to a sequence.
      evaluator: Scores the tests. It runs only at the end, because generation is slow.
      auditor: Ranks the given responses at the end.
      corpus_digest: A digest of every split as it was read.
      facts: What the summary says about the data.
      export: Gives the files of the trained model, if they are wanted.
      export_adapter: Gives those of its adapters alone, if it has any.
    """

    model: Decoder
    objective: TokenObjective
    train: PackedLoader
    validation: PackedLoader | None
    evaluator: Evaluator
    auditor: Auditor
    corpus_digest: str
    facts: dict[str, Any]
    export: Exporter | None
    export_adapter: Exporter | None

    @property
    def trainable(self) -> nnx.filterlib.Filter:
        has_adapters = bool(jax.tree.leaves(nnx.state(self.model, Adapter)))
        return Adapter if has_adapters else nnx.Param

    @property
    def size(self) -> int:
        return len(self.train.sequences)

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"data": self.train.sequences.fingerprint, "source": self.corpus_digest}

    @functools.cached_property
    def least_loss(self) -> float | None:
        return settings.least_loss(self.objective.loss, len(self.model.head))

    @property
    def overrides(self) -> dict[str, Any]:
        return {}

    def batches(self, epoch: int, start: int) -> Iterator[dict[str, np.ndarray]]:
        return self.train.batches(epoch, start)

    def evaluate(self, model: Decoder, state: Tree) -> dict[str, float]:
        """Returns how many held-out responses the model would give, and how many of their tokens.

        Greedy generation gives a response just when each of its tokens is the likeliest after those
        before it, so one forward pass tells. Free text is hardly ever given whole, so the tokens
        break ties between epochs.
        """
        if self.validation is None:
            return {}
        graph, weights = nnx.split(model)
        counts = [
            jax.device_get(_count_errors(graph, weights, mesh.shard_batch(batch)))
            for batch in self.validation.batches(epoch=0)
        ]
        wrong_responses, wrong_tokens, tokens = np.sum(counts, axis=0).tolist()
        responses = len(self.validation.sequences)
        accuracy = (responses - wrong_responses) / responses
        token_accuracy = (tokens - wrong_tokens) / tokens
        return {
            "validation_accuracy": accuracy,
            "validation_token_accuracy": token_accuracy,
            "validation_score": (responses * accuracy + token_accuracy) / (responses + 1),
        }

    def next_epoch(self, state: Tree, metrics: dict[str, Any]) -> Tree:
        return state

    def finish(self, model: Decoder, state: Tree) -> Results:
        tested = self.evaluator.evaluate(model)
        audited = self.auditor.audit(model)
        adapter = _in_folder("adapter", self.export_adapter, model) if self.export_adapter else {}
        export = self.export and functools.partial(_in_folder, "model", self.export, model)
        return Results(
            summary=self.facts | tested.summary | audited.summary,
            files={**tested.files, **audited.files, **adapter},
            lines=tested.lines + audited.lines,
            export=export,
        )


def _in_folder(folder: str, export: Exporter, model: Decoder) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in export(model).items()}


class _IsWrong(losses.Loss):
    """1 unless the label is the likeliest token. As a `Loss`, it needs no full logits either."""

    def per_label(self, labels: Any, prediction: Any) -> jax.Array:
        likeliest = prediction.classes.log_p.argmax(axis=-1, keepdims=True)
        return (labels.ids != likeliest).astype(labels.log_p.dtype)


@functools.partial(jax.jit, static_argnames="graph", out_shardings=PartitionSpec())
def _count_errors(graph: nnx.GraphDef, weights: Tree, batch: Arrays) -> Tree:
    """Returns the numbers of sequences with a wrong token, of wrong tokens, and of all tokens."""
    objective = TokenObjective(_IsWrong())
    is_wrong = objective.total(nnx.merge(graph, weights), batch, reduction="none") > 0
    _, sequences, width = batch["unpack_indices"].shape
    in_sequence = batch["repack_indices"][..., None] // width == jnp.arange(sequences)
    has_wrong_token = (is_wrong[..., None] & in_sequence).any(axis=1)
    return has_wrong_token.sum(), is_wrong.sum(), objective.count(batch).astype(int)
