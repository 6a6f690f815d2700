"""Parquet and Arrow, whose columns have types of their own."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from forest.batch.arrays import from_numpy, whole
from forest.batch.inputs import Input
from forest.batch.needs import Needs, Positions
from forest.batch.options import Options
from forest.batch.pieces import PIECE_BYTES, PIECE_ROWS, Piece, Pieces
from forest.batch.rendering import render_json_lines

DAMAGE_ERRORS = (pa.ArrowException, OSError, UnicodeError)

_BATCH_BYTES = 2 * PIECE_BYTES
_READ_AHEAD_BYTES = 16 << 20


def read(file: BinaryIO, source: Input, needs: Needs, options: Options) -> Pieces:
    open_batches = _open_parquet if source.format.kind == "parquet" else _open_arrow
    schema, positions, batches = open_batches(file, needs, source.name)
    first_row = 1
    for table in _even_out(batches, schema, needs.piece_rows):
        yield partial(piece_of, table, positions, source.name, first_row)
        first_row += table.num_rows


def piece_of(table: pa.Table, positions: Positions, file: str, first_row: int) -> Piece:
    """Make a piece of a table that has just the columns of `positions`, in order."""
    columns = dict(zip(positions.all, map(whole, table.columns), strict=True))

    def originals(rows: list[int]) -> list[str]:
        chosen = [
            column.take(from_numpy(np.array(rows))) for column in columns.values()
        ]
        lines = render_json_lines(table.column_names, chosen).to_pybytes()
        return lines.decode(errors="replace").split("\n")[:-1]

    return Piece(
        file,
        "row",
        first_row + np.arange(table.num_rows),
        originals,
        [_plain(columns[place]) for place in positions.features],
        [_plain(columns[place]) for place in positions.kept],
    )


def _plain(column: pa.Array) -> pa.Array:
    """Most of Arrow's functions do not take views."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    if pa.types.is_binary_view(column.type):
        return column.cast(pa.binary())
    return column


def _open_parquet(
    file: BinaryIO, needs: Needs, name: str
) -> tuple[pa.Schema, Positions, Iterable[pa.RecordBatch]]:
    from pyarrow.parquet import ParquetFile

    described = ParquetFile(file)
    header, metadata = described.schema_arrow.names, described.metadata
    positions = needs.locate(header, name, lenient=False)
    names = [header[place] for place in positions.all]
    categorical = {
        header[place]
        for place, column in zip(positions.features, needs.columns, strict=True)
        if column.is_text and place not in positions.kept
    }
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
    schema = pa.schema([parquet.schema_arrow.field(place) for place in positions.all])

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
            n_rows = _rows_in_piece(group.num_rows, n_bytes, PIECE_ROWS)
            for batch in parquet.iter_batches(
                n_rows, [index], names, use_threads=False
            ):
                yield batch.select(names)

    return schema, positions, batches()


def _open_arrow(
    file: BinaryIO, needs: Needs, name: str
) -> tuple[pa.Schema, Positions, Iterable[pa.RecordBatch]]:
    if file.peek(6)[:6] != b"ARROW1":  # type: ignore[attr-defined]
        stream = pa.ipc.open_stream(file)
        positions = needs.locate(stream.schema.names, name, lenient=False)
        schema = pa.schema([stream.schema.field(place) for place in positions.all])
        batches = (batch.select(positions.all) for batch in stream)
    else:
        header = pa.ipc.open_file(file).schema.names
        positions = needs.locate(header, name, lenient=False)
        chosen = pa.ipc.IpcReadOptions(included_fields=positions.all, use_threads=False)
        reader = pa.ipc.open_file(file, options=chosen)
        schema = reader.schema
        batches = map(reader.get_batch, range(reader.num_record_batches))  # type: ignore[assignment]
    return schema, positions, map(_validated, batches)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts the offsets in a file, and damaged ones point anywhere."""
    batch.validate(full=True)
    return batch


def _even_out(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, max_rows: int
) -> Iterator[pa.Table]:
    """Cut large batches and gather small ones."""
    waiting: list[pa.RecordBatch] = []
    n_rows = n_bytes = 0
    for batch in batches:
        step = _rows_in_piece(batch.num_rows, batch.nbytes // 2, max_rows)
        for start in range(0, batch.num_rows, step):
            waiting.append(batch.slice(start, step))
            n_rows += waiting[-1].num_rows
            n_bytes += waiting[-1].nbytes
            if 4 * n_rows >= max_rows or n_bytes >= PIECE_BYTES or len(waiting) > 500:
                yield pa.Table.from_batches(waiting, schema)
                waiting, n_rows, n_bytes = [], 0, 0
    yield pa.Table.from_batches(waiting, schema)


def _rows_in_piece(n_rows: int, n_bytes: int, most: int) -> int:
    return min(max(n_rows * _BATCH_BYTES // max(n_bytes, 1), 1), most)
