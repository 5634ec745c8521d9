"""Image embeddings: the class token of a DINOv2 or a Vision Transformer."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.encoders import transformer
from jaxnoise.models.encoders.encoder import Encoder, Record

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"

_REMEDY = f"Use a model such as {DEFAULT_IMAGE_MODEL}."
_MAX_ASPECT = 64
# What each image processor of transformers does where preprocessor_config.json is silent.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {
        "size": 224,
        "resample": Image.Resampling.BILINEAR,
        "do_center_crop": False,
        "image_mean": 0.5,
        "image_std": 0.5,
    },
    "Bit": {
        "size": 224,
        "resample": Image.Resampling.BICUBIC,
        "do_center_crop": True,
        "crop_size": 224,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
    },
}


class Images(Protocol):
    """A uint8 array `[N, H, W, C]` or `[N, H, W]`, or Pillow images that any thread may fetch."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


def image_encoder(source: str = DEFAULT_IMAGE_MODEL, record: Record | None = None) -> Encoder:
    """Returns the function from images of any size to unit vectors.

    Args:
      source: The folder of a DINOv2 or ViT model, or its name on the Hugging Face hub.
      record: The `record` of an earlier encoder, to reproduce it. By default, images are resized,
        cropped and normalized as the model's preprocessor_config.json says.

    Raises:
      hub.DownloadError: The model is not on this machine, and the hub cannot be reached.
    """
    return _ImageEncoder(source, record)


