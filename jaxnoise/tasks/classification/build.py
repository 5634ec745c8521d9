"""Builds the classification task that a config describes."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from jaxnoise import expressions, methods, theory
from jaxnoise.data import splitting, tables
from jaxnoise.data.augment import AUGMENTATIONS, Augmentation
from jaxnoise.data.corruption import apply_noise
from jaxnoise.data.dataset import Dataset
from jaxnoise.errors import UserError
from jaxnoise.losses import Loss
from jaxnoise.models import sentences
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification import auto
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.inputs import InputPipeline
from jaxnoise.tasks.classification.task import Classification

Loader = Callable[..., Dataset]


def build(config: ConfigDict, load: Loader) -> tuple[Classification, list[str]]:
    """Returns the task, and the lines that introduce the run."""
    if not auto.wanted(config):
        settings.check_loss(config.loss)
    dataset = _dataset(config.data, load)
    noise_key = jax.random.split(jax.random.key(config.seed))[0]
    noisy = apply_noise(config.noise, dataset, noise_key)
    train_rows, validation_rows = _hold_out(dataset, noisy.labels, config)
    frequencies = np.bincount(noisy.labels[train_rows], minlength=dataset.num_classes)
    loss = _loss(config, frequencies)
    image_size = config.data.image_size or dataset.side
    pipeline = InputPipeline(
        config.batch_size, _augmentation(config.data.augment, dataset), image_size
    )
    shape = pipeline.input_shape(dataset.train.inputs)
    spec = ClassifierSpec.of(dataset, config.model.name, config.model.dtype, shape)
    dataset = dataclasses.replace(
        dataset, files={**dataset.files, ClassifierSpec.FILE: spec.to_json()}
    )
    scale = spec.scaling(dataset.train.inputs, config.data.mean, config.data.std)
    model = functools.partial(spec.build, scale=scale)
    task = Classification(
        model,
        _method(config.method, loss, dataset.num_classes),
        dataset,
        noisy.labels,
        train_rows,
        validation_rows,
        pipeline,
        config.seed,
    )
    lines = [
        *dataset.notes,
        f"Training {spec.network} with {config.loss} on {task.size:,} examples of "
        f"{dataset.name} in {dataset.num_classes} classes.",
    ]
    if auto.wanted(config):
        auto.check_size(task.size)
    elif noisy.matrix is not None and (noisy.labels != dataset.train.labels).any():
        verdict = theory.tolerance(loss, noisy.matrix)
        task = dataclasses.replace(task, verdict=verdict)
        word = "guaranteed" if verdict.guaranteed else "not guaranteed"
        lines.append(f"Noise tolerance is {word}. {verdict.reason}")
    elif (noisy.labels != dataset.train.labels).any():
        lines.append("Noise tolerance is not judged: this noise has no known class matrix.")
    _check_model(task, shape, own="." in spec.network)
    return task, lines


def _loss(config: ConfigDict, frequencies: np.ndarray) -> Loss:
    if auto.wanted(config):
        return auto.first_loss(len(frequencies))
    return settings.build_loss(config.loss, frequencies)


def _method(expression: str, loss: Loss, num_classes: int) -> methods.Method:
    names = expressions.functions(methods)
    method = expressions.evaluate(expression, names, loss=loss, num_classes=num_classes)
    if not isinstance(method, methods.Method):
        raise UserError(f"method={expression!r} must return a jaxnoise.methods.Method.")
    return method


def _check_model(task: Classification, shape: tuple[int, ...], own: bool) -> None:
    """Builds the model, and refuses a user's own that does not give a logit per class."""
    graph, state = nnx.split(task.model)
    if not own:
        return
    batch = jax.ShapeDtypeStruct((task.pipeline.batch_size, *shape), np.float32)
    logits = jax.eval_shape(lambda s, x: nnx.merge(graph, s, copy=True)(x), state, batch)
    if logits.shape != (wanted := (task.pipeline.batch_size, task.dataset.num_classes)):
        raise UserError(f"The model must return logits of shape {wanted}, not {logits.shape}.")


def _dataset(data: ConfigDict, load: Loader) -> Dataset:
    if not data.source:
        raise UserError("There is no data. Name some with --config.data.source=NAME_OR_PATH.")
    options = {field.name: data[field.name] for field in dataclasses.fields(tables.Options)}
    dataset = load(
        data.source,
        test_source=data.test_source,
        image_size=data.image_size,
        table_options=tables.Options(**options),
        embedder=sentences.embedder,
    )
    size = len(dataset.train)
    settings.check_train_size(data.train_size, size)
    if not data.train_size:
        return dataset
    rows = splitting.fixed_sample(size, data.train_size)
    return dataclasses.replace(dataset, train=dataset.train.take(rows))


def _hold_out(
    dataset: Dataset, given: np.ndarray, config: ConfigDict
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training rows and the validation rows."""
    share = settings.validation_share(config, has_tests=bool(dataset.tests))
    if not share:
        return np.arange(len(given)), np.arange(0)
    held = splitting.hold_out(splitting.duplicate_groups(dataset.train), given, share, config.seed)
    return np.flatnonzero(~held), np.flatnonzero(held)


def _augmentation(name: str, dataset: Dataset) -> Augmentation:
    if name not in AUGMENTATIONS:
        raise UserError(f"data.augment cannot be {name!r}. Use one of: {', '.join(AUGMENTATIONS)}.")
    inputs = dataset.train.inputs
    if name != "none" and isinstance(inputs, np.ndarray) and inputs.ndim != 4:
        raise UserError(f"data.augment={name!r} needs images. Use --config.data.augment=none.")
    return AUGMENTATIONS[name]
