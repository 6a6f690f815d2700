"""Compile a schema, for one kind of input, into tables for `_transform.pyx`."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import chain, groupby
from weakref import WeakKeyDictionary, proxy

import numpy as np

from forest.core.schema import Schema
from forest.transforms import native
from forest.transforms.expressions import ColumnRead, Computed, Expression, Lookup
from forest.transforms.features import find_features
from forest.transforms.tracing import Signature

# CSR blocks are quicker when at most this share of the features is stored.
_SPARSE_SHARE = 0.25
_PROGRAMS_PER_MODEL = 16


class Program:
    """How to get a block of features from raw columns. Threads may share it.

    Attributes
    ----------
    reads : list of ColumnRead
        What to read.
    operations, assembly
        What to do with it, and how to lay it out.
    column_of_feature : int array of shape (n_features,)
    is_sparse : bool
        Whether blocks are CSR.
    needs_sparse : bool
        Whether they must be, because NaN has a meaning of its own there.
    row_bytes : int
    has_spare_lists : bool
        Whether the model has lists of categories that fit none of the columns.
    """

    def __init__(self, schema: Schema, signature: Signature) -> None:
        slots, self.has_spare_lists = find_features(schema, signature)
        self.needs_sparse = schema.stored_nan == "highest" and slots[0].form == "sparse"
        absent = math.nan if schema.absent_entry == "missing" else 0.0
        expressions = [
            _relative_to(absent, slot.expression, always=self.needs_sparse)
            for slot in slots
        ]
        self.column_of_feature = np.array(
            [expression.column for expression in expressions]
        )

        table = _Table()
        for read, run in groupby(
            enumerate(expressions), lambda item: _read_of(item[1])
        ):
            table.add(read, list(run))
        self.reads = list(table.reads)
        background = [
            f.default if isinstance(f, Lookup) else absent for f in expressions
        ]
        self.is_sparse = self.needs_sparse or (
            schema.stored_nan == "missing"
            and schema.absent_entry != "refused"
            and table.max_entries <= _SPARSE_SHARE * len(expressions)
            and all(_are_same(value, absent) for value in background)
        )
        block_bytes = 12 * table.max_entries if self.is_sparse else 8 * len(expressions)
        self.row_bytes = 8 * len(self.reads) + block_bytes
        self.operations = native.transform.Operations(
            read.all_operations() for read in self.reads
        )
        self.assembly = native.transform.Assembly(
            table.outlets,
            table.row_bounds,
            table.features,
            table.values,
            background,
            len(self.reads),
            table.max_entries,
            self.is_sparse,
        )


class _Table:
    """The outlets, and the entries that each code of theirs puts in a row."""

    def __init__(self) -> None:
        self.reads: dict[ColumnRead, int] = {}
        self.outlets: list[tuple[int, int, int, int]] = []
        self.row_bounds = [0]
        self.features: list[int] = []
        self.values: list[float] = []
        self.max_entries = 0

    def add(self, read: ColumnRead, run: list[tuple[int, Expression]]) -> None:
        """Add an outlet for adjacent features, and their expressions."""
        number = self.reads.setdefault(read, len(self.reads))
        n_codes = read.n_codes
        self.outlets.append((number, run[0][0], len(self.row_bounds) - 1, n_codes))
        rows: list[list[tuple[int, float]]] = [[] for _ in range(n_codes)]
        for feature, expression in run:
            if isinstance(expression, Lookup):
                for code, value in expression.listed.items():
                    rows[code].append((feature, value))
        for row in rows:
            self.row_bounds.append(self.row_bounds[-1] + len(row))
        for feature, value in chain.from_iterable(rows):
            self.features.append(feature)
            self.values.append(value)
        self.max_entries += max(map(len, rows), default=1)


def _read_of(expression: Expression) -> ColumnRead:
    if isinstance(expression, Computed):
        return ColumnRead(expression.column, expression.operations)
    return expression.read


def _relative_to(absent: float, expression: Expression, *, always: bool) -> Expression:
    """Make `absent` the default of a table: `always`, or unless that would swell it."""
    if isinstance(expression, Computed) or _are_same(expression.default, absent):
        return expression
    codes = range(expression.read.n_codes)
    if len(codes) > 4 * len(expression.listed) + 8 and not always:
        return expression
    listed = {code: expression.listed.get(code, expression.default) for code in codes}
    return Lookup(expression.read, absent, listed)


def _are_same(one: float, other: float) -> bool:
    return one == other or (one != one and other != other)


_compilers: WeakKeyDictionary[Schema, Callable[[Signature], Program]] = (
    WeakKeyDictionary()
)


def program_for(schema: Schema, signature: Signature) -> Program:
    """Compile a program, or fetch the one made for the same kind of input."""
    compiler = _compilers.get(schema)
    if compiler is None:
        compiler = lru_cache(_PROGRAMS_PER_MODEL)(partial(Program, proxy(schema)))
        _compilers[schema] = compiler
    return compiler(signature)


def general_program(schema: Schema) -> Program:
    """Return the program for columns that may hold anything, as those of dicts do."""
    return program_for(schema, Signature.untyped(schema.n_columns))
