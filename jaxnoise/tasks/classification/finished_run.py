"""A finished classification run, as `predict` and `correct` open it."""

import dataclasses
import json
import math
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

from etils import epath

from jaxnoise import files
from jaxnoise.data import conforming, decoding, tables
from jaxnoise.data.tables import Options, Preprocessing, spellings
from jaxnoise.data.tables.table import sample
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification.classifier import ClassifierSpec
from jaxnoise.training.folder import RunFolder


class FinishedRun:
    """What a run has saved. Any other folder is refused.

    Attributes:
      path: The run folder.
      settings: Its config, by dotted key.
      spec: The form of its classifier.
      preprocessing: How it reads a table; None if it was trained on arrays or images.
    """

    def __init__(self, workdir: files.PathLike) -> None:
        folder = RunFolder(workdir)
        self.path = folder.path
        self.settings: dict[str, Any] = folder.settings()
        if (task := self.settings["task"]) != "classification":
            raise UserError(
                f"{self.path} holds a {task} run, and this needs a classifier's. Load its model/ "
                "to generate, or edit the records that its label_issues.csv lists."
            )
        if (summary := folder.summary()) is None:
            raise UserError(
                f"The run in {self.path} is unfinished. Repeat its command to resume it."
            )
        self._summary = summary
        self.spec = self.read(ClassifierSpec.FILE, ClassifierSpec.from_json)
        self.preprocessing: Preprocessing | None = None
        if (self.path / Preprocessing.FILE).exists():
            self.preprocessing = self.read(Preprocessing.FILE, Preprocessing.from_json)

    @property
    def image_bits(self) -> int:
        """How many bits of a 16-bit image it reads; 0 for as many as the image uses."""
        if not (self.path / conforming.DEPTH_FILE).exists():
            return 16  # As format 1 did.
        return self.read(conforming.DEPTH_FILE, lambda content: int(json.loads(content)["bits"]))

    @property
    def options(self) -> Options:
        """Its settings for the columns of a table."""
        names = (field.name for field in dataclasses.fields(Options))
        return Options(
            **{n: self.settings[f"data.{n}"] for n in names if f"data.{n}" in self.settings}
        )

    def checkpoints(self) -> epath.Path:
        """Returns the folder of checkpoints, if its newest holds the model of the summary."""
        directory, summary = self.path / "checkpoints", self._summary
        step = summary.get("step")
        if step is None:  # Format 1 did not record it.
            step = summary["epoch"] * math.ceil(summary["train_size"] / self.settings["batch_size"])
        saved = [item.parent.name for item in directory.glob("*/weights")]
        if not any(name.isdigit() and int(name) >= step for name in saved):
            raise UserError(
                f"{directory} holds no checkpoint of the finished model (step {step:,}). Restore "
                "it from a copy, or train again with another --workdir."
            )
        return directory

    def read[T](self, name: str, parse: Callable[[bytes], T]) -> T:
        """Returns one of the run's files, parsed."""
        try:
            return parse((self.path / name).read_bytes())
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{self.path / name} is missing or damaged. Restore it from a copy, or train again."
            ) from error

    def read_table(self, path: files.PathLike, expected: Sequence[str]) -> tables.Table:
        """Reads a table as the run read its own. For a list of images, no name is expected."""
        table = tables.read(path, expected, self.settings["data.encoding"])
        if any(name.lower().endswith(decoding.SUFFIXES) for name in table.columns) and not expected:
            table = tables.read(path, ["#0"], self.settings["data.encoding"])  # Paths alone.
        label = table.find(self.settings["data.label_column"])
        if label and not table.has_header:
            # Without its label, every later column of a file would pass for the one before it.
            find = spellings.finder(["", *self.spec.class_names])
            cells = sample(table.columns[label], 1000).tolist()
            if sum(find(cell) is None for cell in cells) > len(cells) / 2:
                raise UserError(
                    f"{table.where} has no header, so it needs its columns where the training "
                    f"table had them, but {label} holds no labels. Put an empty column there."
                )
        return table


def save(output: files.PathLike, content: str | bytes) -> None:
    """Writes a result in one step."""
    file = epath.Path(output).expanduser()
    try:
        files.write_atomically(file, content)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error}. Give another --output.") from error
