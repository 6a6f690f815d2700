"""The rows of a worksheet, in constant memory.

openpyxl parses the cells. Its own loop over the rows keeps something of each, fills any
gap between two however long, and passes merged cells off as empty.
"""

import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet._reader import WorkSheetParser
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from forest.batch.errors import InputError

# Excel's own limits
MAX_ROW, MAX_COLUMN = 1 << 20, 1 << 14
_ROW, _FORMULA, _MERGE = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "f", "mergeCell")
)


class Row(NamedTuple):
    """A row's number from 1, and the values of its filled cells by place from 0."""

    number: int
    cells: dict[int, Any]

    def as_list(self) -> list[Any]:
        return list(map(self.cells.get, range(max(self.cells, default=-1) + 1)))


class Merge(NamedTuple):
    place: int
    first_row: int
    last_row: int


class ErrorValue(str):
    """What a formula gives when it fails, such as ``#REF!``."""


class Uncomputed(str):
    """The empty text that stands for a formula which was saved without its value."""


class _Padded(int):
    """A whole number that the sheet shows with leading zeros, as it may an id."""

    width: int

    def __str__(self) -> str:
        return f"{int(self):0{self.width}}"


class Sheet(ReadOnlyWorksheet):
    def _get_size(self) -> None:
        """Skip what would read and hold a whole sheet that does not state its size."""


def open_sheets(file: BinaryIO) -> list[Sheet]:
    reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    with warnings.catch_warnings(action="ignore"):  # about styles and the like
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        apply_stylesheet(reader.archive, reader.wb)
        return [
            Sheet(reader.wb, sheet.name, relation.target, reader.shared_strings)
            for sheet, relation in reader.parser.find_sheets()
            if relation.Type.endswith("/worksheet")
        ]


def read_rows(sheet: Sheet, file: str) -> Iterator[Row]:
    """Yield the rows that the sheet lists, which may leave out empty ones."""
    book = sheet.parent
    parser = WorkSheetParser(
        None,
        sheet._shared_strings,
        data_only=True,
        epoch=book.epoch,
        date_formats=book._date_formats,
        timedelta_formats=book._timedelta_formats,
    )
    last = 0
    for element in _elements(sheet, _ROW):
        number, parsed = parser.parse_row(element)
        parser.row_dimensions.clear()
        if number > MAX_ROW or any(cell["column"] > MAX_COLUMN for cell in parsed):
            raise InputError(
                f"{file}, row {number}: the sheet is larger than Excel's limits of "
                f"{MAX_ROW:,} rows and {MAX_COLUMN:,} columns; save it as CSV"
            )
        if number <= last:
            raise ValueError(f"row {number} follows row {last}")
        last = number
        cells = {}
        for cell, xml in zip(parsed, element, strict=True):
            if cell["value"] is not None:
                cells[cell["column"] - 1] = _value_of(ReadOnlyCell(sheet, **cell))
            # A computed formula may give an empty text.
            elif xml.find(_FORMULA) is not None and xml.get("t") != "str":
                cells[cell["column"] - 1] = Uncomputed()
        yield Row(number, cells)


def read_merges(sheet: Sheet) -> Iterator[Merge]:
    for element in _elements(sheet, _MERGE):
        column, first_row, _, last_row = range_boundaries(element.get("ref"))
        yield Merge(column - 1, first_row, last_row)


def _value_of(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return ErrorValue(value)
    if type(value) is int and set(cell.number_format) == {"0"}:
        value = _Padded(value)
        value.width = len(cell.number_format)
    return value


def _elements(sheet: Sheet, tag: str) -> Iterator[Element]:
    """Yield the rows or merged ranges, and drop each from the tree once it is read."""
    path: list[Element] = []
    with sheet._get_source() as xml:
        for event, element in iterparse(xml, ("start", "end")):
            if event == "start":
                path.append(element)
                continue
            path.pop()
            if element.tag == tag:
                yield element
            if len(path) == 2:  # As in worksheet/sheetData/row
                path[-1].clear()
