"""Class probabilities for new data, from a finished run's folder alone."""

import ast
import csv
import dataclasses
import functools
import io
import math
import os
from collections.abc import Iterator
from os.path import realpath
from typing import Any, NoReturn

import jax
import numpy as np
from etils import epath
from flax import nnx

from jaxnoise import mesh
from jaxnoise.data import sources, tables
from jaxnoise.data.augment import AUGMENTATIONS
from jaxnoise.data.dataset import Pictures, take
from jaxnoise.errors import UserError
from jaxnoise.files import PathLike, to_csv
from jaxnoise.models import encoders
from jaxnoise.tasks.classification import auto, pretrained
from jaxnoise.tasks.classification.auto.networks import FoldNetworks
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.finished_run import FinishedRun, save
from jaxnoise.tasks.classification.inputs import InputPipeline, softmax
from jaxnoise.training.checkpoints import Checkpoints

_HEADER = "id", "predicted_label", "confidence"
_CHUNK_BATCHES = 16


@dataclasses.dataclass(frozen=True)
class Predictions:
    """What a model makes of each example, in the order of the input.

    Attributes:
      ids: `[N]` a table's id column or an image's path, else the row counted from 0.
      class_names: The name of each column of `probabilities`.
      probabilities: `[N, K]` each class's probability. `auto` calibrates them; with a named loss
        they are the softmax of the model's output.
      classes: `[N]` the predicted class: the likeliest, or under `auto` the rarer in a close call.
      notes: What the reader of the input did that the user should know.
    """

    ids: np.ndarray
    class_names: tuple[str, ...]
    probabilities: np.ndarray
    classes: np.ndarray
    notes: tuple[str, ...] = ()

    @property
    def labels(self) -> list[str]:
        """The name of each example's predicted class."""
        return [self.class_names[label] for label in self.classes]

    def write(self, output: PathLike) -> None:
        """Writes a CSV file. It replaces earlier predictions, but no other file."""
        check_output(output)
        header = [*_HEADER, *(f"probability_{name}" for name in self.class_names)]
        by_row = (shares.tolist() for shares in self.probabilities)
        rows = (
            [name, self.class_names[k], *(f"{p:.6g}" for p in [shares[k], *shares])]
            for name, k, shares in zip(self.ids, self.classes.tolist(), by_row, strict=True)
        )
        save(output, to_csv(header, rows))


def predict(
    workdir: PathLike,
    inputs: PathLike | np.ndarray,
    *,
    model: str = "",
    devices: list[jax.Device] | None = None,
) -> Predictions:
    """Applies a finished classification run: its epoch chosen on validation, else its last.

    Args:
      workdir: The run folder. Neither it nor the training data is changed or needed again.
      inputs: A table, an .npz file with `x`, an image, a folder of images, or an array like `x`.
      model: For a run that trained your own network, its `model.name` again. A folder cannot
        make this function import anything.
      devices: By default, all of them; they need not be those of the run.

    Raises:
      UserError: Something that the message says how to mend.
    """
    run = FinishedRun(workdir)
    settings, spec = run.settings, _trusted(run.spec, model)
    examples, ids, notes = _read(run, inputs)
    if spec.image_model:
        examples = _embedded(examples, spec)
    with jax.set_mesh(mesh.create(devices)):
        classifier = _restore(run.checkpoints(), spec)
        batch_size = math.ceil(settings["batch_size"] / mesh.size()) * mesh.size()
        augmentation = AUGMENTATIONS[settings["data.augment"]]
        pipeline = InputPipeline(batch_size, augmentation, spec.input_shape[0])
        pipeline = pipeline.for_inference(spec.input_shape)
        chunks = _conformed(examples, spec, _CHUNK_BATCHES * pipeline.batch_size)
        if spec.cross_fit:
            read = functools.partial(auto.Ensemble.from_npz, spec, classifier, pipeline)
            ensemble = run.read(auto.Ensemble.FILE, read)
            probabilities = np.concatenate([ensemble.predict_proba(chunk) for chunk in chunks])
            classes = ensemble.calibration.choose(probabilities)
        else:
            logits = (pipeline.outputs(classifier, chunk) for chunk in chunks)
            probabilities = np.concatenate([softmax(each) for each in logits])
            classes = probabilities.argmax(axis=1)
    return Predictions(ids, spec.class_names, probabilities, classes, tuple(notes))


def check_output(output: PathLike, source: PathLike | None = None) -> None:
    """Refuses a path whose file would be lost, before any work is done."""
    file = epath.Path(output).expanduser()
    if not file.exists():
        return
    if source is not None and realpath(file) == realpath(epath.Path(source).expanduser()):
        raise UserError(f"{file} is the input, which is never written. Give another --output.")
    if file.is_dir() or not _holds_only_predictions(file):
        raise UserError(
            f"{file} exists, and is not just predictions as they were written. Give another "
            "--output."
        )


