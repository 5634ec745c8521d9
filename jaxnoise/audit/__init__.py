"""Which labels are wrong, judged from any model's predictions."""

from jaxnoise.audit._calibration import Calibration, Smoothing, mixture_weights
from jaxnoise.audit._evidence import UNCHECKED
from jaxnoise.audit._issues import find_issues
from jaxnoise.audit._noise import NoiseEstimate
from jaxnoise.audit._tally import Tally
from jaxnoise.audit._verdicts import Issues
from jaxnoise.audit._verified import with_verified

__all__ = [
    "UNCHECKED",
    "Calibration",
    "Issues",
    "NoiseEstimate",
    "Smoothing",
    "Tally",
    "find_issues",
    "mixture_weights",
    "with_verified",
]
