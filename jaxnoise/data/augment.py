"""Training augmentations: what each one is, and the part of it that runs inside the step."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key, Shaped

_LUMA = (0.299, 0.587, 0.114)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Random changes to training images, in the order of the attributes.

    Attributes:
      crop: How a picture that streams from disk is cut to size, on the host
        (`cropping.crop_and_resize`). Images in memory already have their size and skip this.
      shift: Move by up to this share of each side and fill with black; 1/8 of 32 pixels is the
        usual "pad by 4, then crop".
      reflect: Fill with the image's reflection instead.
      flip: Mirror half of the images left to right.
      rotate: Turn by up to this many degrees, to the nearest pixel, and fill with black.
      jitter: Scale brightness, contrast and saturation, each by a factor within `1 ± jitter`.
      hue: Turn the hue by up to this share of the colour wheel.
      strength: Apply `distort` with this strength. 1 is the usual strong augmentation.
    """

    crop: Literal["center", "random_resized", "squash_random"] = "center"
    shift: float = 0.0
    reflect: bool = False
    flip: bool = False
    rotate: float = 0.0
    jitter: float = 0.0
    hue: float = 0.0
    strength: float = 0.0

    def strong(self) -> "Augmentation":
        """Returns these changes, followed by the strong ones."""
        return dataclasses.replace(self, strength=1.0)

    def __call__(
        self, keys: Key[Array, " B"], images: Shaped[Array, "B H W C"]
    ) -> Float[Array, "B H W C"]:
        """Augments images with values from 0 to 255, each by its own key; never vectors."""
        only_crops = self == Augmentation(crop=self.crop)
        if only_crops or images.ndim != 4:
            return images.astype(jnp.float32)
        return jax.vmap(self._augment)(keys, images)

    def _augment(self, key: Array, image: Shaped[Array, "H W C"]) -> Float[Array, "H W C"]:
        draws = jax.random.uniform(key, (8,), jnp.float32, minval=-1)
        shifts, mirrored, turn, tones, hue = draws[:2], draws[2] < 0, draws[3], draws[4:7], draws[7]
        if self.shift or self.rotate:
            image = self._warp(image, shifts, mirrored, turn)
        elif self.flip:
            image = jnp.where(mirrored, image[:, ::-1], image)
        image = image.astype(jnp.float32)
        if self.jitter:
            brightness, contrast, saturation = 1 + self.jitter * tones
            image = adjust_tone(image, brightness, contrast, saturation)
        if self.hue and image.shape[-1] == 3:
            image = turn_hue(image, self.hue * hue)
        if self.strength:
            image = distort(jax.random.fold_in(key, 1), image, self.strength)
        return image

    def _warp(self, image: Array, shifts: Float[Array, "2"], mirrored: Array, turn: Array) -> Array:
        """Shifts, flips and rotates with one look-up, by tracing each pixel back to its source."""
        height, width, channels = image.shape

        def inside(y: Array, x: Array) -> Array:
            return (y >= 0) & (y < height) & (x >= 0) & (x < width)

        def offset(draw: Array, side: int) -> Array:
            limit = round(self.shift * side)
            return jnp.clip(jnp.round(draw * (limit + 0.5)), -limit, limit).astype(jnp.int32)

        y, x = jnp.indices((height, width), jnp.int32)
        if self.rotate:
            angle = jnp.deg2rad(self.rotate * turn)
            middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
            cos, sin = jnp.cos(angle), jnp.sin(angle)
            dy, dx = y.astype(jnp.float32) - middle_y, x.astype(jnp.float32) - middle_x
            y = jnp.round(middle_y + cos * dy + sin * dx).astype(jnp.int32)
            x = jnp.round(middle_x + cos * dx - sin * dy).astype(jnp.int32)
        visible = inside(y, x)
        if self.flip:
            x = jnp.where(mirrored, width - 1 - x, x)
        y, x = y + offset(shifts[0], height), x + offset(shifts[1], width)
        if self.reflect:
            y, x = _reflected(y, height), _reflected(x, width)
        pixels = jnp.take(image.reshape(-1, channels), y * width + x, axis=0, mode="clip")
        return jnp.where((visible & inside(y, x))[..., None], pixels, 0)


def _reflected(index: Array, size: int) -> Array:
    return size - 1 - jnp.abs(size - 1 - jnp.abs(index))


