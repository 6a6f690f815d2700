"""JSON Lines: an object on each line."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from forest.batch.categories import restore_float32
from forest.batch.errors import InputError
from forest.batch.io.arrays import from_numpy, from_texts, whole
from forest.batch.io.input_files import TEXT_DAMAGE_ERRORS, Input, read_text
from forest.batch.io.rendering import to_json
from forest.batch.io.text_values import has_long_codes
from forest.batch.options import Options
from forest.batch.pieces import MAX_ROW_BYTES, Piece, Pieces, row_too_long, show
from forest.batch.required_columns import RequiredColumns, describe_absent
from forest.inputs.description import InputColumn

DAMAGE_ERRORS = TEXT_DAMAGE_ERRORS

_EXACT_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64()}
_MAX_SPARE_KEYS = 10_000
_NAMED_AT_ONCE = 1000
_FLOAT_DIGITS = 17
_LONG_NUMBER = re.compile(rb"[1-9](\.?[0-9]){%d}" % _FLOAT_DIGITS)


class _Block(NamedTuple):
    lines: list[bytes]
    numbers: list[int]


def read(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Pieces:
    keys = _Keys(needs, source.name)
    texts = read_text(file, source, options.encoding)
    for block in _cut(texts, needs.piece_rows, source.name):
        keys.look_in(block)
        yield partial(_parse, block, keys.spelled(), keys.features(), source.name)
    keys.check()


def read_names(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Iterator[list[str]]:
    """Yield the keys that are new in each block of lines."""
    seen: set[str] = set()
    texts = read_text(file, source, options.encoding)
    for block in _cut(texts, _NAMED_AT_ONCE, source.name):
        keys = dict.fromkeys(key for line in block.lines for key in _load(line) or ())
        yield [key for key in keys if key not in seen]
        seen.update(keys)
        if len(seen) > len(needs.columns) + _MAX_SPARE_KEYS:
            raise InputError(
                f"{source.name}: there are more than {_MAX_SPARE_KEYS:,} keys that the "
                "model does not read; name those to keep with --keep"
            )


def _cut(texts: Iterator[bytes], max_rows: int, file: str) -> Iterator[_Block]:
    rest, first, is_final = b"", 1, False
    while not is_final:
        text = next(texts, b"")
        is_final = not text
        lines = (rest + text).split(b"\n")
        for number, line in enumerate(lines, first):
            if len(line) > MAX_ROW_BYTES:
                raise row_too_long(file, number)
        rest = b"" if is_final else lines.pop()
        for start in range(0, len(lines), max_rows):
            stripped = [line.strip() for line in lines[start : start + max_rows]]
            numbers = [at for at, line in enumerate(stripped, first + start) if line]
            yield _Block(list(filter(None, stripped)), numbers)
        first += len(lines)


class _Keys:
    """Follows which keys have come up.

    Some writers leave out the key of a missing value, so only the end of a file shows
    that it lacks a column.
    """

    def __init__(self, needs: RequiredColumns, file: str) -> None:
        self._needs, self._file = needs, file
        self._absent = set(needs.wanted)
        self._key_of: dict[str, str] = {}
        self._seen: dict[str, None] = {}
        self._by_position: list[str] | None = None

    def look_in(self, block: _Block) -> None:
        needs = self._needs
        for number, line in zip(block.numbers, block.lines, strict=True):
            if not self._absent and (needs.by_name or self._by_position):
                return
            record = _load(line)
            if record is None or record.keys() <= self._seen.keys():
                continue
            keys = list(record)
            if len(self._seen) < _MAX_SPARE_KEYS:
                self._seen |= dict.fromkeys(keys)
            if not needs.by_name and self._by_position is None:
                found = needs.locate(
                    keys, f"{self._file}, line {number}", lenient=False
                )
                self._by_position = [keys[place] for place in found.features]
            for name, places in needs.find(keys, lenient=False).items():
                self._key_of.setdefault(name, keys[places[0]])
                self._absent.discard(name)

    def spelled(self) -> RequiredColumns:
        """Return the needs with the file's own keys for the kept columns."""
        keep = tuple(self._key_of.get(name, name) for name in self._needs.keep)
        return replace(self._needs, keep=keep)

    def features(self) -> list[str]:
        names = self._needs.names
        return self._by_position or [self._key_of.get(name, name) for name in names]

    def check(self) -> None:
        if self._seen and self._absent:
            absent = [name for name in self._needs.wanted if name in self._absent]
            used = set(self._key_of.values())
            spare = [key for key in self._seen if key not in used]
            raise InputError(f"{self._file}: {describe_absent(absent, spare)}")


