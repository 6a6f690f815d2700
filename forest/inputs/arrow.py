"""Arrow tables and record batches, read directly: they may repeat a spare column."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest._arrays import Array
from forest.inputs import native
from forest.inputs.arrow_buffers import dtype_of, to_numpy
from forest.inputs.arrow_types import plain_column
from forest.inputs.tables import Cells, Table
from forest.transforms.tracing import Form

_MANY_ROWS = 256


class ArrowTable(Table):
    form: Form = "polars"  # scikit-learn treats the two alike.
    encodes_freely = True

    def __init__(self, table: Any) -> None:
        self._table = pa.table(table) if isinstance(table, pa.RecordBatch) else table
        self._views: dict[int, Array] = {}
        self.n_rows = table.num_rows

    def dtype(self, place: int) -> str:
        """Return the dtype that the column would have in pandas."""
        column = self._table.column(place)
        kind = column.type
        if pa.types.is_boolean(kind) and not column.null_count:
            return "?"
        if pa.types.is_floating(kind):
            return dtype_of(kind).char
        if pa.types.is_integer(kind):
            return "d" if column.null_count else dtype_of(kind).char
        return "O"

    def reals(self, place: int, rows: slice) -> Array | None:
        if place in self._views:
            return self._views[place][rows]
        column = self._table.column(place)
        if _is_real(column.type) and column.num_chunks == 1 and not column.null_count:
            self._views[place] = to_numpy(column.chunk(0))
            return self._views[place][rows]
        return reals_of(column[rows])

    def cells(self, place: int, rows: slice) -> Cells:
        return cells_of(self._table.column(place)[rows])

    def holds_nulls(self, place: int) -> bool:
        return True

    def category_places(self) -> list[int]:
        kinds = enumerate(self._table.schema.types)
        return [place for place, kind in kinds if pa.types.is_dictionary(kind)]

    def declared_categories(self, place: int) -> tuple[Any, ...]:
        chunks = self._table.column(place).chunks
        names = (name for chunk in chunks for name in _objects(chunk.dictionary))
        return tuple(dict.fromkeys(n for n in names if isinstance(n, Hashable)))


def reals_of(column: Any) -> Array | None:
    """Return a chunked array of numbers, or None if it holds something else."""
    kind = column.type
    if pa.types.is_decimal(kind):
        # A direct cast does not always give the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_boolean(kind):
        column = column.cast(pa.int8())
    elif not _is_real(kind):
        return None
    parts = [to_numpy(chunk, np.float64(np.nan)) for chunk in column.chunks]
    return parts[0] if len(parts) == 1 else np.concatenate([*parts, []])


def cells_of(column: Any) -> Cells:
    """Return the cells of a chunked array, with None for nulls."""
    array = plain_column(column)
    if (cells := _few_texts_of(array)) is not None:
        return cells
    try:
        array = pc.dictionary_encode(array)
    except pa.ArrowNotImplementedError:  # for lists and other nested types
        return Cells(_objects(array))
    indices, dictionary = array.indices, array.dictionary
    if len(dictionary) > len(array):
        used = pc.dictionary_encode(indices)
        indices, dictionary = used.indices, dictionary.take(used.dictionary)
    return Cells([*_objects(dictionary), None], to_numpy(indices.cast(pa.int64()), -1))


def _few_texts_of(array: Any) -> Cells | None:
    """Return the cells of a long array of few distinct strings, or else None."""
    is_large = pa.types.is_large_string(array.type)
    if len(array) < _MANY_ROWS or not (is_large or pa.types.is_string(array.type)):
        return None
    _, offsets, data = array.buffers()
    n_bounds = array.offset + len(array) + 1
    bounds = np.frombuffer(offsets, np.int64 if is_large else np.int32, n_bounds)
    found = native.texts.number_texts(
        np.require(bounds[array.offset :], None, "A"),
        np.frombuffer(data or b"", np.uint8),
    )
    if found is None:
        return None
    texts, positions = found
    if array.null_count:
        positions[to_numpy(array.is_null())] = -1
    try:
        return Cells([*map(bytes.decode, texts), None], positions)
    except UnicodeDecodeError:
        return None


def _is_real(kind: Any) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _objects(array: Any) -> list[Any]:
    try:
        return array.to_pylist()
    except (OverflowError, ValueError):
        return list(map(_object, array))


def _object(cell: pa.Scalar) -> Any:
    try:
        return cell.as_py()
    except (OverflowError, ValueError):
        # A list is neither a number nor a category, so the row raises an error.
        return [f"a {cell.type} that Python cannot hold"]
