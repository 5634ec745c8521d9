"""A loss's active and passive terms, sampled with their slopes across (0, 1)."""

import contextlib
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxnoise.losses._loss import Loss, require_loss
from jaxnoise.losses._prediction import Classes

_MAX_CLASSES = 100
_STEPS = 2048
_TAIL = np.concatenate([[-600, -300], -np.geomspace(250, 7.7, 254)])
_MIDDLE = slice(len(_TAIL), len(_TAIL) + _STEPS - 1)
# The two points at each end are there to tell a slope that settles from one that never does.
_LOG_P = np.concatenate(
    [
        _TAIL,
        np.log(np.arange(1, _STEPS) / _STEPS),
        np.log1p(-np.append(np.geomspace(4e-4, 1e-13, 63), 1e-15)),
    ]
)


class Curve(NamedTuple):
    """One term at rising probabilities. It has one row, or several if it depends on the class."""

    values: Float[np.ndarray, "rows points"]
    slopes: Float[np.ndarray, "rows samples"]

    def __neg__(self) -> "Curve":
        return Curve(-self.values, -self.slopes)

    @property
    def per_class(self) -> bool:
        return len(self.slopes) > 1

    @property
    def never_falls(self) -> bool:
        return bool((self.slopes >= -self._rounding).all())

    @property
    def rises(self) -> bool:
        return self.never_falls and bool((self.slopes > 0).any(axis=1).all())

    @property
    def concave(self) -> bool:
        least_so_far = np.minimum.accumulate(self.slopes, axis=1)
        return bool((self.slopes <= least_so_far + self._rounding).all())

    @property
    def _rounding(self) -> np.ndarray:
        return 1e-9 * np.median(np.abs(self.slopes), axis=1, keepdims=True)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least and greatest slope, limits included, for a term that never falls."""
        low, high = np.maximum(self.slopes.min(axis=1), 0), self.slopes.max(axis=1)
        # A slope that is still changing at an end of the grid is on its way to 0 or to infinity.
        near_zero = self.slopes[:, 0], self.slopes[:, 1], 1e-9
        near_one = self.slopes[:, -1], self.slopes[:, -2], 1e-4
        for last, previous, rtol in (near_zero, near_one):
            low = np.where(last * (1 + rtol) < previous, 0, low)
            high = np.where(last > previous * (1 + rtol), np.inf, high)
        return low, high

    def ratios(self) -> np.ndarray:
        """Each row's greatest slope over its least."""
        low, high = self.bounds()
        return np.divide(high, low, out=np.full_like(high, np.inf), where=low > 0)


def curves(loss: Loss, num_classes: int) -> tuple[Curve, Curve | None]:
    """The active term, which must decrease, and the passive term if there is one."""
    active, passive = sample(loss, _LOG_P, num_classes)
    active = _with_jumps(active)
    if not (-active).rises:
        raise ValueError(f"The active term of {loss!r} is not a decreasing function.")
    return active, None if passive is None else _with_jumps(passive)


def sample(
    loss: Loss, log_p: np.ndarray, num_classes: int, label: int | None = None
) -> tuple[Curve, Curve | None]:
    """The two terms at `log_p` in float64, for `label` or else for a sample of classes."""
    if num_classes < 2:
        raise ValueError(f"num_classes must be at least 2, not {num_classes}.")
    loss = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), require_loss(loss))
    loss.check(num_classes)
    ids = _classes_to_sample(loss, num_classes) if label is None else [label]
    index = np.array(ids, np.int32)[:, None]
    with jax.enable_x64(), jax.set_mesh(None), _on_host():
        try:
            return jax.device_get(_differentiate(loss, log_p[None], index, float(num_classes)))
        except ValueError:
            # Under jit the message cannot show the hyperparameters; this raises it with them.
            loss.active_term(
                Classes(jnp.asarray(log_p[None]), jnp.asarray(index), jnp.full(1, 2.0))
            )
            raise


def class_tables(loss: Loss) -> list[np.ndarray]:
    """The hyperparameters that have an entry per class."""
    return [leaf for leaf in jax.tree.leaves(loss) if np.ndim(leaf) == 1]


def _classes_to_sample(loss: Loss, num_classes: int) -> list[int]:
    """Every class, or if they are many, the first ones and those at the ends of each table."""
    if num_classes <= _MAX_CLASSES:
        return list(range(num_classes))
    ends = [int(i) for table in class_tables(loss) for i in (table.argmin(), table.argmax())]
    return [*range(_MAX_CLASSES), *ends]


def _on_host() -> contextlib.AbstractContextManager:
    """A TPU has no float64, so the CPU does the work unless the user has turned it off."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return contextlib.nullcontext()


# The program runs for microseconds, so optimizing it would only make the user wait.
@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _differentiate(loss: Loss, log_p: Array, index: Array, count: Array) -> tuple:
    def terms(log_p: Array) -> list[Array | None]:
        classes = Classes(log_p, index, jnp.full((1, 1), count, log_p.dtype))
        return [loss.active_term(classes), loss.passive_term(classes)]

    # A tangent of d(log p)/dp = 1/p gives the slopes with respect to p.
    values, slopes = jax.jvp(terms, (log_p,), (jnp.exp(-log_p),))
    return tuple(None if v is None else Curve(v, s) for v, s in zip(values, slopes, strict=True))


def _with_jumps(curve: Curve) -> Curve:
    """Adds the chords that contradict autodiff, which is blind to steps and to `stop_gradient`."""
    values, inner = curve.values[:, _MIDDLE], curve.slopes[:, _MIDDLE]
    with np.errstate(invalid="ignore", over="ignore"):
        chords = np.diff(values) * _STEPS
        sides = inner[:, :-1], inner[:, 1:]
        expected = np.clip(chords, np.minimum(*sides), np.maximum(*sides))
        rounding = 1e-4 * np.abs(expected) + 1e-14 * _STEPS * np.abs(values[:, 1:])
        chords = np.where(np.abs(chords - expected) > rounding, chords, expected)
    between = np.arange(_MIDDLE.start + 1, _MIDDLE.stop)
    return curve._replace(slopes=np.insert(curve.slopes, between, chords, axis=1))
