"""Categories that a file holds only as their text: intervals, dates, mixed types."""

import datetime
from typing import Any

import pyarrow as pa

from forest.core.schema import Schema
from forest.inputs.arrow import ArrowTable
from forest.inputs.description import InputColumn
from forest.inputs.names import find_columns
from forest.inputs.rows import Rows
from forest.inputs.tables import Cells, TableRows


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


def rows_of(table: pa.Table, by_text: list[dict[str, Any]], schema: Schema) -> Rows:
    """Read a table, given `categories_by_text` for each of its columns."""
    places = find_columns(table.schema.names, schema)
    return TableRows(_RestoringTable(table, by_text), places, schema)


class _RestoringTable(ArrowTable):
    def __init__(self, table: pa.Table, by_text: list[dict[str, Any]]) -> None:
        super().__init__(table)
        self._by_text = by_text

    def cells(self, place: int, rows: slice) -> Cells:
        cells, by_text = super().cells(place, rows), self._by_text[place]
        if not by_text:
            return cells
        return cells._replace(values=[by_text.get(each, each) for each in cells.values])


def _texts_of(name: Any) -> list[str]:
    texts = [str(name)]
    if isinstance(name, datetime.datetime):
        texts.append(name.isoformat())
        if name.timetz() == datetime.time():
            texts.append(name.date().isoformat())
    return texts
