"""Ranks the given responses by how little they belong to their prompts: label_issues.csv.

A response y that was swapped in has nothing to do with its prompt x, so it is drawn from p(y) and
not from p(y | x). The strongest test between the two is their ratio, whose logarithm is minus the
pointwise mutual information:

    suspicion = log p(y) − log p(y | x)

Whatever makes y unlikely by itself, such as its length, its rare words or a rare label, is in both
terms and cancels. So does much of what the model has memorized. Both terms come from the trained
model, as only that one knows what a label means. So nothing is kept during training.
"""

import dataclasses
import functools
import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx
from jax.sharding import PartitionSpec

from jaxnoise import losses, mesh
from jaxnoise.files import to_csv
from jaxnoise.mesh import Tree
from jaxnoise.models.language import Chat, Decoder
from jaxnoise.models.language.decoder import gather_rows
from jaxnoise.tasks.language.batches import FILLER, PackedLoader, Sequences
from jaxnoise.tasks.language.objective import TokenObjective
from jaxnoise.tasks.language.sources import Example
from jaxnoise.training.task import Arrays, Results

_REPORTED_SUSPECTS = 20
_MAX_CHARACTERS = 2000  # Of a text in a cell. Spreadsheets and CSV readers refuse huge ones.


@dataclasses.dataclass(frozen=True)
class Auditor:
    """Scores each response of `examples` that has a token within `max_length`.

    It takes `batch_size` sequences at a time, over all devices.
    """

    examples: list[Example]
    chat: Chat
    max_length: int
    batch_size: int

    def audit(self, model: Decoder) -> Results:
        """Returns `label_issues.csv`, and its first rows as `suspects.json` for the report."""
        sequences = Sequences.encode(self.chat, self.examples, self.max_length)
        responses = sequences.responses()
        distinct, response_ids = _distinct(responses)
        (empty_prompt,) = self.chat.prompts([""])
        with_prompt = self._log_likelihoods(model, sequences)
        alone = Sequences.after(empty_prompt, distinct)
        without_prompt = self._log_likelihoods(model, alone)[response_ids]
        lengths = np.array([len(tokens) for tokens in responses])
        without_prompt += allowance(with_prompt - without_prompt, lengths)
        log_ratios = suspicion(with_prompt, without_prompt, response_ids)

        turns = [(example, turn) for example in self.examples for turn in example.turns()]
        scored = [turns[index] for indices in sequences.turn_indices for index in indices]
        scores = to_scores(log_ratios).tolist()
        rows = [_row(e, turn, score) for (e, turn), score in zip(scored, scores, strict=True)]
        return _results([rows[index] for index in np.argsort(-log_ratios, kind="stable")])

    def _log_likelihoods(self, model: Decoder, sequences: Sequences) -> np.ndarray:
        """Returns the log-probability of each of `sequences.responses()`, in every process."""
        loader = PackedLoader(sequences, self.batch_size, mesh.size(), seed=0, epochs=1)
        graph, weights = nnx.split(model)
        by_sequence = {}
        for indices, batch in zip(loader.example_indices(0), loader.batches(0), strict=True):
            log_p = np.asarray(_next_token_log_p(graph, weights, mesh.shard_batch(batch)))
            for row, number in np.argwhere(indices != FILLER):
                index = indices[row, number]
                by_sequence[index] = [
                    log_p[row, number, start - 1 : end - 1].sum(dtype=float)
                    for start, end in sequences.spans[index]
                ]
        return np.concatenate([by_sequence[index] for index in range(len(sequences))])


@functools.partial(jax.jit, static_argnames="graph", out_shardings=PartitionSpec())
def _next_token_log_p(graph: nnx.GraphDef, weights: Tree, batch: Arrays) -> jax.Array:
    """Returns `[rows, sequences, width]`, which holds where the next token is a response's."""
    objective = TokenObjective(losses.cross_entropy())
    packed = objective.total(nnx.merge(graph, weights), batch, reduction="none")
    return -gather_rows(packed, batch["unpack_indices"])


def allowance(gains: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the log-probability that each response would gain from a prompt not its own.

    A trained model is used to having some prompt, and partly memorizes even a wrong pair. So a
    swapped response gains too, though mostly under a third of what is typical. Typical is the
    lower of the median per response and the median per token, so that neither a short nor a long
    response is suspect for its length.

    Args:
      gains: log p(y | x) − log p(y | an empty prompt) for each example.
      lengths: The responses' numbers of tokens.
    """
    typical = np.minimum(np.median(gains), np.median(gains / lengths) * lengths)
    return np.maximum(typical, 0) / 3


def suspicion(
    with_prompt: np.ndarray, without_prompt: np.ndarray, response_ids: np.ndarray
) -> np.ndarray:
    """Returns log p(y) − log p(y | x) for each example.

    log p(y) is the mean of several estimates. One is the response's log-probability after an empty
    prompt, which is all there is for free text. A model's guess at an empty prompt says little
    about how common a label is, so each peer, another example with the same response, gives one
    more: p(y) ≈ (the peers' share of the other examples) · p(y | the peer's prompt).

    Args:
      with_prompt: log p(y | x) for each example.
      without_prompt: log p(y | an empty prompt), with its `allowance`.
      response_ids: Small integers that are equal where the responses are.
    """
    peers = np.bincount(response_ids)[response_ids] - 1
    peers_total = np.bincount(response_ids, with_prompt)[response_ids] - with_prompt
    log_share = np.log(np.maximum(peers, 1) / max(len(response_ids) - 1, 1))
    marginal = (without_prompt + peers * log_share + peers_total) / (1 + peers)
    return marginal - with_prompt


def to_scores(log_ratios: np.ndarray) -> np.ndarray:
    """Maps suspicions to 0 to 1, in order, with 1/2 where both probabilities are equal.

    Those of free text are tens of nats, which a plain sigmoid would all round to 0 or 1.

    >>> to_scores(np.array([-40.0, -40, -40, -5, 0])).round(2).tolist()
    [0.12, 0.12, 0.12, 0.44, 0.5]
    """
    scale = max(1.0, float(np.median(np.abs(log_ratios))) / 2)
    return (1 + np.tanh(log_ratios / scale / 2)) / 2  # The sigmoid, without overflow.


def _distinct(responses: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the distinct responses, and each response's index among them."""
    by_content = {tokens.tobytes(): tokens for tokens in responses}
    index = {content: number for number, content in enumerate(by_content)}
    return list(by_content.values()), np.array([index[tokens.tobytes()] for tokens in responses])


def _row(example: Example, turn: Example, score: float) -> dict[str, Any]:
    return {
        "id": example.origin.id or example.id,
        "given_label": _cut(turn.response),
        "score": round(score, 9),
        "flagged": "true" if score > 0.5 else "false",
        "prompt": _cut(turn.prompt),
        "place": example.origin.place,
        "turn": 1 + sum(message.role == "assistant" for message in turn.history),
    }


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - 1] + "…"


def _results(rows: list[dict[str, Any]]) -> Results:
    flagged = sum(row["flagged"] == "true" for row in rows)
    report = {"size": len(rows), "flagged": flagged, "suspects": rows[:_REPORTED_SUSPECTS]}
    files = {
        "label_issues.csv": to_csv(list(rows[0]), (row.values() for row in rows)),
        "suspects.json": json.dumps(report),
    }
    line = (
        f"Responses flagged as not belonging to their prompts: {flagged:,} of {len(rows):,} "
        "(label_issues.csv ranks all, most suspect first)"
    )
    return Results({"flagged": flagged}, files, [line])
