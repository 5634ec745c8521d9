"""Pretrained models, from the Hugging Face hub or from a folder."""

import contextlib
import contextvars
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax  # noqa: F401 (registers bfloat16 with NumPy, which safetensors needs)
import numpy as np

from jaxnoise.errors import UserError, gist

# Never pickles or code. Of the subfolders, only the numbered ones of sentence-transformers.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.jinja", "model*.safetensors"],
    "ignore_patterns": ["[!0-9]*/*"],
}

_located: contextvars.ContextVar[dict[str, Path]] = contextvars.ContextVar("located")


class DownloadError(UserError):
    """A model is not on this machine and the hub cannot be reached. A caller may know a way out."""


def locate(source: str) -> Path:
    """Returns the folder of a model, after downloading it if `source` is a name on the hub.

    A model that has been downloaded is used as it is, without the network. Only JSON, template and
    safetensors files are fetched.
    """
    folder = _locate(source)
    record({str(source): folder})
    return folder


@contextlib.contextmanager
def recording() -> Iterator[dict[str, Path]]:
    """Collects the folder of each model that is located meanwhile, for a run's fingerprint."""
    token = _located.set({})
    try:
        yield _located.get()
    finally:
        _located.reset(token)


def record(models: Mapping[str, Path]) -> None:
    """Adds models to the `recording` in progress, if there is one."""
    _located.get({}).update(models)


def _locate(source: str) -> Path:
    if not isinstance(source, str | Path) or not str(source).strip():
        raise UserError(f"{source!r} names no model. Give a model's folder or its name on the hub.")
    folder = Path(source).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_absolute() or folder.exists() or str(source).startswith("."):
        raise UserError(f"{source} is not a folder. Give a model's folder or its name on the hub.")
    return _fetch(str(source))


def read_settings(file: Path) -> dict[str, Any]:
    """Returns one of a model's JSON files; a missing one has no settings."""
    try:
        settings = json.loads(file.read_bytes()) if file.exists() else {}
    except ValueError as error:
        raise UserError(f"{file} is damaged ({error}). Download it again.") from error
    if not isinstance(settings, dict):
        raise UserError(f"{file} is damaged (not a JSON object). Download it again.")
    return settings


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """Returns the tensors of all the safetensors files in `folder`, by name, in their own types."""
    import safetensors
    import safetensors.numpy

    weights: dict[str, np.ndarray] = {}
    for file in _weight_files(folder):
        try:
            weights |= safetensors.numpy.load_file(file)
        except safetensors.SafetensorError as error:
            raise UserError(f"{file} is damaged ({error}). Download it again.") from error
    return weights


def checksum(folder: Path, *others: str) -> str:
    """Returns a SHA-256 of the weights in `folder`, and of the other files that are named."""
    digest = hashlib.sha256()
    for file in [*_weight_files(folder), *(folder / name for name in others)]:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _weight_files(folder: Path) -> list[Path]:
    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
    if not files:
        raise UserError(
            f"{folder} has no .safetensors file. Pickled weights (.bin, .pth) are never opened: "
            "convert them with safetensors.torch.save_file."
        )
    return files


def _fetch(name: str) -> Path:
    import huggingface_hub
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import httpx

    try:
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError, FileNotFoundError):
            huggingface_hub.get_cached_repo_tree(name)  # Without it, a partial copy looks whole.
            return Path(huggingface_hub.snapshot_download(name, local_files_only=True, **_FILES))
        # The download's own first request has no time limit, and hangs behind a silent firewall.
        huggingface_hub.model_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(huggingface_hub.snapshot_download(name, **_FILES))
    except (httpx.HTTPError, OSError, errors.HFValidationError) as error:
        if folder := _cached_weights(name):
            return folder
        raise _explain(name, error) from error


def _cached_weights(name: str) -> Path | None:
    """Finds a copy that another program downloaded, without the files that it did not need."""
    import huggingface_hub

    with contextlib.suppress(OSError, ValueError):
        config = huggingface_hub.hf_hub_download(name, "config.json", local_files_only=True)
        if any(Path(config).parent.glob("model*.safetensors")):
            return Path(config).parent
    return None


def _explain(name: str, error: Exception) -> UserError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return UserError(
            f"The model {name} is gated. Accept its licence at https://huggingface.co/{name}, "
            "then run `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return UserError(
            f"{name} is neither a folder nor a model on the Hugging Face hub. Check the "
            "spelling; for a private model, run `hf auth login` or set HF_TOKEN."
        )
    offline = isinstance(error, errors.OfflineModeIsEnabled)
    cause = "HF_HUB_OFFLINE is set" if offline else gist(error).rstrip(".")
    return DownloadError(
        f"Could not download {name} from the Hugging Face hub ({cause}). "
        "Try again when it can be reached, or give a folder that holds the model."
    )
