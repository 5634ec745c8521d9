"""Writes a loss as a config spells it."""

from typing import Any

import jax
import numpy as np


def spell(name: str, **arguments: Any) -> str:
    """A constructor call. Absent functions and unset flags are left out."""
    shown = {k: v for k, v in arguments.items() if v is not None and v is not False}
    return f"{name}({', '.join(f'{k}={spell_value(v)}' for k, v in shown.items())})"


def spell_value(value: Any) -> str:
    """A hyperparameter, a function or a loss, kept short."""
    if isinstance(value, jax.core.Tracer):
        return "..."
    if isinstance(value, jax.Array | np.ndarray):
        if value.size > 20:
            return f"<{value.size} values>"
        if value.ndim:
            return f"[{', '.join(map(spell_value, value))}]"
        return spell_value(value.item())
    if isinstance(value, float | np.floating):
        return f"{value:.7g}"
    return getattr(value, "__name__", None) or repr(value)
