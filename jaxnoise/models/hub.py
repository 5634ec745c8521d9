"""Pretrained models, from the Hugging Face hub or from a folder."""

from pathlib import Path

import jax  # noqa: F401 (registers bfloat16 with NumPy, which safetensors needs)
import numpy as np

from jaxnoise.errors import UserError


def locate(source: str) -> Path:
    """Returns the folder of a model, after downloading it if `source` is a name on the hub.

    Only JSON, template and safetensors files are fetched: never pickles or code.
    """
    if not isinstance(source, str | Path) or not str(source).strip():
        raise UserError(f"{source!r} names no model. Give a model's folder or its name on the hub.")
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_absolute() or folder.exists() or source.startswith("."):
        raise UserError(f"{source} is not a folder. Give a model's folder or its name on the hub.")

    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(
            huggingface_hub.snapshot_download(
                source,
                allow_patterns=["*.json", "*.jinja", "model*.safetensors"],
                ignore_patterns=["*/*"],
            )
        )
    except errors.GatedRepoError as error:
        raise UserError(
            f"The model {source} is gated. Accept its licence at https://huggingface.co/{source}, "
            "then run `hf auth login` or set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{source} is neither a folder nor a model on the Hugging Face hub. Check the "
            "spelling; for a private model, run `hf auth login` or set HF_TOKEN."
        ) from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise UserError(
            f"Could not download {source}: {str(error).strip().splitlines()[0]} "
            "Check the name, the connection and HF_TOKEN, or give a folder that holds the model."
        ) from error


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """Returns the tensors of all the safetensors files in `folder`, by name, in their own types."""
    import safetensors
    import safetensors.numpy

    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
    if not files:
        raise UserError(
            f"{folder} has no .safetensors file. Pickled weights (.bin, .pth) are never opened: "
            "convert them with safetensors.torch.save_file."
        )
    weights: dict[str, np.ndarray] = {}
    for file in files:
        try:
            weights |= safetensors.numpy.load_file(file)
        except safetensors.SafetensorError as error:
            raise UserError(f"{file} is damaged ({error}). Download it again.") from error
    return weights
