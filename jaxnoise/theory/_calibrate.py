"""From a noise matrix to the hyperparameter that just tolerates it."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

from jaxnoise.losses._loss import Loss
from jaxnoise.theory._noise import summarize
from jaxnoise.theory._slopes import variation_ratio
from jaxnoise.theory._tolerance import judge

# Useful values crowd just above 0 (vce) or just above 1 (vel, vmse).
_CANDIDATES = np.union1d(8.0 ** np.arange(-7, 1), 1 + 8.0 ** np.arange(-7, 10)).tolist()
_MARGIN = 1e-4


def calibrate[Member: Loss](
    family: Callable[[float], Member], matrix: ArrayLike, max_ratio: float = 100.0
) -> Member:
    """The member of a family of losses that is just inside `tolerance`'s guarantee.

    It is the guaranteed member with the largest variation ratio, which fits fastest. It is a bound
    and not a tuned setting, and it is unscaled: `a` also changes the size of the gradient, so
    choose a weight or learning rate to go with it.

    Args:
        family: a function from one positive number to a loss, such as `vce`, `vel` or `vmse`.
        matrix: the noise, `T[i, j] = P(label j | true class i)`.
        max_ratio: a cap on the variation ratio, which matters when there is little noise.

    >>> from jaxnoise import losses, noise
    >>> round(calibrate(losses.vce, noise.symmetric(10, rate=0.8)).a, 2)
    0.8

    Raises:
        ValueError: if no member is guaranteed, or all are.
    """
    if isinstance(family, Loss):
        raise ValueError(f"calibrate takes a constructor such as vce, not the loss {family!r}.")
    noise = summarize(matrix)
    if objection := noise.objection():
        raise ValueError(objection)
    # Aiming at slightly worse noise keeps the result inside after it is printed or rounded.
    noise = noise._replace(rival=noise.rival + _MARGIN * (noise.right - noise.rival))

    def accepted(value: float) -> bool:
        loss = family(value)
        return bool(judge(loss, noise)) and variation_ratio(loss, len(noise.right)) <= max_ratio

    values = [value for value in _CANDIDATES if _builds(family, value)]
    inside = np.array([accepted(value) for value in values], bool)
    if inside.all() or not inside.any():
        which = "Every" if inside.any() else "No"
        raise ValueError(
            f"{which} member of this family is guaranteed under this noise with a variation ratio "
            f"of at most {max_ratio:g}, so there is no edge to find; try vce, vel or vmse."
        )
    edge = int(np.argmax(inside[1:] != inside[:-1]))
    good, bad = values[edge : edge + 2] if inside[edge] else values[edge : edge + 2][::-1]
    for _ in range(24):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if accepted(middle) else (good, middle)
    return family(good)


def _builds(family: Callable[[float], Loss], value: float) -> bool:
    try:
        family(value)
    except ValueError:
        return False
    return True
