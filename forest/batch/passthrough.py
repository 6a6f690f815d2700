"""Give each kept column one type, as Parquet and Arrow files need."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from forest.batch.errors import InputError
from forest.batch.io.arrays import value_type
from forest.batch.io.input_files import Input
from forest.batch.io.reading import read_pieces
from forest.batch.io.rendering import as_text
from forest.batch.options import Options
from forest.batch.required_columns import RequiredColumns


def survey_types(
    inputs: Sequence[Input], needs: RequiredColumns, options: Options
) -> list[list[pa.DataType]]:
    """List the types that the kept columns have in each piece that may differ."""
    found = []
    for source in inputs:
        kind = source.format.kind
        if kind in ("csv", "tsv", "xlsx") or source.size is None:
            found.append([pa.string()] * len(needs.keep))
            continue
        only_kept = replace(needs, columns=(), by_name=True)
        with closing(read_pieces(source, only_kept, options)) as pieces:
            # Only in JSON can a type change on the way.
            for load in islice(pieces, None if kind == "jsonl" else 1):
                found.append([column.type for column in load().kept])
    return found


def common_types(found: Iterable[list[pa.DataType]]) -> list[pa.DataType]:
    """Choose a type for each column that holds all its values, text if no other."""
    return [_common_type(set(kinds)) for kinds in zip(*found, strict=True)]


def conform(
    rows: pa.RecordBatch, types: Sequence[pa.DataType] | None, file: str
) -> pa.RecordBatch:
    """Convert the first columns to `types`. Without any, only decode dictionaries.

    Each piece has a dictionary of its own, and an Arrow file can hold only one.
    """
    columns, names = rows.columns, rows.schema.names
    for index, kind in enumerate(types or map(value_type, rows.schema.types)):
        column = columns[index]
        try:
            columns[index] = (
                as_text(column) if kind == pa.string() else column.cast(kind)
            )
        except pa.ArrowException as error:
            raise InputError(
                f"{file}, column {names[index]!r}: the values do not fit the {kind} "
                f"that it holds elsewhere ({error}); write CSV or JSON Lines"
            ) from None
    return pa.RecordBatch.from_arrays(columns, names)


def _common_type(kinds: set[pa.DataType]) -> pa.DataType:
    if pa.json_() in kinds:
        return pa.string()
    schemas = [pa.schema({"": value_type(kind)}) for kind in kinds]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
