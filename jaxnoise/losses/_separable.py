"""Losses with one term per class: `active(p_y) + sum_{k != y} passive(p_k)`."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxnoise._pytree import static
from jaxnoise.losses._loss import Loss, Terms, require_elementwise
from jaxnoise.losses._numerics import probability
from jaxnoise.losses._prediction import Classes, Prediction

Elementwise = Callable[[Array], Array]


class SeparableLoss(Loss):
    """A loss of the form `active(p_y) + sum_{k != y} passive(p_k)`.

    A subclass defines `active`, and `passive` if it has one, from log-probabilities. A term that
    needs K or the class id overrides `active_term` or `passive_term` instead.

    >>> class Hinge(SeparableLoss):
    ...     margin: float
    ...
    ...     def active(self, log_p):
    ...         return jnp.maximum(self.margin - jnp.exp(log_p), 0)
    >>> print(Hinge(margin=0.75)(jnp.zeros(2), 0))
    0.25
    """

    def __init_subclass__(cls) -> None:
        if cls.per_label is not SeparableLoss.per_label:
            raise TypeError(
                f"{cls.__name__} overrides per_label, but jaxnoise.theory judges a SeparableLoss "
                "by its active and passive terms. Derive it from Loss instead."
            )
        super().__init_subclass__()

    def active(self, log_p: Float[Array, "..."]) -> Float[Array, "..."]:
        """The label's term."""
        raise NotImplementedError

    def passive(self, log_p: Float[Array, "..."]) -> Float[Array, "..."] | None:
        """The term of each other class; None for none."""
        return None

    def active_term(self, classes: Classes) -> Terms:
        return require_elementwise(self.active(classes.log_p), classes.log_p)

    def passive_term(self, classes: Classes) -> Terms | None:
        terms = self.passive(classes.log_p)
        return None if terms is None else require_elementwise(terms, classes.log_p)

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        active, passive = self.active_term(labels), self.passive_term(prediction.classes)
        if passive is None:
            return active
        if labels is prediction.classes:
            return active + (prediction.total(passive) - passive)
        # Leaving the label out, not subtracting it, keeps a small loss accurate.
        return active + prediction.without(labels.ids).total(passive)


class UserSeparable(SeparableLoss):
    name = "separable"
    active_function: Elementwise = static()
    passive_function: Elementwise | None = static()

    def active(self, log_p: Array) -> Array:
        return apply_to_probability(self.active_function, log_p)

    def passive(self, log_p: Array) -> Array | None:
        return (
            None
            if self.passive_function is None
            else apply_to_probability(self.passive_function, log_p)
        )

    def __repr__(self) -> str:
        return super().__repr__().replace("_function=", "=")


def separable(active: Elementwise, passive: Elementwise | None = None) -> Loss:
    """A loss from its two terms: `active(p_y) + sum_{k != y} passive(p_k)`.

    Args:
        active: an elementwise function of the label's probability, usually decreasing.
        passive: an elementwise function of each other probability, usually increasing. Both
            functions see probabilities kept between the smallest normal number and the largest
            number below 1.

    >>> brier = separable(lambda p: (1 - p) ** 2, lambda p: p**2)
    >>> print(brier(jnp.zeros(2), 0))
    0.5

    Reference: Ma et al. 2020, "Normalized Loss Functions for Deep Learning with Noisy Labels".
    """
    passive = None if passive is None else require_function("passive", passive)
    return UserSeparable(require_function("active", active), passive)


def require_function(name: str, value: Elementwise) -> Elementwise:
    """Checks a user's term when the loss is built."""
    if not callable(value) or isinstance(value, Loss):
        raise ValueError(f"{name} must be a function of probabilities, not {value!r}.")
    return value


def apply_to_probability(f: Elementwise, log_p: Array) -> Array:
    """A user's function of probabilities, at `log_p`."""
    return require_elementwise(jnp.asarray(f(probability(log_p)), log_p.dtype), log_p)