def distort(key: Array, image: Float[Array, "H W C"], strength: float) -> Float[Array, "H W C"]:
    """A strong augmentation: eight changes, each to a third of images, then Cutout to half.

    The changes are a turn, two shears, a zoom, brightness, contrast, saturation and solarizing.
    RandAugment picks two of a like list, but under `vmap` each image would pay for every branch
    twice. Here the geometric ones share one look-up. Pixels may have any range.

    Reference: Cubuk et al., "RandAugment" (2020); DeVries and Taylor, "Cutout" (2017).
    """
    draws = jax.random.uniform(key, (19,), jnp.float32)
    amounts = jnp.where(draws[:8] < 1 / 3, strength * (2 * draws[8:16] - 1), 0)
    geometry, tones, solarize = amounts[:4], amounts[4:7], amounts[7]
    darkest, brightest = image.min(), image.max()
    span = jnp.maximum(brightest - darkest, 1e-12)
    image = 255 * (image - darkest) / span
    image = _affine(image, *geometry)
    image = adjust_tone(image, *(1 + 0.8 * tones))
    image = jnp.where(image > 255 * (1 - jnp.maximum(solarize, 0)) + 0.5, 255 - image, image)
    image = _cutout(image, centre=draws[16:18], side=jnp.where(draws[18] < 0.5, strength / 2, 0))
    return jnp.clip(darkest + image * span / 255, darkest, brightest)


def _affine(image: Array, turn: Array, shear_y: Array, shear_x: Array, zoom: Array) -> Array:
    """Turns by up to 30 degrees, shears by up to 0.3 and zooms by up to 1.3, for amounts of ±1."""
    height, width, channels = image.shape
    middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
    y, x = jnp.indices((height, width), jnp.float32)
    y, x = y - middle_y, x - middle_x
    y, x = y + 0.3 * shear_y * x, x + 0.3 * shear_x * y
    angle, scale = jnp.deg2rad(30 * turn), 1.3**zoom
    cos, sin = scale * jnp.cos(angle), scale * jnp.sin(angle)
    y, x = middle_y + cos * y + sin * x, middle_x + cos * x - sin * y

    # Bilinear, with whole pixels as the unit of each look-up. Edges extend outwards.
    y, x = jnp.clip(y, 0, height - 1), jnp.clip(x, 0, width - 1)
    top, left = jnp.floor(y), jnp.floor(x)
    down, across = (y - top)[..., None], (x - left)[..., None]

    def row(y: Array) -> Array:
        first, pixels = (y * width + left).astype(jnp.int32), image.reshape(-1, channels)
        here, beside = (jnp.take(pixels, first + i, axis=0, mode="clip") for i in (0, 1))
        return here + across * (beside - here)

    return (1 - down) * row(top) + down * row(top + 1)


def _cutout(image: Array, centre: Float[Array, "2"], side: Array) -> Array:
    """Paints a box in the mean colour. Its centre and side are shares of the image's sides."""
    height, width, _ = image.shape
    y, x = jnp.indices((height, width), jnp.float32) + 0.5
    distance = jnp.maximum(jnp.abs(y / height - centre[0]), jnp.abs(x / width - centre[1]))
    return jnp.where(distance[..., None] < side / 2, image.mean((0, 1)), image)


def adjust_tone(image: Array, brightness: Array, contrast: Array, saturation: Array) -> Array:
    """Scales the distance from black, then from the mean grey, then from each pixel's grey."""

    def grey(image: Array) -> Array:
        if image.shape[-1] != 3:
            return image
        return _LUMA[0] * image[..., :1] + _LUMA[1] * image[..., 1:2] + _LUMA[2] * image[..., 2:]

    def scale(image: Array, origin: Array | float, factor: Array) -> Array:
        return jnp.clip(origin + factor * (image - origin), 0, 255)

    image = scale(image, 0.0, brightness)
    image = scale(image, grey(image).mean(), contrast)
    return scale(image, grey(image), saturation)


def turn_hue(image: Float[Array, "H W 3"], turns: Array) -> Float[Array, "H W 3"]:
    """Adds `turns` to each pixel's HSV hue."""
    r, g, b = image[..., 0], image[..., 1], image[..., 2]
    value = jnp.maximum(jnp.maximum(r, g), b)
    chroma = value - jnp.minimum(jnp.minimum(r, g), b)
    # The hue in sixths of a turn, times the chroma: red is at 0, green at 2 and blue at 4.
    near_red, near_green, near_blue = g - b, b - r + 2 * chroma, r - g + 4 * chroma
    scaled_hue = jnp.where(value == r, near_red, jnp.where(value == g, near_green, near_blue))
    hue = scaled_hue / jnp.maximum(chroma, 1e-6) + 6 * turns

    def channel(offset: int) -> Array:
        k = hue + offset
        k -= 6 * jnp.floor(k / 6)
        return value - chroma * jnp.clip(jnp.minimum(k, 4 - k), 0, 1)

    return jnp.stack([channel(5), channel(3), channel(1)], axis=-1)


AUGMENTATIONS = {
    "none": Augmentation(),
    "crop_flip": Augmentation(shift=1 / 8, flip=True),
    "crop_flip_rotate": Augmentation(shift=1 / 8, flip=True, rotate=20),
    "light": Augmentation(shift=1 / 16, reflect=True, flip=True),
    "strong": Augmentation(shift=1 / 16, reflect=True, flip=True).strong(),
    "webvision": Augmentation(crop="random_resized", flip=True, jitter=0.4, hue=0.2),
    "clothing1m": Augmentation(crop="squash_random", flip=True),
}
