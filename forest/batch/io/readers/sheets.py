"""Excel workbooks."""

import datetime
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from openpyxl.utils import get_column_letter

from forest.batch.errors import InputError
from forest.batch.io.arrays import from_texts
from forest.batch.io.headers import MAX_TITLE_ROWS, Candidate, Header, find_header
from forest.batch.io.input_files import Input
from forest.batch.io.readers.worksheet import (
    ErrorValue,
    Row,
    Sheet,
    Uncomputed,
    open_sheets,
    read_merges,
    read_rows,
)
from forest.batch.io.rendering import to_json
from forest.batch.io.text_values import CellReader, Notation, find_decimal_mark
from forest.batch.options import Options
from forest.batch.pieces import Piece, Pieces, show
from forest.batch.required_columns import RequiredColumns
from forest.batch.summary import Summary

# openpyxl lets through whatever its ZIP and XML parsers raise.
DAMAGE_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    SyntaxError,
    LookupError,
    TypeError,
    ValueError,
)

_PIECE_CELLS = 200_000


def read(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Pieces:
    sheet, header = _choose_sheet(file, source.name, needs, options)
    rows = _fill_merged(_rows_below(header, sheet, source.name), sheet, header)
    parse = partial(_parse, source.name, header, needs, CellReader(needs))
    mark, counts = options.decimal, Summary(matched_headers=header.loose_matches)
    for block in _cut(rows, needs.piece_rows):
        if not options.score_empty_rows:
            filled = [row for row in block if row.cells]
            block, counts.empty_rows = filled, len(block) - len(filled)
        mark = mark or _find_decimal_mark(block, header, needs)
        notation = Notation(mark or ".", options.decimal is not None)
        yield partial(parse, notation, block, counts)
        counts = Summary()


def read_names(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Iterator[list[str]]:
    yield _choose_sheet(file, source.name, needs, options)[1].names(source.name)


def _choose_sheet(
    opened: BinaryIO, file: str, needs: RequiredColumns, options: Options
) -> tuple[Sheet, Header]:
    """Take the sheet that the user names, or else the only one that fits the model."""
    found = open_sheets(opened)
    sheets = [each for each in found if options.sheet in (None, each.title)]
    if not sheets:
        titles = ", ".join(repr(each.title) for each in found)
        raise InputError(f"{file}: there is no sheet {options.sheet!r}, only {titles}")
    fitting, errors = [], []
    for sheet in sheets:
        where = f"{file}, sheet {sheet.title!r}" if len(sheets) > 1 else file
        rows = filter(_is_filled, read_rows(sheet, where))
        candidates = map(_candidate, islice(rows, MAX_TITLE_ROWS))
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


def _is_filled(row: Row) -> bool:
    return any(_as_text(cell).strip() for cell in row.cells.values())


def _candidate(row: Row) -> Candidate:
    cells = list(map(_as_text, row.as_list()))
    while not cells[-1].strip():
        cells.pop()
    return Candidate(row.number, cells)


def _rows_below(header: Header, sheet: Sheet, file: str) -> Iterator[Row]:
    """Yield every row up to the sheet's last, and the empty ones without cells."""
    places, expected = set(header.positions.all), header.first_place
    for row in read_rows(sheet, file):
        if row.number < expected:
            continue
        for place, cell in row.cells.items():
            if isinstance(cell, Uncomputed) and place in places:
                raise InputError(
                    f"{file}, cell {get_column_letter(place + 1)}{row.number}: the "
                    "formula has never been computed; open the workbook in a "
                    "spreadsheet and save it"
                )
        yield from (Row(number, {}) for number in range(expected, row.number))
        yield row if _is_filled(row) else Row(row.number, {})
        expected = row.number + 1


def _fill_merged(rows: Iterator[Row], sheet: Sheet, header: Header) -> Iterator[Row]:
    """Repeat a merged cell's value in each row that it covers and that is not empty."""
    places, beginning = set(header.positions.all), defaultdict(list)
    for merge in read_merges(sheet):
        if merge.place in places and merge.last_row > merge.first_row:
            beginning[merge.first_row].append(merge)
    covering: dict[int, tuple[int, Any]] = {}
    for row in rows:
        for merge in beginning.pop(row.number, ()):
            covering[merge.place] = merge.last_row, row.cells.get(merge.place)
        for place, (last_row, value) in covering.items():
            if row.cells and row.number <= last_row:
                row.cells[place] = value
        yield row


def _cut(rows: Iterator[Row], max_rows: int) -> Iterator[list[Row]]:
    block, n_cells = [], 0
    for row in rows:
        block.append(row)
        n_cells += len(row.cells)
        if len(block) == max_rows or n_cells >= _PIECE_CELLS:
            yield block
            block, n_cells = [], 0
    yield block


def _find_decimal_mark(
    block: list[Row], header: Header, needs: RequiredColumns
) -> str | None:
    """Only numbers that are stored as text have one."""
    columns = zip(header.positions.features, needs.columns, strict=True)
    places = [place for place, column in columns if not column.is_text]
    cells = (row.cells.get(place) for row in block for place in places)
    return find_decimal_mark(from_texts([x for x in cells if isinstance(x, str)]))


def _parse(
    file: str,
    header: Header,
    needs: RequiredColumns,
    cell_reader: CellReader,
    notation: Notation,
    block: list[Row],
    counts: Summary,
) -> Piece:
    def originals(rows: list[int]) -> list[str]:
        return [to_json(block[row].as_list()) for row in rows]

    def texts_at(place: int, mark: str | None = None) -> pa.Array:
        cells = (row.cells.get(place) for row in block)
        return from_texts([_as_text(cell, mark or ".") for cell in cells])

    places = np.array([row.number for row in block], np.int64)
    piece = Piece(file, "row", places, originals, counts=counts)
    piece.kept = [texts_at(place) for place in header.positions.kept]
    features = []
    for place, name, column in zip(
        header.positions.features, needs.names, needs.columns, strict=True
    ):
        features.append(texts_at(place, None if column.is_text else notation.mark))
        expected = "a value, but an Excel error" if column.is_text else "a number"
        for index, row in enumerate(block):
            cell = row.cells.get(place)
            # #N/A is how a sheet says that a value is missing.
            if isinstance(cell, ErrorValue) and cell != "#N/A":
                piece.refuse(index, name, f"{show(cell)} is not {expected}")
    cell_reader.read(features, notation, piece)
    return piece


def _as_text(value: Any, mark: str = ".") -> str:
    if isinstance(value, float):
        return repr(value).replace(".", mark)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
