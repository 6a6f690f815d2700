"""Read the input of a model whose members each have their own schema."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np

from forest._arrays import Array, Block
from forest.core.equality import fingerprint
from forest.core.schema import Schema
from forest.errors import BadValueError
from forest.inputs.names import find_columns
from forest.inputs.rows import Rows
from forest.inputs.tables import Cells, Table, TableRows
from forest.transforms.folding import follow
from forest.transforms.tracing import Signature


class Sharing(NamedTuple):
    """The fewest schemas whose blocks serve all members, and which serves each."""

    schemas: tuple[Schema, ...]
    of_member: tuple[int, ...]


class JointRows(Rows):
    """Rows whose block is a list, with the features of each of the schema's members.

    Attributes
    ----------
    members : list of Rows
    """

    def __init__(
        self,
        distinct: Sequence[Rows],
        of_member: Sequence[int],
        schema: Schema,
        table: "RememberingTable | None" = None,
    ) -> None:
        super().__init__(distinct[0].n_rows, schema)
        self._distinct, self._of_member, self._table = distinct, of_member, table
        self.members = [distinct[index] for index in of_member]
        self.is_sparse = all(rows.is_sparse for rows in distinct)
        self.row_bytes = sum(rows.row_bytes for rows in distinct)

    def block(self, start: int, stop: int) -> list[Block]:  # type: ignore[override]
        try:
            blocks = [rows.block(start, stop) for rows in self._distinct]
        finally:
            if self._table is not None:
                self._table.forget()
        return [blocks[index] for index in self._of_member]

    def bad_cells(self, start: int, stop: int) -> Iterator[BadValueError]:
        for rows in self._distinct:
            yield from rows.bad_cells(start, stop)

    def cells(self, rows: slice, columns: Array) -> Array:
        return self._distinct[0].cells(rows, columns)

    def refine(self, bounds: list[int]) -> list[int]:
        for rows in self._distinct:
            bounds = rows.refine(bounds)
        return bounds


class RememberingTable:
    """Stands for a `Table`, and reads each column of a block once for all members."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._threads = threading.local()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def reals(self, place: int, rows: slice) -> Array | None:
        return cast("Array | None", self._recall("reals", place, rows))

    def cells(self, place: int, rows: slice) -> Cells:
        return cast(Cells, self._recall("cells", place, rows))

    def forget(self) -> None:
        vars(self._threads).clear()

    def _recall(self, method: str, place: int, rows: slice) -> Any:
        columns = vars(self._threads).setdefault("columns", {})
        known_rows, column = columns.get((method, place), (None, None))
        if known_rows != rows:
            column = getattr(self._table, method)(place, rows)
            columns[method, place] = rows, column
        return column


_sharings: WeakKeyDictionary[Schema, Sharing] = WeakKeyDictionary()


def sharing_of(schema: Schema) -> Sharing:
    """Group the members that make the same features of any input that is not sparse."""
    if schema not in _sharings:
        groups: dict[Hashable, list[Schema]] = {}
        keys = [fingerprint(_features_alone(member)) for member in schema.members]
        for key, member in zip(keys, schema.members, strict=True):
            groups.setdefault(key, []).append(member)
        number = {key: index for index, key in enumerate(groups)}
        _sharings[schema] = Sharing(
            tuple(map(_strictest, groups.values())),
            tuple(map(number.__getitem__, keys)),
        )
    return _sharings[schema]


def _features_alone(schema: Schema) -> Schema:
    """Reset the rules that make no difference to a dense array from a Pipeline."""
    steps = schema.preprocessing
    if steps is None or schema.categories or schema.category_lists:
        return schema
    columns = follow(steps, Signature.untyped(steps.n_columns)).outputs
    if columns[0].form != "array" or any(
        # Libraries differ in how they round whole numbers.
        np.dtype(column.dtype).kind in "iu"
        for column in follow(steps, Signature("pandas", "l" * steps.n_columns)).outputs
    ):
        return schema
    return replace(
        schema,
        feature_names=None,
        precision="float64",
        allows_nan=True,
        allows_infinity=True,
        missing_ranges=None,
        integer_arrays_as_float32=False,
        spaces_as_underscores=False,
        preprocessing=replace(steps, absent_entry="zero", stored_nan="missing"),
    )


def _strictest(schemas: list[Schema]) -> Schema:
    """Every member sees every row, so a value is bad if any member rejects it."""
    if len(schemas) == 1:
        return schemas[0]
    limits = {schema.precision for schema in schemas if not schema.allows_infinity}
    return replace(
        schemas[0],
        allows_nan=all(schema.allows_nan for schema in schemas),
        allows_infinity=not limits,
        precision="float32" if "float32" in limits else "float64",
    )


def read_table(
    table: Table, names: Sequence[Any], schema: Schema, holder: str = "a table"
) -> Rows:
    """Read a table whose columns have these names, for any kind of model."""
    places = find_columns(names, schema, holder)
    if not schema.members:
        return TableRows(table, places, schema)
    schemas, of_member = sharing_of(schema)
    shared = RememberingTable(table) if len(schemas) > 1 else None
    distinct = [
        TableRows(cast(Table, shared or table), places, each) for each in schemas
    ]
    return JointRows(distinct, of_member, schema, shared)
