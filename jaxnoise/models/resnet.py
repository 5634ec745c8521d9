"""Residual networks, with the stem for small images or the one for ImageNet.

He et al., Deep Residual Learning for Image Recognition, 2016.
"""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike
from PIL import Image

from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.layers import Classifier, ConvNorm, Dense, image_shape, pixels_first


class ResidualBlock(nnx.Module):
    """Two 3×3 convolutions, or a 1×1, 3×3, 1×1 bottleneck, added to a shortcut."""

    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, scale: float, rngs: nnx.Rngs
    ):
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            convs = [
                ConvNorm(inputs, width, 1, rngs=rngs),
                ConvNorm(width, width, 3, stride=stride, rngs=rngs),
                ConvNorm(width, self.outputs, 1, scale=scale, rngs=rngs),
            ]
        else:
            convs = [
                ConvNorm(inputs, width, 3, stride=stride, rngs=rngs),
                ConvNorm(width, self.outputs, 3, scale=scale, rngs=rngs),
            ]
        self.convs = nnx.List(convs)
        same_shape = stride == 1 and inputs == self.outputs
        self.shortcut = (
            None if same_shape else ConvNorm(inputs, self.outputs, 1, stride=stride, rngs=rngs)
        )

    def __call__(self, x: Array) -> Array:
        y = self.convs[0](x)
        for conv in self.convs[1:]:
            y = conv(jax.nn.relu(y))
        shortcut = x if self.shortcut is None else self.shortcut(x)
        return jax.nn.relu(y + shortcut)


