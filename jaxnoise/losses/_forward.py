"""Forward correction: any loss, of the prediction after it has passed through the noise."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise.losses._arguments import number
from jaxnoise.losses._classic import cross_entropy
from jaxnoise.losses._loss import Loss, Terms, require_loss
from jaxnoise.losses._prediction import Classes, Prediction, predict
from jaxnoise.noise.matrices import check_matrix, is_row_stochastic

_UNDERFLOW = 1e-18  # Its square, which second derivatives divide by, is still a normal float32.


class Forward(Loss):
    name = "forward"
    matrix: Float[Array, "K K"]
    loss: Loss

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        logits = jnp.where(prediction.present, self._log_noisy(prediction), -jnp.inf)
        ids = None if labels is prediction.classes else labels.ids
        noisy_labels, noisy, _ = predict(logits, ids)
        # The id of a label that is no class has been replaced, and only its NaN tells of it.
        nan_if_invalid = jnp.where(jnp.isnan(labels.log_p), jnp.nan, 1)
        return self.loss.per_label(noisy_labels, noisy) * nan_if_invalid

    def _log_noisy(self, prediction: Prediction) -> Float[Array, "*batch classes"]:
        """`log(p @ T)`. Where that underflows, the class's own term keeps the gradient alive."""
        log_p = prediction.classes.log_p
        p = jnp.where(prediction.present, jnp.exp(log_p), 0)
        noisy = jnp.matmul(p, self.matrix, precision="highest")
        kept = jnp.maximum(jnp.diagonal(self.matrix), _UNDERFLOW)
        own_term = log_p + jnp.expand_dims(jnp.log(kept), range(p.ndim - 1))
        underflows = noisy < _UNDERFLOW
        return jnp.where(underflows, own_term, jnp.log(jnp.where(underflows, 1, noisy)))

    def check(self, num_classes: int) -> None:
        if np.shape(self.matrix) != (num_classes, num_classes):
            raise ValueError(
                f"forward needs a {num_classes} × {num_classes} matrix for {num_classes} classes, "
                f"not one of shape {np.shape(self.matrix)}."
            )
        self.loss.check(num_classes)


def forward(matrix: ArrayLike, loss: Loss | None = None) -> Forward:
    """Forward correction: the loss of `p @ T` in place of `p`; by default `-log((p @ T)_y)`.

    The model then predicts the true class, and the matrix accounts for the wrong labels. Try it
    where the noise is known or well estimated.

    Args:
        matrix: the noise, `T[i, j] = P(label j | true class i)`.
        loss: any loss; by default cross-entropy.

    >>> print(f"{forward([[0.5, 0.5], [0, 1]])(jnp.zeros(2), 0):.4f}")
    1.3863

    Reference: Patrini et al. 2017, "Making Deep Neural Networks Robust to Label Noise: a Loss
    Correction Approach".
    """
    loss = cross_entropy() if loss is None else require_loss(loss)
    entries = jnp.asarray(matrix) if _is_traced(matrix) else matrix
    check_matrix(entries)
    if isinstance(entries, jax.core.Tracer):
        return Forward(entries * jnp.where(is_row_stochastic(entries), 1, jnp.nan), loss)
    return Forward(number("Each entry of forward's matrix", entries), loss)  # type: ignore[arg-type]


def _is_traced(value: ArrayLike) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
