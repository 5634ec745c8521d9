"""Reads and checks configs. `defaults` lists their settings."""

import difflib
import math
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxnoise import expressions, files
from jaxnoise.defaults import DEFAULTS, SETTINGS, shipped
from jaxnoise.errors import UserError, gist

type Settings = ConfigDict | Mapping[str, Any]


# The settings that take a data frame in place of a file, and what the frame is then called.
FRAME_NAMES = {
    "data.source": "<frame>",
    "data.test_source": "<test frame>",
    "data.verified": "<verified frame>",
}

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
    # A config file may give a text setting a path or a loss, which the next `resolve` converts.
    config = ConfigDict(type_safe=False)
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=False)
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


def _checked(key: str, value: Any) -> Any:
    if key not in DEFAULTS:
        close = difflib.get_close_matches(key, DEFAULTS, n=1)
        close = [known for known in DEFAULTS if known.endswith(f".{key}")] or close
        remedy = f"Did you mean {close[0]}?" if close else "train --help lists the keys."
        raise UserError(f"Unknown config key {key!r}. {remedy}")
    if isinstance(value, files.InMemory):
        return value
    if key in FRAME_NAMES and not isinstance(value, str) and files.is_frame(value):
        return files.InMemory(FRAME_NAMES[key], value)
    kind = type(DEFAULTS[key])
    try:
        converted = _convert(value, kind)
    except UserError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{key} takes {_KINDS.get(kind, 'text')}, not {value!r}.") from error
    _, _, choices, low, high = SETTINGS[key]
    if choices and converted not in choices:
        raise UserError(f"{key} cannot be {value!r}. Use one of: {', '.join(choices)}.")
    if kind is int:
        high = min(high, 2**31)  # JAX counts in 32 bits.
    if kind in (int, float) and not low <= converted < high:
        raise UserError(f"{key} cannot be {value}. Use a number from {low} to below {high}.")
    if kind is tuple and not all(map(math.isfinite, converted)):
        raise UserError(f"{key} cannot be {value}. Use finite numbers.")
    return converted


def _convert(value: Any, kind: type) -> Any:
    """Gives a Python value, or its text on a command line, the type `kind`."""
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if kind is tuple:
        parts = str(value).strip("()[] ").split(",") if not isinstance(value, tuple) else value
        return tuple(float(part) for part in parts if str(part).strip())
    if kind is str and isinstance(value, list | tuple) and all(isinstance(v, str) for v in value):
        return ",".join(value)  # A list of columns.
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is str and callable(value):  # A loss, or a function of the user's.
        return expressions.to_text(value)
    if kind is str and not isinstance(value, str):
        raise TypeError
    return kind(str(value))
