"""Give each kept column one type, as Parquet and Arrow files need."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from forest.batch.errors import InputError
from forest.batch.io.arrays import value_type
from forest.batch.io.input_files import Input
from forest.batch.io.partitions import partition_keys
from forest.batch.io.reading import find_folder_columns, read_pieces, read_schema
from forest.batch.io.rendering import as_text
from forest.batch.options import Options
from forest.batch.required_columns import RequiredColumns
from forest.inputs.arrow_types import plain_column

# `map`, or a function like it that runs on a cluster
Mapper: TypeAlias = Callable[[Callable[[Input], Any], Sequence[Input]], Iterable[Any]]


def choose_types(
    inputs: Sequence[Input],
    needs: RequiredColumns,
    options: Options,
    mapper: Mapper = map,
) -> list[pa.DataType]:
    """Choose a type for each kept column that holds its values, text if no other."""
    found = list(mapper(partial(_find_types, needs, options), inputs))
    types = [_common_type(set().union(*kinds)) for kinds in zip(*found, strict=True)]
    # Only the values tell whether int64 fits a float, or seconds fit nanoseconds.
    doubtful = [
        source
        for source, kinds in zip(inputs, found, strict=True)
        if any(map(_may_not_fit, kinds, types))
    ]
    misfits = set().union(*mapper(partial(_misfits, needs, options, types), doubtful))
    return [pa.string() if at in misfits else kind for at, kind in enumerate(types)]


def conform(
    rows: pa.RecordBatch, types: Sequence[pa.DataType] | None, file: str
) -> pa.RecordBatch:
    """Convert the first columns to `types`. Without any, only decode dictionaries.

    Each piece has a dictionary of its own, and an Arrow file can hold only one.
    """
    columns, names = rows.columns, rows.schema.names
    for index, kind in enumerate(types or map(value_type, rows.schema.types)):
        try:
            columns[index] = _convert(columns[index], kind)
        except pa.ArrowException as error:
            raise InputError(
                f"{file}, column {names[index]!r}: the values do not fit the {kind} "
                f"that it holds elsewhere ({error}); write CSV or JSON Lines"
            ) from None
    return pa.RecordBatch.from_arrays(columns, names)


def _convert(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return as_text(column) if kind == pa.string() else column.cast(kind)


def _find_types(
    needs: RequiredColumns, options: Options, source: Input
) -> list[set[pa.DataType]]:
    """List the types that each kept column has in one input."""
    folders = None
    if source.partitions and _only_kept(needs).find(
        partition_keys(source), lenient=False
    ):
        folders = find_folder_columns(source, needs, options)
    needs = _only_kept(folders.from_file if folders else needs)
    found: list[set[pa.DataType]] = [set() for _ in needs.keep]
    if source.format.is_typed_by_hand or source.size is None:
        found = [{pa.string()} for _ in needs.keep]
    elif source.format.kind == "jsonl":  # Only here can a type change on the way.
        if needs.keep:
            for load in read_pieces(source, needs, options):
                for kinds, column in zip(found, load().kept, strict=True):
                    kinds.add(value_type(column.type))
    else:
        schema = read_schema(source)
        places = needs.locate(schema.names, source.name, lenient=False).kept
        empty = (pa.chunked_array([], schema.field(place).type) for place in places)
        found = [{value_type(plain_column(column).type)} for column in empty]
    if folders:
        for index, cell in folders.kept.items():
            found.insert(index, {cell.type})
    return found


def _only_kept(needs: RequiredColumns) -> RequiredColumns:
    return replace(needs, columns=(), by_name=True)


def _may_not_fit(kinds: set[pa.DataType], common: pa.DataType) -> bool:
    return common != pa.string() and not kinds <= {common, pa.null()}


def _misfits(
    needs: RequiredColumns, options: Options, types: list[pa.DataType], source: Input
) -> set[int]:
    """Find the kept columns in which some value does not fit its type."""
    found = set()
    for load in read_pieces(source, needs, options):
        for index, column in enumerate(load().kept):
            try:
                _convert(column, types[index])
            except pa.ArrowException:
                found.add(index)
    return found


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    kinds = kinds - {pa.null()} or kinds
    names = " ".join(map(str, kinds))
    # Arrow rounds a decimal to a float without a word, within lists and structs too.
    is_rounded = "decimal" in names and ("double" in names or "float" in names)
    if pa.json_() in kinds or (is_rounded and len(kinds) > 1):
        return pa.string()
    schemas = [pa.schema({"": kind}) for kind in sorted(kinds, key=str)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