class _ImageEncoder(Encoder[Images]):
    _noun, _block_size = "images", 64

    def __init__(self, source: str, record: Record | None) -> None:
        folder = hub.locate(source)
        config = transformer.read_config(folder, source, ("dinov2", "vit"), _REMEDY)
        if config.get("num_channels", 3) != 3:
            raise UserError(f"{source} does not take RGB images. {_REMEDY}")
        settings = record or _declared_settings(folder, source, config["model_type"])
        super().__init__(source, config, settings, hub.checksum(folder))
        checkpoint = transformer.Checkpoint(folder, config)
        self._transformer = transformer.load(checkpoint)
        self._final_norm = checkpoint.norm("layernorm")
        self._patch = config["patch_size"]
        self._projection = checkpoint.dense("embeddings.patch_embeddings.projection")
        grid = [side // self._patch for side in settings["crop"]]
        positions = _resize_positions(checkpoint["embeddings.position_embeddings"][0], *grid)
        positions[0] += checkpoint["embeddings.cls_token"].ravel()
        self._positions = transformer.on_device(positions)

    def _prepare(self, inputs: Images, rows: range) -> list[np.ndarray]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda row: _frame(_rgb(inputs[row]), self.record), rows))

    def _embed(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        mean, std = (np.array(self.record[name], np.float32) for name in ("mean", "std"))
        vectors = np.empty((len(arrays), self.width), np.float32)
        for batch in transformer.batches(len(arrays), len(self._positions)):
            pixels = np.stack([arrays[index] for index in batch])
            x = _tokens(pixels, mean, std, self._projection, self._positions, self._patch)
            x = self._transformer(x, cls_only=True)
            x = transformer.layer_norm(self._final_norm, x, self._transformer.epsilon)
            vectors[batch] = np.asarray(x)[:, 0]
        return vectors


def _declared_settings(folder: Path, source: str, model_type: str) -> Record:
    """Reads preprocessor_config.json.

    Returns:
      `resize`, which is the shorter side or else `[height, width]`; Pillow's `resample` filter;
      the central `crop`; and each channel's `mean` and `std`, for pixels from 0 to 255.
    """
    declared = hub.read_settings(folder / "preprocessor_config.json")
    if not declared:
        raise UserError(
            f"{source} has no preprocessor_config.json, which says how to prepare an image. "
            "AutoImageProcessor's save_pretrained writes that file."
        )
    usual = "Bit" if model_type == "dinov2" else "ViT"
    name = declared.get("image_processor_type") or declared.get("feature_extractor_type") or usual
    processor = _PROCESSORS.get(name[:3], {})
    declared = processor | {key: value for key, value in declared.items() if value is not None}
    unknown = UserError(f"{source} prepares images in a way that is not supported. {_REMEDY}")
    if not processor or not declared.get("do_resize", True):
        raise unknown

    match declared["size"]:
        case {"height": int(height), "width": int(width)}:
            resize: int | list[int] = [height, width]
        case {"shortest_edge": int(side)}:
            resize = side
        case int(side):
            resize = side if name.startswith("Bit") else [side, side]
        case _:
            raise unknown
    match declared.get("crop_size") if declared["do_center_crop"] else resize:
        case {"height": int(height), "width": int(width)} | [height, width]:
            crop = [height, width]
        case int(side):
            crop = [side, side]
        case _:
            raise unknown
    if np.greater(crop, resize).any():
        raise unknown

    scale = declared.get("rescale_factor", 1 / 255) if declared.get("do_rescale", True) else 1
    normalize = declared.get("do_normalize", True)
    mean, std = (declared["image_mean"], declared["image_std"]) if normalize else (0, 1)
    return {
        "resize": resize,
        "resample": int(declared["resample"]),
        "crop": crop,
        "mean": (np.broadcast_to(mean, 3) / scale).tolist(),
        "std": (np.broadcast_to(std, 3) / scale).tolist(),
    }


def _rgb(image: Image.Image | np.ndarray) -> Image.Image:
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        shaped = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
        if array.dtype != np.uint8 or not shaped or not array.size:
            raise UserError(
                "A pretrained encoder takes uint8 images of shape [height, width, channels], with "
                f"1 to 4 channels, not {array.dtype} of shape {list(array.shape)}. Convert them."
            )
        image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _frame(image: Image.Image, settings: Record) -> np.ndarray:
    """Resizes an image and crops its centre."""
    resize = settings["resize"]
    if isinstance(resize, int):
        shorter = min(image.size)
        # A thin strip, enlarged whole, would fill the memory; its ends are cropped in any case.
        sides = [min(side, _MAX_ASPECT * shorter) for side in (image.height, image.width)]
        image = _center_crop(image, *sides)
        resize = [resize * side // shorter for side in sides]
    height, width = resize
    resized = image.resize((width, height), settings["resample"])
    return np.asarray(_center_crop(resized, *settings["crop"]))


def _center_crop(image: Image.Image, height: int, width: int) -> Image.Image:
    top, left = (image.height - height) // 2, (image.width - width) // 2
    return image.crop((left, top, left + width, top + height))


@functools.partial(jax.jit, static_argnames="patch")
def _tokens(
    pixels: Array,
    mean: Array,
    std: Array,
    projection: transformer.Affine,
    positions: Array,
    patch: int,
) -> Array:
    """Returns the class token and a token for each patch. `positions` includes the class token."""
    count, rows, columns = len(pixels), pixels.shape[1] // patch, pixels.shape[2] // patch
    normalized = (pixels[:, : rows * patch, : columns * patch] - mean) / std
    patches = normalized.reshape(count, rows, patch, columns, patch, 3).transpose(0, 1, 3, 5, 2, 4)
    tokens = transformer.dense(projection, patches.reshape(count, rows * columns, -1))
    return jnp.pad(tokens, ((0, 0), (1, 0), (0, 0))) + positions


def _resize_positions(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Fits the square grid of position embeddings, which follows the class token's, to another."""
    side = math.isqrt(len(positions) - 1)
    grid = positions[1:].reshape(side, side, -1)
    down, across = _bicubic(side, rows), _bicubic(side, columns)
    resized = np.einsum("ri,cj,ijd->rcd", down, across, grid, optimize=True)
    return np.concatenate([positions[:1], resized.reshape(rows * columns, -1)], dtype=np.float32)


def _bicubic(old: int, new: int, a: float = -0.75) -> np.ndarray:
    """Returns the `[new, old]` matrix of PyTorch's bicubic interpolation.

    It is Keys's kernel with repeated edges. JAX and Pillow take a = −0.5, which gives other values.
    """
    centers = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centers)
    weights = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])
