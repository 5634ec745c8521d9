"""One cell of "Variation-Bounded Losses for Learning with Noisy Labels", as DATA,METHOD,NOISE.

    python -m jaxnoise.train --config variation_bounded:cifar10,vce,symmetric0.8
    python -m jaxnoise.train --config variation_bounded:webvision,vce --config.data.source=FOLDER

The paper reports 64.25% and 70.12% for these. A wrong or missing word lists the choices.
"""

from jaxnoise.papers.transcript import words
from jaxnoise.papers.variation_bounded.recipes import recipe


def get_config(cell=""):
    return recipe(*words(cell, "DATA,METHOD,NOISE"))
