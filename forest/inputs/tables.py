"""Read any kind of table column by column. Each kind has a small `Table` of its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array, Block, Floats
from forest.core.combinations import KnownHashes
from forest.core.schema import Schema
from forest.errors import BadValueError
from forest.inputs.meaning import (
    columns_of_codes,
    learned_nulls,
    refuse_unnamed_categories,
)
from forest.inputs.rows import Rows
from forest.transforms import native
from forest.transforms.faults import Fault, RefusedReadError, bad_value
from forest.transforms.program import Program, general_program, program_for
from forest.transforms.tracing import ABSENT, UNTYPED, Form, Signature
from forest.transforms.values import Unlisted, Vocabulary

# A cell's value, and what it passes through on the way
_BYTES_PER_READ = 48


class Cells(NamedTuple):
    """Part of a column as Python objects: `values`, or ``values[positions]``."""

    values: list[Any]
    positions: Array | None = None

    def spread(self, results: Array) -> Array:
        return results if self.positions is None else results.take(self.positions)


class Table(ABC):
    """A user's table. Its columns go by their place in it, and rows by a slice."""

    n_rows: int
    form: Form = "pandas"
    # Whether any column can be stored as a dictionary, without being one of categories
    encodes_freely = False

    @abstractmethod
    def dtype(self, place: int) -> str:
        """Return NumPy's character for the dtype that scikit-learn would see."""

    @abstractmethod
    def reals(self, place: int, rows: slice) -> Array | None:
        """Return a column of numbers, with NaN for nulls, or None for any other."""

    @abstractmethod
    def cells(self, place: int, rows: slice) -> Cells:
        """Return any column, with as few Python objects as will do."""

    def matrix(self, places: Sequence[int], rows: slice, dtype: str) -> Array | None:
        """Return columns of numbers all at once, if that is quicker."""
        return None

    def may_mix_types(self, place: int) -> bool:
        """Tell whether a number among names is just one more name."""
        return False

    def holds_nulls(self, place: int) -> bool:
        """Tell whether None among the cells stands for a null, and not for itself."""
        return False

    def sparse_dtype(self, place: int) -> str | None:
        """Return the dtype of a column that stores no zeros, or None for any other."""
        return None

    def category_places(self) -> Sequence[int]:
        """Return the places of the columns that declare their categories."""
        return ()

    def declared_categories(self, place: int) -> tuple[Any, ...]:
        """Return the categories of such a column, in the order of their codes."""
        raise NotImplementedError


class RowPlan(NamedTuple):
    """How to read one row from its cells, for every table of one kind."""

    program: Program
    places: tuple[int, ...]
    vocabularies: tuple[Vocabulary | KnownHashes | None, ...]
    nulls: list[int]  # the places whose None is NaN to the model


