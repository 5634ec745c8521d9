"""Every setting with its default, and the reading and checking of configs."""

import difflib
import math
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxnoise.errors import UserError, gist

type Settings = ConfigDict | Mapping[str, Any]

# docs/training.md explains each key. A default also fixes its key's type.
DEFAULTS: dict[str, Any] = {
    "name": "run",
    "note": "",
    "task": "classification",
    "seed": 0,
    "epochs": 20,
    "batch_size": 128,
    "microbatches": 1,
    "loss": "cross_entropy()",
    "method": "plain()",
    "noise": "none()",
    "select": "last",
    "patience": 0,
    "shard_parameters": False,
    "checkpoint_minutes": 5.0,
    "report": True,
    "data.source": "",
    "data.test_source": "",
    "data.label_column": "label",
    "data.test_label_column": "",
    "data.id_column": "",
    "data.ignore_columns": "",
    "data.keep_columns": "",
    "data.text_model": "",
    "data.train_size": 0,
    "data.validation_share": 0.0,
    "data.augment": "none",
    "data.image_size": 0,
    "data.mean": (),
    "data.std": (),
    "model.name": "cnn4",
    "model.dtype": "float32",
    "language.task": "own",
    "language.prompt_field": "prompt",
    "language.response_field": "response",
    "language.system": "",
    "language.max_length": 1024,
    "language.max_new_tokens": 256,
    "language.test_size": 0,
    "language.lora_rank": 0,
    "language.lora_alpha": 16.0,
    "language.remat_above_gib": 2.0,
    "language.export": True,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.01,
    "optimizer.momentum": 0.9,
    "optimizer.nesterov": False,
    "optimizer.schedule": "cosine",
    "optimizer.warmup_epochs": 0.0,
    "optimizer.decay_rate": 0.1,
    "optimizer.decay_epochs": 1,
    "optimizer.clip": 5.0,
    "optimizer.l1": 0.0,
    "optimizer.l2": 0.0,
}

_CHOICES = {
    "task": ("classification", "language"),
    "select": ("last", "validation"),
    "model.dtype": ("float32", "bfloat16"),
    "optimizer.name": ("sgd", "adam", "adamw"),
    "optimizer.schedule": ("cosine", "step", "linear", "constant"),
}
# Every number is at least 0. These are at least 1, and those stay below a limit.
_COUNTS = {"batch_size", "microbatches", "optimizer.decay_epochs"}
_COUNTS |= {"language.max_length", "language.max_new_tokens"}
_LIMITS = {"data.validation_share": 1, "optimizer.momentum": 1}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", tuple: "numbers"}


def default() -> ConfigDict:
    """Returns the defaults, for a config file to change."""
    return resolve({})


def resolve(*layers: Settings) -> ConfigDict:
    """Returns the defaults overlaid with each layer, checked. Keys may be nested or dotted.

    >>> resolve({"optimizer": {"l2": 1e-3}}, {"optimizer.l2": "5e-4"}).optimizer.l2
    0.0005
    """
    values = dict(DEFAULTS)
    for layer in layers:
        values.update({key: _checked(key, value) for key, value in flatten(layer).items()})
    config = ConfigDict()
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        (config[section] if section else config)[name] = value
    return config.lock()


def flatten(settings: Settings, prefix: str = "") -> dict[str, Any]:
    """Returns the settings by dotted key."""
    flat = {}
    for key, value in settings.items():
        nested = isinstance(value, ConfigDict | Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def load(spec: str) -> ConfigDict:
    """Runs a config file: a path or a shipped config's name, then optionally `:argument`."""
    name, _, argument = spec.partition(":")
    path = Path(name) if Path(name).is_file() else shipped().get(name)
    if path is None:
        raise UserError(f"No config {name!r}. Give a .py file or one of: {', '.join(shipped())}.")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        settings = flatten(get_config(argument) if argument else get_config())
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {gist(error)}"
        raise UserError(f"{path} must define a working get_config(). {cause}") from error
    if settings.get("name", DEFAULTS["name"]) == DEFAULTS["name"]:
        settings["name"] = path.stem
    return resolve(settings)


def shipped() -> dict[str, Path]:
    """Returns the configs that come with jaxnoise: inside a wheel, or beside a clone's package."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def _checked(key: str, value: Any) -> Any:
    if key not in DEFAULTS:
        close = difflib.get_close_matches(key, DEFAULTS, n=1)
        close = [known for known in DEFAULTS if known.endswith(f".{key}")] or close
        remedy = f"Did you mean {close[0]}?" if close else "docs/training.md lists the keys."
        raise UserError(f"Unknown config key {key!r}. {remedy}")
    kind = type(DEFAULTS[key])
    try:
        converted = _convert(value, kind)
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{key} takes {_KINDS.get(kind, 'text')}, not {value!r}.") from error
    if key in _CHOICES and converted not in _CHOICES[key]:
        raise UserError(f"{key} cannot be {value!r}. Use one of: {', '.join(_CHOICES[key])}.")
    low, high = int(key in _COUNTS), _LIMITS.get(key, 2**31 if kind is int else math.inf)
    if kind in (int, float) and not low <= converted < high:
        raise UserError(f"{key} cannot be {value}. Use a number from {low} to below {high}.")
    if kind is tuple and not all(map(math.isfinite, converted)):
        raise UserError(f"{key} cannot be {value}. Use finite numbers.")
    return converted


def _convert(value: Any, kind: type) -> Any:
    """Gives a Python value, or its spelling on a command line, the type `kind`."""
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if kind is tuple:
        parts = str(value).strip("()[] ").split(",") if not isinstance(value, tuple) else value
        return tuple(float(part) for part in parts if str(part).strip())
    if kind is str and isinstance(value, list | tuple) and all(isinstance(v, str) for v in value):
        return ",".join(value)  # A list of columns.
    if kind is str and not isinstance(value, str | Path):
        raise TypeError
    return kind(str(value))