def _holds_only_predictions(file: epath.Path) -> bool:
    """Returns whether a file is empty, or has what `Predictions.write` wrote and nothing else."""
    with file.open("rb") as stream:
        start = stream.read(len(_HEADER[0]) + 1)
        if start != f"{_HEADER[0]},".encode():
            return not start
        content = start + stream.read()
    try:
        header, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
        names = [name.removeprefix("probability_") for name in header[len(_HEADER) :]]
        # The confidence follows from the label and the probabilities, so an edit to any shows.
        written = []
        for name, label, _, *cells in rows:
            shares = dict(zip(names, map(float, cells), strict=True))
            confidence = shares[label if label in shares else label.removeprefix("'")]
            written.append([name, label, *(f"{p:.6g}" for p in [confidence, *shares.values()])])
    except (ValueError, KeyError, csv.Error):
        return False
    return to_csv([*_HEADER, *(f"probability_{n}" for n in names)], written).encode() == content


def _trusted(spec: ClassifierSpec, model: str) -> ClassifierSpec:
    if model:
        return dataclasses.replace(spec, network=model)
    try:
        nodes = list(ast.walk(ast.parse(spec.network.strip(), mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"The run's {ClassifierSpec.FILE} is damaged. Restore it.") from error
    if any(isinstance(node, ast.Attribute) for node in nodes):
        raise UserError(
            f"This run trained the network {spec.network[:200]!r}, and a run folder cannot "
            "have code imported. If you trust that code, name it again with --model (model=)."
        )
    return spec


def _read(
    run: FinishedRun, inputs: PathLike | np.ndarray
) -> tuple[np.ndarray | Pictures, np.ndarray, list[str]]:
    """The examples, what the user calls them, and notes."""
    fitted = run.preprocessing
    path = inputs if isinstance(inputs, str | os.PathLike) else None
    if run.takes_images:
        if path is not None and tables.is_table(path):
            return sources.unlabelled(run.read_table(path, ()), run.image_bits, run.options)
        return sources.unlabelled(np.asarray(inputs) if path is None else path, run.image_bits)
    if (path is not None and tables.is_table(path)) != (fitted is not None):
        wanted = "a CSV file or another table" if fitted else "arrays or images, not a table"
        raise UserError(f"The run in {run.path} takes {wanted}. Give what it was trained on.")
    if path is None or fitted is None:
        return sources.unlabelled(np.asarray(inputs) if path is None else path)
    table = run.read_table(path, [column.name for column in fitted.columns])
    examples, notes = fitted.transform(table, pretrained.load_text_encoder)
    rows = np.arange(len(table))
    names = tables.example_names(table, fitted.id_column, rows)
    return examples, rows if names is None else names, [*table.notes, *notes]


def _embedded(examples: np.ndarray | Pictures, spec: ClassifierSpec) -> np.ndarray:
    if isinstance(examples, np.ndarray) and (examples.ndim, examples.dtype) != (4, np.uint8):
        raise UserError("This run takes images. Give files, or a [N, H, W, C] array of uint8.")
    return encoders.image_encoder(spec.image_model, spec.image_encoder)(examples)


def _restore(directory: epath.Path, spec: ClassifierSpec) -> Any:
    key = jax.random.key(0)
    blank = FoldNetworks(spec, key, restoring=True) if spec.cross_fit else spec.build(key)
    graph, *parts = nnx.split(blank, nnx.Param, ...)
    params, buffers = mesh.place([nnx.to_pure_dict(part) for part in parts])
    item = next(name for name in ("best", "average", "weights") if any(directory.glob(f"*/{name}")))

    def refuse_older(_: str) -> NoReturn:
        raise UserError(f"The last checkpoint in {directory} is damaged. Restore it from a copy.")

    with Checkpoints(directory, writing=False) as checkpoints:
        restored = checkpoints.restore({item: {"params": params, "buffers": buffers}}, refuse_older)
    assert restored is not None
    classifier = nnx.merge(graph, restored[item]["params"], restored[item]["buffers"])
    classifier.eval()
    return classifier


def _conformed(
    examples: np.ndarray | Pictures, spec: ClassifierSpec, size: int
) -> Iterator[np.ndarray | Pictures]:
    """The examples in the form that the run gave its own, a chunk at a time."""
    form = spec.input_shape, np.dtype(spec.input_dtype), not spec.streamed
    for rows in np.split(np.arange(len(examples)), range(size, len(examples), size)):
        yield sources.conform(take(examples, rows), *form)
