"""A pretrained ResNet gets its images as its files declare, in training and in prediction."""

import json

import numpy as np
import pytest
from flax import nnx
from PIL import Image

from jaxnoise import config
from jaxnoise.data import pictures, sources
from jaxnoise.data.dataset import take
from jaxnoise.tasks.classification import build, pretrained
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.predictor import Predictor

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 40, 48, 3), dtype=np.uint8)
DECLARED = {"input_size": [3, 16, 16], "crop_pct": 0.8, "interpolation": "bicubic"}


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": DECLARED}))
    np.savez(tmp_path / "x.npz", x=IMAGES, y=np.arange(20) % 2)
    name = f"resnet18(pretrained={str(tmp_path)!r})"
    return {"model.name": name, "data.source": tmp_path / "x.npz"}


@pytest.mark.parametrize("limit", [0, 2**20])
def test_images_are_cut_as_declared(settings, monkeypatch, limit):
    monkeypatch.setattr(pictures, "MEMORY_LIMIT", limit)
    monkeypatch.setattr(build, "_check_model", lambda *_: None)  # The folder has no weights.
    dataset = build.build(config.resolve(settings), sources.load)[0].dataset
    spec = ClassifierSpec.from_json(dataset.files[ClassifierSpec.FILE])
    predictor = Predictor(spec, nnx.Sequential(), 4, "none")
    new = next(predictor._conformed(take(IMAGES, np.arange(4)), 4))
    # As timm does it: the short side to 16 / 0.8, then the central square.
    expected = np.asarray(Image.fromarray(IMAGES[3]).resize((24, 20), Image.BICUBIC))[2:18, 4:20]
    assert spec.input_shape == (16, 16, 3)
    for inputs in (dataset.train.inputs, new):
        np.testing.assert_allclose(np.asarray(inputs[3], int), expected, atol=1)


@pytest.mark.parametrize("setting", [{"data.image_size": 32}, {"data.augment": "clothing1m"}])
def test_a_setting_overrules_the_files(settings, setting):
    assert pretrained.resizing(config.resolve(settings, setting)) is None