def _parse(block: _Block, needs: RequiredColumns, keys: list[str], file: str) -> Piece:
    def originals(rows: list[int]) -> list[str]:
        return [block.lines[row].decode() for row in rows]

    piece = Piece(file, "line", np.array(block.numbers, np.int64), originals)
    table = _parse_with_arrow(block.lines, needs, keys)
    if table is not None:
        features = (whole(table[key]) for key in keys)
        piece.features = list(map(restore_float32, features, needs.columns))
        piece.kept = [whole(table[key]) for key in needs.keep]
        piece.kept = [
            pa.nulls(len(each)) if each.null_count == len(each) else each
            for each in piece.kept
        ]
        return piece

    records = []
    for row, line in enumerate(block.lines):
        record = _load(line)
        if record is None:
            piece.refuse(row, None, _describe_broken(line))
        records.append(record or {})
    for key, name, column in zip(keys, needs.names, needs.columns, strict=True):
        values = [record.get(key) for record in records]
        piece.features.append(read_values(values, name, column, piece))
    if needs.keep:
        for row, line in enumerate(block.lines):
            if records[row] and _LONG_NUMBER.search(line):
                records[row] = _load(line, _exact_number) or records[row]
    piece.kept = [_kept([record.get(key) for record in records]) for key in needs.keep]
    return piece


def _parse_with_arrow(
    lines: list[bytes], needs: RequiredColumns, keys: list[str]
) -> Any:
    """Return a table, or None if some line needs a closer look."""
    first = _load(lines[0]) if lines else None
    if first is None or not all(line[0] == 123 and line[-1] == 125 for line in lines):
        return None
    # These types are only tried: Arrow refuses a value of any other.
    types = {
        key: _EXACT_TYPES.get(type(first.get(key)), pa.string()) for key in needs.keep
    }
    for key, column in zip(keys, needs.columns, strict=True):
        kind = pa.string() if column.is_text else pa.float64()
        if not column.is_text and isinstance(first.get(key), bool):
            kind = pa.bool_()
        elif has_long_codes(column):
            kind = pa.int64()
        if (types.setdefault(key, kind) == pa.string()) != column.is_text:
            return None
    text = b"\n".join(lines)
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(
                pa.schema(types), unexpected_field_behavior="ignore"
            ),
        )
        table.validate(full=True)
        return table if table.num_rows == len(lines) else None
    return None


def _load(
    line: bytes, parse_float: Callable[[str], object] | None = None
) -> dict[str, Any] | None:
    try:
        record = json.loads(line.decode(), parse_float=parse_float)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _describe_broken(line: bytes) -> str:
    text = line.decode()
    reason = f"{show(text)} is not a JSON object, which each line must be"
    with suppress(ValueError, ArithmeticError, RecursionError):
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            near = show(text[error.pos : error.pos + 20])
            return f"{reason} ({error.msg}: {near})" if error.pos else reason
    return reason


def _exact_number(text: str) -> float | Decimal:
    """Keep a number whole if it has more digits than a float is ever written with."""
    digits = text.lower().partition("e")[0].replace(".", "").strip("-0")
    return Decimal(text) if len(digits) > _FLOAT_DIGITS else float(text)


def read_values(
    values: list[Any], name: str, column: InputColumn, piece: Piece
) -> pa.Array:
    """Make a column of JSON values, and refuse the rows that have a wrong type."""
    for row, value in enumerate(values):
        if value is None or value != value:
            values[row] = None
        elif column.hashed and isinstance(value, int) and value.bit_length() <= 64:
            values[row] = str(int(value))
        elif not (isinstance(value, str) if column.is_text else _is_number(value)):
            reason = "is not text" if column.is_text else "is not a number"
            if isinstance(value, str):
                reason = "is text, not a number"
            piece.refuse(row, name, f"{show(value)} {reason}")
            values[row] = None
    if column.is_text:
        return from_texts(values)
    if has_long_codes(column) and (exact := _kept(values)).type == pa.int64():
        return exact
    return restore_float32(from_numpy(np.array(values, np.float64)), column)


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (
        isinstance(value, int) and value.bit_length() < 1024
    )


def _as_json(value: Any) -> str:
    return str(value) if isinstance(value, Decimal) else to_json(value)


def _kept(values: list[Any]) -> pa.Array:
    """Give values the type that holds them all exactly, or else keep them as JSON."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    if kinds == {str}:
        return from_texts(values)
    bits = max((each.bit_length() for each in values if type(each) is int), default=0)
    dtype = None
    if kinds == {bool}:
        dtype = "bool"
    elif kinds == {int} and bits < 64:
        dtype = "int64"
    elif kinds <= {int, float} and bits <= 53:
        dtype = "float64"
    if dtype is None:
        texts = from_texts(
            [None if each is None else _as_json(each) for each in values]
        )
        return pa.ExtensionArray.from_storage(pa.json_(), texts)
    numbers = np.array([0 if each is None else each for each in values], dtype)
    return from_numpy(numbers, np.array([each is not None for each in values]))
