"""Arrow tables and record batches, read directly: they may repeat a spare column."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest._arrays import Array
from forest.inputs.arrow_buffers import dtype_of, to_numpy
from forest.inputs.tables import Cells, Table


class ArrowTable(Table):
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
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def cells_of(column: Any) -> Cells:
    """Return the cells of a chunked array, with NaN for nulls."""
    if not pa.types.is_dictionary(column.type):
        try:
            column = pc.dictionary_encode(column.combine_chunks())
        except pa.ArrowNotImplementedError:  # for lists and other nested types
            return Cells(_objects(column))
    values: list[Any] = [np.nan]
    positions = []
    for chunk in getattr(column, "chunks", [column]):
        indices, dictionary = chunk.indices, chunk.dictionary
        if len(dictionary) > len(chunk):
            used = pc.dictionary_encode(indices)
            if pa.types.is_string_view(dictionary.type):  # which has no `take`
                dictionary = dictionary.cast(pa.large_string())
            indices, dictionary = used.indices, dictionary.take(used.dictionary)
        positions.append(to_numpy(indices.cast(pa.int64()), -len(values)) + len(values))
        values += _objects(dictionary)
    return Cells(values, np.concatenate(positions))


def _is_real(kind: Any) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def _objects(array: Any) -> list[Any]:
    return [np.nan if cell is None else cell for cell in array.to_pylist()]
