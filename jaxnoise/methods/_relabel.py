"""Relabelling: a network learns from the audit of its own predictions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxnoise import audit
from jaxnoise._pytree import static
from jaxnoise.losses import cross_entropy
from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Loss, require_loss
from jaxnoise.methods import _rows
from jaxnoise.methods._method import Batch, Method, Network

_DECAY = 0.7  # Of the running mean of an example's predictions.
_MAX_LABEL_WEIGHT = 20
_DAMPED_BELOW = 1 / 3  # The reliability under which the label weights shrink toward 1.
_FLOOR = 1e-12


class Beliefs(NamedTuple):
    """What `Relabel` knows. The last five change only between epochs.

    Attributes:
      labels: The given labels.
      predictions: The running mean of each example's softmax. It is 0 before the first visit.
      log_posterior: The audit's log chance of each class being an example's true one.
      log_likelihood: `log T[k, label]` at `[label, k]`, for the audit's noise matrix `T`.
      trust: The posterior's share of the loss.
      label_weights: The weight of each class's given labels.
      epochs: How many have ended.
    """

    labels: Int[Array, " N"]
    predictions: Float[Array, "N K"]
    log_posterior: Float[Array, "N K"]
    log_likelihood: Float[Array, "K K"]
    trust: Float[Array, ""]
    label_weights: Float[Array, " K"]
    epochs: Int[Array, ""]


class Relabel(Method):
    """Its state is `Beliefs`."""

    warmup: Scalar
    sharpness: Scalar
    strong: bool = static()

    def init(self, labels: Array, num_classes: int, weights: Any) -> Beliefs:
        table = jnp.zeros(_rows.table_shape("relabel", len(labels), num_classes), jnp.float32)
        return Beliefs(
            labels=jnp.asarray(labels),
            predictions=table,
            log_posterior=table,
            log_likelihood=jnp.zeros((num_classes, num_classes), jnp.float32),
            trust=jnp.float32(0),
            label_weights=jnp.ones(num_classes, jnp.float32),
            epochs=jnp.int32(0),
        )

    def losses(self, state: Beliefs, net: Network, batch: Batch) -> tuple[Array, Array]:
        logits = net(batch.view(0))
        student = net(batch.view(1, strong=True)) if self.strong else logits
        label_weights = _rows.read(state.label_weights, batch.labels)
        on_labels = label_weights * self.loss(student, batch.labels)
        on_posterior = cross_entropy()(student, self._targets(state, batch))
        return (1 - state.trust) * on_labels + state.trust * on_posterior, logits

    def update(self, state: Beliefs, batch: Batch, logits: Array, weights: Any) -> Beliefs:
        p = jax.nn.softmax(logits.astype(jnp.float32))
        mean = _DECAY * _rows.read(state.predictions, batch.rows) + (1 - _DECAY) * p
        return state._replace(predictions=_rows.write(state.predictions, batch.rows, mean))

    def next_epoch(self, state: Beliefs) -> Beliefs:
        labels, predictions = np.asarray(state.labels), self.predictions(state)
        seen = predictions.any(axis=1)
        issues = audit.find_issues(labels[seen], predictions[seen])
        log_posterior = np.zeros_like(predictions)
        log_posterior[seen] = np.log(np.maximum(issues.posterior.sums, _FLOOR))
        reliability = _reliability(issues.noise)
        weights = _label_weights(labels[seen], np.asarray(state.predictions)[seen], reliability)
        epochs = int(state.epochs) + 1
        return state._replace(
            log_posterior=jnp.asarray(log_posterior),
            log_likelihood=jnp.float32(np.log(issues.noise.matrix.T)),
            trust=jnp.float32(reliability * min(epochs / self.warmup, 1)),
            label_weights=jnp.asarray(weights),
            epochs=jnp.int32(epochs),
        )

    def predictions(self, state: Beliefs) -> Float[np.ndarray, "N K"]:
        """The running means, with each class weighted by its labels over its predictions.

        A class that the network has stopped predicting would otherwise look like noise for ever.
        """
        labels, predictions = np.asarray(state.labels), np.asarray(state.predictions)
        counts = np.bincount(labels[predictions.any(axis=1)], minlength=predictions.shape[1])
        return predictions * (counts / (predictions.sum(axis=0) + _FLOOR)).astype(np.float32)

    def _targets(self, state: Beliefs, batch: Batch) -> Float[Array, "B K"]:
        """`q ∝ p^w · T[:, label]`, where the posterior is `p · T[:, label]`.

        The network has trained on the label, so `p` holds some of its evidence already, and more
        with time. Raising `w` keeps a wrong label from confirming itself.
        """
        log_likelihood = _rows.read(state.log_likelihood, batch.labels)
        log_p = _rows.read(state.log_posterior, batch.rows) - log_likelihood
        power = 1 + (self.sharpness - 1) * batch.progress
        return jax.nn.softmax(power * log_p + log_likelihood)


def _reliability(noise: audit.NoiseEstimate) -> float:
    """1 if the labels seem right, and 0 if they seem random or the predictions tell nothing."""
    num_classes = len(noise.totals)
    return max(1 - noise.rate * num_classes / (num_classes - 1), 0) if noise.informative else 0


def _label_weights(labels: np.ndarray, predictions: np.ndarray, reliability: float) -> np.ndarray:
    """The mean probability of all labels over that of each class's.

    A bounded loss hardly pulls on an improbable label, so it can lose a whole class for good.
    These weights give the classes equal pull. Where labels are mostly noise, a small weight swamps
    their signal and the classes' shares swing from epoch to epoch, so the weights are damped.
    """
    num_classes = predictions.shape[1]
    p_label = predictions[np.arange(len(labels)), labels]
    counts = np.bincount(labels, minlength=num_classes)
    by_class = np.bincount(labels, p_label, num_classes) / np.maximum(counts, 1)
    relative = by_class / (p_label.mean() + _FLOOR)
    weights = 1 / np.maximum(relative, 1 / _MAX_LABEL_WEIGHT)
    return (weights ** min(reliability / _DAMPED_BELOW, 1)).astype(np.float32)


def relabel(
    loss: Loss, warmup: ArrayLike = 30, sharpness: ArrayLike = 2.0, strong: bool = True
) -> Relabel:
    """Trains on the posterior over each example's true class, as far as the labels support one.

    After each epoch, `audit.find_issues` judges every label by the running mean of its example's
    predictions. That gives a noise matrix `T`, a noise rate, and calibrated probabilities `p`. Then

        q ∝ p^w · T[:, y]
        loss = (1 - trust) · c[y] · L(z, y) + trust · cross_entropy(z, q)

    `w` rises from 1 to `sharpness` over training. `trust` rises over `warmup` epochs from 0 to
    `1 - rate · K / (K - 1)`. The noisier the labels, the fainter the signal that corrects the
    network's mistakes, so the less its own opinion may weigh. The weight `c[y]` is larger for a
    class whose labels the network finds less likely, so that it drops no class.

    Args:
      loss: What learns from the given labels. Try `vce(a=0.5)`, or another bounded loss whose
        slope is near cross-entropy's.
      warmup: A network that is still learning fast is held back by its own past, and one that has
        seen each label only a few times has not yet memorized it. So this counts epochs.
      sharpness: The last power of the network's opinion. Above 1 it outweighs the label.
      strong: Learn from a strongly augmented view, and predict from the usual one. False saves a
        pass, and suits runs of a few epochs and inputs that are not images.
    """
    warmup = number("relabel's warmup", warmup, at_least=1)
    sharpness = number("relabel's sharpness", sharpness, at_least=1)
    return Relabel(require_loss(loss), warmup, sharpness, bool(strong))
