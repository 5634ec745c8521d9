"""Images on disk: checking and cropping them, into one array in memory or a stream of batches."""

import dataclasses
import functools
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from etils import epath
from PIL import Image

from jaxnoise.data import decoding
from jaxnoise.data.cropping import Resizing, crop_and_resize
from jaxnoise.data.dataset import DEFAULT_SIDE, LeftOut, Pictures
from jaxnoise.data.decoding import Decoded, UnreadableImage
from jaxnoise.errors import UserError, gist, require_python_3_14

# A data set whose decoded images take more than this streams from disk.
MEMORY_LIMIT = 2 * 2**30

_BATCHES_AHEAD = 2
_MAX_THREADS = 64
_CHUNK = 4096
_MOST_NAMED = 1000

type Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class LazyPictures:
    """`Pictures` given by a key for each row and a function that opens one.

    `stamp` gives, from a key, numbers that change when the picture does.
    `bits` is how many bits its 16-bit images use; with 0, each has its own figure.
    `resizing` is applied to each picture as it is read.
    `among` is all the splits of its data set, in which to look for others once one is broken.
    `stacks` collects the files that were found to hold more than one frame.
    """

    open: Callable[[Any], Decoded]
    keys: np.ndarray
    stamp: Callable[[Any], Any]
    bits: int = 0
    resizing: Resizing | None = None
    among: tuple["LazyPictures", ...] = ()
    stacks: set[str] = dataclasses.field(default_factory=set)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: int, /) -> Image.Image:
        key = self.keys[row]
        try:
            image = decoding.to_picture(self.open(key), self.bits, str(key))
        except UnreadableImage as error:
            error.among = self.among
            raise
        return self.resizing(image) if self.resizing else image

    def take(self, rows: np.ndarray, /) -> Self:
        return dataclasses.replace(self, keys=self.keys[rows])


def from_files(root: epath.Path, paths: np.ndarray) -> LazyPictures:
    """The image files at these paths under `root`."""
    stacks: set[str] = set()
    open_file = functools.partial(_open_file, root, stacks)
    return LazyPictures(open_file, paths, functools.partial(_stamp, root), stacks=stacks)


def lazy(pictures: Pictures) -> LazyPictures:
    """Any pictures as `LazyPictures`. Only their pixels can tell whether a user's have changed."""
    if isinstance(pictures, LazyPictures):
        return pictures

    def open_row(row: int) -> Image.Image:
        try:
            (image := pictures[row]).load()
        except OSError as error:
            raise UnreadableImage(f"in row {row}", gist(error)) from error
        return image

    rows = np.arange(len(pictures))
    return LazyPictures(open_row, rows, lambda row: zlib.crc32(open_row(row).tobytes()))


def from_array(images: np.ndarray) -> LazyPictures:
    """`[N, H, W, C]` uint8 images as pictures, so that they can be resized."""
    plain = images[..., 0] if images.shape[-1] == 1 else images
    return LazyPictures(
        lambda row: Image.fromarray(plain[row]),
        np.arange(len(images)),
        lambda row: zlib.crc32(plain[row].tobytes()),
    )


def bits_used(splits: Sequence[LazyPictures]) -> int:
    """Returns how many bits the 16-bit images of a data set use, or 0 if a sample finds none.

    One figure for all keeps a dark image darker than a bright one.
    """
    keys = ((split, key) for split in splits for key in split.keys[_spread_rows(split)])
    return (
        _inspect(splits) if any(decoding.bits_used(split.open(key)) for split, key in keys) else 0
    )


def check(splits: Sequence[LazyPictures]) -> None:
    """Decodes every picture, and names all the broken ones in one error."""
    _inspect(splits)


def later_frames(splits: Sequence[LazyPictures]) -> LeftOut:
    """Counts the stacks and animations among the files that have been decoded."""
    names = sorted(name for split in splits for name in split.stacks)
    return LeftOut("Stacks and animations, beyond their first frame", len(names), names)


