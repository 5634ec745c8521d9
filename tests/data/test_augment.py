import colorsys

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from jaxnoise.data.augment import AUGMENTATIONS, Augmentation, adjust_tone, turn_hue

KEYS = jax.random.split(jax.random.key(0), 2000)
IMAGE = np.random.default_rng(0).integers(1, 256, (32, 32, 3), dtype=np.uint8)


def variants(augmentation, count, image=IMAGE):
    return np.asarray(jax.jit(augmentation)(KEYS[:count], np.stack([image] * count)))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_image_depends_on_its_own_key_alone(name):
    augment = jax.jit(AUGMENTATIONS[name])
    images = IMAGE.reshape(4, 16, 16, 3)[:, :12]
    with jax.numpy_dtype_promotion("strict"):
        forward, backward = augment(KEYS[:4], images), augment(KEYS[:4][::-1], images[::-1])
    assert (forward.shape, forward.dtype) == (images.shape, np.float32)
    assert 0 <= np.min(forward) < np.max(forward) <= 255
    np.testing.assert_array_equal(forward, np.asarray(backward)[::-1])
    assert np.array_equal(forward, images) == (name == "none")


def test_crop_flip_is_pad_by_four_then_crop_then_flip():
    padded = np.pad(IMAGE, ((4, 4), (4, 4), (0, 0))).astype(np.float32)
    crops = [padded[y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    expected = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    assert {image.tobytes() for image in variants(AUGMENTATIONS["crop_flip"], 2000)} == expected


def test_rotation_matches_pillow_at_some_angle_within_the_limit():
    angles = np.arange(-200, 201) / 10
    references = np.stack([Image.fromarray(IMAGE[..., 0]).rotate(angle) for angle in angles])
    rotated = variants(Augmentation(rotate=20), 50, IMAGE[..., :1])[..., 0]
    agreement = np.array([(image == references).mean(axis=(1, 2)) for image in rotated])
    assert agreement.max(axis=1).min() > 0.97
    found = angles[agreement.argmax(axis=1)]
    assert found.min() < -15 and found.max() > 15


def test_tone_matches_pillow():
    expected = ImageEnhance.Brightness(Image.fromarray(IMAGE)).enhance(1.3)
    expected = ImageEnhance.Color(ImageEnhance.Contrast(expected).enhance(0.7)).enhance(1.4)
    ours = jax.jit(adjust_tone)(IMAGE.astype(np.float32), 1.3, 0.7, 1.4)
    np.testing.assert_allclose(ours, expected, atol=3)


@pytest.mark.parametrize("turns", [-0.2, 0.0, 0.13])
def test_hue_matches_colorsys(turns):
    colours = np.vstack([IMAGE[0], [[7, 7, 7], [0, 0, 0]]]).astype(np.float32)
    hsv = [colorsys.rgb_to_hsv(*colour) for colour in colours.tolist()]
    expected = [colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv]
    np.testing.assert_allclose(jax.jit(turn_hue)(colours, turns), expected, atol=1e-3)


def test_colour_jitter_takes_grey_images():
    assert variants(AUGMENTATIONS["webvision"], 2, IMAGE[..., :1]).shape == (2, 32, 32, 1)


def test_light_is_pad_by_reflection_then_crop_then_flip():
    padded = np.pad(IMAGE, ((2, 2), (2, 2), (0, 0)), mode="reflect").astype(np.float32)
    crops = [padded[y : y + 32, x : x + 32] for y in range(5) for x in range(5)]
    expected = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    assert {image.tobytes() for image in variants(AUGMENTATIONS["light"], 1000)} == expected


def test_the_strong_changes_suit_any_range_of_pixels_and_leave_vectors_alone():
    strong, image = Augmentation().strong(), np.float32(IMAGE[:12, :16])
    changed = variants(strong, 200, image)
    assert 0.9 < np.mean(np.abs(changed - image).max(axis=(1, 2, 3)) > 1) < 1
    rescaled = 100 * (variants(strong, 200, image / 100 - 1) + 1)
    assert np.mean(np.abs(rescaled - changed) < 0.01) > 0.9999  # Solarizing has a threshold.
    np.testing.assert_array_equal(variants(strong, 2, image[0, 0]), [image[0, 0]] * 2)
