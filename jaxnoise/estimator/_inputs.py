"""The inputs `X`, as a source that the trainer reads like a file.

A frame, texts and an array of objects are a table, as in a CSV file. An array of numbers is what an
.npz file holds. Each kind remembers what it takes to read new inputs in the same way.
"""

import dataclasses
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.utils.validation import check_array

from jaxnoise import files
from jaxnoise.data.tables import Options, Table, frames, labels
from jaxnoise.errors import UserError
from jaxnoise.estimator._labels import Labels

TEXT_COLUMN = "text"

type Inputs = Any  # A frame, or an array that is flat only if it holds texts.


def checked(x: Any) -> Inputs:
    """Returns a frame as it is, and anything else as an array."""
    if files.is_frame(x):
        return x
    if sparse.issparse(x):
        raise TypeError(
            "X is sparse. Give the categories or texts themselves, or a dense X.toarray()."
        )
    if nw.dependencies.is_into_series(x):
        x = frames.values(nw.from_native(x, series_only=True))
    # An array of strings would give each text the room of the longest.
    has_text = isinstance(x, list | tuple) and any(isinstance(row, str) for row in x)
    array = np.asarray(x, object if has_text else None)
    if not array.ndim:
        raise UserError(
            f"X is a {type(x).__name__}. Give a data frame, an array or a list of texts."
        )
    if array.ndim == 1 and array.dtype.kind in "OUT" and len(array):
        return array
    return check_array(array, dtype=None, allow_nd=True, ensure_all_finite=False, input_name="X")


def is_flat(x: Inputs) -> bool:
    return len(x.shape) == 1


def is_numeric(x: Inputs) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind in "biuf"


@dataclasses.dataclass(frozen=True)
class Tables:
    """Reads inputs as a table.

    Attributes:
      names: The training columns. An array's columns are taken to be these, in this order.
    """

    names: list[str]

    @classmethod
    def of(cls, x: Inputs) -> "Tables":
        if files.is_frame(x):
            return cls(frames.column_names(x))
        return cls([TEXT_COLUMN] if is_flat(x) else [str(n) for n in range(x.shape[1])])

    def read(self, x: Inputs, id_column: str) -> Table:
        if files.is_frame(x):
            return frames.read(x, "X", [id_column] if id_column else [])
        if x.ndim > 2:
            raise UserError(f"X has the shape {x.shape}, but a table has rows and columns.")
        columns = x.reshape(len(x), -1).T
        check_width(len(columns), len(self.names))
        return frames.to_table(zip(self.names, map(np.ndarray.tolist, columns), strict=True), "X")

    def source(self, x: Inputs, y: Labels, options: Options) -> tuple[Table, dict[str, str]]:
        """Returns the table with a column of labels, and the settings that say how to read it."""
        table, label = self.read(x, options.id_column or "id"), "label"
        while table.find(label):
            label += "_"
        settings = {"data.label_column": label}
        if is_flat(x) and table.find(TEXT_COLUMN):  # Short texts may look like ids.
            settings["data.keep_columns"] = TEXT_COLUMN
        return dataclasses.replace(table, columns={**table.columns, label: y.cells}), settings


@dataclasses.dataclass(frozen=True)
class Arrays:
    """Reads inputs as features or images.

    Attributes:
      imputer: Fills and marks missing features, as a table's are. None for images.
    """

    imputer: SimpleImputer | None

    @classmethod
    def of(cls, x: np.ndarray) -> "Arrays":
        if x.ndim > 2:
            return cls(None)
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        return cls(imputer.fit(_features(x)))

    def read(self, x: Inputs, id_column: str = "") -> np.ndarray:
        if self.imputer is None:
            return np.asarray(x)
        features = _features(x)
        check_width(features.shape[1], self.imputer.n_features_in_)
        return np.asarray(self.imputer.transform(features))

    def source(
        self, x: np.ndarray, y: Labels, options: Options
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Returns the labelled rows as the arrays of an .npz file, and no settings."""
        if options.id_column or options.ignore_columns or options.keep_columns:
            raise UserError("An array of numbers has no named columns. Give a data frame as X.")
        table, rows = y.labelled(options)
        names, _ = labels.find_classes(table, "y", options.merge_labels)
        class_ids = labels.encode(table, "y", names, rows)
        return {"x": self.read(x)[rows], "y": class_ids, "ids": rows, "class_names": names}, {}


def check_width(found: int, expected: int) -> None:
    if found != expected:
        raise UserError(
            f"X has {found} features, but RobustClassifier is expecting {expected} features as "
            "input."
        )


def _features(x: Inputs) -> np.ndarray:
    return check_array(x, dtype=np.float32, ensure_all_finite="allow-nan", input_name="X")
