"""Which part of a picture a model sees, and how that is resized."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

_CROP_SHARE = 224 / 256  # The ImageNet recipes show the model 224 of every 256 pixels.
_MIN_AREA = 0.08
_MIN_ASPECT, _MAX_ASPECT = 3 / 4, 4 / 3


class Resizing(NamedTuple):
    """The central `share` of a picture's short side becomes `side` pixels, by Pillow's `filter`."""

    side: int
    share: float
    filter: int

    def __call__(self, image: Image.Image) -> Image.Image:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        kept = min(image.size) * self.share
        left, top = (image.width - kept) / 2, (image.height - kept) / 2
        box = left, top, image.width - left, image.height - top
        return image.resize((self.side, self.side), self.filter, box)


def crop_and_resize(
    image: Image.Image, size: tuple[int, ...], crop: str, rng: np.random.Generator | None = None
) -> Image.Image:
    """Crops and resizes in one pass, so that only the pixels that are kept get resampled.

    | `crop` | training | evaluation |
    |---|---|---|
    | `center` | the largest central box | the same |
    | `random_resized` | 8% to 100% of the area, aspect 3:4 to 4:3 | central 7/8 of the short side |
    | `squash_random` | 7/8 of each side, anywhere | the central 7/8 of each side |

    Args:
      image: The picture.
      size: The height and width of the result.
      crop: A row of the table.
      rng: The source of a training crop, or None for evaluation.
    """
    height, width = size
    x_position, y_position = 0.5, 0.5  # Of the box, as a share of the space around it.
    if crop == "squash_random":
        box_width, box_height = image.width * _CROP_SHARE, image.height * _CROP_SHARE
    elif crop == "random_resized" and rng is not None:
        box_width, box_height = _random_box_size(image.width, image.height, rng)
    else:
        scale = min(image.height / height, image.width / width)
        if crop != "center":
            scale *= _CROP_SHARE
        box_width, box_height = min(image.width, width * scale), min(image.height, height * scale)
    if crop != "center" and rng is not None:
        x_position, y_position = rng.random(2)

    left = (image.width - box_width) * x_position
    top = (image.height - box_height) * y_position
    box = left, top, min(left + box_width, image.width), min(top + box_height, image.height)
    return image.resize((width, height), Image.Resampling.BILINEAR, box)


def _random_box_size(width: int, height: int, rng: np.random.Generator) -> tuple[float, float]:
    """The crop of Szegedy et al. 2015: ten tries, then the largest box of an allowed aspect."""
    for _ in range(10):
        area = width * height * rng.uniform(_MIN_AREA, 1.0)
        aspect = math.exp(rng.uniform(math.log(_MIN_ASPECT), math.log(_MAX_ASPECT)))
        box_width, box_height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if box_width <= width and box_height <= height:
            return box_width, box_height
    return min(width, height * _MAX_ASPECT), min(height, width / _MIN_ASPECT)
