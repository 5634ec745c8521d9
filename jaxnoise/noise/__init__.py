"""Label noise as pure functions of a PRNG key and example ids.

A noise matrix `T` has `T[i, j] = P(label j | true class i)`, so its rows sum to 1. A rate is the
probability that a label comes out wrong: a flip never lands on the true class.
"""

from jaxnoise.noise.class_conditional import CorruptLabels, corrupt, corrupt_exact
from jaxnoise.noise.class_maps import CLASS_MAPS, cycle
from jaxnoise.noise.draws import pack_ids
from jaxnoise.noise.instance import most_confusable, part_dependent
from jaxnoise.noise.matrices import asymmetric, check_matrix, symmetric

__all__ = [
    "CLASS_MAPS",
    "CorruptLabels",
    "asymmetric",
    "check_matrix",
    "corrupt",
    "corrupt_exact",
    "cycle",
    "most_confusable",
    "pack_ids",
    "part_dependent",
    "symmetric",
]
