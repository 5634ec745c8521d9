"""The settings that every task reads in the same way: the loss, the splits and the optimizer."""

import math
import re
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxnoise import expressions, losses, mesh
from jaxnoise.config import DEFAULTS, resolve
from jaxnoise.errors import UserError
from jaxnoise.training import loop
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.optimizer import BUILT_IN, Optimizer, from_factory
from jaxnoise.training.progress import Callback
from jaxnoise.training.task import Task

_DEFAULT_VALIDATION_SHARE = 0.1
_PROBED_CLASSES = 16
_CERTAIN_MARGINS = (60, 80)  # Logits this far ahead leave the others nothing, in float32.
_USUAL_EPOCHS, _FEWEST_EPOCHS, _MOST_EPOCHS = 20, 6, 200
_FEWEST_STEPS, _MOST_STEPS = 1000, 40_000


def is_auto(expression: str) -> bool:
    """Returns whether a setting leaves the choice to jaxnoise."""
    return expression.strip() in ("auto", "auto()")


def check_loss(expression: str) -> None:
    """Refuses a mistyped loss without waiting for the data, unless it may depend on the data."""
    has_dotted_name_or_list = re.search(r"\.[^\W\d]|\[", expression)
    if not has_dotted_name_or_list:
        build_loss(expression, np.ones(2), np.eye(2))


def build_loss(
    expression: str, frequencies: np.ndarray, noise_matrix: np.ndarray | None = None
) -> losses.Loss:
    """Returns the loss that a setting names.

    Args:
      expression: The setting.
      frequencies: Counts each class's given labels.
      noise_matrix: The matrix that those labels were drawn from, if it is known.
    """

    def forward(matrix: Any = noise_matrix, loss: losses.Loss | None = None) -> losses.Loss:
        if matrix is None:
            raise UserError(
                "forward needs the noise's class matrix, which this run does not know. Give a row "
                "per true class, as in forward([[0.9, 0.1], [0.2, 0.8]]), or use another loss."
            )
        return losses.forward(matrix, loss)

    names = {**expressions.functions(losses), "forward": forward}
    known = {"frequencies": frequencies, "num_classes": len(frequencies)}
    loss = expressions.evaluate(expression, names, **known)
    if not isinstance(loss, losses.Loss):
        raise UserError(
            f"loss={expression!r} is not a jaxnoise Loss. "
            "Build it with jaxnoise.losses.separable or additive, or subclass Loss."
        )
    logits, labels = np.zeros((1, len(frequencies)), np.float32), np.zeros(1, np.int32)
    try:
        jax.eval_shape(lambda *arrays: loss(*arrays), logits, labels)
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(
            f"loss={expression!r} cannot be computed: {cause}\nCheck its arguments; a function of "
            "your own must use jax.numpy."
        ) from error
    return loss


def least_loss(loss: losses.Loss, num_classes: int) -> float | None:
    """Returns the loss of a perfect prediction, unless it is unbounded or varies by class.

    >>> round(least_loss(10 * losses.vce(a=4), 10), 3), least_loss(losses.unhinged(), 10)
    (-16.094, None)
    """
    labels = np.arange(min(num_classes, _PROBED_CLASSES))
    one_hot = (labels[:, None] == np.arange(num_classes)).astype(np.float32)
    with jax.set_mesh(None):
        values = np.array([loss(margin * one_hot, labels) for margin in _CERTAIN_MARGINS])
    least = float(values[-1, 0])
    return round(least, 6) if np.allclose(values, least, atol=1e-5) else None


def validation_share(config: ConfigDict, has_tests: bool) -> float:
    """Returns the share of the training data to hold out: some, wherever the run needs any."""
    needed = not has_tests or config.select == "validation" or config.patience
    return config.data.validation_share or (_DEFAULT_VALIDATION_SHARE if needed else 0)


def check_train_size(wanted: int, available: int) -> None:
    if wanted > available:
        raise UserError(f"data.train_size is {wanted:,}, but there are only {available:,}.")


def check_batch(batch_size: int, microbatches: int) -> None:
    parts = mesh.size() * microbatches
    if batch_size % parts:
        raise UserError(
            f"A batch of {batch_size} does not split over {mesh.size()} devices and {microbatches} "
            f"microbatches. Use --config.batch_size={math.ceil(batch_size / parts) * parts} in a "
            "new run; resume an old one on a number of devices that fits."
        )


def check_optimizer(optimizer: ConfigDict) -> None:
    """Refuses a mistyped optimizer, and settings that a factory of optax's would never see."""
    if optimizer.name in BUILT_IN:
        return
    from_factory(optimizer.name, optimizer.learning_rate)
    for key in ("momentum", "nesterov"):
        if optimizer[key] != DEFAULTS[f"optimizer.{key}"]:
            raise UserError(
                f"optimizer.{key} does not reach {optimizer.name}. Give it as an argument there."
            )


def fit(
    task: Task, config: ConfigDict, folder: RunFolder | None, callback: Callback | None = None
) -> loop.Trained:
    """Runs the loop under the config, and the settings that the task decides for itself."""
    config = resolve(config, task.overrides)
    optimizer = build_optimizer(config, task.size)
    return loop.fit(task, optimizer, folder, loop_options(config), callback)


def build_optimizer(config: ConfigDict, size: int) -> Optimizer:
    """Returns the optimizer and its schedule, for a training set of this size."""
    steps_per_epoch = math.ceil(size / config.batch_size)
    epochs = config.epochs or _default_epochs(steps_per_epoch)
    return Optimizer(**config.optimizer, epochs=epochs, steps_per_epoch=steps_per_epoch)


def _default_epochs(steps_per_epoch: int) -> int:
    """Small data gets more epochs than usual, to reach enough steps; large data gets fewer."""
    epochs = max(_USUAL_EPOCHS, _FEWEST_STEPS // steps_per_epoch)
    epochs = min(epochs, _MOST_STEPS // steps_per_epoch, _MOST_EPOCHS)
    return max(epochs, _FEWEST_EPOCHS)


def loop_options(config: ConfigDict) -> loop.Options:
    return loop.Options(
        seed=config.seed,
        microbatches=config.microbatches,
        sharded=config.shard_parameters,
        checkpoint_minutes=config.checkpoint_minutes,
        keep_best=config.select == "validation",
        patience=config.patience,
    )
