"""The settings that every task reads in the same way: the loss, and the sizes of the splits."""

import re

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxnoise import expressions, losses
from jaxnoise.errors import UserError

_DEFAULT_VALIDATION_SHARE = 0.1


def is_auto(expression: str) -> bool:
    """Returns whether a setting leaves the choice to jaxnoise."""
    return expression.strip() in ("auto", "auto()")


def check_loss(expression: str) -> None:
    """Refuses a mistyped loss without waiting for the data, unless it may depend on the data."""
    has_dotted_name_or_list = re.search(r"\.[^\W\d]|\[", expression)
    if not has_dotted_name_or_list:
        build_loss(expression, np.ones(2))


def build_loss(expression: str, frequencies: np.ndarray) -> losses.Loss:
    """Returns the loss that a setting names. `frequencies` counts each class's given labels."""
    known = {"frequencies": frequencies, "num_classes": len(frequencies)}
    loss = expressions.evaluate(expression, expressions.functions(losses), **known)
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


def validation_share(config: ConfigDict, has_tests: bool) -> float:
    """Returns the share of the training data to hold out: some, wherever the run needs any."""
    needed = not has_tests or config.select == "validation" or config.patience
    return config.data.validation_share or (_DEFAULT_VALIDATION_SHARE if needed else 0)


def check_train_size(wanted: int, available: int) -> None:
    if wanted > available:
        raise UserError(f"data.train_size is {wanted:,}, but there are only {available:,}.")
