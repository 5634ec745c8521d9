"""What the theorems say about a loss, found by autodiff from its one definition.

These functions take concrete losses and matrices, outside `jit`, and compute in float64.
"""

from jaxnoise.theory._slopes import (
    excess_risk_bound,
    slope,
    slope_bounds,
    symmetry_gap,
    variation_ratio,
)
from jaxnoise.theory._tolerance import Tolerance, calibrate, tolerance

__all__ = [
    "Tolerance",
    "calibrate",
    "excess_risk_bound",
    "slope",
    "slope_bounds",
    "symmetry_gap",
    "tolerance",
    "variation_ratio",
]