class ResNet(Classifier):
    """A stem, four stages of blocks, and an average over the pixels.

    Args:
      input_shape: Height, width and channels.
      num_classes: The number of logits.
      rngs: The source of the initial weights.
      depths: The number of blocks in each stage.
      bottleneck: Whether a block has three convolutions and four times its width in outputs.
      dtype: The type of the activations.
      stem: `"cifar"` is a 3×3 convolution; `"imagenet"` a 7×7 one and a max-pool, each of stride
        2. The default is `"imagenet"` for ResNet-50 and for pretrained weights, else `"cifar"`.
      pretrained: A name on the Hugging Face hub, such as `"timm/resnet18.a1_in1k"`, or a folder
        with a safetensors file. The head is loaded only if it has `num_classes` outputs.
      zero_init_residual: Whether each block starts as its shortcut, by a last scale of zero.
      restoring: Whether saved weights are about to replace these, so that none need be fetched.

    Attributes:
      pixel_scaling: The mean and the deviation of each channel, for pixels from 0 to 1, that the
        pretrained model's files declare. None if there are none.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        rngs: nnx.Rngs,
        depths: Sequence[int],
        bottleneck: bool = False,
        dtype: DTypeLike = jnp.float32,
        stem: str | None = None,
        pretrained: str | None = None,
        zero_init_residual: bool = False,
        restoring: bool = False,
    ):
        channels = image_shape(input_shape)[2]
        stem = stem or ("imagenet" if pretrained or bottleneck else "cifar")
        if stem == "imagenet":
            self.stem = ConvNorm(channels, 64, 7, stride=2, pool=3, rngs=rngs)
        elif stem == "cifar":
            self.stem = ConvNorm(channels, 64, 3, rngs=rngs)
        else:
            raise UserError(f'stem must be "cifar" or "imagenet", not {stem!r}.')
        self.stages: nnx.List[nnx.List[ResidualBlock]] = nnx.List()
        inputs = 64
        scale = 0 if zero_init_residual else 1
        for i, depth in enumerate(depths):
            self.stages.append(nnx.List())
            for j in range(depth):
                stride = 2 if i > 0 and j == 0 else 1  # Later stages begin by halving the image.
                block = ResidualBlock(inputs, 64 * 2**i, stride, bottleneck, scale, rngs)
                self.stages[i].append(block)
                inputs = block.outputs
        self.head = Dense(inputs, num_classes, rngs=rngs)
        self.dtype = jnp.dtype(dtype)
        self.pixel_scaling = None
        if pretrained and not restoring:
            folder = hub.locate(pretrained)
            _load(self, folder, pretrained)
            self.pixel_scaling = _declared_scaling(folder, channels)

    def body(self, x: Array) -> Array:
        x = jax.nn.relu(self.stem(pixels_first(x)))
        for stage in self.stages:
            for block in stage:
                x = block(x)
        return x.mean((0, 1))


def _pytorch_names(model: ResNet) -> Iterator[tuple[str, nnx.Variable]]:
    """Pairs the variables of the body with their names in timm and torchvision."""
    layers = [("conv1", "bn1", model.stem)]
    for i, stage in enumerate(model.stages, 1):
        for j, block in enumerate(stage):
            prefix = f"layer{i}.{j}"
            for k, layer in enumerate(block.convs, 1):
                layers.append((f"{prefix}.conv{k}", f"{prefix}.bn{k}", layer))
            if block.shortcut is not None:
                layers.append((f"{prefix}.downsample.0", f"{prefix}.downsample.1", block.shortcut))
    for conv, norm, layer in layers:
        yield f"{conv}.weight", layer.kernel
        yield f"{norm}.weight", layer.norm.scale
        yield f"{norm}.bias", layer.norm.bias
        yield f"{norm}.running_mean", layer.norm.mean
        yield f"{norm}.running_var", layer.norm.var


def declared_resizing(pretrained: str) -> tuple[int, float, int] | None:
    """Returns what timm's config.json says of an image, if it gives a size.

    That is its side, the central share of a picture that it shows, and Pillow's filter.
    """
    config = hub.read_settings(hub.locate(pretrained) / "config.json")
    timm = config.get("pretrained_cfg", config)
    if "input_size" not in timm:
        return None
    # The defaults are timm's.
    resample = Image.Resampling[timm.get("interpolation", "bicubic").upper()]
    return timm["input_size"][-1], min(timm.get("crop_pct", 0.875), 1), int(resample)


def _declared_scaling(folder: Path, channels: int) -> tuple[tuple[float, ...], ...] | None:
    """Reads timm's config.json, or else an image processor's file."""
    config = hub.read_settings(folder / "config.json")
    timm = config.get("pretrained_cfg", config)
    processor = hub.read_settings(folder / "preprocessor_config.json")
    declared = [timm.get(key, processor.get(f"image_{key}")) for key in ("mean", "std")]
    if None in declared:
        return None
    if channels == 1:
        declared = [np.mean(values) for values in declared]
    return tuple(tuple(np.broadcast_to(values, channels).tolist()) for values in declared)


def _load(model: ResNet, folder: Path, source: str) -> None:
    """Copies in pretrained weights. The head stays fresh unless it has as many classes."""
    # PyTorch puts the output channels first, and we put them last.
    weights = {
        name: (array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T).astype(np.float32)
        for name, array in hub.read_weights(folder).items()
        if not name.endswith("num_batches_tracked")
    }
    if "conv1.weight" in weights and model.stem.kernel.shape[2] == 1:
        # A grey image is a colour image with three equal channels.
        weights["conv1.weight"] = weights["conv1.weight"].sum(2, keepdims=True)
    variables = dict(_pytorch_names(model))
    if "fc.bias" in weights and weights["fc.bias"].shape == model.head.bias.shape:
        variables |= {"fc.weight": model.head.kernel, "fc.bias": model.head.bias}
    else:
        weights = {name: array for name, array in weights.items() if not name.startswith("fc.")}
    for name in [*variables, *weights]:
        needed = variables[name].shape if name in variables else "absent"
        found = weights[name].shape if name in weights else "absent"
        if needed != found:
            raise UserError(
                f"{source} does not fit this ResNet: {name} is {found} there and {needed} here. "
                "Give weights in timm's or torchvision's naming, with the same depth and stem."
            )
    for name, variable in variables.items():
        variable.set_value(jnp.asarray(weights[name]))


resnet18 = functools.partial(ResNet, depths=(2, 2, 2, 2))
resnet34 = functools.partial(ResNet, depths=(3, 4, 6, 3))
resnet50 = functools.partial(ResNet, depths=(3, 4, 6, 3), bottleneck=True)
