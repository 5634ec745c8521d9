"""Which labels are wrong, judged from any model's predictions."""

from jaxnoise.audit._calibration import Calibration, Smoothing, mixture_weights
from jaxnoise.audit._issues import Issues, find_issues
from jaxnoise.audit._noise import NoiseEstimate
from jaxnoise.audit._tally import Tally

__all__ = [
    "Calibration",
    "Issues",
    "NoiseEstimate",
    "Smoothing",
    "Tally",
    "find_issues",
    "mixture_weights",
]
