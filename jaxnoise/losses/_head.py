"""Any loss over a large vocabulary, without the full logits.

Tokens are split among devices. Each device loops over chunks of its unmasked tokens, and computes
a chunk's logits, losses and gradients before it goes on to the next.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise.losses._arguments import Scalar, mask, number
from jaxnoise.losses._chunks import Inputs, Readout, Sizes, Targets, accumulation_dtype, scan_chunks
from jaxnoise.losses._loss import Loss, require_loss


def linear_head(
    loss: Loss,
    hidden: ArrayLike,
    head: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    softcap: ArrayLike | None = None,
    vocab_size: int | None = None,
    reduction: Literal["sum", "none"] = "sum",
    chunk_size: int = 256,
) -> Array:
    """`loss(hidden @ head.T, labels, where=where).sum()`, holding one chunk of logits at a time.

    Masked tokens are skipped, and under `jit` a frozen head costs no weight gradient. On a
    mesh, each device works through its own share of the leading axis with a whole copy of the head.
    Every floating input has a reverse-mode gradient, the loss's hyperparameters included. Forward
    mode raises an error.

    Args:
        loss: any loss.
        hidden: hidden states, `(..., D)`.
        head: the output matrix, `(V, D)`.
        labels: integer token ids, `(...)`.
        where: False for tokens to skip, `(...)`.
        weights: a factor on each token's loss, `(...)`.
        bias: added to the logits, `(V,)`.
        softcap: `c`, to replace each logit `z`, bias included, by `c * tanh(z / c)`.
        vocab_size: the number of real classes, if the head's last rows are padding.
        reduction: "sum", or "none" for each token's weighted loss, which is 0 where masked. The
            gradient of "none" costs one more matrix product.
        chunk_size: the most tokens in a chunk on each device.

    >>> from jaxnoise.losses import vce
    >>> hidden, head, labels = jnp.ones((2, 8)), jnp.zeros((4, 8)), jnp.array([3, -100])
    >>> print(f"{linear_head(vce(a=0.25), hidden, head, labels, where=labels >= 0):.4f}")
    0.6931
    """
    hidden, head, labels = jnp.asarray(hidden), jnp.asarray(head), jnp.asarray(labels)
    kept = jnp.ones_like(labels, bool) if where is None else mask(where)
    weights = jnp.ones_like(labels, float) if weights is None else jnp.asarray(weights)
    bias = None if bias is None else jnp.asarray(bias)
    _check_shapes(hidden, head, bias, labels=labels, where=kept, weights=weights)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(f"labels must be integer token ids, not {labels.dtype}.")
    sizes = Sizes(chunk_size, len(head) if vocab_size is None else vocab_size)
    if not 1 <= sizes.vocab <= len(head):
        raise ValueError(
            f"vocab_size must be from 1 to the head's {len(head)} rows, not {vocab_size}."
        )
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}.")
    if reduction not in ("sum", "none"):
        raise ValueError(f"reduction must be 'sum' or 'none', not {reduction!r}.")
    cap = None if softcap is None else number("softcap", softcap, above=0)
    inputs = Inputs(hidden, head, Readout(require_loss(loss), bias, cap))
    return _evaluate(inputs, Targets(labels, kept), weights, sizes, reduction == "sum")


def _check_shapes(hidden: Array, head: Array, bias: Array | None, **per_token: Array) -> None:
    if head.ndim != 2 or hidden.shape[-1:] != head.shape[1:]:
        raise ValueError(
            f"hidden must be (..., D) and head (V, D), not {hidden.shape} and {head.shape}; a Flax "
            "kernel needs transposing."
        )
    if bias is not None and bias.shape != head.shape[:1]:
        raise ValueError(f"bias must have shape {head.shape[:1]}, not {bias.shape}.")
    for name, array in per_token.items():
        if array.shape != hidden.shape[:-1]:
            raise ValueError(f"{name} must have shape {hidden.shape[:-1]}, not {array.shape}.")


@functools.partial(jax.jit, static_argnames=("sizes", "summed"), inline=True)
def _evaluate(
    inputs: Inputs,
    targets: Targets,
    weights: Array,
    sizes: Sizes,
    summed: bool,
) -> Array:
    hidden, head, readout = inputs
    dtype, shape = accumulation_dtype(hidden, head), targets.labels.shape
    readout = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), readout)
    weights = jnp.where(targets.kept, weights.astype(dtype), 0)

    def on_one_device(tokens: Any, shared: Any) -> Array:
        (hidden, targets, weights), (head, readout) = _varying_alike((tokens, shared))
        inputs = Inputs(hidden, head, readout)
        if summed:
            return _total_loss(sizes, inputs, targets, weights)[None]
        return weights * _token_losses(sizes, inputs, targets)

    count = math.prod(shape)
    tokens = jax.tree.map(
        lambda x: x.reshape(count, *x.shape[len(shape) :]), (hidden, targets, weights)
    )
    values = _over_devices(on_one_device, tokens, (head, readout))
    return values.sum() if summed else values[:count].reshape(shape)


def _over_devices(function: Callable[[Any, Any], Array], tokens: Any, shared: Any) -> Array:
    """Gives each device its own tokens: compacting across devices would gather the batch."""
    mesh = jax.sharding.get_abstract_mesh()
    mesh = jax.typeof(tokens[0]).sharding.mesh if mesh.empty else mesh
    axes = tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)
    devices = math.prod(mesh.shape[name] for name in axes)
    count = len(tokens[0])
    # Every device needs the same number of tokens, and at least one. Padding has `kept` False.
    padding = -count % devices if count else devices
    if padding:
        tokens = jax.tree.map(
            lambda x: jnp.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1)), tokens
        )
    if devices == 1:
        return function(tokens, shared)
    split, whole = PartitionSpec(axes), PartitionSpec()
    if mesh.explicit_axes:
        tokens = jax.reshard(tokens, jax.NamedSharding(mesh, PartitionSpec(mesh.explicit_axes)))
        shared = jax.reshard(shared, jax.NamedSharding(mesh, whole))
    return jax.shard_map(
        function, mesh=mesh, in_specs=(split, whole), out_specs=split, axis_names=set(axes)
    )(tokens, shared)


def _varying_alike(tree: Any) -> Any:
    """Marks every array as differing from device to device, if any does.

    A shared array's gradient would otherwise be summed across devices inside the loop over chunks,
    whose length differs between them.
    """

    def varying(x: Array) -> frozenset:
        return jax.typeof(x).manual_axis_type.varying

    axes = frozenset().union(*map(varying, jax.tree.leaves(tree)))
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - varying(x)), to="varying"), tree)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _token_losses(sizes: Sizes, inputs: Inputs, targets: Targets) -> Float[Array, " tokens"]:
    """Each token's loss. The backward pass computes the logits again."""
    return scan_chunks(sizes, inputs, targets)[0]


