"""Builds the method that a config names, and refuses one that does not suit the data."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxnoise import expressions, methods
from jaxnoise.data.corruption import NoisyLabels
from jaxnoise.data.dataset import Dataset
from jaxnoise.errors import UserError
from jaxnoise.losses import Loss
from jaxnoise.tasks.classification.task import Classification


def build_method(
    expression: str, loss: Loss, dataset: Dataset, noisy: NoisyLabels
) -> methods.Method:
    """Returns the method that a setting names, for these labels."""
    noise_rate = _known_noise_rate(dataset, noisy)

    def co_teaching(loss: Loss, rate: float | None = noise_rate, **options: Any) -> methods.Method:
        if rate is None:
            raise UserError(
                "co_teaching needs the share of labels that are wrong, which this run does not "
                "know. Give an estimate, as in --config.method='co_teaching(rate=0.2)'."
            )
        return methods.co_teaching(loss, rate, **options)

    names = {**expressions.functions(methods), "co_teaching": co_teaching}
    method = expressions.evaluate(expression, names, loss=loss, num_classes=dataset.num_classes)
    if not isinstance(method, methods.Method):
        raise UserError(f"method={expression!r} must return a jaxnoise.methods.Method.")
    if method.mixes_inputs and dataset.slots.size:
        raise UserError(
            f"method={expression!r} blends inputs, but this table has words or categories, which "
            "cannot be blended. Use another method, such as elr()."
        )
    return method


def check_state(task: Classification) -> None:
    """Raises what the method's `init` would, such as that its state is too large, at no cost."""
    _, *parts = nnx.split(task.model, nnx.Param, ...)
    params, buffers = map(nnx.to_pure_dict, parts)

    def init(labels: jax.Array, weights: Any) -> Any:
        return task.method.init(labels, task.dataset.num_classes, weights)

    try:
        jax.eval_shape(init, task.given, {"params": params, "buffers": buffers})
    except ValueError as error:
        raise UserError(f"The method cannot start: {error}") from error


def _known_noise_rate(dataset: Dataset, noisy: NoisyLabels) -> float | None:
    """Returns the share of labels that the run's `noise` changed; None if it has no noise."""
    rate = float(np.mean(noisy.labels != dataset.train.labels))
    return rate if rate or noisy.matrix is not None else None
