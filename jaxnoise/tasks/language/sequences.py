"""Tokenized examples, and the packed batches that a step takes."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from jaxnoise import mesh
from jaxnoise.data import batching
from jaxnoise.models.language import Chat, packing

IGNORED = -1  # The label where nothing is learnt: in a prompt, or in padding.


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Prompts followed by their responses.

    Attributes:
      tokens: Each example's tokens.
      starts: Where each response begins.
      truncated: How many of them lost the end of their response to the length limit.
      dropped: How many other examples were left out, because no token of the response fitted.
    """

    tokens: list[np.ndarray]
    starts: np.ndarray
    truncated: int
    dropped: int

    @classmethod
    def encode(
        cls, chat: Chat, prompts: Sequence[str], responses: Sequence[str], max_length: int
    ) -> Self:
        pairs = zip(chat.prompts(prompts), chat.responses(responses), strict=True)
        kept = [pair for pair in pairs if len(pair[0]) < max_length]
        return cls(
            tokens=[np.concatenate(pair)[:max_length] for pair in kept],
            starts=np.array([len(prompt) for prompt, _ in kept], np.int32),
            truncated=sum(len(prompt) + len(response) > max_length for prompt, response in kept),
            dropped=len(prompts) - len(kept),
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def frequencies(self, vocabulary: int) -> np.ndarray:
        """Returns how often each token is a target."""
        targets = [tokens[start:] for tokens, start in zip(self.tokens, self.starts, strict=True)]
        return np.bincount(np.concatenate(targets), minlength=vocabulary)


@dataclasses.dataclass(frozen=True)
class Feed:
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
        for examples, shape in zip(
            self._deal(epoch)[start:], self._shapes[epoch, start:], strict=True
        ):
            yield self._pack(mesh.local_share(examples.T).T, *shape)

    def _deal(self, epoch: int) -> np.ndarray:
        """Returns `[steps, rows, batch_size / rows]` examples; -1 fills a short last batch."""
        order = batching.shuffled(len(self.sequences), self.seed, epoch)
        filled = np.pad(order, (0, -len(order) % self.batch_size), constant_values=-1)
        return packing.deal(filled.reshape(-1, self.batch_size), self._lengths, self.rows)

    def _pack(self, examples: np.ndarray, length: int, width: int) -> dict[str, np.ndarray]:
        tokens, starts = self.sequences.tokens, self.sequences.starts
        inputs = [[tokens[i][: self._lengths[i]] for i in row] for row in examples]
        packed = packing.pack(inputs, self._opening, length, width)
        labels = np.full_like(packed.tokens, IGNORED)
        for row, number in np.argwhere(examples >= 0):
            i = examples[row, number]
            slots = packed.slots[row, number, starts[i] - 1 : self._lengths[i]]
            labels[row, slots] = tokens[i][starts[i] :]
        return {**packed._asdict(), "labels": labels}

    @functools.cached_property
    def _lengths(self) -> np.ndarray:
        """Of the inputs, which lack the last token; and 0 for example -1."""
        return np.array([*(len(tokens) - 1 for tokens in self.sequences.tokens), 0])

    @functools.cached_property
    def _opening(self) -> int:
        pairs = zip(self.sequences.tokens, self.sequences.starts, strict=True)
        return packing.shared_opening([tokens[:start] for tokens, start in pairs])

    @functools.cached_property
    def _shapes(self) -> np.ndarray:
        """`[epochs, steps, 2]`, bucketed over the whole run so that few shapes are compiled."""
        lengths = (self._lengths[self._deal(epoch)] for epoch in range(self.epochs))
        extents = np.concatenate([packing.extents(epoch, self._opening) for epoch in lengths])
        return packing.bucketed(extents).reshape(self.epochs, -1, 2)
