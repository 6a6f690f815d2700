"""Polars frames, and any other eager frame that narwhals knows."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from forest._arrays import Array
from forest.columns.tables import Cells, Table

_DTYPES: dict[Any, str] = {
    nw.Boolean: "?",
    nw.Int8: "b",
    nw.UInt8: "B",
    nw.Int16: "h",
    nw.UInt16: "H",
    nw.Int32: "i",
    nw.UInt32: "I",
    nw.Int64: "q",
    nw.UInt64: "Q",
    nw.Float32: "f",
    nw.Float64: "d",
}


class NarwhalsTable(Table):
    form = "polars"

    def __init__(self, native: Any) -> None:
        frame = nw.from_native(native, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            # As an array it would lose its names, and be read in the wrong order.
            hint = " Collect it first." if isinstance(frame, nw.LazyFrame) else ""
            raise ValueError(
                "Expected a table in memory, such as one of pandas, Polars or Arrow, "
                f"got a {type(native).__module__}.{type(native).__name__}.{hint}"
            )
        self._columns = list(frame.iter_columns())
        self.names = frame.columns
        self.n_rows = len(frame)

    def dtype(self, place: int) -> str:
        column = self._columns[place]
        dtype = _DTYPES.get(type(column.dtype), "O")
        if dtype not in "fO" and column.null_count():
            return "O" if dtype == "?" else "f" if dtype in "bBhH" else "d"
        return dtype

    def reals(self, place: int, rows: slice) -> Array | None:
        part = self._part(place, rows)
        dtype = part.dtype
        if dtype == nw.Decimal:
            # A direct cast does not always give the nearest float.
            part = part.cast(nw.String).cast(nw.Float64)
        elif not (dtype.is_numeric() or dtype == nw.Boolean):
            return None
        elif dtype == nw.Boolean or type(dtype) not in _DTYPES:
            part = part.cast(nw.Float64)
        return part.to_numpy()

    def cells(self, place: int, rows: slice) -> Cells:
        part = self._part(place, rows)
        dtype = part.dtype
        if not (dtype.is_numeric() or dtype in (nw.String, nw.Categorical, nw.Enum)):
            return Cells([np.nan if cell is None else cell for cell in part.to_list()])
        distinct = part.unique().drop_nulls()
        values = distinct.to_list()
        positions = part.replace_strict(
            values, range(len(values)), default=-1, return_dtype=nw.Int32
        )
        return Cells([*values, np.nan], positions.to_numpy())

    def _part(self, place: int, rows: slice) -> Any:
        column = self._columns[place]
        return column if rows.stop - rows.start == self.n_rows else column[rows]
