"""Batches of pictures from disk, decoded while the device works on the batch before."""

import os
from collections.abc import Iterator

import numpy as np

from jaxnoise.data.augment import Augmentation
from jaxnoise.data.dataset import Pictures
from jaxnoise.data.pictures import pixels
from jaxnoise.errors import UserError, require_python_3_14

_BATCHES_AHEAD = 2
_MAX_THREADS = 64


def batches(
    pictures: Pictures,
    rows: np.ndarray,
    augmentation: Augmentation,
    size: int,
    seed: tuple[int, ...] | None,
) -> Iterator[np.ndarray]:
    """Yields `[batch, size, size, 3]` uint8 images, holding only a few batches at a time.

    Args:
      pictures: The images.
      rows: `[steps, batch]` the rows of each batch.
      augmentation: Its `crop` says how each picture is cut to size.
      size: The side of the result.
      seed: With the row, it fixes a training crop, so it should include the epoch. None gives
        the evaluation crop.
    """
    require_python_3_14("grain", "Streaming images that do not fit in memory")
    import grain

    def read(row: int) -> np.ndarray | UserError:
        rng = None if seed is None else np.random.default_rng((*seed, row))
        try:
            return pixels(pictures[row], (size, size, 3), augmentation.crop, rng)
        except UserError as error:
            return error  # Raised here, it would gain grain's notes on its own internals.

    def stack(images: list[np.ndarray | UserError]) -> np.ndarray | UserError:
        errors = [image for image in images if isinstance(image, UserError)]
        return errors[0] if errors else np.stack(images)  # type: ignore[arg-type]

    if not rows.size:
        return
    ahead = _BATCHES_AHEAD * rows.shape[1]
    # Pillow decodes and resizes outside the interpreter lock, so threads are enough.
    threads = min(2 * (os.process_cpu_count() or 1), _MAX_THREADS, ahead)
    iterator = iter(
        grain.MapDataset.source(rows.reshape(-1))
        .map(read)
        .to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=ahead))
        .batch(rows.shape[1], batch_fn=stack)
    )
    try:
        for batch in iterator:
            if isinstance(batch, UserError):
                raise batch
            yield batch
    finally:
        iterator.close()
