"""State with a row per example: its size, and reading and writing a batch's rows."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxnoise._sharding import call_with_auto_axes

MAX_CELLS = 2**31  # 8 GiB of float32 on each device. ImageNet has 1.3 billion.


def table_shape(name: str, num_examples: int, num_classes: int) -> tuple[int, int]:
    """The shape of a number per example and class. If that is too large, it refuses `name`."""
    if num_examples * num_classes > MAX_CELLS:
        raise ValueError(
            f"{name} keeps a number for each of {num_examples:,} examples and {num_classes:,} "
            f"classes, and the limit is {MAX_CELLS:,} in all. Use fewer examples, or a method "
            "without such state, such as mixup."
        )
    return num_examples, num_classes


def read(table: Array, rows: Int[Array, " B"]) -> Array:
    """`table[rows]`, with zeros for rows past the end."""
    return call_with_auto_axes(_read, table, rows, like=rows)


def write(table: Array, rows: Int[Array, " B"], values: Array) -> Array:
    """`table` with new values in `rows`. Rows past the end are dropped."""
    return call_with_auto_axes(_write, table, rows, values, like=table)


def _read(table: Array, rows: Array) -> Array:
    return jnp.asarray(table).at[rows].get(mode="fill", fill_value=0)


def _write(table: Array, rows: Array, values: Array) -> Array:
    return jnp.asarray(table).at[rows].set(values, mode="drop")
