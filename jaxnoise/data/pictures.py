"""Images that are decoded on demand, and the rule for when they are held in memory instead."""

import dataclasses
import functools
import io
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from etils import epath
from PIL import Image, ImageOps

from jaxnoise.data.dataset import DEFAULT_SIDE, Pictures
from jaxnoise.data.geometry import frame
from jaxnoise.errors import UserError

# A data set whose decoded images take more than this streams from disk.
MEMORY_LIMIT = 2 * 2**30

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class LazyPictures:
    """`Pictures` given by a key for each row and a function that opens one."""

    open: Callable[[Any], Image.Image]
    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, row: int, /) -> Image.Image:
        return self.open(self.keys[row])

    def take(self, rows: np.ndarray, /) -> Self:
        return dataclasses.replace(self, keys=self.keys[rows])


def from_files(root: epath.Path, paths: np.ndarray) -> LazyPictures:
    """The image files at these paths under `root`."""
    return LazyPictures(functools.partial(_open_file, root), paths)


def from_array(images: np.ndarray) -> LazyPictures:
    """`[N, H, W, C]` uint8 images as pictures, so that they can be resized."""
    plain = images[..., 0] if images.shape[-1] == 1 else images
    return LazyPictures(lambda row: Image.fromarray(plain[row]), np.arange(len(images)))


def decode(content: bytes, name: str) -> Image.Image:
    """An encoded image, upright and with 8 bits a channel. `name` is for the error message."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.UnidentifiedImageError as error:
        raise _unreadable(name, "not a known image format") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise _unreadable(name, error) from error
    # Pillow's own conversion would clip at 255. It opens a 16-bit PGM file in its 32-bit mode.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F") and (np.asarray(image) != np.asarray(image.convert("L"))).any():
        raise UserError(
            f"The image {name} has signed or 32-bit pixels, whose range is not known. Save the "
            "images with 8 or 16 unsigned bits, or as an array in an .npz file."
        )
    return image


def natural_shape(pictures: Pictures) -> Shape:
    """The size that a sample of small pictures share, or else the default, in colour."""
    rows = np.unique(np.linspace(0, len(pictures) - 1, 32).astype(int))
    sizes = {pictures[row].size for row in rows}
    width, height = sizes.pop()
    if sizes or max(width, height) > DEFAULT_SIDE:
        return DEFAULT_SIDE, DEFAULT_SIDE, 3
    return height, width, 3


def fits_in_memory(count: int, shape: Shape) -> bool:
    """Whether this many decoded images are within `MEMORY_LIMIT`."""
    return count * math.prod(shape) <= MEMORY_LIMIT


def pixels(
    image: Image.Image, shape: Shape, crop: str = "center", rng: np.random.Generator | None = None
) -> np.ndarray:
    """A picture as a uint8 array of this shape; see `geometry.frame`."""
    mode = ("L", "LA", "RGB", "RGBA")[shape[2] - 1]
    if image.has_transparency_data and "A" not in mode:
        # Dropping the alpha would turn a black drawing on nothing into a black square.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != mode:
        image = image.convert(mode)
    return np.asarray(frame(image, shape[:2], crop, rng)).reshape(shape)


def to_array(pictures: Pictures, shape: Shape) -> np.ndarray:
    """All the pictures, decoded into one `[N, H, W, C]` uint8 array."""
    images = np.empty((len(pictures), *shape), np.uint8)

    def fill(row: int) -> None:
        images[row] = pixels(pictures[row], shape)

    # Tiny images spend their time in Python, where threads only queue for the interpreter.
    if shape[0] * shape[1] <= 64 * 64:
        list(map(fill, range(len(images))))
    else:
        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            list(pool.map(fill, range(len(images))))
    return images


def _open_file(root: epath.Path, path: str) -> Image.Image:
    file = root / path
    try:
        return decode(file.read_bytes(), str(file))
    except OSError as error:
        raise _unreadable(str(file), error.strerror or error) from error


def _unreadable(name: str, cause: object) -> UserError:
    return UserError(f"Cannot read the image {name}: {cause}. Replace or remove it.")
