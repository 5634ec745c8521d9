"""Noise matrices: `T[i, j] = P(label j | true class i)`."""

import numbers
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

_ROW_SUM_TOLERANCE = 1e-4


def symmetric(num_classes: int, rate: float) -> Float[np.ndarray, "K K"]:
    """Noise that sends a wrong label to any other class with equal probability.

    `T[i, i] = 1 - rate` and `T[i, j] = rate / (K - 1)`. Code that redraws a share `r` of labels
    from all K classes, the true one included, has `rate = r * (K - 1) / K`.

    >>> symmetric(num_classes=3, rate=0.4)
    array([[0.6, 0.2, 0.2],
           [0.2, 0.6, 0.2],
           [0.2, 0.2, 0.6]])

    Args:
      num_classes: K, at least 2.
      rate: The share of labels that come out wrong. It may be traced.

    References:
      van Rooyen, Menon and Williamson, Learning with Symmetric Label Noise, 2015.
    """
    check_num_classes(num_classes)
    check_rate(rate)
    kept = np.eye(num_classes)
    return (1 - rate) * kept + rate * (1 - kept) / (num_classes - 1)


def asymmetric(
    num_classes: int, rate: float, class_map: Mapping[int, int]
) -> Float[np.ndarray, "K K"]:
    """Noise that mistakes each class in `class_map` for one other class.

    `T[i, class_map[i]] = rate` and `T[i, i] = 1 - rate`. Classes outside the map stay clean, so
    the share of all labels that change can be less than `rate`.

    >>> asymmetric(num_classes=3, rate=0.4, class_map={0: 2})
    array([[0.6, 0. , 0.4],
           [0. , 1. , 0. ],
           [0. , 0. , 1. ]])

    Args:
      num_classes: K, at least 2.
      rate: The share of each mapped class that comes out wrong. It may be traced.
      class_map: From true class to wrong class. See `CLASS_MAPS` and `cycle`.

    References:
      Patrini et al., Making Deep Neural Networks Robust to Label Noise, 2017.
    """
    check_num_classes(num_classes)
    check_rate(rate)
    kept = np.eye(num_classes)
    if not isinstance(class_map, Mapping):
        raise ValueError(
            f"class_map must be a dict such as {{0: 1}} or CLASS_MAPS['mnist'], not {class_map!r}."
        )
    classes = range(num_classes)
    for source, target in class_map.items():
        if source not in classes or target not in classes:
            raise ValueError(
                f"The class map sends {source!r} to {target!r}, but the classes are 0 to "
                f"{num_classes - 1}. Use a map made for these classes."
            )
    return (1 - rate) * kept + rate * kept[[int(class_map.get(i, i)) for i in classes]]


def check_matrix(matrix: Float[ArrayLike, "K K"]) -> None:
    """Raises ValueError unless `matrix` is square and each row is a distribution.

    Only the shape of a traced matrix can be checked.

    >>> check_matrix(np.array([[0.9, 0.3], [0.1, 0.7]]))
    Traceback (most recent call last):
    ValueError: Row 0 of the noise matrix sums to 1.2, not 1. Its columns do: transpose it.
    """
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise ValueError(f"A noise matrix has shape (K, K) with K >= 2, not {shape}.")
    if isinstance(matrix, jax.core.Tracer):
        return
    values = np.asarray(matrix, np.float64)
    if not (values >= 0).all():
        i, j = np.argwhere(~(values >= 0))[0]
        raise ValueError(
            f"Entry [{i}, {j}] of the noise matrix is {values[i, j]}: not a probability."
        )
    sums = values.sum(axis=1)
    row = (np.abs(sums - 1) > _ROW_SUM_TOLERANCE).argmax()
    if abs(sums[row] - 1) > _ROW_SUM_TOLERANCE:
        transposed = np.abs(values.sum(axis=0) - 1).max() <= _ROW_SUM_TOLERANCE
        remedy = "Its columns do: transpose it." if transposed else "Divide each row by its sum."
        raise ValueError(f"Row {row} of the noise matrix sums to {sums[row]:.6g}, not 1. {remedy}")


def is_row_stochastic(matrix: Float[Array, "K K"]) -> Bool[Array, ""]:
    """`check_matrix` for a traced matrix, with room for a sum in float32."""
    errors = abs(matrix.astype(np.float32).sum(axis=1) - 1)
    return (matrix >= 0).all() & (errors <= 10 * _ROW_SUM_TOLERANCE).all()


def check_rate(rate: Any) -> None:
    """Raises ValueError unless `rate` is traced or one number from 0 to 1."""
    if isinstance(rate, jax.core.Tracer):
        return
    if np.ndim(rate) or np.asarray(rate).dtype.kind not in "iuf" or not 0 <= rate <= 1:
        raise ValueError(f"The noise rate must be from 0 to 1, such as 0.4 for 40%, not {rate!r}.")


def check_num_classes(num_classes: int) -> None:
    """Raises ValueError unless there is another class for a label to flip to."""
    if not isinstance(num_classes, numbers.Integral) or num_classes < 2:
        raise ValueError(f"Noise needs a whole number of classes, 2 or more, not {num_classes!r}.")
