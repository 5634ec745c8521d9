"""Tokenized examples, and the packed batches that a step takes."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from jaxnoise import mesh
from jaxnoise.data import batching
from jaxnoise.models.language import Chat, packing
from jaxnoise.tasks.language.sources import Example

IGNORED = -1  # The label where nothing is learnt: in a prompt, or in padding.
_FILLER = -1  # The index of the empty example that fills a short last batch.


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
    def encode(cls, chat: Chat, examples: Sequence[Example], max_length: int) -> Self:
        prompts = chat.prompts([example.prompt for example in examples])
        responses = chat.responses([example.response for example in examples])
        kept = [i for i, prompt in enumerate(prompts) if len(prompt) < max_length]
        whole = [np.concatenate([prompts[i], responses[i]]) for i in kept]
        return cls(
            tokens=[tokens[:max_length] for tokens in whole],
            starts=np.array([len(prompts[i]) for i in kept], np.int32),
            truncated=sum(len(tokens) > max_length for tokens in whole),
            dropped=len(examples) - len(kept),
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def frequencies(self, vocabulary_size: int) -> np.ndarray:
        """Returns how often each token occurs in the responses."""
        responses = [tokens[start:] for tokens, start in zip(self.tokens, self.starts, strict=True)]
        return np.bincount(np.concatenate(responses), minlength=vocabulary_size)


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
        indices = self._example_indices(epoch)
        for step in range(start, len(indices)):
            local_rows = mesh.local_share(indices[step].T).T
            length, width = self._shapes[epoch, step]
            yield self._pack(local_rows, length, width)

    def _example_indices(self, epoch: int) -> np.ndarray:
        """Returns which examples each row holds, as `[steps, rows, batch_size / rows]`."""
        order = batching.shuffled(len(self.sequences), self.seed, epoch)
        num_fillers = -len(order) % self.batch_size
        filled = np.pad(order, (0, num_fillers), constant_values=_FILLER)
        batches = filled.reshape(-1, self.batch_size)
        return packing.balance_rows(batches, self._input_lengths, self.rows)

    def _pack(self, indices: np.ndarray, length: int, width: int) -> dict[str, np.ndarray]:
        tokens = self.sequences.tokens
        inputs = [[tokens[i][: self._input_lengths[i]] for i in row] for row in indices]
        packed = packing.pack(inputs, self._prefix_length, length, width)

        labels = np.full_like(packed.tokens, IGNORED)
        for row, number in np.argwhere(indices != _FILLER):
            index = indices[row, number]
            start = self.sequences.starts[index]
            # Each response token is the label of the token before it.
            in_row = packed.unpack_indices[row, number, start - 1 : self._input_lengths[index]]
            labels[row, in_row] = tokens[index][start:]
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
            lengths = self._input_lengths[self._example_indices(epoch)]
            shapes.append(packing.smallest_shapes(lengths, self._prefix_length))
        return packing.bucket_shapes(np.concatenate(shapes)).reshape(self.epochs, -1, 2)
