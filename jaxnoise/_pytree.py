"""Immutable dataclasses that pass through `jit` and `vmap`, as losses and methods do."""

import dataclasses
from typing import Any, dataclass_transform

import jax


def static() -> Any:
    """Marks a field that is a function or a flag, not a pytree leaf."""
    return dataclasses.field(metadata={"static": True})


def register(cls: Any, *, repr: bool = True) -> None:
    """Makes a class a frozen dataclass and a pytree.

    The structures that `jax.tree_util.register_dataclass` gives two classes compare equal if their
    fields line up, so `jit` would now and then run one class's program for another.
    """
    fields = dataclasses.fields(dataclasses.dataclass(frozen=True, eq=False, repr=repr)(cls))
    fixed = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in fixed]

    def flatten(node: Any) -> tuple[list, tuple]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(node, name)) for name in leaves]
        return children, tuple(getattr(node, name) for name in fixed)

    def unflatten(statics: tuple, children: Any) -> Any:
        return cls(**dict(zip(fixed + leaves, (*statics, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Pytree:
    """Each subclass is a frozen dataclass and a pytree."""

    def __init_subclass__(cls) -> None:
        register(cls)
