"""Class probabilities for new data, from a finished run's folder alone."""

import ast
import csv
import dataclasses
import io
import os
import re
from os.path import realpath
from typing import Any, NoReturn

import jax
import numpy as np
from etils import epath

from jaxnoise import files, mesh
from jaxnoise.config import FRAME_NAMES
from jaxnoise.data import tables
from jaxnoise.errors import UserError
from jaxnoise.files import PathLike, csv_cell, to_csv
from jaxnoise.tasks.classification import auto
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.tasks.classification.finished_run import FinishedRun, save
from jaxnoise.tasks.classification.predictor import (
    Predictor,
    Reader,
    blank_network,
    merge_weights,
    split_weights,
)
from jaxnoise.training import fingerprint, user_code
from jaxnoise.training.checkpoints import Checkpoints
from jaxnoise.training.folder import RunFolder

_HEADER = "id", "predicted_label", "confidence"
_CHUNK_CELLS = 2**15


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
        save(output, self._to_csv())

    def _to_csv(self) -> str:
        """Formats many rows in one call, which is four times as fast as the `csv` module."""
        parts = [to_csv([*_HEADER, *(f"probability_{name}" for name in self.class_names)], [])]
        line = "%s,%s" + ",%.6g" * (1 + len(self.class_names)) + "\r\n"
        labels = np.array([csv_cell(name) for name in self.class_names], object)
        step = 1 + _CHUNK_CELLS // line.count(",")
        for start in range(0, len(self.ids), step):
            rows = slice(start, start + step)
            ids = np.array([csv_cell(str(name)) for name in self.ids[rows].tolist()], object)
            classes, shares = self.classes[rows], self.probabilities[rows]
            confidence = shares[np.arange(len(ids)), classes]
            cells = np.column_stack([ids, labels[classes], confidence, shares])
            parts.append((line * len(ids)) % tuple(cells.ravel().tolist()))
        return "".join(parts)


def predict(
    workdir: PathLike,
    inputs: Any,
    *,
    model: str = "",
    devices: list[jax.Device] | None = None,
) -> Predictions:
    """Applies a finished classification run: its epoch chosen on validation, else its last.

    Args:
      workdir: The run folder. Neither it nor the training data is changed or needed again.
      inputs: A data frame or an array like `x`; or the path of a table, an .npz file with `x`, an
        image or a folder of images.
      model: For a run that trained your own network, its `model.name` again. A folder cannot
        make this function import anything.
      devices: By default, all of them; they need not be those of the run.

    Raises:
      UserError: Something that the message says how to mend.
    """
    run = FinishedRun(workdir)
    spec = _trusted(run, model)
    reader = Reader(spec, run.preprocessing, run.options, run.image_bits)
    examples, ids, notes = reader(_source(run, inputs))
    with jax.set_mesh(mesh.create(devices)):
        network = _restore(run.checkpoints(), spec)
        batching = run.settings["batch_size"], run.settings["data.augment"]
        predictor = Predictor(spec, network, *batching)
        if spec.cross_fit:
            predictor = run.read(auto.Ensemble.FILE, predictor.with_saved_ensemble)
        probabilities, classes = predictor(examples)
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
        number = {name: k for k, name in enumerate(names)}
        classes = [number[k if k in number else k.removeprefix("'")] for _, k, *_ in rows]
        shares = np.array([row[len(_HEADER) :] for row in rows], float)
        ids = np.array([row[0] for row in rows], object)
        # The confidence follows from the label and the probabilities, so an edit to any shows.
        written = Predictions(ids, tuple(names), shares, np.array(classes))._to_csv()
    except (ValueError, LookupError, TypeError, csv.Error):
        return False
    return written.encode() == content


def _check_unchanged(run: FinishedRun, model: str) -> None:
    """Saved weights fit many networks, and give wrong answers in all but their own."""
    trained = run.spec.network
    if "__main__." in trained and "__main__." not in model:
        return  # A script's network has to move to a module, where it cannot be compared.
    spellings = {re.sub(r"\s|\(\)", "", name).replace('"', "'") for name in (model, trained)}
    if len(spellings) > 1:
        raise UserError(f"This run trained {trained[:200]!r}, not {model!r}. Give that as --model.")
    saved = RunFolder(run.path).fingerprint()
    names = [name for name in re.findall(r"[\w.]+", model) if f"code:{name}" in saved]
    if causes := fingerprint.changes(saved, {f"code:{n}": user_code.digest(n) for n in names}):
        raise UserError(
            f"Since the run, {' and '.join(causes)} has changed or left Python's path. Restore it, "
            "or train again with another --workdir."
        )


def _trusted(run: FinishedRun, model: str) -> ClassifierSpec:
    spec = run.spec
    if model:
        _check_unchanged(run, model)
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


def _source(run: FinishedRun, inputs: Any) -> PathLike | np.ndarray | tables.Table:
    """Returns the inputs, with a table read as the run read its own."""
    if files.is_frame(inputs):
        inputs = files.InMemory(FRAME_NAMES["data.source"], inputs)
    is_path = isinstance(inputs, str | os.PathLike)
    is_table, fitted = is_path and tables.is_table(inputs), run.preprocessing
    if not run.spec.takes_images and is_table != (fitted is not None):
        wanted = "a CSV file or another table" if fitted else "arrays or images, not a table"
        raise UserError(f"The run in {run.path} takes {wanted}. Give what it was trained on.")
    if not is_table:
        return inputs if is_path else np.asarray(inputs)
    expected = [column.name for column in fitted.columns] if fitted else []
    if fitted and fitted.id_column and isinstance(inputs, files.InMemory):
        expected.append(fitted.id_column)  # The frame's index may hold them.
    return run.read_table(inputs, expected)


def _restore(directory: epath.Path, spec: ClassifierSpec) -> Any:
    graph, blank = split_weights(blank_network(spec))
    item = next(name for name in ("best", "average", "weights") if any(directory.glob(f"*/{name}")))

    def refuse_older(_: str) -> NoReturn:
        raise UserError(f"The last checkpoint in {directory} is damaged. Restore it from a copy.")

    with Checkpoints(directory, writing=False) as checkpoints:
        restored = checkpoints.restore({item: mesh.place(blank)}, refuse_older)
    assert restored is not None
    return merge_weights(graph, restored[item])
