"""The output layer and a loss over one device's tokens, a chunk at a time, with its gradients."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxnoise.losses._arguments import Scalar
from jaxnoise.losses._loss import Loss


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


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def token_losses(sizes: Sizes, inputs: Inputs, targets: Targets) -> Float[Array, " tokens"]:
    """Each token's loss. The backward pass computes the logits again."""
    return _sweep(sizes, inputs, targets)[0]


def _token_losses_forward(sizes: Sizes, inputs: Inputs, targets: Targets) -> tuple[Array, Any]:
    return token_losses(sizes, inputs, targets), (inputs, targets)


def _token_losses_backward(sizes: Sizes, saved: Any, cotangent: Array) -> tuple[Inputs, None]:
    inputs, targets = saved
    return _scaled(_sweep(sizes, inputs, targets, cotangent)[1], 1.0, like=inputs), None


token_losses.defvjp(_token_losses_forward, _token_losses_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def total_loss(
    sizes: Sizes, inputs: Inputs, targets: Targets, weights: Float[Array, " tokens"]
) -> Float[Array, ""]:
    """The weighted sum. Its gradients are known up to one factor, so one pass finds them too."""
    return (weights * _sweep(sizes, inputs, targets)[0]).sum()


def _total_loss_forward(
    sizes: Sizes, inputs: Inputs, targets: Targets, weights: Array
) -> tuple[Array, Any]:
    values, gradients = _sweep(sizes, inputs, targets, weights)
    return (weights * values).sum(), (inputs, gradients, values)


def _total_loss_backward(sizes: Sizes, saved: Any, cotangent: Array) -> tuple[Inputs, None, Array]:
    inputs, gradients, values = saved
    return _scaled(gradients, cotangent, like=inputs), None, cotangent * values


total_loss.defvjp(_total_loss_forward, _total_loss_backward)


def _scaled(gradients: Inputs, factor: Scalar, like: Inputs) -> Inputs:
    return jax.tree.map(lambda g, x: (factor * g).astype(x.dtype), gradients, like)


def _sweep(
    sizes: Sizes, inputs: Inputs, targets: Targets, cotangent: Array | None = None
) -> tuple[Array, Any]:
    """The losses of kept tokens, and the gradients of their product with `cotangent`.

    XLA drops from the loop each gradient that nobody reads, such as a frozen head's.
    """
    hidden, head, readout = inputs
    tokens, dtype = len(hidden), accumulator(hidden, head)
    chunk = min(sizes.chunk, tokens)
    # Kept tokens come first; then an index past the end, which writes nothing.
    (order,) = jnp.nonzero(targets.kept, size=tokens + -tokens % chunk, fill_value=tokens)

    def step(i: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        values, sums = carry
        rows = jax.lax.dynamic_slice_in_dim(order, i * chunk, chunk)
        # Padding repeats a kept token with no cotangent: a mask would cost two passes over logits.
        read = jnp.where(rows < tokens, rows, rows[0])
        states = hidden[read]
        products = _product("td,vd->tv", states, head)
        score = functools.partial(_score, targets.labels[read], sizes.vocab)
        if cotangent is None:
            return values.at[rows].set(score(products, readout), mode="drop"), None

        found, pull_back = jax.vjp(score, products, readout)
        d_products, d_readout = pull_back(jnp.where(rows < tokens, cotangent[read], 0))
        if states.dtype == head.dtype == jnp.bfloat16:  # float16 would underflow.
            d_products = d_products.astype(jnp.bfloat16)
        # The head's gradient is summed transposed: XLA's fast CPU product takes no transposed left
        # side, and without the barrier it would fold this transpose into the product.
        columns = jax.lax.optimization_barrier(states.T)
        return values.at[rows].set(found, mode="drop"), Inputs(
            sums.hidden.at[rows].set(_product("tv,vd->td", d_products, head), mode="drop"),
            sums.head + _product("dt,tv->dv", columns, d_products),
            jax.tree.map(jnp.add, sums.readout, d_readout),
        )

    results = targets.labels, None if cotangent is None else inputs._replace(head=head.T)
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, dtype), results)
    values, sums = jax.lax.fori_loop(0, -(-targets.kept.sum() // chunk), step, zeros)
    return values, sums and sums._replace(head=_transposed(sums.head))


def _transposed(wide: Array) -> Array:
    """`wide.T`, in blocks that stay in a CPU's cache."""
    rows, columns = wide.shape
    blocks = wide.reshape(rows, -1, math.gcd(columns, 64))
    return blocks.transpose(1, 2, 0).reshape(columns, rows)


def accumulator(*arrays: Array) -> jnp.dtype:
    """float32, or float64 if any of `arrays` is."""
    return jnp.dtype("float64" if any(x.dtype == jnp.float64 for x in arrays) else "float32")


def _product(subscripts: str, left: Array, right: Array) -> Array:
    dtype = accumulator(left, right)
    if left.dtype != right.dtype:
        left, right = left.astype(dtype), right.astype(dtype)
    return jnp.einsum(subscripts, left, right, preferred_element_type=dtype)


def _score(labels: Array, vocab: int, products: Array, readout: Readout) -> Array:
    logits = products if readout.bias is None else products + readout.bias[None]
    if readout.softcap is not None:
        logits = readout.softcap * jnp.tanh(logits / readout.softcap)
    return readout.loss(logits[:, :vocab], labels)
