"""Read any kind of table column by column. Each kind has a small `Table` of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array, Block, Floats
from forest.core.schema import Schema
from forest.inputs.rows import Rows
from forest.transforms import native
from forest.transforms.faults import Fault, bad_value
from forest.transforms.program import Program, program_for
from forest.transforms.tracing import ABSENT, UNTYPED, Form, Signature
from forest.transforms.values import Unlisted, Vocabulary


class Cells(NamedTuple):
    """Part of a column as Python objects: `values`, or ``values[positions]``."""

    values: list[Any]
    positions: Array | None = None

    def spread(self, results: Floats) -> Floats:
        return results if self.positions is None else results.take(self.positions)


class Table(ABC):
    """A user's table. Its columns go by their place in it, and rows by a slice."""

    n_rows: int
    form: Form = "pandas"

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

    def declared_categories(self, place: int) -> tuple[Any, ...] | None:
        """Return the categories of a pandas category column, in their order."""
        return None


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
        if schema.preprocessing or schema.categories or schema.category_lists:
            program = program_for(schema, _signature(table, places, schema))
            if program.has_spare_lists:
                raise ValueError(
                    f"Expected a pandas frame with {len(schema.category_lists)} "
                    "category columns, as in training, or an array of codes: the "
                    "model does not record which columns its categories belong to."
                )
            self._program = program
            self._columns = [read.column for read in program.reads]
            self.is_sparse, self.row_bytes = program.is_sparse, program.row_bytes
        self._places: list[Any] = [places[column] for column in self._columns]

    def block(self, start: int, stop: int) -> Block:
        rows, program = slice(start, stop), self._program
        if program is None:
            return self._read([], rows, self.schema.precision).T
        reads = self._read([read.vocabulary for read in program.reads], rows, "float64")
        reads = np.require(reads, np.float64, ["C", "A", "W", "O"])
        refusal = program.operations.run(reads)
        if refusal is not None:
            fault, read, row = refusal
            raise self._bad_value(Fault(fault), read, start + row)
        return program.assembly.run(reads)

    def cells(self, rows: slice, columns: Array) -> Array:
        cells = np.empty(columns.shape, object)
        for column in np.unique(columns).tolist():
            values, positions = self._table.cells(self._place_of_column[column], rows)
            row, rank = np.nonzero(columns == column)
            objects = np.fromiter(values, object, len(values))
            cells[row, rank] = objects[row if positions is None else positions[row]]
        return cells

    def _read(
        self, vocabularies: list[Vocabulary | None], rows: slice, dtype: str
    ) -> Array:
        """Return a row of numbers or codes for each read."""
        with np.errstate(over="ignore", under="ignore"):
            if not any(vocabularies):
                matrix = self._table.matrix(self._places, rows, dtype)
                if matrix is not None:
                    return matrix.T
            reads = np.empty((len(self._places), rows.stop - rows.start), dtype)
            for read in range(len(reads) if reads.size else 0):
                if vocabularies and (vocabulary := vocabularies[read]):
                    reads[read] = self._codes(read, rows, vocabulary)
                else:
                    reads[read] = self._numbers(read, rows)
        return reads

    def _numbers(self, read: int, rows: slice) -> Array:
        reals = self._table.reals(self._places[read], rows)
        if reals is not None:
            return reals
        cells = self._table.cells(self._places[read], rows)
        numbers = cells.spread(native.transform.read_numbers(cells.values))
        is_refused = numbers.view(np.uint64) == native.transform.REFUSED
        if is_refused.any():
            row = rows.start + int(is_refused.argmax())
            raise self._bad_value(Fault.NOT_A_NUMBER, read, row)
        return numbers

    def _codes(self, read: int, rows: slice, vocabulary: Vocabulary) -> Floats:
        place = self._places[read]
        cells = self._table.cells(place, rows)
        codes = native.transform.read_codes(cells.values, vocabulary)
        is_text = vocabulary.names and isinstance(vocabulary.names[0], str)
        if is_text and self._table.may_mix_types(place):
            is_number = codes == vocabulary.unlisted(Unlisted.NUMBER)
            codes[is_number] = vocabulary.unlisted(Unlisted.TEXT)
        return cells.spread(codes)

    def _bad_value(self, fault: Fault, read: int, row: int) -> ValueError:
        values, positions = self._table.cells(self._places[read], slice(row, row + 1))
        names = self._program.reads[read].categories if self._program else []
        return bad_value(
            fault,
            values[0 if positions is None else positions[0]],
            row,
            self.schema.label(self._columns[read]),
            precision=self.schema.precision,
            example=names[0] if names else "",
        )


def _signature(table: Table, places: Sequence[int | None], schema: Schema) -> Signature:
    """Describe a table, leaving out what would not change its program."""
    dtypes = UNTYPED * len(places)
    if schema.preprocessing:
        dtypes = "".join(ABSENT if p is None else table.dtype(p) for p in places)
    lacks_names = any(each.is_partial for each in schema.categories.values())
    declared = []
    for column, place in enumerate(
        places if lacks_names or schema.category_lists else ()
    ):
        names = None if place is None else table.declared_categories(place)
        if names is not None:
            declared.append((column, names if lacks_names else ()))
    return Signature(table.form, dtypes, tuple(declared))
