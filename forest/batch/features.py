"""Check the features of a piece, and present them to the model."""

from collections.abc import Container
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest._arrays import Array, Floats
from forest._runtime.loading import import_late
from forest.batch.categories import categories_by_text, once_per_column, rows_of
from forest.batch.hashed import HashedCategories
from forest.batch.io.arrays import from_numpy, take_rows, to_numpy, value_type
from forest.batch.pieces import Piece, show
from forest.batch.required_columns import RequiredColumns
from forest.core.schema import Schema
from forest.errors import BadValueError, UnsupportedModelError
from forest.inputs.description import InputColumn
from forest.inputs.reading import read_rows
from forest.inputs.rows import Rows

_MISSING = "the value is missing, and the model takes no missing values"


class Features(Protocol):
    """Any number of threads may share it. Rows go by their ascending indices."""

    def check(self, piece: Piece) -> dict[str, Array]:
        """Refuse the rows that are plainly bad, and find the unseen categories."""

    def read(self, piece: Piece, rows: Array) -> Rows:
        """Return some rows as the model takes them."""

    def refuse(self, piece: Piece, rows: Array, error: BadValueError) -> None:
        """Refuse the one of `rows` that an error names, and any known to be like it."""

    def numbers(self, piece: Piece, index: int) -> Floats:
        """Return all rows of a checked column, with NaN for what is not a number."""


class ArrowFeatures:
    """Reads `Piece.features`."""

    def __init__(self, schema: Schema, needs: RequiredColumns) -> None:
        if len(schema.categories) < len(schema.category_lists):
            raise UnsupportedModelError(
                "The model does not record which columns its categories belong to, "
                "and a file cannot tell. Score a pandas or Dask frame with the "
                "category columns that it was trained on."
            )
        self._schema, self._needs = schema, needs

    def check(self, piece: Piece) -> dict[str, Array]:
        unseen, needs = {}, self._needs
        for index, (name, column) in enumerate(
            zip(needs.names, needs.columns, strict=True)
        ):
            cells = piece.features[index]
            # Dates, for one, may come in their own type as well as in text.
            if not _takes_any_type(column) or not _is_scalar(cells):
                cells = piece.features[index] = _check_type(cells, name, column, piece)
            if column.categories and _is_plain_text(cells.type):
                # Once, rather than here and again as the model reads it
                cells = piece.features[index] = cells.dictionary_encode()
            if not column.allows_missing:
                for row in np.flatnonzero(_find_missing(cells)).tolist():
                    piece.refuse(row, name, _MISSING)
            if column.categories is not None or (
                column.hashed and column.hashed.is_complete
            ):
                unseen[name] = rows = _find_unseen(cells, _known_to(column))
                if column.refuses_unseen:
                    _refuse(piece, name, cells, rows, "is not a known category")
        return unseen

    def read(self, piece: Piece, rows: Array) -> Rows:
        own = slice(self._needs.n_features)
        features = take_rows(piece.features[own], rows)
        table = pa.Table.from_arrays(features, self._needs.names[own])
        by_text = list(map(categories_by_text, self._needs.columns[own]))
        return rows_of(table, by_text, self._schema)

    def numbers(self, piece: Piece, index: int) -> Floats:
        cells = piece.features[index].cast(pa.float64(), safe=False)
        return to_numpy(cells, null=np.nan)

    def refuse(self, piece: Piece, rows: Array, error: BadValueError) -> None:
        index = _index_of(error, self._needs.names)
        cells = piece.features[index]
        encoded = cells.take(from_numpy(rows)).dictionary_encode()
        values = to_numpy(encoded.indices, null=-1)
        alike = rows[values == values[error.row]]
        _refuse(piece, self._needs.names[index], cells, alike, error.reason)


