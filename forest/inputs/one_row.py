"""The fast path for a table of one row, which is read as a dict would be.

The general reader looks at the first table of each kind. Later ones need only give up
their cells, and so skip the many small calls that make a table's library slow.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from forest._arrays import Array
from forest.core.schema import Schema
from forest.inputs.reading import read_rows
from forest.inputs.tables import RowPlan, TableRows

_MOST_LAYOUTS = 8
_MOST_PLANS = 256
# It is neither a number nor a category, so a row that needs it takes the general path.
_UNREAD: list[object] = []

# A table's names and types, which need only be comparable, and its cells
_Row: TypeAlias = tuple[object, list[Any]]


class _Layout(NamedTuple):
    columns: object
    # By the types of the cells, since a null can change a column's dtype
    plans: dict[tuple[type, ...], RowPlan | None]


def is_table_of_one_row(X: Any) -> bool:
    kind = type(X)
    return (kind.__module__.partition(".")[0], kind.__name__) in _READERS and len(
        X
    ) == 1


class OneRowReader:
    """Reads tables of one row. Any number of threads may share it."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._layouts: list[_Layout] = []

    def block(self, X: Any) -> Array | None:
        """Return a dense block, or None to leave the table to `read_rows`."""
        read = _READERS[type(X).__module__.partition(".")[0], type(X).__name__]
        try:
            columns, cells = read(X)
        except (AttributeError, OverflowError, ValueError):
            return None  # The general path reads no spare cell, and nothing private.
        plans, kinds = self._plans_for(columns), tuple(map(type, cells))
        if kinds not in plans and len(plans) < _MOST_PLANS:
            rows = read_rows(X, self._schema)
            plans[kinds] = rows.plan_for(cells) if type(rows) is TableRows else None
        if (plan := plans.get(kinds)) is None:
            return None
        for place in plan.nulls:
            cells[place] = np.nan
        record = dict(enumerate(cells))
        return plan.program.runner.read_record(record, plan.places, plan.vocabularies)

    def _plans_for(self, columns: object) -> dict[tuple[type, ...], RowPlan | None]:
        for layout in self._layouts:
            if layout.columns == columns:
                return layout.plans
        layout = _Layout(columns, {})
        self._layouts = [layout, *self._layouts[: _MOST_LAYOUTS - 1]]
        return layout.plans


def _arrow_row(table: Any) -> _Row:
    cells = [column[0].as_py() for column in table.columns]
    return ("arrow", table.schema), cells


def _polars_row(frame: Any) -> _Row:
    return ("polars", frame.columns, frame.dtypes), list(frame.row(0))


def _pandas_row(frame: Any) -> _Row:
    """Read the frame's blocks: any public way takes longer than the prediction."""
    pandas = sys.modules["pandas"]
    texts, labels = pandas.arrays.ArrowStringArray, frame.columns
    cells: list[Any] = [_UNREAD] * len(labels)
    dtypes: list[object] = [None] * len(labels)
    for block in frame._mgr.blocks:
        array, places = block.values, block.mgr_locs.as_array.tolist()
        kind, place = type(array), places[0]
        if kind is np.ndarray and len(places) == 1:
            cells[place], dtypes[place] = array.item(), array.dtype.char
        elif kind is np.ndarray:
            dtype = array.dtype.char
            for place, cell in zip(places, array.ravel().tolist(), strict=True):
                cells[place], dtypes[place] = cell, dtype
        elif kind is texts:
            cell = array._pa_array[0].as_py()
            if cell is None and array.dtype.na_value is not pandas.NA:
                cell = np.nan
            cells[place], dtypes[place] = cell, "text"
        elif kind is pandas.Categorical:
            code, names = array._ndarray.item(), array._dtype._categories._data
            if code < 0:
                cells[place] = np.nan
            elif type(names) is texts:
                cells[place] = names._pa_array[code].as_py()
            elif type(names) is np.ndarray:
                cells[place] = names.item(code)
            dtypes[place] = "category"
        elif array.ndim == 1 and getattr(array.dtype, "na_value", None) is pandas.NA:
            (cell,) = array.tolist()
            cells[place] = None if cell is pandas.NA else cell
            dtypes[place] = str(array.dtype)
    names = labels._values
    if type(names) is texts:
        return ("pandas on Arrow", names._pa_array, dtypes), cells
    return ("pandas", names.tolist(), dtypes), cells


# By the package and the name of a table's class
_READERS: dict[tuple[str, str], Callable[[Any], _Row]] = {
    ("pandas", "DataFrame"): _pandas_row,
    ("polars", "DataFrame"): _polars_row,
    ("pyarrow", "RecordBatch"): _arrow_row,
    ("pyarrow", "Table"): _arrow_row,
}
