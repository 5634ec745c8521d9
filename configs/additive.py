"""One image cell of "Achieving Noise Robustness by Additive Normalization of Labels".

    python -m jaxnoise.train --config additive:cifar10,nrfl,symmetric0.6
    python -m jaxnoise.train --config additive:mnist,wrll,symmetric0.3,resnet18

The paper reports 79.66% (Table 1) and 78.46% (Table 2) for these, with an optimizer that it does
not name. A wrong or missing word lists the choices.
"""

from jaxnoise.papers.additive import recipe
from jaxnoise.papers.transcript import words


def get_config(cell=""):
    return recipe(*words(cell, "DATA,METHOD,NOISE,MODEL"))
