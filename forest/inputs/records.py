"""Rows as dicts, which need no data-frame library."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from operator import itemgetter
from types import NoneType
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.core.combinations import KnownHashes
from forest.core.schema import Schema
from forest.inputs.joint import read_table
from forest.inputs.meaning import learned_nulls
from forest.inputs.names import find_columns
from forest.inputs.rows import Rows
from forest.inputs.tables import Cells, Table
from forest.transforms.program import general_program
from forest.transforms.tracing import UNTYPED
from forest.transforms.values import Vocabulary

# No more than the engine takes on its own fast path
FEW_RECORDS = 16


def read_records(records: Sequence[Any], schema: Schema) -> Rows:
    """The first row's keys say where the columns are, in every row."""
    table = RecordTable(records, schema)
    return read_table(table, table.keys, schema, "a dict")


class RecordTable(Table):
    def __init__(self, records: Sequence[Any], schema: Schema) -> None:
        if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
            row = next(i for i, r in enumerate(records) if not isinstance(r, Mapping))
            raise ValueError(
                f"Expected every row to be a dict, as the first is, got "
                f"{type(records[row]).__name__} in row {row}."
            )
        self._records = records
        self._schema = schema
        self.keys = list(records[0])
        self.n_rows = len(records)

    def dtype(self, place: int) -> str:
        key = self.keys[place]
        is_narrow = (type(record.get(key)) is np.float32 for record in self._records)
        return "f" if all(is_narrow) else UNTYPED

    def reals(self, place: int, rows: slice) -> None:
        return None

    def cells(self, place: int, rows: slice) -> Cells:
        key, records = self.keys[place], self._records[rows]
        try:
            values = list(map(itemgetter(key), records))
        except KeyError:
            row = rows.start + [key in record for record in records].index(False)
            raise ValueError(
                f"Expected the column {key!r} in every dict, got none in row {row}. "
                "Give None or NaN for a missing value."
            ) from None
        if self.n_rows == 1 and _is_column(values[0]):
            raise ValueError(
                f"Expected a dict with one value for each column, got several for "
                f"{key!r} in row 0. For many rows, pass a list of dicts or a table."
            )
        return Cells(values)


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


class RecordReader:
    """The fast path from one dict to its block, for servers."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._program = program = general_program(schema)
        self._read: Callable[..., Array | None] = program.runner.read_record
        self._vocabularies = tuple(read.reading for read in program.reads)
        self._keys: tuple[Any, ...] | None = None
        if schema.none_is_missing:
            takes_none = learned_nulls(schema).only_none
            self._null_is_nan = [
                each.column not in takes_none for each in program.reads
            ]
            self._read = self._read_with_nulls

    def block(self, record: dict[Any, Any]) -> Array | None:
        """Return a dense block, or None to leave the row to `read_records`."""
        program = self._program
        if self._keys is not None:
            block = self._read(record, self._keys, self._vocabularies)
            if block is not None:
                return block
        if program.needs_sparse or program.has_spare_lists:
            return None
        given = list(record)
        places: Any = find_columns(given, self._schema, "a dict")
        keys = tuple(given[places[read.column]] for read in program.reads)
        if self._schema.column_names and all(type(key) is str for key in keys):
            self._keys = keys
        return self._read(record, keys, self._vocabularies)

    def block_of_list(self, records: list[Any]) -> Array | None:
        """Do the same for a short list of dicts that all have the first one's keys."""
        if len(records) == 1:
            return self.block(records[0])
        if len(records) > FEW_RECORDS or (first := self.block(records[0])) is None:
            return None
        keys, blocks = self._keys, [first]
        if keys is None or not all(map(records[0].__contains__, keys)):
            return None
        for record in records[1:]:
            if type(record) is not dict:
                return None
            if (block := self._read(record, keys, self._vocabularies)) is None:
                return None
            blocks.append(block)
        return np.concatenate(blocks)

    def _read_with_nulls(
        self,
        record: dict[Any, Any],
        keys: tuple[Any, ...],
        vocabularies: tuple[Vocabulary | KnownHashes | None, ...],
    ) -> Array | None:
        if NoneType in map(type, record.values()):
            record = record | {
                key: np.nan
                for key in compress(keys, self._null_is_nan)
                if record.get(key, key) is None
            }
        return self._program.runner.read_record(record, keys, vocabularies)
