"""CIFAR-10N Worst from scratch with `relabel`, a small network and Muon.

    python -m jaxnoise.train --config fast         # 10 epochs
    python -m jaxnoise.train --config fast:full    # 100 epochs, with a strong view

Any other noise takes the same settings, as in --config.noise='symmetric(rate=0.8)'.
"""

from jaxnoise.config import default
from jaxnoise.errors import UserError

FORMS = {"short": (10, "relabel(strong=False)"), "full": (100, "relabel()")}


def get_config(form="short"):
    if form not in FORMS:
        raise UserError(f"There is no form {form!r}. Use fast:short or fast:full.")
    config = default()
    config.name = f"fast-{form}"
    config.epochs, config.method = FORMS[form]
    config.data.source = "cifar10"
    config.data.augment = "light"
    config.noise = 'human("worst")'
    config.loss = "vce(a=0.5)"
    config.model.name = "fast_cnn(mirror=True)"
    config.batch_size = 200
    config.optimizer.name = "muon"
    config.optimizer.learning_rate = 0.04
    config.optimizer.momentum = 0.6
    config.optimizer.schedule = "linear"
    config.optimizer.l2 = 0.06
    config.optimizer.clip = 0
    return config
