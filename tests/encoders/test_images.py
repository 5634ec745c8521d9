"""Image encoders, against transformers."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

from jaxnoise import mesh
from jaxnoise.errors import UserError
from jaxnoise.models import encoders, hub
from tests.encoder_fixtures import WIDTH, tiny_vision


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def by_transformers(folder, processor, images):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    inputs = getattr(transformers, processor).from_pretrained(folder)(images, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder)
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    with torch.no_grad():
        first = model(**inputs, **options).last_hidden_state[:, 0]
    return torch.nn.functional.normalize(first).numpy()


@pytest.mark.parametrize(
    ("model_type", "processor", "settings"),
    [
        ("dinov2", "Bit", {}),
        ("dinov2", "Bit", {"size": 32, "crop_size": {"height": 30, "width": 24}, "resample": 2}),
        ("vit", "ViT", {}),
        ("vit", "ViT", {"size": {"height": 12, "width": 28}, "image_mean": [0.1, 0.5, 0.9]}),
        ("vit", "ViT", {"size": 20, "do_normalize": False, "rescale_factor": 0.01}),
    ],
)
def test_tiny_models_match_transformers(tmp_path, model_type, processor, settings):
    folder = tiny_vision(tmp_path, model_type, **settings)
    images = [Image.fromarray(noise(*size, 3)) for size in [(16, 16), (9, 14), (101, 40)]]
    theirs = by_transformers(folder, f"{processor}ImageProcessorPil", images)
    np.testing.assert_allclose(encoders.image_encoder(str(folder))(images), theirs, atol=1e-5)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "processor"),
    [("facebook/dinov2-small", "Bit"), ("google/vit-base-patch16-224", "ViT")],
)
def test_real_models_match_transformers(name, processor):
    images = [Image.fromarray(noise(32, 32, 3)), Image.fromarray(noise(9, 7, 3)).resize((333, 500))]
    theirs = by_transformers(hub.locate(name), f"{processor}ImageProcessorPil", images)
    np.testing.assert_allclose(encoders.image_encoder(name)(images), theirs, atol=1e-5)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return encoders.image_encoder(str(tiny_vision(tmp_path_factory.mktemp("dinov2"))))


def test_every_form_of_a_grey_image_gives_one_vector(encoder):
    grey = noise(2, 9, 11, 1)
    expected = encoder(np.repeat(grey, 3, axis=-1))
    opaque = np.concatenate([grey, np.full_like(grey, 255)], axis=-1)
    for form in (grey, grey[..., 0], opaque, [Image.fromarray(image[..., 0]) for image in grey]):
        np.testing.assert_array_equal(encoder(form), expected)
    assert (expected.shape, expected.dtype) == ((2, WIDTH), np.float32)
    assert encoder(grey[:0]).shape == (0, WIDTH)


def test_what_is_transparent_is_white(encoder):
    clear, white = np.zeros((1, 8, 8, 4), np.uint8), np.full((1, 8, 8, 3), 255, np.uint8)
    np.testing.assert_array_equal(encoder(clear), encoder(white))


def test_a_thin_strip_is_not_enlarged_whole(encoder):
    strip = np.full((1, 1, 4_000_000), 7, np.uint8)
    np.testing.assert_array_equal(encoder(strip), encoder(strip[:, :, :1]))


def test_batches_and_meshes_change_nothing(tmp_path, monkeypatch, encoder):
    images = noise(70, 8, 8, 3)
    monkeypatch.setattr(encoder, "_block_size", 68)
    with jax.set_mesh(mesh.create()):
        together = encoder(images)
    other = encoders.image_encoder(str(tiny_vision(tmp_path)), {**encoder.record, "uncached": 1})
    alone = np.concatenate([other(images[i : i + 1]) for i in (0, 67, 69)])
    np.testing.assert_allclose(together[[0, 67, 69]], alone, atol=1e-5)


@pytest.mark.parametrize("images", [np.zeros((1, 8, 8, 3)), noise(1, 3, 8, 8), noise(1, 8)])
def test_other_arrays_are_refused(encoder, images):
    with pytest.raises(UserError, match="takes uint8 images"):
        encoder(images)


def test_a_record_fixes_the_settings_and_the_weights(tmp_path, encoder):
    record, images = json.loads(json.dumps(encoder.record)), noise(1, 20, 20, 3)
    source = str(tiny_vision(tmp_path, size=20, crop_size=20))
    assert not np.allclose(encoders.image_encoder(source)(images), encoder(images), atol=1e-3)
    np.testing.assert_array_equal(encoders.image_encoder(source, record)(images), encoder(images))
    tiny_vision(tmp_path, seed=1)
    with pytest.raises(UserError, match="no longer the model"):
        encoders.image_encoder(source, record)


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ConvNextImageProcessor"},
        {"do_resize": False},
        {"size": {"longest_edge": 20}},
        {"size": 8, "crop_size": 12},
    ],
)
def test_unknown_preprocessing_is_refused(tmp_path, settings):
    with pytest.raises(UserError, match="not supported"):
        encoders.image_encoder(str(tiny_vision(tmp_path, **settings)))
