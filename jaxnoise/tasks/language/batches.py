"""Tokenized examples, and the packed batches that a step takes."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxnoise import mesh
from jaxnoise.data import batching
from jaxnoise.models.language import Chat, packing
from jaxnoise.tasks.language.sources import Example

IGNORED = -1  # The label where nothing is learnt: in a prompt, or in padding.
FILLER = -1  # The index of the empty example that fills a short last batch.


class _Turn(NamedTuple):
    number: int
    example: Example


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Prompts followed by their responses.

    A conversation is one sequence if the template writes each of its earlier turns just as it is
    learnt. Where it does not, as Qwen3's takes out the reasoning, each turn is a sequence.

    Attributes:
      tokens: Each sequence's tokens.
      spans: For each sequence, where its responses begin and end.
      turn_indices: For each of those responses, its index among the `turns` of all examples.
      truncated: How many responses lost their end to the length limit.
      dropped: How many other responses were left out, because none of their tokens fitted.
    """

    tokens: list[np.ndarray]
    spans: list[list[tuple[int, int]]]
    turn_indices: list[list[int]]
    truncated: int
    dropped: int

    @classmethod
    def encode(cls, chat: Chat, examples: Sequence[Example], max_length: int) -> Self:
        tokens: list[np.ndarray] = []
        spans: list[list[tuple[int, int]]] = []
        turn_indices: list[list[int]] = []
        truncated = 0
        # Each round encodes one more turn of every conversation that still fits. A conversation
        # comes with the index of the sequence that holds its last turn.
        counter = itertools.count()
        waiting: list[tuple[list[_Turn], int | None]] = [
            ([_Turn(next(counter), turn) for turn in example.turns()], None) for example in examples
        ]
        total = sum(len(turns) for turns, _ in waiting)
        while waiting:
            prompts = chat.prompts([turns[0].example.context for turns, _ in waiting])
            responses = chat.responses([turns[0].example.response for turns, _ in waiting])
            current, waiting = waiting, []
            for (turns, index), prompt, response in zip(current, prompts, responses, strict=True):
                if len(prompt) >= max_length:
                    continue
                whole = np.concatenate([prompt, response])
                truncated += len(whole) > max_length
                if index is None or not _begins_with(prompt, tokens[index]):
                    index = len(tokens)
                    tokens.append(whole)
                    spans.append([])
                    turn_indices.append([])
                tokens[index] = whole[:max_length]
                spans[index].append((len(prompt), len(tokens[index])))
                turn_indices[index].append(turns[0].number)
                if len(turns) > 1:
                    waiting.append((turns[1:], index))
        return cls(tokens, spans, turn_indices, truncated, dropped=total - sum(map(len, spans)))

    @classmethod
    def after(cls, prompt: np.ndarray, responses: Sequence[np.ndarray]) -> Self:
        """Returns a sequence for each of the encoded responses, all with the same prompt."""
        tokens = [np.concatenate([prompt, response]) for response in responses]
        spans = [[(len(prompt), len(whole))] for whole in tokens]
        return cls(tokens, spans, [[index] for index in range(len(tokens))], truncated=0, dropped=0)

    def __len__(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each sequence's first response begins."""
        return np.array([spans[0][0] for spans in self.spans], np.int32)

    @property
    def fingerprint(self) -> str:
        # A lone response runs from its start to the end, so `starts` says all about it.
        several = [np.array(spans, np.int32) for spans in self.spans if len(spans) > 1]
        return batching.fingerprint(self.starts, *self.tokens, *several)

    def responses(self) -> list[np.ndarray]:
        """Returns the tokens of each response, sequence by sequence."""
        return [
            tokens[start:end]
            for tokens, spans in zip(self.tokens, self.spans, strict=True)
            for start, end in spans
        ]

    def frequencies(self, vocabulary_size: int) -> np.ndarray:
        """Returns how often each token occurs in the responses."""
        return np.bincount(np.concatenate(self.responses()), minlength=vocabulary_size)


def _begins_with(tokens: np.ndarray, prefix: np.ndarray) -> bool:
    return np.array_equal(tokens[: len(prefix)], prefix)


@dataclasses.dataclass(frozen=True)
class PackedLoader:
    """Packs sequences into batches of `rows` rows: one for each device and microbatch.

    Which examples share a batch is drawn without regard to their length, so neither the packing
    nor the number of rows changes a gradient.
    """

    sequences: Sequences
    batch_size: int
    rows: int
    seed: int
    epochs: int

    def batches(self, epoch: int, start: int = 0) -> Iterator[dict[str, np.ndarray]]:
        """Yields this process's rows of each batch: the fields of `Packed`, and `labels`."""
        indices = self.example_indices(epoch)
        for step in range(start, len(indices)):
            local_rows = mesh.local_share(indices[step].T).T
            length, width = self._shapes[epoch, step]
            yield self._pack(local_rows, length, width)

    def example_indices(self, epoch: int) -> np.ndarray:
        """Returns which examples each row holds, as `[steps, rows, batch_size / rows]`."""
        order = batching.shuffled(len(self.sequences), self.seed, epoch)
        num_fillers = -len(order) % self.batch_size
        filled = np.pad(order, (0, num_fillers), constant_values=FILLER)
        batches = filled.reshape(-1, self.batch_size)
        return packing.balance_rows(batches, self._input_lengths, self.rows)

    def _pack(self, indices: np.ndarray, length: int, width: int) -> dict[str, np.ndarray]:
        tokens = self.sequences.tokens
        inputs = [[tokens[i][: self._input_lengths[i]] for i in row] for row in indices]
        packed = packing.pack(inputs, self._prefix_length, length, width)

        labels = np.full_like(packed.tokens, IGNORED)
        for row, number in np.argwhere(indices != FILLER):
            index = indices[row, number]
            for start, end in self.sequences.spans[index]:
                # Each response token is the label of the token before it.
                in_row = packed.unpack_indices[row, number, start - 1 : end - 1]
                labels[row, in_row] = tokens[index][start:end]
        return {**packed._asdict(), "labels": labels}

    @functools.cached_property
    def _input_lengths(self) -> np.ndarray:
        """An input lacks its example's last token. The 0 at the end is the filler's length."""
        lengths = [len(tokens) - 1 for tokens in self.sequences.tokens]
        return np.array([*lengths, 0])

    @functools.cached_property
    def _prefix_length(self) -> int:
        pairs = zip(self.sequences.tokens, self.sequences.starts, strict=True)
        return packing.shared_prefix_length([tokens[:start] for tokens, start in pairs])

    @functools.cached_property
    def _shapes(self) -> np.ndarray:
        """`[epochs, steps, 2]`, bucketed over the whole run so that few shapes are compiled."""
        shapes = []
        for epoch in range(self.epochs):
            lengths = self._input_lengths[self.example_indices(epoch)]
            shapes.append(packing.smallest_shapes(lengths, self._prefix_length))
        return packing.bucket_shapes(np.concatenate(shapes)).reshape(self.epochs, -1, 2)