def _token_losses_forward(sizes: Sizes, inputs: Inputs, targets: Targets) -> tuple[Array, Any]:
    return _token_losses(sizes, inputs, targets), (inputs, targets)


def _token_losses_backward(sizes: Sizes, saved: Any, cotangent: Array) -> tuple[Inputs, None]:
    inputs, targets = saved
    return _scaled(scan_chunks(sizes, inputs, targets, cotangent)[1], 1.0, like=inputs), None


_token_losses.defvjp(_token_losses_forward, _token_losses_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _total_loss(
    sizes: Sizes, inputs: Inputs, targets: Targets, weights: Float[Array, " tokens"]
) -> Float[Array, ""]:
    """The weighted sum. Its gradients are known up to one factor, so one pass finds them too."""
    return (weights * scan_chunks(sizes, inputs, targets)[0]).sum()


def _total_loss_forward(
    sizes: Sizes, inputs: Inputs, targets: Targets, weights: Array
) -> tuple[Array, Any]:
    values, gradients = scan_chunks(sizes, inputs, targets, weights)
    return (weights * values).sum(), (inputs, gradients, values)


def _total_loss_backward(sizes: Sizes, saved: Any, cotangent: Array) -> tuple[Inputs, None, Array]:
    inputs, gradients, values = saved
    return _scaled(gradients, cotangent, like=inputs), None, cotangent * values


_total_loss.defvjp(_total_loss_forward, _total_loss_backward)


def _scaled(gradients: Inputs, factor: Scalar, like: Inputs) -> Inputs:
    return jax.tree.map(lambda g, x: (factor * g).astype(x.dtype), gradients, like)
