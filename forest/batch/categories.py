"""Give a file's cells the meaning that they had in the table that was saved.

A file may hold a category only as its text, as it does intervals, dates and float32
numbers, and it has just one kind of missing value.
"""

import datetime
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from forest._arrays import Array
from forest.batch.io.arrays import from_numpy, to_numpy
from forest.core.schema import Schema
from forest.inputs.arrow import ArrowTable
from forest.inputs.description import InputColumn
from forest.inputs.joint import read_table
from forest.inputs.rows import Rows
from forest.inputs.tables import Cells

T = TypeVar("T")


def once_per_column(find: Callable[[InputColumn], T]) -> Callable[[InputColumn], T]:
    """Keep a result on its column, or each file would go through all categories."""
    key = f"{find.__module__}.{find.__qualname__}"

    @wraps(find)
    def remembered(column: InputColumn) -> T:
        if not column.categories:
            return find(column)
        if key not in vars(column):
            vars(column)[key] = find(column)
        return vars(column)[key]

    return remembered


@once_per_column
def categories_by_text(column: InputColumn) -> dict[str, Any]:
    """Map the ways in which such categories are written to the categories."""
    names = dict.fromkeys(column.categories or ()) if column.is_text else {}
    return {
        text: name
        for name in names
        if not isinstance(name, str)
        for text in _texts_of(name)
        if text not in names
    }


def restore_float32(numbers: pa.Array, column: InputColumn) -> pa.Array:
    """Take a parsed 0.1 for the category float32(0.1), which is written that way."""
    names = _float32_names(column)
    if names is None or numbers.type != pa.float64():
        return numbers
    values = to_numpy(numbers, np.nan)
    with np.errstate(over="ignore", under="ignore"):
        rounded = values.astype(np.float32)
    return from_numpy(np.where(np.isin(rounded, names), rounded, values))


@once_per_column
def _float32_names(column: InputColumn) -> Array | None:
    fractions = [c for c in column.categories or () if isinstance(c, float) and c % 1]
    if not fractions:
        return None
    with np.errstate(over="ignore", under="ignore"):
        names = np.array(fractions, np.float32)
    # Halves and quarters fit float32 too, but their text is exact.
    is_exact = names.astype(str).astype(float).tolist() == fractions
    return None if is_exact or names.tolist() != fractions else names


def rows_of(table: pa.Table, by_text: list[dict[str, Any]], schema: Schema) -> Rows:
    """Read a table, given `categories_by_text` for each of its columns."""
    return read_table(_RestoringTable(table, by_text), table.schema.names, schema)


class _RestoringTable(ArrowTable):
    form = "pandas"  # A file counts as the frame that pandas would read from it.

    def __init__(self, table: pa.Table, by_text: list[dict[str, Any]]) -> None:
        super().__init__(table)
        self._by_text = by_text

    def cells(self, place: int, rows: slice) -> Cells:
        cells, by_text = super().cells(place, rows), self._by_text[place]
        values: list[Any] = [None if each != each else each for each in cells.values]
        if by_text:
            values = [by_text.get(each, each) for each in values]
        return Cells(values, cells.positions)

    def category_places(self) -> list[int]:
        # The readers make dictionaries of any text, in no meaningful order.
        kinds = self._table.schema.types
        return [
            place
            for place in super().category_places()
            if pa.types.is_primitive(kinds[place].value_type)
        ]


def _texts_of(name: Any) -> list[str]:
    texts = [str(name)]
    if type(name) is int:  # as pandas writes it in a column with missing values
        texts.append(f"{name}.0")
    if isinstance(name, datetime.datetime):
        texts.append(name.isoformat())
        if name.timetz() == datetime.time():
            texts.append(name.date().isoformat())
    return texts
