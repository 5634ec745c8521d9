"""Any loss over a large vocabulary, without the full logits.

Tokens are split among devices. Each device loops over chunks of its unmasked tokens, and computes
a chunk's logits, losses and gradients before it goes on to the next.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxnoise.losses._arguments import Scalar, mask, number
from jaxnoise.losses._loss import Loss, require_loss


class Readout(NamedTuple):
    """What turns the product of hidden states and head into a loss."""

    loss: Loss
    bias: Float[Array, " vocab"] | None
    softcap: Scalar | None


class Inputs(NamedTuple):
    """Everything that can have a gradient, but for the tokens' weights."""

    hidden: Float[Array, "tokens width"]
    head: Float[Array, "vocab width"]
    readout: Readout


class Targets(NamedTuple):
    labels: Int[Array, " tokens"]
    kept: Bool[Array, " tokens"]


class Sizes(NamedTuple):
    chunk: int
    vocab: int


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
        chunk_size: tokens per chunk on each device.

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
    dtype, shape = _accumulation_dtype(hidden, head), targets.labels.shape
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
    return _scan_chunks(sizes, inputs, targets)[0]


def _token_losses_forward(sizes: Sizes, inputs: Inputs, targets: Targets) -> tuple[Array, Any]:
    return _token_losses(sizes, inputs, targets), (inputs, targets)


def _token_losses_backward(sizes: Sizes, saved: Any, cotangent: Array) -> tuple[Inputs, None]:
    inputs, targets = saved
    return _scaled(_scan_chunks(sizes, inputs, targets, cotangent)[1], 1.0, like=inputs), None


_token_losses.defvjp(_token_losses_forward, _token_losses_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _total_loss(
    sizes: Sizes, inputs: Inputs, targets: Targets, weights: Float[Array, " tokens"]
) -> Float[Array, ""]:
    """The weighted sum. Its gradients are known up to one factor, so one pass finds them too."""
    return (weights * _scan_chunks(sizes, inputs, targets)[0]).sum()


def _total_loss_forward(
    sizes: Sizes, inputs: Inputs, targets: Targets, weights: Array
) -> tuple[Array, Any]:
    values, gradients = _scan_chunks(sizes, inputs, targets, weights)
    return (weights * values).sum(), (inputs, gradients, values)


def _total_loss_backward(sizes: Sizes, saved: Any, cotangent: Array) -> tuple[Inputs, None, Array]:
    inputs, gradients, values = saved
    return _scaled(gradients, cotangent, like=inputs), None, cotangent * values


_total_loss.defvjp(_total_loss_forward, _total_loss_backward)


def _scaled(gradients: Inputs, factor: Scalar, like: Inputs) -> Inputs:
    return jax.tree.map(lambda g, x: (factor * g).astype(x.dtype), gradients, like)


def _scan_chunks(
    sizes: Sizes, inputs: Inputs, targets: Targets, cotangent: Array | None = None
) -> tuple[Array, Any]:
    """The losses of kept tokens, and the gradients of their product with `cotangent`.

    XLA drops from the loop each gradient that nobody reads, such as a frozen head's.
    """
    hidden, head, readout = inputs
    tokens, dtype = len(hidden), _accumulation_dtype(hidden, head)
    chunk = min(sizes.chunk, tokens)
    # The kept tokens' indices, padded to whole chunks with one past the end, which writes nothing.
    (order,) = jnp.nonzero(targets.kept, size=tokens + -tokens % chunk, fill_value=tokens)

    def step(i: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        values, grads = carry
        rows = jax.lax.dynamic_slice_in_dim(order, i * chunk, chunk)
        # Padding repeats a kept token with no cotangent: a mask would cost two passes over logits.
        read = jnp.where(rows < tokens, rows, rows[0])
        states = hidden[read]
        products = _product("td,vd->tv", states, head)
        chunk_losses = functools.partial(_chunk_losses, targets.labels[read], sizes.vocab)
        if cotangent is None:
            return values.at[rows].set(chunk_losses(products, readout), mode="drop"), None

        losses, vjp = jax.vjp(chunk_losses, products, readout)
        d_products, d_readout = vjp(jnp.where(rows < tokens, cotangent[read], 0))
        if states.dtype == head.dtype == jnp.bfloat16:  # float16 would underflow.
            d_products = d_products.astype(jnp.bfloat16)
        # The head's gradient is summed transposed: XLA's fast CPU product takes no transposed left
        # side, and without the barrier it would fold this transpose into the product.
        columns = jax.lax.optimization_barrier(states.T)
        return values.at[rows].set(losses, mode="drop"), Inputs(
            grads.hidden.at[rows].set(_product("tv,vd->td", d_products, head), mode="drop"),
            grads.head + _product("dt,tv->dv", columns, d_products),
            jax.tree.map(jnp.add, grads.readout, d_readout),
        )

    differentiated = None if cotangent is None else inputs._replace(head=head.T)
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, dtype), (targets.labels, differentiated))
    num_chunks = (targets.kept.sum() + chunk - 1) // chunk
    values, grads = jax.lax.fori_loop(0, num_chunks, step, zeros)
    if grads is None:
        return values, None
    return values, grads._replace(head=_transposed(grads.head))


def _transposed(wide: Array) -> Array:
    """`wide.T`, in blocks that stay in a CPU's cache."""
    rows, columns = wide.shape
    blocks = wide.reshape(rows, -1, math.gcd(columns, 64))
    return blocks.transpose(1, 2, 0).reshape(columns, rows)


def _accumulation_dtype(*arrays: Array) -> jnp.dtype:
    """float32, or float64 if any of `arrays` is."""
    return jnp.dtype("float64" if any(x.dtype == jnp.float64 for x in arrays) else "float32")


def _product(subscripts: str, left: Array, right: Array) -> Array:
    dtype = _accumulation_dtype(left, right)
    if left.dtype != right.dtype:
        left, right = left.astype(dtype), right.astype(dtype)
    return jnp.einsum(subscripts, left, right, preferred_element_type=dtype)


def _chunk_losses(labels: Array, vocab: int, products: Array, readout: Readout) -> Array:
    logits = products if readout.bias is None else products + readout.bias[None]
    if readout.softcap is not None:
        logits = readout.softcap * jnp.tanh(logits / readout.softcap)
    return readout.loss(logits[:, :vocab], labels)