class TableRows(Rows):
    """A table whose column ``places[i]`` is the model's column ``i``."""

    def __init__(
        self, table: Table, places: Sequence[int | None], schema: Schema
    ) -> None:
        super().__init__(table.n_rows, schema)
        self._table = table
        self._place_of_column: Sequence[Any] = places
        self._program: Program | None = None
        self._columns: Sequence[int] = range(schema.n_features)
        self.row_bytes = np.dtype(schema.precision).itemsize * schema.n_features
        declared = _declared_categories(table, places, schema)
        if schema.preprocessing or schema.categories or schema.category_lists:
            program = program_for(schema, _signature(table, places, schema, declared))
            if program.has_spare_lists:
                raise ValueError(
                    f"Expected a pandas frame with {len(schema.category_lists)} "
                    "category columns, as in training, or an array of codes: the "
                    "model does not record which columns its categories belong to."
                )
            self._program = program
            self._columns = [read.column for read in program.reads]
            self.is_sparse, self.row_bytes = program.is_sparse, program.row_bytes
            read_bytes = _BYTES_PER_READ * len(program.reads)
            if self.row_bytes > 2 * read_bytes:
                self.read_bytes = read_bytes
        self._places: list[Any] = [places[column] for column in self._columns]
        # scikit-learn takes the nulls of Polars and Arrow for None, even beside NaN.
        learned = learned_nulls(schema)
        self._takes_none = learned.none if table.form == "polars" else learned.only_none

    def block(self, start: int, stop: int) -> Block:
        rows, program = slice(start, stop), self._program
        if program is None:
            return self._read([], rows, self.schema.precision).T
        reads = self._read([read.reading for read in program.reads], rows, "float64")
        return self._run(program, reads, start)

    def parts(self, start: int, stop: int, size: int) -> Iterator[tuple[slice, Block]]:
        """Read the whole block at once, since each call on a table takes long."""
        rows, program = slice(start, stop), self._program
        if program is None or self.read_bytes is None:
            yield from super().parts(start, stop, size)
            return
        reads = self._read([read.reading for read in program.reads], rows, "float64")
        for first in range(start, stop, size):
            part = reads[:, first - start : first - start + size]
            yield slice(first, first + part.shape[1]), self._run(program, part, first)

    def bad_cells(self, start: int, stop: int) -> Iterator[BadValueError]:
        rows = slice(start, stop)
        program = self._program or general_program(self.schema)
        for number, read in enumerate(program.reads):
            values, fault = self._values(number, rows, read.reading)
            is_unread = _are_refused(values)
            faults = np.where(is_unread, fault, 0)
            distinct, places = np.unique(values[~is_unread], return_inverse=True)
            operations = native.transform.Operations([read.all_operations()])
            faults[~is_unread] = _faults_of(operations, distinct)[places]
            for row in np.flatnonzero(faults).tolist():
                yield self._bad_value(Fault(faults[row]), number, start + row)

    def _run(self, program: Program, reads: Array, start: int) -> Block:
        with self._naming_cells(start):
            return program.run(reads)

    @contextmanager
    def _naming_cells(self, start: int) -> Iterator[None]:
        """Name the user's cell if a program rejects one in the block at `start`."""
        try:
            yield
        except RefusedReadError as refused:
            row = start + refused.row
            raise self._bad_value(refused.fault, refused.read, row) from None

    def cells(self, rows: slice, columns: Array) -> Array:
        cells = np.empty(columns.shape, object)
        for column in np.unique(columns).tolist():
            values, positions = self._cells(column, rows)
            row, rank = np.nonzero(columns == column)
            objects = np.fromiter(values, object, len(values))
            cells[row, rank] = objects[row if positions is None else positions[row]]
        return cells

    def plan_for(self, cells: list[Any]) -> RowPlan | None:
        """Plan for rows with the types of these cells, unless their values matter."""
        schema, table = self.schema, self._table
        program = self._program or general_program(schema)
        lacks_names = any(each.is_partial for each in schema.categories.values())
        needs_names = table.category_places() and (
            lacks_names or columns_of_codes(schema)
        )
        # In a pandas column of floats, NaN can stand for a learned None.
        may_hide_none = any(
            type(cells[self._place_of_column[column]]) is float
            for column in self._takes_none.intersection(self._columns)
        )
        if program.needs_sparse or needs_names or may_hide_none:
            return None
        place_of = {
            read.column: self._place_of_column[read.column] for read in program.reads
        }
        return RowPlan(
            program,
            tuple(place_of[read.column] for read in program.reads),
            tuple(read.reading for read in program.reads),
            [
                at
                for c, at in place_of.items()
                if cells[at] is None and self._null_is_nan(c)
            ],
        )

    def _null_is_nan(self, column: int) -> bool:
        """Tell whether None among the table's cells is NaN to the model."""
        place = self._place_of_column[column]
        holds_nulls = self.schema.none_is_missing or self._table.holds_nulls(place)
        return holds_nulls and column not in self._takes_none

    def _cells(self, column: int, rows: slice) -> Cells:
        """Return a column's cells, with the model's own missing value for a null."""
        cells = self._table.cells(self._place_of_column[column], rows)
        if not self._null_is_nan(column):
            return cells
        values = [np.nan if cell is None else cell for cell in cells.values]
        return Cells(values, cells.positions)

    def _read(
        self,
        vocabularies: list[Vocabulary | KnownHashes | None],
        rows: slice,
        dtype: str,
    ) -> Array:
        """Return a row of numbers, codes or hashes for each read."""
        with np.errstate(over="ignore", under="ignore"):
            if not any(vocabularies):
                matrix = self._table.matrix(self._places, rows, dtype)
                if matrix is not None:
                    return matrix.T
            reads = np.empty((len(self._places), rows.stop - rows.start), dtype)
            if not reads.size:
                return reads
            for read in range(len(reads)):
                vocabulary = vocabularies[read] if vocabularies else None
                values, fault = self._values(read, rows, vocabulary)
                if fault and (is_refused := _are_refused(values)).any():
                    row = rows.start + int(is_refused.argmax())
                    raise self._bad_value(Fault(fault), read, row)
                reads[read] = values
        return reads

    def _values(
        self, read: int, rows: slice, vocabulary: Vocabulary | KnownHashes | None
    ) -> tuple[Array, int]:
        """Return one read's values, and the fault of any that are marked as bad."""
        column = self._columns[read]
        if isinstance(vocabulary, KnownHashes):
            cells = self._cells(column, rows)
            hashes = native.transform.read_hashes(cells.values)
            return cells.spread(hashes), Fault.NOT_TEXT_OR_INTEGER
        if vocabulary:
            return self._codes(read, rows, vocabulary), 0
        if column not in self._takes_none:
            reals = self._table.reals(self._places[read], rows)
            if reals is not None:
                return reals, 0
        cells = self._cells(column, rows)
        numbers = native.transform.read_numbers(cells.values)
        return cells.spread(numbers), Fault.NOT_A_NUMBER

    def _codes(self, read: int, rows: slice, vocabulary: Vocabulary) -> Floats:
        place = self._places[read]
        cells = self._cells(self._columns[read], rows)
        codes = native.transform.read_codes(cells.values, vocabulary)
        is_text = vocabulary.names and isinstance(vocabulary.names[0], str)
        if is_text and self._table.may_mix_types(place):
            is_number = codes == vocabulary.unlisted(Unlisted.NUMBER)
            codes[is_number] = vocabulary.unlisted(Unlisted.TEXT)
        return cells.spread(codes)

    def _bad_value(self, fault: Fault, read: int, row: int) -> BadValueError:
        values, positions = self._cells(self._columns[read], slice(row, row + 1))
        names = self._program.reads[read].categories if self._program else []
        return bad_value(
            fault,
            values[0 if positions is None else positions[0]],
            row,
            self.schema.label(self._columns[read]),
            precision=self.schema.precision,
            example=names[0] if names else "",
        )


