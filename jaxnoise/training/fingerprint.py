"""A run's fingerprint: a digest of each thing, besides its settings, that its results depend on.

`config.json` keeps it, and a run is neither resumed nor shown as finished once a part has changed.
The names of the parts and the way each is computed are format.
"""

import ast
import contextlib
import functools
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import nnx

from jaxnoise import mesh
from jaxnoise.data import pictures
from jaxnoise.data.dataset import Dataset, Pictures
from jaxnoise.data.decoding import UnreadableImage
from jaxnoise.models import hub
from jaxnoise.training import checkpoints, user_code
from jaxnoise.training.task import Task

type Fingerprint = dict[str, str]

# The one part that differs between the seeds of a setting, as it includes the noisy labels.
SEEDED = "data"

# A part is called KIND, or KIND:NAME.
_CAUSES = {
    "data": "the contents of its data",
    "source": "the contents of its data",
    "verified": "its checked labels",
    "images": "its image files, judged by their sizes and times of change",
    "file": "the contents of {}",
    "code": "the code of {}",
    "model": "the files of the pretrained model {}",
    "frozen": "the weights of its base model",
}
_MODEL_FILES = (
    *("config.json", "generation_config.json", "preprocessor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
    *("1_Pooling/config.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
)
_THREADS = 32  # They wait for a disk or a bucket.
_CHUNK = 4096


def of_run(task: Task, settings: Mapping[str, Any], models: Mapping[str, Path]) -> Fingerprint:
    """Returns the whole fingerprint. Every process must call it.

    Args:
      task: What the settings built.
      settings: Those that decide the result, by dotted key.
      models: The folder of each pretrained model that building the task used.
    """
    parts = dict(task.fingerprint)
    frozen = jax.tree.leaves(nnx.state(task.model, nnx.All(nnx.Param, nnx.Not(task.trainable))))
    if frozen:
        parts["frozen"] = str(checkpoints.checksum(frozen))
    for source, folder in models.items():
        digested = [*sorted(folder.glob("*.safetensors")), *map(folder.joinpath, _MODEL_FILES)]
        versions = tuple((file, _version(file)) for file in digested)
        parts[f"model:{source}"] = _model_digest(folder, versions)
    for key, value in settings.items():
        if not isinstance(value, str):
            continue
        for name in user_code.named_in(value):
            parts[f"code:{name}"] = user_code.digest(name)
        # The task has digested what it read of its source, so an edit elsewhere in it is free.
        if key != "data.source":
            parts |= {f"file:{name}": digest for name, digest in _named_files(value)}
    return parts


def changes(saved: Fingerprint, current: Fingerprint) -> list[str]:
    """Says what differs. A part that an older release did not record is skipped."""
    causes = []
    for part, digest in current.items():
        if saved.get(part, digest) != digest:
            kind, _, name = part.partition(":")
            causes.append(_CAUSES[kind].format(name))
    return list(dict.fromkeys(causes))


def of_dataset(dataset: Dataset) -> Fingerprint:
    """Returns the parts that stand for a data set as it was read, before any noise or split."""
    checksum = _crc([dataset.class_names, dataset.digest])
    streamed = []
    for split in (dataset.train, *dataset.tests.values()):
        names = None if split.names is None else split.names.tolist()
        checksum = _crc([split.ids.tolist(), split.labels.tolist(), names], checksum)
        if not isinstance(split.inputs, np.ndarray):
            streamed.append(split.inputs)
        elif dataset.digest is None:
            checksum = zlib.crc32(np.ascontiguousarray(split.inputs).data, checksum)
    parts = {"source": f"{checksum:08x}"}
    if streamed:
        # One process is enough, and the others may have copies with other times.
        images = _pictures_checksum(streamed) if jax.process_index() == 0 else 0
        parts["images"] = f"{int(mesh.broadcast(np.uint32(images))):08x}"
    return parts


def of_values(values: Any) -> str:
    """Returns a digest of anything that JSON can hold."""
    return f"{_crc(values):08x}"


def cached[T](load: Callable[..., T]) -> Callable[..., T]:
    """Caches a loader of data, so that the models it used still count for each run that calls."""

    @functools.cache
    def once(*args: Any, **kwargs: Any) -> tuple[T, dict[str, Path]]:
        with hub.recording() as models:
            return load(*args, **kwargs), models

    def again(*args: Any, **kwargs: Any) -> T:
        data, models = once(*args, **kwargs)
        hub.record(models)
        return data

    return again


def _crc(values: Any, checksum: int = 0) -> int:
    return zlib.crc32(json.dumps(values, default=str).encode(), checksum)


def _pictures_checksum(splits: list[Pictures]) -> int:
    checksum = 0
    with ThreadPoolExecutor(_THREADS) as pool:
        for split in map(pictures.lazy, splits):
            try:
                for start in range(0, len(split), _CHUNK):
                    stamps = pool.map(split.stamp, split.keys[start : start + _CHUNK])
                    checksum = _crc(list(stamps), checksum)
            except UnreadableImage:
                pictures.check(split.among)  # There may be more.
                raise
    return checksum


def _named_files(setting: str) -> Iterator[tuple[str, str]]:
    """Yields the name and digest of the file that a setting is, or of each that it quotes."""
    texts = [setting]
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        nodes = ast.walk(ast.parse(setting.strip(), mode="eval"))
        texts += [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
    for text in texts:
        with contextlib.suppress(OSError, ValueError, RuntimeError, ImportError):  # Not a path.
            if (file := epath.Path(text).expanduser()).is_file():
                with file.open("rb") as stream:
                    yield text, hashlib.file_digest(stream, "sha256").hexdigest()


def _version(file: Path) -> tuple[int, ...]:
    if not file.is_file():
        return ()
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.cache
def _model_digest(folder: Path, versions: tuple[Any, ...]) -> str:
    """`versions` only keys the cache, which saves a sweep reading gigabytes for each run."""
    return hub.checksum(folder, *(name for name in _MODEL_FILES if (folder / name).exists()))