def _cores() -> int:
    """Returns the number of cores that this process may use; on Python 3.12, the machine's."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def _inspect(splits: Sequence[LazyPictures]) -> int:
    """Returns the most bits that any 16-bit picture uses, if all pictures can be read."""

    def bits_or_error(split: LazyPictures, key: Any) -> int | UnreadableImage:
        try:
            decoded = split.open(key)
            decoding.to_picture(decoded, split.bits, str(key))
        except UnreadableImage as error:
            return error.with_traceback(None)
        return decoding.bits_used(decoded)

    found: list[int | UnreadableImage] = []
    with ThreadPoolExecutor(_cores()) as pool:
        for split in splits:
            for start in range(0, len(split), _CHUNK):
                keys = split.keys[start : start + _CHUNK]
                found += pool.map(functools.partial(bits_or_error, split), keys)
    broken = [error for error in found if isinstance(error, UnreadableImage)]
    if len(broken) == 1:
        raise broken[0]
    if broken:
        problems = "".join(f"\n  {error.problem}" for error in broken[:_MOST_NAMED])
        raise UserError(f"Cannot read {len(broken):,} images. Replace or remove them:{problems}")
    return max((bits for bits in found if isinstance(bits, int)), default=0)


def _spread_rows(pictures: Pictures) -> np.ndarray:
    # Not `splitting.fixed_sample`: other rows could give a saved run another size when it resumes.
    return np.unique(np.linspace(0, len(pictures) - 1, 32).astype(int))


def default_shape(pictures: Pictures) -> Shape:
    """Returns the size that a sample of small pictures share, or else 224 × 224, in colour."""
    sizes = {pictures[row].size for row in _spread_rows(pictures)}
    width, height = next(iter(sizes))
    if len(sizes) > 1 or max(width, height) > DEFAULT_SIDE:
        return DEFAULT_SIDE, DEFAULT_SIDE, 3
    return height, width, 3


def fits_in_memory(count: int, shape: Shape) -> bool:
    """Whether this many decoded images are within `MEMORY_LIMIT`."""
    return count * math.prod(shape) <= MEMORY_LIMIT


def to_array(pictures: Pictures, shape: Shape) -> np.ndarray:
    """All the pictures, decoded into one `[N, H, W, C]` uint8 array."""
    images = np.empty((len(pictures), *shape), np.uint8)

    def fill(row: int) -> None:
        images[row] = _pixels(pictures[row], shape)

    # Tiny images spend their time in Python, where threads only queue for the interpreter.
    if shape[0] * shape[1] <= 64 * 64:
        for row in range(len(images)):
            fill(row)
    else:
        with ThreadPoolExecutor(_cores()) as pool:
            list(pool.map(fill, range(len(images))))
    return images


def stream(
    pictures: Pictures,
    rows: np.ndarray,
    crop: str,
    size: int,
    seed: tuple[int, ...] | None,
) -> Iterator[np.ndarray]:
    """Yields `[batch, size, size, 3]` uint8 images, holding only a few batches at a time.

    Args:
      pictures: The images.
      rows: `[steps, batch]` the rows of each batch.
      crop: How each picture is cut to size; see `crop_and_resize`.
      size: The side of the result.
      seed: With the row, it fixes a training crop, so it should include the epoch. None gives
        the evaluation crop.
    """
    require_python_3_14("grain", "Streaming images that do not fit in memory")
    import grain

    def read(row: int) -> np.ndarray | UserError:
        rng = None if seed is None else np.random.default_rng((*seed, row))
        try:
            return _pixels(pictures[row], (size, size, 3), crop, rng)
        except UserError as error:
            return error  # Raised here, it would gain grain's notes on its own internals.

    def stack(images: list[np.ndarray | UserError]) -> np.ndarray | UserError:
        errors = [image for image in images if isinstance(image, UserError)]
        return errors[0] if errors else np.stack(images)  # type: ignore[arg-type]

    if not rows.size:
        return
    ahead = _BATCHES_AHEAD * rows.shape[1]
    # Pillow decodes and resizes outside the interpreter lock, so threads are enough.
    threads = min(2 * _cores(), _MAX_THREADS, ahead)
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


def _pixels(
    image: Image.Image, shape: Shape, crop: str = "center", rng: np.random.Generator | None = None
) -> np.ndarray:
    """A picture as a uint8 array of this shape; see `crop_and_resize`."""
    mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[shape[2]]
    if image.has_transparency_data and "A" not in mode:
        # Dropping the alpha would turn a black drawing on nothing into a black square.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    return np.asarray(crop_and_resize(image, shape[:2], crop, rng)).reshape(shape)


def _open_file(root: epath.Path, stacks: set[str], path: str) -> Decoded:
    file = root / path
    try:
        return decoding.decode(file.read_bytes(), str(file), lambda: stacks.add(path))
    except OSError as error:
        raise UnreadableImage(str(file), error.strerror or error) from error


def _stamp(root: epath.Path, path: str) -> tuple[int, int]:
    try:
        status = (root / path).stat()
    except OSError as error:
        raise UnreadableImage(str(root / path), error.strerror or error) from error
    return status.length, status.mtime
