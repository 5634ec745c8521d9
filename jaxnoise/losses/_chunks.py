"""The loop of `linear_head` on one device: logits, losses and gradients, a chunk at a time."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxnoise.losses._arguments import Scalar
from jaxnoise.losses._loss import Loss

_PARTS = 16  # Of a chunk's tokens.
_BLOCK = 512  # Rows of the head.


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


def scan_chunks(
    sizes: Sizes, inputs: Inputs, targets: Targets, cotangent: Array | None = None
) -> tuple[Array, Any]:
    """The losses of kept tokens, and the gradients of their product with `cotangent`.

    XLA drops from the loop each gradient that nobody reads, such as a frozen head's.
    """
    hidden, head, readout = inputs
    tokens, dtype = len(hidden), accumulation_dtype(hidden, head)
    # A third of the tokens saves most of the memory, but under 128 the products would slow down.
    third = _PARTS * math.ceil(tokens / 3 / _PARTS)
    chunk = min(sizes.chunk, max(third, 128), tokens)
    # The kept tokens' indices, padded to whole chunks with one past the end, which writes nothing.
    (order,) = jnp.nonzero(targets.kept, size=tokens + -tokens % chunk, fill_value=tokens)

    def step(i: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        values, grads = carry
        rows = jax.lax.dynamic_slice_in_dim(order, i * chunk, chunk)
        # Padding repeats a kept token with no cotangent: a mask would cost two passes over logits.
        read = jnp.where(rows < tokens, rows, rows[0])
        states = hidden[read]
        products = _product("td,vd->tv", states, head)
        chunk_losses = functools.partial(_chunk_losses, sizes.vocab)
        labels = targets.labels[read]
        if cotangent is None:
            return values.at[rows].set(chunk_losses(labels, products, readout), mode="drop"), None

        factors = jnp.where(rows < tokens, cotangent[read], 0)
        losses, d_products, d_readout = jax.lax.platform_dependent(
            *(labels, products, readout, factors),
            cpu=functools.partial(_pull_back_in_parts, chunk_losses),
            default=functools.partial(_pull_back, chunk_losses),
        )
        if states.dtype == head.dtype == jnp.bfloat16:  # float16 would underflow.
            d_products = d_products.astype(jnp.bfloat16)
        return values.at[rows].set(losses, mode="drop"), Inputs(
            grads.hidden.at[rows].set(_product("tv,vd->td", d_products, head), mode="drop"),
            jax.lax.platform_dependent(
                grads.head, d_products, states, cpu=_add_gradient_in_blocks, default=_add_gradient
            ),
            jax.tree.map(jnp.add, grads.readout, d_readout),
        )

    differentiated = None if cotangent is None else inputs
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, dtype), (targets.labels, differentiated))
    num_chunks = (targets.kept.sum() + chunk - 1) // chunk
    return jax.lax.fori_loop(0, num_chunks, step, zeros)


def _pull_back(
    chunk_losses: Callable[..., Array],
    labels: Array,
    products: Array,
    readout: Readout,
    factors: Array,
) -> tuple[Array, Array, Readout]:
    """The losses, and the gradients of their sum with these `factors`."""
    losses, vjp = jax.vjp(functools.partial(chunk_losses, labels), products, readout)
    d_products, d_readout = vjp(factors)
    return losses, d_products, d_readout


def _pull_back_in_parts(
    chunk_losses: Callable[..., Array],
    labels: Array,
    products: Array,
    readout: Readout,
    factors: Array,
) -> tuple[Array, Array, Readout]:
    """Overwrites `products` a few tokens at a time, so that a loss's own arrays stay small."""
    parts = math.gcd(len(labels), _PARTS)
    labels, factors = labels.reshape(parts, -1), factors.reshape(parts, -1)
    # Were this fused into the loss, XLA would copy the whole buffer before each write.
    take = jax.jit(operator.getitem, inline=jax.Inline.XLA_LATE)

    def step(buffer: Array, i: Array) -> tuple[Array, Any]:
        losses, d_part, d_readout = _pull_back(
            chunk_losses, labels[i], take(buffer, i), readout, factors[i]
        )
        return buffer.at[i].set(d_part), (losses, d_readout)

    buffer = products.reshape(*labels.shape, -1)
    buffer, (losses, d_readouts) = jax.lax.scan(step, buffer, jnp.arange(parts))
    return (
        losses.ravel(),
        buffer.reshape(products.shape),
        jax.tree.map(lambda d: d.sum(0), d_readouts),
    )


def _add_gradient(total: Array, d_products: Array, states: Array) -> Array:
    return total + _product("tv,td->vd", d_products, states)


def _add_gradient_in_blocks(total: Array, d_products: Array, states: Array) -> Array:
    """Adds in place. On a CPU, one product would first make a second array of the head's size."""
    vocab = len(total)
    size = min(_BLOCK, vocab)

    def step(i: Array, total: Array) -> Array:
        # The last block ends with the head, so it leaves out the rows that it shares.
        start = jnp.minimum(i * size, vocab - size)
        fresh = start + jnp.arange(size) >= i * size
        d_block = jnp.where(
            fresh[None], jax.lax.dynamic_slice_in_dim(d_products, start, size, 1), 0
        )
        block = _add_gradient(jax.lax.dynamic_slice_in_dim(total, start, size), d_block, states)
        return jax.lax.dynamic_update_slice_in_dim(total, block, start, 0)

    return jax.lax.fori_loop(0, math.ceil(vocab / size), step, total)


def accumulation_dtype(*arrays: Array) -> jnp.dtype:
    """float32, or float64 if any of `arrays` is."""
    return jnp.dtype("float64" if any(x.dtype == jnp.float64 for x in arrays) else "float32")


def _product(subscripts: str, left: Array, right: Array) -> Array:
    dtype = accumulation_dtype(left, right)
    if left.dtype != right.dtype:
        left, right = left.astype(dtype), right.astype(dtype)
    return jnp.einsum(subscripts, left, right, preferred_element_type=dtype)


def _chunk_losses(vocab: int, labels: Array, products: Array, readout: Readout) -> Array:
    logits = products if readout.bias is None else products + readout.bias[None]
    if readout.softcap is not None:
        logits = readout.softcap * jnp.tanh(logits / readout.softcap)
    return readout.loss(logits[:, :vocab], labels)
