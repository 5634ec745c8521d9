"""The procedure of `loss='auto'` as a function of arrays, for a network of your own."""

from collections.abc import Callable

import jax
import numpy as np
from flax import nnx

from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.data import arrays
from jaxnoise.data.dataset import Dataset
from jaxnoise.errors import UserError
from jaxnoise.tasks import settings as shared
from jaxnoise.tasks.classification.auto.ensemble import Fitted
from jaxnoise.tasks.classification.auto.task import CrossValidation
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.inputs import InputPipeline
from jaxnoise.tasks.classification.verified import Verified

SETTINGS = (
    *("seed", "epochs", "patience", "batch_size", "microbatches", "shard_parameters"),
    *("model.", "optimizer.", "data.augment", "data.mean", "data.std"),
)


def fit(
    inputs: np.ndarray,
    labels: np.ndarray,
    *,
    network: Callable[..., nnx.Module] | None = None,
    items: np.ndarray | None = None,
    verified: np.ndarray | None = None,
    settings: configs.Settings | None = None,
) -> Fitted:
    """Trains on noisy labels by cross-validation, and returns a model and an audit of each label.

    Args:
      inputs: `[N, D]` features or `[N, H, W, C]` images, which are learnt as pixels.
      labels: `[N]` class ids from 0, some of which may be wrong.
      network: Builds a `flax.nnx.Module` from standardized inputs to logits. It is given those of
        `input_shape`, `num_classes`, `rngs` and `dtype` that it declares. By default, a network
        that suits the inputs.
      items: `[N]` an id that the rows of one item share, if several people have labelled it.
      verified: `[N]` the class that a person has found to be true, or -1 where nobody has checked.
        Training trusts these, and so does the audit; see `audit.with_verified`.
      settings: Changes to the `custom` config's training, such as `{"seed": 1, "epochs": 5}`.
    """
    check_settings(settings or {}, SETTINGS, "auto.fit")
    config = configs.resolve(configs.load("custom"), settings or {})
    dataset = _dataset(np.asarray(inputs), np.asarray(labels))
    train = dataset.train
    if items is not None:
        if np.shape(items) != (len(train),):
            raise UserError(f"Give one item per label: {len(train):,}, not {np.shape(items)}.")
        items = np.unique(items, return_inverse=True)[1]
    checks = None if verified is None else _verified(np.asarray(verified), dataset)

    pipeline = InputPipeline.of(dataset, config)
    name, shape = "own" if network else config.model.name, pipeline.input_shape(train.inputs)
    spec = ClassifierSpec.of(dataset, name, config.model.dtype, shape, cross_fit=True)
    with jax.set_mesh(mesh.create()):
        shared.check_batch(config.batch_size, config.microbatches)
        task = CrossValidation.create(
            dataset, train.labels, spec, pipeline, config, network, items, checks
        )
        return task.combine(shared.fit(task, config, folder=None).model)


def check_settings(settings: configs.Settings, known: tuple[str, ...], caller: str) -> None:
    """Refuses a setting that does not begin as one of the `known` does."""
    if unused := [key for key in configs.flatten(settings) if not key.startswith(known)]:
        raise UserError(f"{caller} has no use for {unused[0]}. It takes {', '.join(known)}.")


def _verified(labels: np.ndarray, dataset: Dataset) -> Verified:
    size, classes = len(dataset.train), range(-1, dataset.num_classes)
    if (
        labels.shape != (size,)
        or labels.dtype.kind not in "iu"
        or not np.isin(labels, classes).all()
    ):
        raise UserError(
            f"Give verified as {size:,} class ids below {classes.stop}, with -1 for unchecked."
        )
    return Verified(labels.astype(np.int64), np.zeros(size, bool))


def _dataset(inputs: np.ndarray, labels: np.ndarray) -> Dataset:
    if labels.dtype.kind not in "iu" or labels.ndim != 1 or not labels.size or labels.min() < 0:
        raise UserError("Give one label per input, each a whole number from 0.")
    if (
        inputs.ndim not in (2, 4)
        or inputs.dtype.kind not in "biuf"
        or not np.isfinite(inputs).all()
    ):
        raise UserError("Give [N, D] features or [N, H, W, C] images, without NaN or infinity.")
    if not 0 < labels.max() < len(labels):
        raise UserError("The labels must number two or more classes from 0. Encode them so.")
    named = {"x": inputs, "y": labels, "class_names": np.arange(labels.max() + 1)}
    return arrays.from_arrays(named, "arrays", "the input")
