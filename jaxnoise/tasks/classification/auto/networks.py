"""Five networks that train at once, each blind to one fold, under a bounded loss."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxnoise import losses, methods
from jaxnoise.data.dataset import Pictures
from jaxnoise.data.splitting import fixed_sample
from jaxnoise.tasks.classification.classifier import ClassifierSpec, Scaling

FOLDS = 5

_PIECES, _MAX_PIECED_NUMBERS = 8, 256
_MAX_ONE_HOT = 512
_QUANTILE_ROWS = 20_000
_LARGE_IMAGE = 64 * 64 * 3


class CrossFit(methods.Method):
    """Trains each member on the rows outside its fold. The loss is set anew in each epoch.

    Its state is that loss. If a share `u` of labels is drawn at random, a label has the likelihood
    `(1 - u) p + u / K`, whose negative log is VCE with `a = u / (K (1 - u))`, plus a constant.

    Attributes:
      loss: The VCE of the first epoch.
      folds: Each row's fold.
      trusted: Whether each label has been checked, if any has. For those, u is 0: cross-entropy.
    """

    folds: Any
    trusted: Any = None

    def init(self, labels: jax.Array, num_classes: int, weights: Any) -> losses.Loss:
        return self.loss

    def losses(
        self, state: losses.Loss, net: methods.Network, batch: methods.Batch
    ) -> tuple[jax.Array, jax.Array]:
        logits = net(batch.view(0))  # [batch, member, class]
        folds = self.folds[batch.rows]
        labels = jnp.broadcast_to(batch.labels[:, None], logits.shape[:2])
        sees = folds[:, None] != jnp.arange(FOLDS)
        # The metrics of memorization are about a member that has learnt from the row.
        seen_logits = logits[jnp.arange(len(logits)), (folds + 1) % FOLDS]
        each = state(logits, labels, where=sees)
        if self.trusted is not None:
            unbounded = losses.cross_entropy()(logits, labels, where=sees)
            each = jnp.where(self.trusted[batch.rows][:, None], unbounded, each)
        return each.sum(axis=1) / (FOLDS - 1), seen_logits


def bounded_loss(uniform: float, num_classes: int) -> losses.Loss:
    """Returns the VCE that is the likelihood of labels of which a share is drawn uniformly.

    Its weight gives it the slope of cross-entropy at p = 1/2, so that one learning rate serves.
    """
    a = uniform / (num_classes * (1 - uniform))
    return (1 + 2 * a) * losses.vce(a=a)


class FoldNetworks(nnx.Module):
    """A network per fold, behind one scaling of the inputs. It returns `[batch, member, class]`.

    A new one knows nothing of the data: call `adapt`, or give it saved weights.
    """

    def __init__(
        self, spec: ClassifierSpec, key: jax.Array, *, restoring: bool, own: Callable | None = None
    ) -> None:
        width, slots = spec.input_shape[-1], spec.slots
        self.mean = nnx.Variable(np.zeros(width, np.float32))
        self.std = nnx.Variable(np.ones(width, np.float32))
        self.log_shares = nnx.Variable(np.zeros(len(spec.class_names), np.float32))
        self.dense, self.categories = width - slots.size, slots.categories

        expands = spec.expands_columns
        pieced = spec.numbers if expands and spec.numbers <= _MAX_PIECED_NUMBERS else 0
        self.edges = nnx.Variable(np.zeros((pieced, _PIECES + 1), np.float32)) if pieced else None
        self.one_hot = (
            spec.category_tokens if expands and spec.category_tokens <= _MAX_ONE_HOT else 0
        )
        if self.one_hot:
            slots = slots._replace(categories=0)
        if spec.embedded:  # An embedding says it better than the words do, and they cost time.
            slots = slots._replace(words=0, tokens=spec.category_tokens)
        self.words = slots.words

        inputs = _PIECES * pieced + self.dense + self.one_hot + slots.size
        shape = (*spec.input_shape[:-1], inputs)
        members = [
            spec.build_network(member_key, shape, slots, restoring=restoring, own=own)
            for member_key in jax.random.split(key, FOLDS)
        ]
        graph, streams, _ = _split(members[0])
        states = [_split(member)[2] for member in members]
        # They share their random streams, as drawing dropout masks is much of a small net's cost.
        self.members = nnx.merge(graph, streams, jax.tree.map(lambda *x: np.stack(x), *states))

    def adapt(self, inputs: np.ndarray | Pictures, scaling: Scaling, labels: np.ndarray) -> None:
        """Fits the scaling, and has every member start by predicting the classes' shares."""
        mean, std = (np.asarray(part, np.float32) for part in scaling[:2])
        self.mean, self.std = nnx.Variable(mean), nnx.Variable(std)
        self.log_shares = nnx.Variable(log_shares(labels, len(self.log_shares[...])))
        if self.edges is not None:
            assert isinstance(inputs, np.ndarray)
            count = len(self.edges[...])
            numbers = inputs[fixed_sample(len(inputs), _QUANTILE_ROWS), :count]
            edges = np.quantile(numbers, np.linspace(0, 1, _PIECES + 1), axis=0).T
            self.edges = nnx.Variable(edges.astype(np.float32))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        x = self._encode(inputs)
        graph, streams, stacked = _split(self.members)

        def apply(state: nnx.State) -> tuple[jax.Array, nnx.State, nnx.State]:
            member = nnx.merge(graph, streams, state, copy=True)
            logits = member(x)
            return logits, *_split(member)[1:]

        if x.ndim == 2:
            logits, new_streams, new_state = jax.vmap(apply, out_axes=(1, None, 0))(stacked)
        else:  # Convolutions are four times slower under vmap.
            # Recomputed in the backward pass, five large networks need about the memory of one.
            each = jax.checkpoint(apply) if x[0].size > _LARGE_IMAGE else apply
            parts = [each(_member(stacked, fold)) for fold in range(FOLDS)]
            logits, new_streams = jnp.stack([part[0] for part in parts], 1), parts[0][1]
            new_state = jax.tree.map(lambda *x: jnp.stack(x), *(part[2] for part in parts))
        nnx.update(self.members, new_streams, nnx.filter_state(new_state, nnx.Not(nnx.Param)))
        return logits + self.log_shares[...]

    def features(self, inputs: jax.Array) -> jax.Array:
        """Returns the input of the first member's last layer, or its logits if it hides that."""
        member = self._network(0)
        return getattr(member, "features", member)(self._encode(inputs))

    def member_logits(self, inputs: jax.Array, fold: jax.Array) -> jax.Array:
        return self._network(fold)(self._encode(inputs)) + self.log_shares[...]

    def _network(self, fold: jax.Array | int) -> Any:
        graph, streams, stacked = _split(self.members)
        return nnx.merge(graph, streams, _member(stacked, fold), copy=True)

    def _encode(self, inputs: jax.Array) -> jax.Array:
        x = (inputs.astype(jnp.float32) - self.mean[...]) / self.std[...]
        dense, categories, words = jnp.split(x, [self.dense, self.dense + self.categories], axis=-1)
        if self.one_hot:
            rows, tokens = jnp.arange(len(x))[:, None], categories.astype(jnp.int32)
            known = (categories > 0).astype(x.dtype)
            categories = jnp.zeros((len(x), self.one_hot)).at[rows, tokens].add(known)
        pieces = [] if self.edges is None else [_piecewise_linear(inputs, self.edges[...])]
        return jnp.concatenate([*pieces, dense, categories, words[..., : self.words]], axis=-1)


