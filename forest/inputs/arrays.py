"""Arrays of any layout and type, and whatever NumPy can make into one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forest._arrays import Array, Block
from forest.core.combinations import hashes_cells
from forest.core.schema import Schema
from forest.inputs.rows import Rows, check_shape
from forest.inputs.tables import Cells, Table, TableRows
from forest.transforms.values import REAL_KINDS


def read_array(X: Any, schema: Schema) -> Rows:
    """Columns are taken by position."""
    array = _as_array(X)
    is_list_of_floats = array.dtype.kind == "f" and isinstance(X, list | tuple)
    if is_list_of_floats and hashes_cells(schema.preprocessing):
        array = np.asarray(X, dtype=object)  # Its integers must stay integers.
    if isinstance(X, list | tuple) and not X:
        array = array.reshape(0, schema.n_columns)
    check_shape(array.shape, schema)
    if hasattr(X, "recordmask") and np.ma.is_masked(X):
        return TableRows(MaskedTable(array, X.mask), range(schema.n_columns), schema)
    if array.dtype.kind in REAL_KINDS and schema.reads_arrays_as_given:
        return ArrayRows(array, schema)
    if array.dtype == object and schema.object_arrays_as_float32:
        return _RoundedRows(ArrayTable(array), range(schema.n_columns), schema)
    return TableRows(ArrayTable(array), range(schema.n_columns), schema)


class ArrayRows(Rows):
    """An array that holds the trees' features."""

    def __init__(self, array: Array, schema: Schema) -> None:
        super().__init__(len(array), schema)
        self._array = array
        self._precision: str = schema.precision
        if schema.integer_arrays_as_float32 and array.dtype.kind in "iu":
            self._precision = "float32"
        self._is_ready = array.dtype in (np.float32, np.float64) and array.flags.aligned
        self.row_bytes = 0 if self._is_ready else 8 * schema.n_features

    def block(self, start: int, stop: int) -> Array:
        rows = self._array[start:stop]
        if self._is_ready:
            return rows
        with np.errstate(over="ignore", under="ignore"):
            return rows.astype(self._precision)

    def cells(self, rows: slice, columns: Array) -> Array:
        return np.take_along_axis(self._array[rows], columns, axis=1).astype(object)


class _RoundedRows(TableRows):
    parts = Rows.parts  # so that every part goes through `block`

    def block(self, start: int, stop: int) -> Block:
        block = super().block(start, stop)
        with np.errstate(over="ignore", under="ignore"):
            if isinstance(block, tuple):
                return block[0].astype(np.float32).astype(np.float64), *block[1:]
            return block.astype(np.float32)


class ArrayTable(Table):
    """An array of objects, or one that has steps or categories ahead of it."""

    form = "array"

    def __init__(self, array: Array) -> None:
        self._array = array
        self._is_real = array.dtype.kind in REAL_KINDS
        self._dtype = dtype_character(array.dtype)
        self.n_rows = len(array)

    def dtype(self, place: int) -> str:
        return self._dtype

    def reals(self, place: int, rows: slice) -> Array | None:
        return self._array[rows, place] if self._is_real else None

    def cells(self, place: int, rows: slice) -> Cells:
        return cells_of(self._array[rows, place])

    def matrix(self, places: Sequence[int], rows: slice, dtype: str) -> Array | None:
        if not self._is_real:
            return None
        if places == list(range(self._array.shape[1])):
            return self._array[rows]
        return self._array[rows].T[places].T

    def may_mix_types(self, place: int) -> bool:
        return self._array.dtype == object


class MaskedTable(ArrayTable):
    """A masked array, whose masked cells are nulls."""

    def __init__(self, array: Array, mask: Array) -> None:
        super().__init__(array)
        self._mask = mask
        if array.dtype.kind in "biu":
            self._dtype = "d"

    def reals(self, place: int, rows: slice) -> Array | None:
        reals = super().reals(place, rows)
        mask = self._mask[rows, place]
        return None if reals is None else np.where(mask, np.nan, reals)

    def cells(self, place: int, rows: slice) -> Cells:
        is_shown = ~self._mask[rows, place]
        values, shown = cells_of(self._array[rows, place][is_shown])
        positions = np.full(len(is_shown), -1)
        positions[is_shown] = np.arange(len(values)) if shown is None else shown
        return Cells([*values, None], positions)

    def matrix(self, places: Sequence[int], rows: slice, dtype: str) -> None:
        return None

    def holds_nulls(self, place: int) -> bool:
        return True


def dtype_character(dtype: Any) -> str:
    """Name a NumPy dtype. To the steps, whatever is not a number is an object."""
    return dtype.char.replace("g", "d") if dtype.kind in REAL_KINDS else "O"


def cells_of(column: Array) -> Cells:
    """Return the cells of a flat array."""
    if column.dtype.kind in REAL_KINDS:
        values, positions = np.unique(column, return_inverse=True)
        return Cells(values.tolist(), positions)
    # As Python objects, dates and durations can be plain integers.
    return Cells(list(column) if column.dtype.kind in "mM" else column.tolist())


def _as_array(X: Any) -> Array:
    try:
        array = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"Expected rows of equal length: {error}") from None
    if array.dtype.kind in "SUc" and not isinstance(X, np.ndarray):
        # One cell has given its type to all the others.
        array = np.asarray(X, dtype=object)
    if array.dtype.kind == "f" and isinstance(X, list | tuple):
        # To scikit-learn a list has no dtype, even if its rows are float32 arrays.
        array = array.astype(np.float64, copy=False)
    if array.ndim == 0 and array.dtype == object:
        raise ValueError(
            "Expected an array, a sparse matrix, a table, a dict or a list of rows, "
            f"got {type(X).__name__}."
        )
    return array
