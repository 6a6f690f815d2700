"""Polars frames, and any other eager frame that narwhals knows."""

from typing import Any

import narwhals.stable.v2 as nw

from forest._arrays import Array
from forest.inputs.tables import Cells, Table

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
    encodes_freely = True

    def __init__(self, native: Any) -> None:
        frame = nw.from_native(native, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            # As an array it would lose its names, and be read in the wrong order.
            hint = " Collect it first." if isinstance(frame, nw.LazyFrame) else ""
            raise ValueError(
                "Expected a table in memory, such as one of pandas, Polars or Arrow, "
                f"got a {type(native).__module__}.{type(native).__name__}.{hint}"
            )
        self._frame = frame
        self._is_polars = frame.implementation.is_polars()
        self._columns: dict[int, Any] = {}
        self._views: dict[int, Array] = {}
        self.names = frame.columns
        self.n_rows = len(frame)

    def dtype(self, place: int) -> str:
        column = self._column(place)
        dtype = _DTYPES.get(type(column.dtype), "O")
        if dtype not in "fO" and column.null_count():
            return "O" if dtype == "?" else "f" if dtype in "bBhH" else "d"
        return dtype

    def reals(self, place: int, rows: slice) -> Array | None:
        if place in self._views:
            return self._views[place][rows]
        part = self._part(place, rows)
        dtype = part.dtype
        if dtype == nw.Decimal:
            # A direct cast does not always give the nearest float.
            part = part.cast(nw.String).cast(nw.Float64)
        elif not (dtype.is_numeric() or dtype == nw.Boolean):
            return None
        elif dtype == nw.Boolean or type(dtype) not in _DTYPES:
            part = part.cast(nw.Float64)
        elif self._is_polars:
            whole = self._column(place).to_native()
            if whole.n_chunks() == 1 and not whole.null_count():
                self._views[place] = whole.to_numpy()
                return self._views[place][rows]
        return part.to_numpy()

    def cells(self, place: int, rows: slice) -> Cells:
        part = self._part(place, rows)
        is_text = part.dtype in (nw.String, nw.Categorical, nw.Enum)
        if not (is_text or part.dtype.is_numeric() or part.dtype == nw.Boolean):
            return Cells(part.to_list())
        values = part.unique().drop_nulls().to_list()
        if is_text and self._is_polars:  # twice as quick as replacing
            codes = part.cast(nw.String).cast(nw.Enum(values)).to_native().to_physical()
            positions = codes.cast(int).fill_null(-1)
        else:
            positions = part.replace_strict(
                values, range(len(values)), default=-1, return_dtype=nw.Int32
            )
        return Cells([*values, None], positions.to_numpy())

    def holds_nulls(self, place: int) -> bool:
        return True

    def category_places(self) -> list[int]:
        dtypes = enumerate(self._frame.schema.dtypes())
        return [place for place, dtype in dtypes if dtype == nw.Enum]

    def declared_categories(self, place: int) -> tuple[Any, ...]:
        return tuple(self._column(place).dtype.categories)

    def _column(self, place: int) -> Any:
        if place not in self._columns:
            self._columns[place] = self._frame.get_column(self.names[place])
        return self._columns[place]

    def _part(self, place: int, rows: slice) -> Any:
        column = self._column(place)
        return column if rows.stop - rows.start == self.n_rows else column[rows]