class PandasFeatures:
    """Reads `Piece.frame` as `predict` does. Arrow would not tell None from NaN."""

    def __init__(self, schema: Schema, needs: RequiredColumns) -> None:
        self._schema, self._names, self._columns = schema, needs.names, needs.columns
        self._n_features = needs.n_features

    def check(self, piece: Piece) -> dict[str, Array]:
        unseen = {}
        for index, column in enumerate(self._columns):
            if column.categories is not None:
                cells = piece.frame.iloc[:, index]
                is_unseen = cells.notna() & ~cells.isin(column.categories)
                unseen[self._names[index]] = np.flatnonzero(is_unseen)
        return unseen

    def read(self, piece: Piece, rows: Array) -> Rows:
        frame = piece.frame if len(rows) == len(piece.frame) else piece.frame.iloc[rows]
        if self._n_features < len(self._columns):
            frame = frame.iloc[:, : self._n_features]
        return read_rows(frame, self._schema)

    def numbers(self, piece: Piece, index: int) -> Floats:
        cells = import_late("pandas").to_numeric(piece.frame.iloc[:, index], "coerce")
        return cells.to_numpy(np.float64, na_value=np.nan)

    def refuse(self, piece: Piece, rows: Array, error: BadValueError) -> None:
        index, value = _index_of(error, self._names), error.value
        cells = piece.frame.iloc[rows, index].to_numpy()
        alike = [error.row]
        if cells.dtype.kind == "f" and value != value:
            alike = np.flatnonzero(np.isnan(cells)).tolist()
        elif isinstance(value, str):
            alike += [at for at, x in enumerate(cells) if type(x) is str and x == value]
        for row in rows[alike].tolist():
            piece.refuse(row, self._names[index], f"{show(value)} {error.reason}")


@once_per_column
def _takes_any_type(column: InputColumn) -> bool:
    names = column.categories or ()
    return column.is_text and not all(isinstance(name, str) for name in names)


@once_per_column
def _known_to(column: InputColumn) -> Container[Any]:
    if column.hashed:
        return HashedCategories(column.hashed)
    return frozenset([*(column.categories or ()), *categories_by_text(column)])


def _index_of(error: BadValueError, names: list[str]) -> int:
    return names.index(error.column) if isinstance(error.column, str) else error.column


def _check_type(
    cells: pa.Array, name: str, column: InputColumn, piece: Piece
) -> pa.Array:
    """A column of the wrong type is the fault of the file, not of its rows."""
    kind = value_type(cells.type)
    tests: tuple[Any, ...] = (pa.types.is_string, pa.types.is_large_string)
    if not column.is_text:
        tests = (pa.types.is_floating, pa.types.is_integer)
        tests += (pa.types.is_boolean, pa.types.is_decimal)
    elif column.hashed:
        tests += (pa.types.is_integer, pa.types.is_boolean)
    if any(test(kind) for test in tests):
        return cells
    present = np.flatnonzero(~_find_missing(cells))
    if len(present) and column.is_needed:
        expected = "text" if column.is_text else "a number"
        expected += " or an integer" if column.hashed else ""
        piece.faults.clear()
        reason = f"is not {expected}: the column holds {kind}"
        _refuse(piece, name, cells, present[:1], reason)
        raise piece.first_error()
    return pa.nulls(len(cells), pa.string() if column.is_text else pa.float64())


def _is_plain_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_scalar(cells: pa.Array) -> bool:
    """Tell whether a column's values are single ones that Python can hold."""
    kind = value_type(cells.type)
    if not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind)):
        return False
    return not pa.types.is_temporal(kind) or _as_python(cells.unique()) is not None


def _as_python(cells: pa.Array) -> list[Any] | None:
    try:
        return cells.to_pylist()
    except (ValueError, OverflowError, LookupError):  # Such as a date after 9999
        return None


def _find_missing(cells: pa.Array) -> Array:
    if pa.types.is_dictionary(cells.type):
        missing = pc.is_null(cells.dictionary, nan_is_null=True).take(cells.indices)
        return to_numpy(missing, null=True)
    return to_numpy(pc.is_null(cells, nan_is_null=True))


def _find_unseen(cells: pa.Array, known: Container[Any]) -> Array:
    encoded = cells.dictionary_encode()
    is_unseen = [
        name is not None and name == name and name not in known
        for name in encoded.dictionary.to_pylist()
    ]
    if not any(is_unseen):
        return np.empty(0, np.int64)
    return np.flatnonzero(
        to_numpy(from_numpy(np.array(is_unseen)).take(encoded.indices))
    )


def _refuse(piece: Piece, name: str, cells: pa.Array, rows: Array, reason: str) -> None:
    values = _as_python(cells.take(from_numpy(rows))) or ["..."] * len(rows)
    for row, value in zip(rows.tolist(), values, strict=True):
        is_missing = value is None or value != value
        piece.refuse(row, name, _MISSING if is_missing else f"{show(value)} {reason}")
