"""The labels `y`: as text for the trainer, and in their own type for the user."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from jaxnoise import files
from jaxnoise.data.tables import Options, Table, frames, labels
from jaxnoise.data.tables.table import tidy
from jaxnoise.errors import UserError


@dataclasses.dataclass(frozen=True)
class Labels:
    """A label for each row, which may be missing.

    Attributes:
      column: The labels as they were given.
      cells: Each as a CSV file would have it.
    """

    column: nw.Series | np.ndarray
    cells: np.ndarray

    @classmethod
    def of(cls, y: Any, size: int, name: str = "y") -> Self:
        """Takes a list, an array or a series with a label for each of `size` rows."""
        if y is None:
            raise UserError("RobustClassifier requires y to be passed, but the target y is None.")
        column: nw.Series | np.ndarray
        if nw.dependencies.is_into_series(y):
            column = nw.from_native(y, series_only=True)
            values = frames.values(column)
        else:
            # NumPy would turn a NaN among strings into the label "nan".
            array = np.asarray(y, object if isinstance(y, list | tuple) else None)
            column = array = column_or_1d(array, warn=True)
            values = array.tolist()
        if len(values) != size:
            raise UserError(
                f"X has {size:,} rows, but {name} has {len(values):,}. Give each a label or None."
            )
        _refuse_continuous(values, name)
        return cls(column, frames.to_cells(values, name))

    def labelled(self, options: Options) -> tuple[Table, np.ndarray]:
        """Returns the labels that are neither missing nor ignored, and their rows."""
        table = Table("y", {"y": self.cells})
        return labels.labelled_rows(table, "y", options.ignore_labels)[:2]

    def check_classes(self) -> None:
        """Refuses labels from which there is nothing to learn."""
        if len(distinct := set(self.cells.tolist()) - {""}) < 2:
            found = f"only one class, {distinct.pop()[:60]!r}" if distinct else "no labels"
            raise UserError(f"y has {found}. Give examples of two or more classes.")

    def rows_of(self, class_names: Sequence[str]) -> np.ndarray:
        """Returns for each class a row that spells it as its name does."""
        row_by_cell = {cell: row for row, cell in enumerate(self.cells.tolist())}
        row_by_name = {tidy(cell): row for cell, row in row_by_cell.items()}
        return np.array([row_by_name[name] for name in class_names])

    def to_numpy(self, rows: np.ndarray) -> np.ndarray:
        """Returns labels that are not missing, with numbers as numbers whatever held them."""
        if isinstance(self.column, nw.Series):
            found = self.column[rows].to_numpy()
        else:
            found = self.column[rows]
        are_numbers = all(isinstance(label, int | float | np.number | np.bool) for label in found)
        return np.array(found.tolist()) if found.dtype == object and are_numbers else found


def verified_setting(verified: Any, size: int, index: Any) -> Any:
    """Returns `data.verified` for a path, a frame, or a label or None for each of `size` rows.

    `index` is the rows' index in pandas, or None.
    """
    if verified is None:
        return ""
    if isinstance(verified, str | os.PathLike):
        return verified
    if files.is_frame(verified):
        return files.InMemory("verified", verified)
    own_index = pandas_index(verified)
    comparable = index is not None and own_index is not None
    if comparable and not own_index.equals(index) and own_index.isin(index).all():
        raise UserError(
            "verified is matched to the rows by position, but its index has other rows or another "
            "order. Give verified.reindex(X.index), or verified.to_numpy() if the order is right."
        )
    cells = Labels.of(verified, size, "verified").cells
    # A fold of a cross-validation may have none.
    return files.InMemory("verified", cells) if (cells != "").any() else ""


def pandas_index(*inputs: Any) -> Any:
    """Returns the index of the first frame or series of pandas among the inputs, or None."""
    is_frame = nw.dependencies.is_pandas_like_dataframe
    is_series = nw.dependencies.is_pandas_like_series
    return next((each.index for each in inputs if is_frame(each) or is_series(each)), None)


def sorting_order(classes: np.ndarray) -> np.ndarray:
    """Returns the order of `numpy.unique`, which scikit-learn's metrics expect of `classes_`."""
    try:
        return np.argsort(classes)
    except TypeError as error:
        raise UserError(
            "y mixes text with other labels, or has labels that cannot be sorted. "
            "Give y.astype(str), or numbers alone."
        ) from error


def _refuse_continuous(values: list[Any], name: str) -> None:
    floats = np.array([value for value in values if isinstance(value, float | np.floating)])
    floats = floats[~np.isnan(floats)]
    if np.isinf(floats).any() or type_of_target(floats) == "continuous":
        raise UserError(
            f"{name} is continuous, like a quantity to estimate, and jaxnoise predicts classes. If "
            "these are classes, give them as text."
        )
