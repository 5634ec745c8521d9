"""One language cell of "Achieving Noise Robustness by Additive Normalization of Labels".

    python -m jaxnoise.train --config additive_language:gsm8k
    python -m jaxnoise.train --config additive_language:extraction,wrll,corrupt0.5,qwen

The paper reports 40.48% (Table 6) and 60.26% (Table 4) for these. They need an accelerator, and
Llama needs its licence accepted on the hub. A wrong word, or none, lists the choices.
"""

from jaxnoise.papers.language import recipe
from jaxnoise.papers.transcript import words


def get_config(cell=""):
    return recipe(*words(cell, "TASK,METHOD,NOISE,MODEL"))
