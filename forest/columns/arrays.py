"""Arrays of any layout and type, and whatever NumPy can make into one."""

from typing import Any

import numpy as np

from forest._arrays import Array
from forest.columns.cells import REAL_KINDS, Locate, as_codes, as_numbers
from forest.columns.rows import Rows
from forest.schema import Schema


class ArrayRows(Rows):
    """Columns are taken by position."""

    def __init__(self, X: Any, schema: Schema) -> None:
        self._array = array = _as_array(X)
        super().__init__(array.shape, schema)
        self._categories = {
            feature: categories
            for feature, categories in schema.categories.items()
            if not categories.arrays_hold_codes
        }
        self._precision: str = schema.precision
        if schema.integer_arrays_as_float32 and array.dtype.kind in "iu":
            self._precision = "float32"
        self._is_ready = (
            array.dtype in (np.dtype(np.float32), np.dtype(np.float64))
            and array.flags.aligned
            and not self._categories
        )
        self.row_bytes = 0 if self._is_ready else 8 * schema.n_features

    def block(self, start: int, stop: int) -> Array:
        rows = self._array[start:stop]
        if self._is_ready:
            return rows
        if rows.dtype.kind in REAL_KINDS and not self._categories:
            return as_numbers(rows, self._precision, str)
        block = np.empty(rows.shape, self._precision, order="F")
        for feature, cells in enumerate(rows.T):
            locate = locator(self.schema, feature, start)
            if feature in self._categories:
                block[:, feature] = as_codes(cells, self._categories[feature], locate)
            else:
                block[:, feature] = as_numbers(cells, self._precision, locate)
        return block


def locator(schema: Schema, feature: int, start: int) -> Locate:
    """Word the places in one column of the block that begins at `start`."""
    return lambda index: f"row {start + index}, {schema.describe(feature)}"


def _as_array(X: Any) -> Array:
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"Expected rows of equal length: {error}") from None
    if array.dtype.kind in "SU" and not isinstance(X, np.ndarray):
        # One string has made text of every cell.
        array = np.asarray(X, dtype=object)
    if array.ndim == 0 and array.dtype == object:
        raise ValueError(
            "Expected an array, a list of rows, a sparse matrix or a pandas "
            f"DataFrame, got {type(X).__name__}."
        )
    return array
