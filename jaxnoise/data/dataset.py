"""The one form that every classification source is read into."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from PIL import Image

DEFAULT_SIDE = 224


class Pictures(Protocol):
    """Images that stay on disk and are decoded one at a time, from any thread."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Image.Image: ...

    def take(self, rows: np.ndarray, /) -> Self: ...


def take(inputs: np.ndarray | Pictures, rows: np.ndarray) -> Any:
    """Returns some rows of an array, or of pictures that stay on disk."""
    return inputs[rows] if isinstance(inputs, np.ndarray) else inputs.take(rows)


class Slots(NamedTuple):
    """The sparse part of a table's row: its last inputs, each of which names a token and a weight.

    A token is a word or a category. A text then takes one input for each of its own words, and not
    one for each word of the vocabulary. `models.tabular.Tabular` embeds them.

    Attributes:
      categories: How many slots in a row name categories. They come first.
      words: How many name words.
      tokens: The size of the vocabulary of both; at most 2**16.
    """

    categories: int = 0
    words: int = 0
    tokens: int = 0

    @property
    def size(self) -> int:
        return self.categories + self.words

    @staticmethod
    def pack(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Returns `token + weight / 2`, which in float32 keeps a weight of 0 to 1 within 1/256."""
        return np.where(weights > 0, tokens + weights / 2, 0)

    def unpack(self, inputs: np.ndarray) -> Any:
        """Returns the weight of each token in each row, as a sparse `[N, tokens]` matrix."""
        from scipy import sparse

        half_weights, tokens = np.modf(inputs[:, inputs.shape[1] - self.size :].astype(np.float32))
        filled = half_weights > 0
        starts = np.append(0, filled.sum(axis=1).cumsum()).astype(np.int32)
        entries = 2 * half_weights[filled], tokens[filled].astype(np.int32), starts
        return sparse.csr_array(entries, shape=(len(inputs), self.tokens))


class LeftOut(NamedTuple):
    """Rows, files or arrays of a source that are not used.

    Attributes:
      what: What they are and why, such as `Files that are not images`.
      number: How many.
      names: What they are called, if they have names.
    """

    what: str
    number: int
    names: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Split:
    """Examples by row.

    Attributes:
      inputs: `[N, H, W, C]` images, `[N, D]` features, or pictures that stay on disk.
      labels: `[N]` class ids, as the source gives them.
      ids: `[N]` distinct non-negative integers that do not depend on the order of reading.
      names: `[N]` what the user calls each example, such as its path, if not its id.
      originals: The pictures as the source has them, if `inputs` may have been cut to one size.
    """

    inputs: np.ndarray | Pictures
    labels: np.ndarray
    ids: np.ndarray
    names: np.ndarray | None = None
    originals: np.ndarray | Pictures | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Split":
        """Returns the given rows as a split of their own."""
        names = None if self.names is None else self.names[rows]
        originals = None if self.originals is None else take(self.originals, rows)
        return Split(take(self.inputs, rows), self.labels[rows], self.ids[rows], names, originals)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A training split and the held-out splits that come with it.

    Attributes:
      name: What the data is known as, such as `cifar10`; it selects the class map of a noise.
      train: The training examples.
      tests: Held-out splits by name. The one called `test` gives the headline accuracy.
      class_names: The name of each class id.
      notes: Lines for the run to print, on how the source was read.
      files: What the run folder must keep, by file name, to read new data in the same way.
      fields: Gives the cells, as typed, of the training example with an id, if it is a table's row.
      slots: The inputs that are not plain numbers.
      embedded: How many of the inputs before the slots come from a pretrained encoder.
      side: The side to which pictures on disk are cut, unless the run names another.
      digest: A checksum of the source, where the inputs are computed and may round otherwise on
        another machine.
      left_out: What the source holds that is in no split.
    """

    name: str
    train: Split
    tests: dict[str, Split]
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    files: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    fields: Callable[[int], dict[str, str]] | None = None
    slots: Slots = dataclasses.field(default_factory=Slots)
    side: int = DEFAULT_SIDE
    digest: int | None = None
    left_out: tuple[LeftOut, ...] = ()
    embedded: int = 0

    @property
    def num_classes(self) -> int:
        return len(self.class_names)
