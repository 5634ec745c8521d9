"""From an image file's bytes to a picture with 8 bits a channel."""

import io
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath
from PIL import Image, ImageOps

from jaxnoise.errors import UserError

# Formats that Pillow cannot open are listed too: such an image is reported, not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".avif", ".heic", ".heif", ".jxl"),
)
_FORMATS = "JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"
_DEEP_COLOUR = "RGB;16", "RGBA;16", "RGBX;16"
_BITS_PER_SAMPLE, _PLANAR_CONFIGURATION = 258, 284  # TIFF tags.
_DAMAGE = OSError, ValueError, SyntaxError, IndexError, struct.error, Image.DecompressionBombError
_DEPTHS = 8, 10, 12, 14, 16

# 16-bit pixels stay an array until it is known how many of the bits the data set uses.
type Decoded = Image.Image | np.ndarray


class UnreadableImage(UserError):
    """An image that cannot be used. `problem` is its name and the cause."""

    among: tuple[Any, ...] = ()  # The `LazyPictures` of its data set, which may hold more such.

    def __init__(self, name: str, cause: object) -> None:
        self.problem = f"{name}: {cause}"
        super().__init__(f"Cannot read the image {self.problem}. Replace or remove it.")


def is_image(file: epath.Path) -> bool:
    """Returns whether a file has an image's suffix, or else begins like one."""
    if file.name.lower().endswith(SUFFIXES):
        return True
    try:
        with file.open("rb") as stream:
            Image.open(stream, formats=_FORMATS)
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError, SyntaxError):
        return False
    return True


def decode(content: bytes, name: str, on_stack: Callable[[], object] = lambda: None) -> Decoded:
    """Returns an encoded image, upright.

    `name` is for the error message. Of several frames it returns the first, and calls `on_stack`.
    """
    try:
        image = Image.open(io.BytesIO(content))
        # A camera's JPEG may carry a preview as its second frame.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            on_stack()
        is_deep_colour = any(_layout(tile).startswith(_DEEP_COLOUR) for tile in image.tile)
        tags = getattr(image, "tag_v2", {})
        is_planar = tags.get(_PLANAR_CONFIGURATION) == 2
        _load(image)
        if is_deep_colour and not is_planar:
            return np.asarray(image).astype(np.uint16) << 8 | _low_bytes(content)
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage(name, "not a known image format") from error
    except _DAMAGE as error:
        raise UnreadableImage(name, error) from error
    # Of any other 16-bit colour TIFF, Pillow can only give the high bytes.
    is_cut = image.mode.startswith("RGB") and 16 in tags.get(_BITS_PER_SAMPLE, ())
    if is_cut and np.asarray(image)[..., :3].max() < 2 ** (_DEPTHS[-2] - 8):
        raise UnreadableImage(name, "this kind of TIFF would lose its contrast; save it as PNG")
    # Pillow opens a 16-bit PGM file in its 32-bit mode.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.asarray(image).astype(np.uint16)
    # Other 32-bit pixels are accepted only if 8 bits hold them exactly.
    if image.mode in ("I", "F") and (np.asarray(image) != np.asarray(image.convert("L"))).any():
        raise UnreadableImage(
            name,
            "it has signed or 32-bit pixels, whose range is not known; save it with 8 or 16 "
            "unsigned bits, or as an array in an .npz file",
        )
    return image


def bits_used(decoded: Decoded) -> int:
    """Returns how many bits a 16-bit image needs: 8, 10, 12, 14 or 16. For any other it is 0."""
    if isinstance(decoded, Image.Image):
        return 0
    brightest = np.atleast_3d(decoded)[..., :3].max()
    return next(bits for bits in _DEPTHS if brightest < 2**bits)


def to_picture(decoded: Decoded, bits: int, name: str) -> Image.Image:
    """Keeps the upper 8 of a 16-bit image's `bits`. With 0, they are the bits that it uses."""
    if isinstance(decoded, Image.Image):
        return decoded
    used = bits_used(decoded)
    if used > (bits or used):
        raise UnreadableImage(name, f"it uses {used} bits, but the training images use {bits}")
    pixels = decoded >> ((bits or used) - 8)
    if decoded.shape[2:] == (4,):  # Opacity has all 16 bits.
        pixels[..., 3] = decoded[..., 3] >> 8
    return Image.fromarray(pixels.astype(np.uint8))


def _load(image: Image.Image) -> None:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)


def _layout(tile: Any) -> str:
    """Returns Pillow's name for how a part of the file lays out its pixels, such as `RGB;16B`."""
    first = tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args
    return first if isinstance(first, str) else ""


def _low_bytes(content: bytes) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. In the other byte order, it is the low."""
    image = Image.open(io.BytesIO(content))
    tiles = []
    for tile in image.tile:
        layout = _layout(tile)
        swapped = layout[:-1] + ("L" if layout.endswith("B") else "B")
        args = (swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
        tiles.append(tile._replace(args=args))
    image.tile = tiles
    _load(image)
    return np.asarray(image)
