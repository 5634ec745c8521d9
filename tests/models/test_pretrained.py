import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from jaxnoise import models
from jaxnoise.data.dataset import Slots
from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.resnet import ResNet
from jaxnoise.tasks.classification.classifier import ClassifierSpec

IMAGES = np.random.default_rng(0).standard_normal((2, 64, 56, 3), np.float32)


@pytest.fixture(scope="module")
def torch_resnet():
    pytest.importorskip("torch")
    from benchmarks import torch_models

    return torch_models.resnet


def gap(ours, theirs, images):
    """The largest difference of logits between the two models."""
    import torch

    colour = torch.tensor(images).permute(0, 3, 1, 2).expand(-1, 3, -1, -1)
    expected = theirs.eval()(colour).detach().numpy()
    ours.eval()
    assert expected.std() > 0.1
    return np.abs(nnx.jit(lambda model: model(images))(ours) - expected).max()


@pytest.fixture(scope="module")
def saved(torch_resnet, tmp_path_factory):
    """A two-stage PyTorch ResNet with 7 classes, and the folder that holds its weights."""
    import safetensors.torch
    import torch

    torch.manual_seed(0)
    model = torch_resnet((0, 0, 3), 7, (1, 1), bottleneck=True, stem="imagenet")
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5 if "var" in name else -1, 1)
    folder = tmp_path_factory.mktemp("weights")
    safetensors.torch.save_model(model, folder / "model.safetensors")
    return model, str(folder)


def load(folder, channels=3, classes=7, depths=(1, 1), **options):
    options |= {"depths": depths, "bottleneck": True, "pretrained": folder}
    return ResNet((64, 56, channels), classes, rngs=nnx.Rngs(0), **options)


def test_weights_from_a_folder_match_pytorch_on_grey_images(saved):
    theirs, folder = saved
    assert gap(load(folder, channels=1), theirs, IMAGES[..., :1]) < 1e-4


def test_other_classes_get_a_fresh_head(saved):
    theirs, folder = saved
    ours = load(folder, classes=3)
    assert ours.head.kernel.shape == (512, 3)
    np.testing.assert_array_equal(ours.stem.norm.var[...], theirs.bn1.running_var)


DECLARED = {"pretrained_cfg": {"mean": [0.2, 0.4, 0.6], "std": [0.1, 0.2, 0.3]}}


@pytest.mark.parametrize(
    ("config", "channels", "given_mean", "mean", "std"),
    [
        (DECLARED, 3, (), [51, 102, 153], [25.5, 51, 76.5]),
        (DECLARED, 1, (), [102], [51]),
        (DECLARED, 3, (0.0,), [0, 0, 0], [25.5, 51, 76.5]),
        ({}, 3, (), [7, 7, 7], [1, 1, 1]),
    ],
    ids=["declared", "grey", "a setting wins", "measured"],
)
def test_inputs_are_scaled_as_the_weights_declare(
    saved, tmp_path, config, channels, given_mean, mean, std
):
    shutil.copy(f"{saved[1]}/model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config))
    images = np.full((2, 64, 56, channels), 7, np.uint8)
    name = f"resnet50(depths=(1, 1), pretrained={str(tmp_path)!r})"
    spec = ClassifierSpec(name, "float32", images.shape[1:], "uint8", False, Slots(), (*"abc",))
    model = spec.build(jax.random.key(0), spec.scaling(images, given_mean, ()))
    np.testing.assert_allclose([model.mean[...], model.std[...]], [mean, std], rtol=1e-6)


@pytest.mark.parametrize("options", [{"depths": (1,)}, {"depths": (2, 1)}, {"stem": "cifar"}])
def test_weights_of_another_network_are_refused(saved, options):
    with pytest.raises(UserError, match="does not fit"):
        load(saved[1], classes=3, **options)


@pytest.mark.hub
@pytest.mark.parametrize(("name", "depths"), [("resnet18", (2,) * 4), ("resnet50", (3, 4, 6, 3))])
def test_imagenet_weights_match_pytorch(torch_resnet, name, depths):
    import safetensors.torch

    source = f"timm/{name}.a1_in1k"
    ours = getattr(models, name)(IMAGES.shape[1:], 1000, rngs=nnx.Rngs(0), pretrained=source)
    theirs = torch_resnet(IMAGES.shape[1:], 1000, depths, name == "resnet50", "imagenet")
    safetensors.torch.load_model(theirs, hub.locate(source) / "model.safetensors")
    assert gap(ours, theirs, IMAGES) < 1e-3
    assert ours.pixel_scaling == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def test_shards_are_read_together(tmp_path):
    for i in (1, 2):
        safetensors.numpy.save_file({f"w{i}": np.ones(i)}, tmp_path / f"model-{i}.safetensors")
    assert {k: v.size for k, v in hub.read_weights(tmp_path).items()} == {"w1": 1, "w2": 2}


@pytest.mark.parametrize("source", ["", True])
def test_a_model_must_be_named(source):
    with pytest.raises(UserError, match="names no model"):
        hub.locate(source)


def test_missing_and_damaged_files_are_named(tmp_path):
    with pytest.raises(UserError, match="not a folder"):
        hub.locate(str(tmp_path / "absent"))
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(UserError, match="never opened"):
        hub.read_weights(tmp_path)
    (tmp_path / "model.safetensors").write_text("cut short")
    with pytest.raises(UserError, match=r"model\.safetensors is damaged"):
        hub.read_weights(tmp_path)
