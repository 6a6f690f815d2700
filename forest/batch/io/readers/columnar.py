"""Parquet and Arrow, whose columns have types of their own."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from forest.batch.io.arrays import from_numpy
from forest.batch.io.input_files import Input
from forest.batch.io.rendering import render_json_lines, spellable
from forest.batch.options import Options
from forest.batch.pieces import PIECE_BYTES, Piece, Pieces
from forest.batch.required_columns import Positions, RequiredColumns
from forest.inputs.arrow_types import plain_column

DAMAGE_ERRORS = (pa.ArrowException, OSError, UnicodeError)

_BATCH_BYTES = 2 * PIECE_BYTES
_READ_AHEAD_BYTES = 16 << 20
_SAMPLE_ROWS = 256


def read(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Pieces:
    open_batches = _open_parquet if source.format.kind == "parquet" else _open_arrow
    schema, positions, batches = open_batches(file, needs, source.name)
    return cut_batches(schema, map(_validated, batches), positions, needs, source.name)


def read_names(
    file: BinaryIO, source: Input, needs: RequiredColumns, options: Options
) -> Iterator[list[str]]:
    yield read_schema(file, source).names


def read_schema(file: BinaryIO, source: Input) -> pa.Schema:
    if source.format.kind == "parquet":
        from pyarrow.parquet import ParquetFile

        return ParquetFile(file).schema_arrow
    return (pa.ipc.open_stream if _is_stream(file) else pa.ipc.open_file)(file).schema


def cut_batches(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    positions: Positions,
    needs: RequiredColumns,
    name: str,
) -> Pieces:
    """Make pieces of batches that have just the columns of `positions`, in order."""
    first_row = 1
    for table in _even_out(batches, schema, needs.piece_rows):
        yield partial(piece_of, table, positions, name, first_row)
        first_row += table.num_rows


def piece_of(table: pa.Table, positions: Positions, file: str, first_row: int) -> Piece:
    """Make a piece of a table that has just the columns of `positions`, in order."""
    columns = dict(zip(positions.all, map(plain_column, table.columns), strict=True))

    def originals(rows: list[int]) -> list[str]:
        indices = from_numpy(np.array(rows))
        chosen = [spellable(column.take(indices)) for column in columns.values()]
        lines = render_json_lines(table.column_names, chosen).to_pybytes()
        return lines.decode(errors="replace").split("\n")[:-1]

    return Piece(
        file,
        "row",
        first_row + np.arange(table.num_rows),
        originals,
        [columns[place] for place in positions.features],
        [columns[place] for place in positions.kept],
    )


def _open_parquet(
    file: BinaryIO, needs: RequiredColumns, name: str
) -> tuple[pa.Schema, Positions, Iterable[pa.RecordBatch]]:
    from pyarrow.parquet import ParquetFile

    described = ParquetFile(file)
    header, metadata = described.schema_arrow.names, described.metadata
    positions = needs.locate(header, name, lenient=False)
    names = [header[place] for place in positions.all]
    categorical = {
        header[place]
        for place, column in zip(positions.features, needs.columns, strict=True)
        if column.is_text
    } - {header[place] for place in positions.kept}
    parquet = ParquetFile(
        file,
        metadata=metadata,
        read_dictionary=[
            each.path for each in described.schema if each.path in categorical
        ],
        # Or whole row groups would be held in memory.
        pre_buffer=False,
        buffer_size=max(_READ_AHEAD_BYTES // max(len(names), 256), 4096),
        page_checksum_verification=True,
    )
    schema = pa.schema(map(parquet.schema_arrow.field, positions.all))

    kept = [header[place] for place in positions.kept]

    def read_group(
        index: int, n_rows: int, chosen: list[str]
    ) -> Iterator[pa.RecordBatch]:
        return parquet.iter_batches(n_rows, [index], chosen, use_threads=False)

    def batches() -> Iterator[pa.RecordBatch]:
        wanted = set(names)
        leaves = [
            index
            for index, leaf in enumerate(described.schema)
            if leaf.path in wanted or leaf.path.partition(".")[0] in wanted
        ]
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            n_bytes = sum(
                max(group.column(leaf).total_uncompressed_size, 8 * group.num_rows)
                for leaf in leaves
            )
            if kept and min(group.num_rows, needs.piece_rows) > _SAMPLE_ROWS:
                # Long texts that repeat are far larger than the file says.
                for sample in islice(read_group(index, _SAMPLE_ROWS, kept), 1):
                    scale = group.num_rows // _SAMPLE_ROWS
                    n_bytes = max(n_bytes, scale * _decoded_bytes(sample))
            n_rows = _rows_in_piece(group.num_rows, n_bytes, needs.piece_rows)
            for batch in read_group(index, n_rows, names):
                yield batch.select(names)

    return schema, positions, batches()


def _open_arrow(
    file: BinaryIO, needs: RequiredColumns, name: str
) -> tuple[pa.Schema, Positions, Iterable[pa.RecordBatch]]:
    if _is_stream(file):
        stream = pa.ipc.open_stream(file)
        positions = needs.locate(stream.schema.names, name, lenient=False)
        places = positions.all
        schema = pa.schema(map(stream.schema.field, places))
        batches = (batch.select(places) for batch in stream)
    else:
        header = pa.ipc.open_file(file).schema.names
        positions = needs.locate(header, name, lenient=False)
        # To Arrow, an empty list of columns means all.
        places = positions.all or [0]
        chosen = pa.ipc.IpcReadOptions(included_fields=places, use_threads=False)
        reader = pa.ipc.open_file(file, options=chosen)
        schema = pa.schema(reader.schema if positions.all else [])
        batches = (
            reader.get_batch(index).select(range(len(schema)))
            for index in range(reader.num_record_batches)
        )
    return schema, positions, batches


def _is_stream(file: BinaryIO) -> bool:
    return file.peek(6)[:6] != b"ARROW1"  # type: ignore[attr-defined]


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts a file's text to be UTF-8, and its offsets to stay in bounds."""
    batch.validate(full=True)
    return batch


def _even_out(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, max_rows: int
) -> Iterator[pa.Table]:
    """Cut large batches and gather small ones."""
    waiting: list[pa.RecordBatch] = []
    n_rows = n_bytes = n_pieces = 0
    for batch in batches:
        step = _rows_in_piece(batch.num_rows, _decoded_bytes(batch) // 2, max_rows)
        for start in range(0, batch.num_rows, step):
            waiting.append(batch.slice(start, step))
            n_rows += waiting[-1].num_rows
            n_bytes += _decoded_bytes(waiting[-1])
            if 4 * n_rows >= max_rows or n_bytes >= PIECE_BYTES or len(waiting) > 500:
                yield pa.Table.from_batches(waiting, schema)
                waiting, n_rows, n_bytes, n_pieces = [], 0, 0, n_pieces + 1
    if waiting or not n_pieces:
        yield pa.Table.from_batches(waiting, schema)


def _decoded_bytes(batch: pa.RecordBatch) -> int:
    """Estimate the size with each dictionary's values in the place of their numbers."""
    return sum(
        len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1)
        if pa.types.is_dictionary(column.type)
        else column.nbytes
        for column in batch.columns
    )


def _rows_in_piece(n_rows: int, n_bytes: int, most: int) -> int:
    return min(max(n_rows * _BATCH_BYTES // max(n_bytes, 1), 1), most)