def _are_refused(values: Array) -> Array:
    return np.asarray(values, np.float64).view(np.uint64) == native.transform.REFUSED


def _faults_of(operations: "native.transform.Operations", values: Array) -> Array:
    """Return each value's fault, or 0. A run stops at one fault, so this bisects."""
    refusal = operations.run(np.array([values], np.float64)) if len(values) else None
    if refusal is None or len(values) == 1:
        return np.full(len(values), refusal[0] if refusal else 0)
    halves = np.array_split(values, 2)
    return np.concatenate([_faults_of(operations, half) for half in halves])


def _declared_categories(
    table: Table, places: Sequence[int | None], schema: Schema
) -> tuple[tuple[int, tuple[Any, ...]], ...]:
    """Return the category columns that complete what the source did not record."""
    if not schema.reads_codes or not (found := set(table.category_places())):
        return ()
    if table.encodes_freely and 0 < len(schema.category_lists) <= len(
        schema.categories
    ):
        return ()
    declared = {
        column: place
        for column, place in enumerate(places)
        if place is not None and place in found
    }
    for column in sorted(declared.keys() & columns_of_codes(schema)):
        names = table.declared_categories(declared[column])
        refuse_unnamed_categories(names, schema.label(column))
    if any(each.is_partial for each in schema.categories.values()):
        return tuple((c, table.declared_categories(p)) for c, p in declared.items())
    return tuple((column, ()) for column in declared if schema.category_lists)


def _signature(
    table: Table,
    places: Sequence[int | None],
    schema: Schema,
    declared: tuple[tuple[int, tuple[Any, ...]], ...],
) -> Signature:
    """Describe a table, leaving out what would not change its program."""
    if schema.preprocessing is None:
        form: Form = "array" if table.form == "array" else "pandas"
        return Signature(form, UNTYPED * len(places), declared)
    dtypes = "".join(ABSENT if p is None else table.dtype(p) for p in places)
    sparse = tuple(
        (column, dtype)
        for column, place in enumerate(places)
        if place is not None and (dtype := table.sparse_dtype(place))
    )
    return Signature(table.form, dtypes, declared, sparse)
