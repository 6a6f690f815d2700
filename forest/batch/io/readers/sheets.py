"""Excel workbooks."""

import datetime
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, TypeAlias
from zipfile import BadZipFile

import numpy as np
import openpyxl
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from forest.batch.errors import InputError
from forest.batch.io.arrays import from_texts
from forest.batch.io.headers import MAX_TITLE_ROWS, Candidate, Header, find_header
from forest.batch.io.input_files import Input
from forest.batch.io.rendering import to_json
from forest.batch.io.text_values import CellReader, Notation, find_decimal_mark
from forest.batch.options import Options
from forest.batch.pieces import Piece, Pieces
from forest.batch.required_columns import RequiredColumns
from forest.batch.summary import Summary

# openpyxl lets through whatever its ZIP and XML parsers raise.
DAMAGE_ERRORS = (
    *(BadZipFile, zlib.error, EOFError, OSError),
    *(SyntaxError, LookupError, TypeError, ValueError),
)

_PIECE_CELLS = 200_000
_ROW, _FORMULA, _VALUE, _MERGE = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "f", "v", "mergeCell")
)

# A row's number, and its cells up to the last that is filled
_Row: TypeAlias = tuple[int, list[Any]]
# By the row in which merged cells begin: the place and the last row of each
_Merges: TypeAlias = dict[int, list[tuple[int, int]]]


def read(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Pieces:
    with warnings.catch_warnings(action="ignore"):  # about styles and the like
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheet, header = _choose_sheet(book, source.name, needs, options)
    below = (row for row in _rows_of(sheet) if row[0] >= header.first_place)
    rows = _fill_merged(below, _survey(sheet, header, source.name))
    parse = partial(_parse, source.name, header, needs, CellReader(needs))
    mark, counts = options.decimal, Summary(matched_headers=header.loose_matches)
    n_rows = min(_PIECE_CELLS // len(header.row.cells), needs.piece_rows)
    while True:
        block = list(islice(rows, n_rows))
        mark = mark or _find_decimal_mark(block, header, needs)
        notation = Notation(mark or ".", options.decimal is not None)
        yield partial(parse, notation, block, counts)
        if len(block) < n_rows:
            return
        counts = Summary()


def _choose_sheet(
    book: Any, file: str, needs: RequiredColumns, options: Options
) -> tuple[Any, Header]:
    """Take the sheet that the user names, or else the only one that fits the model."""
    sheets = [each for each in book.worksheets if options.sheet in (None, each.title)]
    if not sheets:
        titles = ", ".join(repr(each.title) for each in book.worksheets)
        raise InputError(f"{file}: there is no sheet {options.sheet!r}, only {titles}")
    fitting, errors = [], []
    for sheet in sheets:
        where = f"{file}, sheet {sheet.title!r}" if len(sheets) > 1 else file
        candidates = (
            Candidate(number, list(map(_as_text, cells)))
            for number, cells in islice(_rows_of(sheet), MAX_TITLE_ROWS)
        )
        try:
            header = find_header(candidates, needs, options.header, f"{where}, row")
        except InputError as error:
            errors.append(error)
        else:
            fitting.append((sheet, header))
    if len(fitting) > 1:
        titles = ", ".join(repr(sheet.title) for sheet, _ in fitting)
        raise InputError(f"{file}: the sheets {titles} all fit; choose with --sheet")
    if not fitting:
        hint = "; no other sheet fits either, see --sheet" if len(errors) > 1 else ""
        raise InputError(f"{errors[0]}{hint}")
    return fitting[0]


def _rows_of(sheet: Any) -> Iterator[_Row]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would hide rows.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [
            _Padded.of(cell) if cell.data_type == "n" else cell.value for cell in row
        ]
        while cells and not _as_text(cells[-1]).strip():
            cells.pop()
        if cells:
            yield number, cells


def _survey(sheet: Any, header: Header, file: str) -> _Merges:
    """Find what openpyxl's streaming reader would pass off as empty cells.

    These are merged cells, and formulas that were saved without a value.
    """
    places, merges = set(header.positions.all), defaultdict(list)
    with sheet._get_source() as xml:
        for _, element in iterparse(xml):
            if element.tag == _MERGE:
                column, first, _, last = range_boundaries(element.get("ref"))
                if column - 1 in places:
                    merges[first].append((column - 1, last))
            elif element.tag == _ROW:
                for cell in filter(_lacks_value, element):
                    number, column = coordinate_to_tuple(cell.get("r"))
                    if number >= header.first_place and column - 1 in places:
                        raise InputError(
                            f"{file}, cell {cell.get('r')}: the formula has never been "
                            "computed; open the workbook in a spreadsheet and save it"
                        )
                element.clear()
    return merges


def _lacks_value(cell: Any) -> bool:
    is_formula = cell.find(_FORMULA) is not None
    # A computed formula may give an empty text.
    return is_formula and not cell.findtext(_VALUE) and cell.get("t") != "str"


def _fill_merged(rows: Iterator[_Row], merges: _Merges) -> Iterator[_Row]:
    """Repeat a merged cell's value in each row that it covers."""
    covering: dict[int, tuple[int, Any]] = {}
    for number, cells in rows:
        for place, last in merges.get(number, ()):
            covering[place] = last, _cell_at(cells, place)
        for place, (last, value) in covering.items():
            if number <= last:
                cells.extend([None] * (place + 1 - len(cells)))
                cells[place] = value
        yield number, cells


def _cell_at(cells: list[Any], place: int) -> Any:
    return cells[place] if place < len(cells) else None


def _find_decimal_mark(
    block: list[_Row], header: Header, needs: RequiredColumns
) -> str | None:
    """Only numbers that are stored as text have one."""
    columns = zip(header.positions.features, needs.columns, strict=True)
    places = [place for place, column in columns if not column.is_text]
    cells = (_cell_at(row, place) for _, row in block for place in places)
    return find_decimal_mark(from_texts([x for x in cells if isinstance(x, str)]))


class _Padded(int):
    """A whole number that the sheet shows with leading zeros, as it may an id."""

    width: int

    @classmethod
    def of(cls, cell: Any) -> Any:
        if not isinstance(cell.value, int) or set(cell.number_format) != {"0"}:
            return cell.value
        number = cls(cell.value)
        number.width = len(cell.number_format)
        return number

    def __str__(self) -> str:
        return f"{int(self):0{self.width}}"


def _parse(
    file: str,
    header: Header,
    needs: RequiredColumns,
    cell_reader: CellReader,
    notation: Notation,
    block: list[_Row],
    counts: Summary,
) -> Piece:
    def originals(rows: list[int]) -> list[str]:
        return [to_json(block[row][1]) for row in rows]

    def texts_at(place: int, mark: str | None = None) -> Any:
        cells = (_cell_at(row, place) for _, row in block)
        return from_texts([_as_text(cell, mark or ".") for cell in cells])

    places = np.array([number for number, _ in block], np.int64)
    piece = Piece(file, "row", places, originals, counts=counts)
    piece.kept = [texts_at(place) for place in header.positions.kept]
    features = [
        texts_at(place, None if column.is_text else notation.mark)
        for place, column in zip(header.positions.features, needs.columns, strict=True)
    ]
    cell_reader.read(features, notation, piece)
    return piece


def _as_text(value: Any, mark: str = ".") -> str:
    if isinstance(value, float):
        return repr(value).replace(".", mark)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
