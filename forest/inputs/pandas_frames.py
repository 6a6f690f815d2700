"""pandas data frames, read directly: only here can None differ from NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from forest._arrays import Array
from forest.inputs.arrays import dtype_character
from forest.inputs.tables import Cells, Table
from forest.transforms.tracing import NULLABLE_FLOAT32, NULLABLE_INTEGER
from forest.transforms.values import REAL_KINDS


class PandasTable(Table):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._dtypes = frame.dtypes.tolist()
        self._arrays: dict[int, Any] = {}
        self.n_rows = len(frame)

    def dtype(self, place: int) -> str:
        dtype = self._dtypes[place]
        if isinstance(dtype, np.dtype):
            return dtype_character(dtype)
        if dtype.kind in "iuf" and getattr(dtype, "itemsize", 8) < 8:
            return NULLABLE_FLOAT32 if dtype.kind == "f" else NULLABLE_INTEGER
        # scikit-learn converts nullable numbers to float64.
        return "d" if dtype.kind in REAL_KINDS else "O"

    def reals(self, place: int, rows: slice) -> Array | None:
        dtype = self._dtypes[place]
        if isinstance(dtype, pd.ArrowDtype):
            from forest.inputs.arrow import reals_of

            return reals_of(self._part(place, rows).__arrow_array__())
        if dtype.kind not in REAL_KINDS:
            return None
        part = self._part(place, rows)
        return (
            part if isinstance(dtype, np.dtype) else part.to_numpy("d", na_value=np.nan)
        )

    def cells(self, place: int, rows: slice) -> Cells:
        part = self._part(place, rows)
        if self.may_mix_types(place):
            return Cells(part.tolist())
        if isinstance(part.dtype, pd.ArrowDtype):
            from forest.inputs.arrow import cells_of

            return cells_of(part.__arrow_array__())
        missing = None if self.holds_nulls(place) else np.nan
        if isinstance(part, pd.arrays.ArrowStringArray):
            from forest.inputs.arrow import cells_of

            texts, positions = cells_of(part.__arrow_array__())
            return Cells([missing if t is None else t for t in texts], positions)
        if isinstance(part, pd.Categorical) and len(part.categories) < len(part):
            positions, values = part.codes.astype(np.intp), part.categories
        else:
            positions, values = pd.factorize(part)
        # The position of a missing value is -1.
        return Cells([*np.asarray(values, dtype=object).tolist(), missing], positions)

    def matrix(self, places: Sequence[int], rows: slice, dtype: str) -> Array | None:
        dtypes = {self._dtypes[place] for place in places}
        if not all(isinstance(d, np.dtype) and d.kind in REAL_KINDS for d in dtypes):
            return None
        frame = self._frame
        if rows.stop - rows.start < self.n_rows:
            frame = frame.iloc[rows]
        if places != list(range(len(self._dtypes))):
            frame = frame.iloc[:, places]
        # The kernel rounds floats as it reads them, so those need no copy.
        is_ready = dtypes in ({np.dtype("f")}, {np.dtype("d")})
        return np.require(frame.to_numpy(None if is_ready else dtype), None, "A")

    def may_mix_types(self, place: int) -> bool:
        return isinstance(self._dtypes[place], np.dtypes.ObjectDType)

    def holds_nulls(self, place: int) -> bool:
        dtype = self._dtypes[place]
        # scikit-learn takes the NaN of text, objects and categories as it stands.
        return dtype.kind in REAL_KINDS or getattr(dtype, "na_value", None) is pd.NA

    def sparse_dtype(self, place: int) -> str | None:
        dtype = self._dtypes[place]
        is_sparse = isinstance(dtype, pd.SparseDtype) and dtype.kind in REAL_KINDS
        if is_sparse and dtype.fill_value is not pd.NA and dtype.fill_value == 0:
            return dtype_character(dtype.subtype)
        return None

    def category_places(self) -> list[int]:
        dtypes = enumerate(self._dtypes)
        return [at for at, dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)]

    def declared_categories(self, place: int) -> tuple[Any, ...]:
        return tuple(self._dtypes[place].categories.tolist())

    def _part(self, place: int, rows: slice) -> Any:
        if place not in self._arrays:
            column = self._frame.iloc[:, place]
            is_plain = (
                isinstance(column.dtype, np.dtype) and column.dtype.kind not in "mM"
            )
            self._arrays[place] = column.to_numpy() if is_plain else column.array
        return self._arrays[place][rows]
