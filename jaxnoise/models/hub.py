"""Pretrained models, from the Hugging Face hub, a folder or a bucket."""

import contextlib
import contextvars
import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax  # noqa: F401 (registers bfloat16 with NumPy, which safetensors needs)
import numpy as np
from etils import epath

from jaxnoise.errors import NotDownloaded, UserError, gist
from jaxnoise.files import before_download, is_local

# Never pickles or code. Of the subfolders, only the numbered ones of sentence-transformers.
_FILES: dict[str, Any] = {
    "allow_patterns": ["*.json", "*.jinja", "model*.safetensors"],
    "ignore_patterns": ["[!0-9]*/*"],
}

_located: contextvars.ContextVar[dict[str, Path]] = contextvars.ContextVar("located")


class DownloadError(UserError):
    """A model is not on this machine and the hub cannot be reached. A caller may know a way out."""


def locate(source: str | Path) -> Path:
    """Returns a model's folder on this machine. `source` may also be on the hub or in a bucket.

    A model that has been downloaded from the hub is used as it is, without the network. Only JSON,
    template and safetensors files are fetched.
    """
    folder = _locate(source)
    if folder not in _located.get({}).values():  # It may be the folder that a name has led to.
        record({str(source): folder})
    return folder


def check_access(name: str) -> None:
    """Asks the hub whether it would give this user a model, without downloading any of it."""
    import huggingface_hub
    from huggingface_hub import errors
    from huggingface_hub.utils import httpx

    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, "config.json"))
    except (httpx.HTTPError, OSError, errors.HFValidationError) as error:
        raise _explain(name, error) from error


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


def _locate(source: str | Path) -> Path:
    if not isinstance(source, str | Path) or not str(source).strip():
        raise UserError(f"{source!r} names no model. Give a model's folder or its name on the hub.")
    if not is_local(source):
        return _copy_from_bucket(str(source))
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


@functools.cache
def _scratch(url: str) -> tempfile.TemporaryDirectory[str]:
    """Returns a folder for this address that lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="jaxnoise-model-")


def _copy_from_bucket(url: str) -> Path:
    """Copies the files afresh each time, because those in a bucket may have been replaced."""
    if url.startswith(("http://", "https://")):
        raise UserError(f"{url} is a web address. Give the model's name, such as Qwen/Qwen3-0.6B.")
    before_download(f"the model {url}")
    copy = Path(_scratch(url).name, "model")
    shutil.rmtree(copy, ignore_errors=True)
    try:
        remote = epath.Path(url)
        files = list(remote.iterdir())
        numbered = [path for path in files if path.name[0].isdigit() and path.is_dir()]
        for file in files + [file for folder in numbered for file in folder.iterdir()]:
            if file.suffix in (".json", ".jinja", ".safetensors"):
                target = copy / file.relative_to(remote)
                target.parent.mkdir(parents=True, exist_ok=True)
                with file.open("rb") as stream, target.open("wb") as local:
                    shutil.copyfileobj(stream, local)
    except Exception as error:  # Each storage library has errors of its own.
        raise UserError(
            f"Cannot copy {url} ({gist(error)}). Check the path and your access to it."
        ) from error
    if not copy.exists():
        raise UserError(f"{url} holds no model. Give the folder that has its config.json.")
    return copy


def _fetch(name: str) -> Path:
    import huggingface_hub
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import httpx

    try:
        with contextlib.suppress(errors.CachedRepoTreeNotFoundError, FileNotFoundError):
            huggingface_hub.get_cached_repo_tree(name)  # Without it, a partial copy looks whole.
            return Path(huggingface_hub.snapshot_download(name, local_files_only=True, **_FILES))
        before_download(f"the model {name}", model=name)
        # The download's own first request has no time limit, and hangs behind a silent firewall.
        huggingface_hub.model_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(huggingface_hub.snapshot_download(name, **_FILES))
    except (httpx.HTTPError, OSError, errors.HFValidationError, NotDownloaded) as error:
        if folder := _cached_weights(name):
            return folder
        if isinstance(error, NotDownloaded):
            raise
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
