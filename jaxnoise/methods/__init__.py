"""Ways to train that need more than a loss: state per example, several views, a teacher."""

from jaxnoise.methods._co_teaching import co_teaching
from jaxnoise.methods._elr import elr
from jaxnoise.methods._method import Batch, Method, Network, plain
from jaxnoise.methods._mixup import mixup
from jaxnoise.methods._relabel import relabel
from jaxnoise.methods._sop import sop

__all__ = ["Batch", "Method", "Network", "co_teaching", "elr", "mixup", "plain", "relabel", "sop"]