class Member(nnx.Module):
    """The one network that is blind to a fold. All five share a compiled program."""

    def __init__(self, networks: FoldNetworks, fold: int) -> None:
        self.networks, self.fold = networks, nnx.Variable(np.int32(fold))

    def __call__(self, inputs: jax.Array) -> jax.Array:
        return self.networks.member_logits(inputs, self.fold[...])


def log_shares(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Returns the log of each class's share of the labels. An absent class counts as half a row."""
    counts = np.maximum(np.bincount(labels, minlength=num_classes), 0.5)
    return np.log(counts / len(labels)).astype(np.float32)


def _split(network: nnx.Module) -> tuple[nnx.GraphDef, nnx.State, nnx.State]:
    """Returns its structure, its random streams, and the rest of its state."""
    graph, state = nnx.split(network)
    streams, rest = nnx.split_state(state, nnx.RngState, ...)
    return graph, streams, rest


def _member(stacked: nnx.State, fold: jax.Array | int) -> nnx.State:
    return jax.tree.map(lambda array: jnp.asarray(array)[fold], stacked)


def _piecewise_linear(inputs: jax.Array, edges: jax.Array) -> jax.Array:
    """Encodes each number by how far it fills each interval between its quantiles.

    That lets an MLP learn thresholds. Each piece is centred on about its mean, and an interval
    of no width gives 0.

    Reference: Gorishniy et al., "On Embeddings for Numerical Features in Tabular Deep Learning"
    (2022).
    """
    numbers, widths = inputs[:, : len(edges), None], jnp.diff(edges)
    filled = jnp.clip((numbers - edges[:, :-1]) / jnp.where(widths > 0, widths, 1), 0, 1)
    mean = 1 - (jnp.arange(_PIECES) + 0.5) / _PIECES
    return jnp.where(widths > 0, filled - mean, 0).reshape(len(inputs), -1)
