"""Builds the classification task that a config describes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from jaxnoise import methods, theory
from jaxnoise.config import DEFAULTS
from jaxnoise.data import splitting, tables
from jaxnoise.data.corruption import NoisyLabels, apply_noise
from jaxnoise.data.cropping import Resizing
from jaxnoise.data.dataset import Dataset
from jaxnoise.errors import UserError
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification import pretrained, verified
from jaxnoise.tasks.classification.auto.task import CrossValidation
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.inputs import InputPipeline
from jaxnoise.tasks.classification.method import build_method, check_state
from jaxnoise.tasks.classification.task import Classification

Loader = Callable[..., Dataset]


def build(config: ConfigDict, load: Loader) -> tuple[Classification, list[str]]:
    """Returns the task, and the lines that introduce the run."""
    cross_fit = settings.is_auto(config.loss)
    if not cross_fit:
        settings.check_loss(config.loss)
    elif config.method != DEFAULTS["method"]:
        raise UserError("loss=auto has a method of its own. Name a loss, or leave method out.")
    resizing = pretrained.resizing(config)
    source, checks = _sampled(_dataset(config, load, resizing), config)
    noisy = apply_noise(config.noise, source, jax.random.split(jax.random.key(config.seed))[0])

    dataset = source
    encoder: dict[str, Any] = {}
    if name := pretrained.image_model(config, source):
        dataset, encoder = pretrained.embed_pictures(source, name)
    pipeline = InputPipeline.of(dataset, config)
    shape = pipeline.input_shape(dataset.train.inputs)
    spec = ClassifierSpec.of(dataset, config.model.name, config.model.dtype, shape, cross_fit)
    spec = dataclasses.replace(spec, resizing=resizing, **encoder)

    task: Classification
    if cross_fit:
        task = CrossValidation.create(
            _with_spec(dataset, spec), noisy.labels, spec, pipeline, config, verified=checks
        )
    else:
        task = _with_named_loss(dataset, noisy, spec, pipeline, config)
    task = dataclasses.replace(task, verified=checks, pictures=source if encoder else None)
    _check_model(task, spec)
    recipe = config.loss
    if not cross_fit and type(task.method) is not methods.Method:
        check_state(task)
        recipe += f" and {config.method}"
    lines = [
        *dataset.notes,
        f"Training {spec.network} with {recipe} on {len(task.train_rows):,} examples of "
        f"{dataset.name} in {dataset.num_classes} classes.",
    ]
    if checks:
        lines += _notes_on_checks(checks, cross_fit)
    if task.verdict is not None:
        word = "guaranteed" if task.verdict.guaranteed else "not guaranteed"
        lines.append(f"Noise tolerance is {word}. {task.verdict.reason}")
    elif not cross_fit and noisy.matrix is None and (noisy.labels != dataset.train.labels).any():
        lines.append("Noise tolerance is not judged: this noise has no known class matrix.")
    return task, lines


def _with_named_loss(
    dataset: Dataset,
    noisy: NoisyLabels,
    spec: ClassifierSpec,
    pipeline: InputPipeline,
    config: ConfigDict,
) -> Classification:
    train_rows, validation_rows = _hold_out(dataset, noisy.labels, config)
    frequencies = np.bincount(noisy.labels[train_rows], minlength=dataset.num_classes)
    loss = settings.build_loss(config.loss, frequencies, noisy.matrix)
    method = build_method(config.method, loss, dataset, noisy)
    spec = dataclasses.replace(spec, networks=method.networks)
    verdict = None
    is_plain = type(method) is methods.Method  # The proofs are about a loss alone.
    if is_plain and noisy.matrix is not None and (noisy.labels != dataset.train.labels).any():
        verdict = theory.tolerance(loss, noisy.matrix)
    scale = spec.scaling(dataset.train.inputs, config.data.mean, config.data.std)
    return Classification(
        build_model=functools.partial(spec.build, scale=scale),
        method=method,
        dataset=_with_spec(dataset, spec),
        given=noisy.labels,
        train_rows=train_rows,
        validation_rows=validation_rows,
        pipeline=pipeline,
        seed=config.seed,
        verdict=verdict,
    )


def _with_spec(dataset: Dataset, spec: ClassifierSpec) -> Dataset:
    """Adds the classifier's form to the files that the run saves."""
    return dataclasses.replace(dataset, files={**dataset.files, spec.FILE: spec.to_json()})


def _check_model(task: Classification, spec: ClassifierSpec) -> None:
    """Builds the model, and refuses a user's own that does not give a logit per class."""
    graph, state = nnx.split(task.model)
    if "." not in spec.network.partition("(")[0]:
        return
    batch = jax.ShapeDtypeStruct((task.pipeline.batch_size, *spec.input_shape), np.float32)
    logits = jax.eval_shape(lambda s, x: nnx.merge(graph, s, copy=True)(x), state, batch)
    found = logits.shape[:1] + logits.shape[2:] if spec.cross_fit else logits.shape
    if found != (wanted := (task.pipeline.batch_size, task.dataset.num_classes)):
        raise UserError(f"The model must return logits of shape {wanted}, not {found}.")


def table_options(config: ConfigDict) -> tables.Options:
    """Returns the settings by which a table is read."""
    data = config.data
    options = {f.name: data[f.name] for f in dataclasses.fields(tables.Options) if f.name in data}
    options |= {
        "text_model": pretrained.text_model(config),
        "ngrams": settings.is_auto(config.loss),
    }
    return tables.Options(**options)


def _dataset(config: ConfigDict, load: Loader, resizing: Resizing | None) -> Dataset:
    data = config.data
    if not data.source:
        raise UserError("There is no data. Name some with --config.data.source=NAME_OR_PATH.")
    return load(
        data.source,
        test_source=data.test_source,
        image_size=data.image_size,
        resizing=resizing,
        table_options=table_options(config),
        embedder=pretrained.load_text_encoder,
    )


def _sampled(dataset: Dataset, config: ConfigDict) -> tuple[Dataset, verified.Verified | None]:
    """Returns the examples to train on, and the labels among them that a person has checked."""
    data, size, checks = config.data, len(dataset.train), None
    if data.verified:
        is_corrupted = config.noise != DEFAULTS["noise"]  # Then a page showed other labels.
        examples = verified.Examples.of(dataset, None if is_corrupted else dataset.train.labels)
        columns = data.id_column, data.label_column
        checks = verified.read(data.verified, examples, *columns, data.encoding)
    settings.check_train_size(data.train_size, size)
    if not data.train_size:
        return dataset, checks
    rows = splitting.fixed_sample(size, data.train_size)
    return dataclasses.replace(dataset, train=dataset.train.take(rows)), checks and checks.take(
        rows
    )


def _notes_on_checks(checks: verified.Verified, cross_fit: bool) -> list[str]:
    notes = [f"Labels that a person has checked, and training trusts: {checks.checked.sum():,}"]
    if not cross_fit and not checks.sample.any():
        notes.append(
            "  If some were drawn at random, write `random` for them in a column `sample`, or use "
            "loss=auto. They then narrow the estimated share of wrong labels."
        )
    return notes


def _hold_out(
    dataset: Dataset, given: np.ndarray, config: ConfigDict
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the training rows and the validation rows."""
    share = settings.validation_share(config, has_tests=bool(dataset.tests))
    if not share:
        return np.arange(len(given)), np.arange(0)
    held = splitting.hold_out(splitting.duplicate_groups(dataset.train), given, share, config.seed)
    return np.flatnonzero(~held), np.flatnonzero(held)
