"""CSV and TSV."""

import codecs
import csv
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from forest._arrays import Array
from forest._runtime.loading import load_extension
from forest.batch.io.arrays import from_numpy, from_texts, whole
from forest.batch.io.headers import MAX_TITLE_ROWS, Candidate, Header, find_header
from forest.batch.io.input_files import TEXT_DAMAGE_ERRORS, Input, read_text
from forest.batch.io.text_values import (
    CellReader,
    Notation,
    find_decimal_mark,
    has_long_codes,
)
from forest.batch.options import Options
from forest.batch.pieces import MAX_ROW_BYTES, PIECE_BYTES, Piece, Pieces, row_too_long
from forest.batch.required_columns import RequiredColumns
from forest.batch.summary import Summary, count_of

DAMAGE_ERRORS = TEXT_DAMAGE_ERRORS

# Where all fit, as with a single column, the first is taken: it is the rarest in cells.
_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
# The columns of what `find_rows` gives
_START, _STOP, _LINE, _N_CELLS = range(4)
# In place of the number of cells, if all are empty
_EMPTY = 0


class _Block(NamedTuple):
    text: bytes
    rows: Array


def read(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Pieces:
    texts = read_text(file, source, options.encoding)
    head, is_whole = _read_head(texts)
    header = _find_header(head, is_whole, source, needs, options)
    width = _row_width(head, is_whole, header)
    parser = _Parser(source.name, header, width, needs)
    mark, counts = options.decimal, Summary(matched_headers=header.loose_matches)
    texts = chain([head], texts)
    separator = header.row.separator
    for text, rows in _cut(texts, separator, width, needs.piece_rows, source.name):
        rows = rows[rows[:, _LINE] >= header.first_place]
        if not options.score_empty_rows:
            is_empty = rows[:, _N_CELLS] == _EMPTY
            rows, counts.empty_rows = rows[~is_empty], int(is_empty.sum())
        block = _Block(text, rows)
        mark = mark or parser.find_decimal_mark(block)
        # Between semicolons, 1.234 is as likely to be thousands.
        usual = None if separator == ";" else "."
        notation = Notation(mark or usual, options.decimal is not None)
        yield partial(parser.parse, block, notation, counts)
        counts = Summary()


def read_names(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Iterator[list[str]]:
    head, is_whole = _read_head(read_text(file, source, options.encoding))
    yield _find_header(head, is_whole, source, needs, options).names(source.name)


def _find_header(
    head: bytes, is_whole: bool, source: Input, needs: RequiredColumns, options: Options
) -> Header:
    if not is_whole and b"\n" not in head and b"\r" not in head:
        raise row_too_long(source.name, 1)
    candidates = _candidates(head, is_whole, options.separator or _SEPARATORS)
    return find_header(candidates, needs, options.header, f"{source.name}, line")


def _read_head(texts: Iterator[bytes]) -> tuple[bytes, bool]:
    """Read enough to hold the header, and tell whether that is all there is."""
    head = b""
    for text in texts:
        head += text
        if len(head) > MAX_ROW_BYTES:
            return head, False
    return head, True


def _find_rows(
    text: bytes,
    separator: str,
    max_rows: int,
    is_final: bool,
    min_empty_cells: int = sys.maxsize,
) -> tuple[Array, int, int]:
    return load_extension("forest.batch.io._rows").find_rows(
        text, ord(separator), max_rows, MAX_ROW_BYTES, is_final, min_empty_cells
    )


def _candidates(head: bytes, is_whole: bool, separators: str) -> Iterator[Candidate]:
    rows = [
        (line, order, start, stop)
        for order, separator in enumerate(separators)
        for start, stop, line, n_cells in _find_rows(
            head, separator, MAX_TITLE_ROWS, is_whole
        )[0].tolist()
        if n_cells > 0
    ]
    for line, order, start, stop in sorted(rows):
        text, separator = head[start:stop].decode(), separators[order]
        if text.strip(f"{_SEPARATORS} \r\n") and not text.startswith("sep="):
            with suppress(csv.Error):  # A cell far too long for a name
                cells = next(csv.reader([text], delimiter=separator))
                yield Candidate(line + 1, cells, separator)


def _row_width(head: bytes, is_whole: bool, header: Header) -> int:
    """Allow for a separator that ends only the header, or only the rows."""
    names, separator = header.row.cells, header.row.separator
    rows = _find_rows(head, separator, MAX_TITLE_ROWS + _SAMPLE_ROWS, is_whole)[0]
    rows = rows[rows[:, _LINE] + 1 >= header.first_place]
    widths, last = set(rows[:, _N_CELLS].tolist()), len(names) - 1
    if widths == {last} and not names[last] and last not in header.positions.all:
        return last
    # In a single row, a stray separator within a cell would look the same.
    if widths == {len(names) + 1} and len(rows) > 1:
        texts = (head[start:stop] for start, stop in rows[:, [_START, _STOP]].tolist())
        if all(text.rstrip(b" \r\n").endswith(separator.encode()) for text in texts):
            return len(names) + 1
    return len(names)


def _cut(
    texts: Iterator[bytes], separator: str, width: int, max_rows: int, file: str
) -> Iterator[_Block]:
    """Cut text into blocks of whole rows, whose lines are counted from 1."""
    # A blank line is a row only if there is one column: then it is a missing value.
    min_empty_cells = min(width, 2)
    text, line, is_final, wanted_bytes = b"", 1, False, PIECE_BYTES
    while True:
        while len(text) < wanted_bytes and not is_final:
            more = next(texts, b"")
            text, is_final = text + more, not more
        rows, n_bytes, n_lines = _find_rows(
            text, separator, max_rows, is_final, min_empty_cells
        )
        rows[:, _LINE] += line
        too_long = np.flatnonzero(rows[:, _STOP] - rows[:, _START] > MAX_ROW_BYTES)
        if len(too_long):
            yield _Block(text, rows[: too_long[0]])
            raise row_too_long(file, rows[too_long[0], _LINE])
        yield _Block(text, rows)
        text, line = text[n_bytes:], line + n_lines
        if is_final and not text:
            return
        # A quote is followed for a row's length, wherever in a row it opens.
        if not n_bytes and len(text) > 2 * MAX_ROW_BYTES:
            raise row_too_long(file, line)
        wanted_bytes = PIECE_BYTES if n_bytes else len(text) + 1


class _Parser:
    """Parses the blocks of one file. Any number of threads may share it."""

    def __init__(
        self, file: str, header: Header, width: int, needs: RequiredColumns
    ) -> None:
        self._file = file
        self._separator = header.row.separator
        self._width = width
        self._positions = positions = header.positions
        self._cell_reader = CellReader(needs)
        self._as_text = dict.fromkeys(positions.all, pa.string())
        self._typed = dict(self._as_text)
        self._number_places = []
        kept = set(positions.kept)
        for place, column in zip(positions.features, needs.columns, strict=True):
            if not column.is_text:
                self._number_places.append(place)
            if place not in kept and not has_long_codes(column):
                self._typed[place] = (
                    pa.dictionary(pa.int32(), pa.string())
                    if column.is_text
                    else pa.float64()
                )

    def find_decimal_mark(self, block: _Block) -> str | None:
        text, rows = block
        may_hold_commas = b'"' in text if self._separator == "," else b"," in text
        if not self._number_places or not (may_hold_commas or b"." in text):
            return None
        rows = rows[rows[:, _N_CELLS] == self._width]
        types = dict.fromkeys(self._number_places, pa.string())
        for sample in (rows[:_SAMPLE_ROWS], rows[_SAMPLE_ROWS:]):
            columns = self._read_columns(_Block(text, sample), types).values()
            if mark := find_decimal_mark(pa.concat_arrays(list(columns))):
                return mark
            if self._separator == "," and not may_hold_commas:
                break
        return None

    def parse(self, block: _Block, notation: Notation, counts: Summary) -> Piece:
        text, rows = block
        originals = partial(_originals, block)
        piece = Piece(self._file, "line", rows[:, _LINE], originals, counts=counts)
        fits = rows[:, _N_CELLS] == self._width
        is_empty = rows[:, _N_CELLS] == _EMPTY
        for row in np.flatnonzero(~fits & ~is_empty).tolist():
            piece.refuse(row, None, self._describe_misfit(int(rows[row, _N_CELLS])))

        fitting, columns = _Block(text, rows[fits]), None
        if (notation.mark or b"." not in text) and not is_empty.any():
            with suppress(pa.ArrowInvalid):  # Some cell is not a plain number.
                columns = self._read_columns(fitting, self._typed, notation.mark or ".")
        columns = columns or self._read_columns(fitting, self._as_text)
        if is_empty.any():
            columns = {
                place: pa.concat_arrays([cells, from_texts([""])])
                for place, cells in columns.items()
            }
        if not fits.all():
            indices = np.where(is_empty, fits.sum(), np.cumsum(fits) - 1)
            spread = from_numpy(indices, present=fits | is_empty)
            columns = {place: cells.take(spread) for place, cells in columns.items()}
        piece.kept = [columns[place] for place in self._positions.kept]
        features = [columns[place] for place in self._positions.features]
        self._cell_reader.read(features, notation, piece)
        return piece

    def _read_columns(
        self, block: _Block, types: dict[int, pa.DataType], mark: str = "."
    ) -> dict[int, pa.Array]:
        if not len(block.rows) or not types:
            return {place: pa.nulls(0, kind) for place, kind in types.items()}
        text = _join_rows(block)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 1,
                column_names=list(map(str, range(self._width))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={str(place): kind for place, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=[""],
                decimal_point=mark,
            ),
        )
        return dict(zip(types, map(whole, table.columns), strict=True))

    def _describe_misfit(self, n_cells: int) -> str:
        if n_cells < 0:
            return "a quote is opened and not closed"
        return f"the row has {count_of(n_cells, 'cell')} instead of {self._width:,}"


def _join_rows(block: _Block) -> bytes | memoryview:
    starts, stops = block.rows[:, _START], block.rows[:, _STOP]
    gaps = np.flatnonzero(starts[1:] != stops[:-1])
    runs = zip([starts[0], *starts[gaps + 1]], [*stops[gaps], stops[-1]], strict=True)
    parts = [memoryview(block.text)[start:stop] for start, stop in runs]
    if block.text.startswith(codecs.BOM_UTF8, starts[0]):
        # Arrow would drop the mark, but here it is part of a cell.
        parts.insert(0, memoryview(b"\n"))
    return parts[0] if len(parts) == 1 else b"".join(parts)


def _originals(block: _Block, rows: list[int]) -> list[str]:
    bounds = block.rows[rows][:, [_START, _STOP]].tolist()
    return [block.text[start:stop].decode().rstrip("\r\n") for start, stop in bounds]
