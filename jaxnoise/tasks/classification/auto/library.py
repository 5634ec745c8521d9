"""The procedure of `loss='auto'` as a function of arrays, for a network of your own."""

import dataclasses
import tempfile
from collections.abc import Callable

import jax
import numpy as np
from flax import nnx

from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.data import arrays
from jaxnoise.errors import UserError
from jaxnoise.tasks import settings as shared
from jaxnoise.tasks.classification.auto.ensemble import Fitted
from jaxnoise.tasks.classification.auto.task import CrossValidation
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.inputs import InputPipeline
from jaxnoise.training import loop
from jaxnoise.training.folder import RunFolder


def fit(
    inputs: np.ndarray,
    labels: np.ndarray,
    *,
    network: Callable[..., nnx.Module] | None = None,
    items: np.ndarray | None = None,
    settings: configs.Settings | None = None,
) -> Fitted:
    """Trains on noisy labels by cross-validation, and returns a model and an audit of each label.

    Args:
      inputs: `[N, D]` features or `[N, H, W, C]` images.
      labels: `[N]` class ids from 0, some of which may be wrong.
      network: Builds a `flax.nnx.Module` from standardized inputs to logits. It is given those of
        `input_shape`, `num_classes`, `rngs` and `dtype` that it declares. By default, a network
        that suits the inputs.
      items: `[N]` an id that the rows of one item share, if several people have labelled it.
      settings: Changes to the `custom` config, such as `{"seed": 1, "batch_size": 64}`.
    """
    config = configs.resolve(configs.load("custom"), settings or {})
    inputs, labels = np.asarray(inputs), np.asarray(labels)
    if labels.dtype.kind not in "iu" or labels.shape != inputs.shape[:1] or labels.min() < 0:
        raise UserError("Give one label per input, each a whole number from 0.")
    if inputs.ndim not in (2, 4) or not np.isfinite(inputs).all():
        raise UserError("Give [N, D] features or [N, H, W, C] images, without NaN or infinity.")
    dataset = arrays.from_arrays({"x": inputs, "y": labels}, "arrays", "the input", held_out=False)
    names = tuple(map(str, range(max(labels.max() + 1, 2))))
    train = dataclasses.replace(dataset.train, labels=labels, names=items)
    dataset = dataclasses.replace(dataset, train=train, class_names=names)

    pipeline = InputPipeline.of(dataset, config)
    name = "own" if network else config.model.name
    spec = ClassifierSpec.of(dataset, name, config.model.dtype, inputs.shape[1:], cross_fit=True)
    with jax.set_mesh(mesh.create()), tempfile.TemporaryDirectory() as folder:
        task = CrossValidation.create(dataset, labels, spec, pipeline, config, network)
        config = configs.resolve(config, task.overrides)
        optimizer = shared.build_optimizer(config, task.size)
        trained = loop.fit(task, optimizer, RunFolder(folder), shared.loop_options(config))
        return task.combine(trained.model)
