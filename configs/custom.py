"""Your own data, with nothing to tune: a table, an .npz file, or a folder of images per class.

    python -m jaxnoise.train --config custom --config.data.source=PATH

The models and the preprocessing follow from the data, and the loss from the noise in its labels.
docs/your-data.md goes from a CSV to a corrected copy of it.
"""

from jaxnoise.config import default


def get_config():
    config = default()
    config.loss = "auto"
    config.epochs = 0
    config.model.name = "auto"
    config.optimizer.name = "adam"
    config.optimizer.learning_rate = 1e-3
    config.optimizer.l2 = 1e-4
    return config
