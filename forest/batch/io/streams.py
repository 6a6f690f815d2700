"""Data that another library holds or computes, read as a stream of record batches."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from forest.batch.errors import InputError, OptionError
from forest.batch.io.readers.columnar import cut_batches
from forest.batch.io.rendering import to_json
from forest.batch.pieces import Piece, Pieces
from forest.batch.required_columns import RequiredColumns
from forest.inputs.arrow_types import plain_column

_NAME = "the source"
# Small row groups are scanned together, up to about this many rows.
_SCAN_ROWS = 250_000
_Selected: TypeAlias = tuple[pa.Schema, Iterable[pa.RecordBatch]]
# Takes the places of the columns to read, and the number of rows wanted at a time
_Select: TypeAlias = Callable[[list[int], int], _Selected]
# The methods by which Arrow's scanners, DuckDB's connections and ADBC's cursors give
# a reader
_READER_METHODS = ("to_reader", "to_arrow_reader", "fetch_record_batch")


class ArrowStream:
    """An input that another library reads. It may be readable only once.

    Attributes
    ----------
    columns : sequence of str
    name : str
        What messages call it.
    paths : sequence of str
        The local files behind it, where they are known. No output may replace them.
    """

    def __init__(
        self,
        columns: Sequence[str],
        select: _Select,
        name: str = _NAME,
        paths: Sequence[str] = (),
    ) -> None:
        self.columns, self._select, self.name, self.paths = columns, select, name, paths

    @classmethod
    def of_batches(
        cls, schema: pa.Schema, batches: Iterable[pa.RecordBatch], name: str = _NAME
    ) -> "ArrowStream":
        def select(places: list[int], n_rows: int) -> _Selected:
            chosen = pa.schema(map(schema.field, places))
            return chosen, (batch.select(places) for batch in batches)

        return cls(schema.names, select, name)

    def read(self, needs: RequiredColumns) -> Pieces:
        """Yield an empty piece, which has the types, before any row is asked for."""
        positions = needs.locate(self.columns, self.name, lenient=False)
        schema, batches = self._select(positions.all, needs.piece_rows)
        yield from cut_batches(schema, [], positions, needs, self.name)
        yield from cut_batches(schema, batches, positions, needs, self.name)


class PandasStream:
    """A pandas frame, whose features stay in pandas."""

    name = _NAME
    paths: Sequence[str] = ()

    def __init__(self, frame: Any) -> None:
        self._frame, self.columns = frame, list(map(str, frame.columns))

    def read(self, needs: RequiredColumns) -> Pieces:
        """Yield an empty piece first, as `ArrowStream` does."""
        positions = needs.locate(self.columns, self.name, lenient=False)
        kept = list(map(self._as_arrow, positions.kept))

        def load(start: int, stop: int) -> Piece:
            features = self._frame.iloc[start:stop, positions.features]
            piece = piece_of_frame(features, self.name, start + 1)
            piece.kept = [plain_column(column[start:stop]) for column in kept]
            return piece

        yield partial(load, 0, 0)
        for start in range(0, len(self._frame), needs.piece_rows):
            yield partial(load, start, start + needs.piece_rows)

    def _as_arrow(self, place: int) -> pa.ChunkedArray:
        try:
            return pa.chunked_array(pa.array(self._frame.iloc[:, place]))
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InputError(
                f"{self.name}, column {self.columns[place]!r}: it cannot be kept, "
                f"because no Arrow type holds all of its values ({error})"
            ) from None


Stream: TypeAlias = ArrowStream | PandasStream


def piece_of_frame(features: Any, name: str, first_row: int) -> Piece:
    """Make a piece of a pandas frame that has just the model's columns, in order."""

    def originals(rows: list[int]) -> list[str]:
        chosen = features.iloc[rows].itertuples(index=False, name=None)
        names = list(map(str, features.columns))
        return [to_json(dict(zip(names, row, strict=True))) for row in chosen]

    places = first_row + np.arange(len(features))
    return Piece(name, "row", places, originals, frame=features)


def find_stream(source: Any) -> Stream | None:
    """Return the stream that a source offers, or None if it offers none."""
    is_relation = _is_a(source, "duckdb", "DuckDBPyRelation")
    if is_relation and hasattr(source, "to_arrow_reader"):  # New in DuckDB 1.5
        return _from_duckdb(source)
    if _is_a(source, "polars", "LazyFrame"):
        return _from_lazy_polars(source)
    if _is_a(source, "polars", "DataFrame"):
        return _from_polars(source)
    if _is_a(source, "pandas", "DataFrame"):
        return PandasStream(source)
    if _is_a(source, "pyarrow.dataset", "Dataset"):
        return _from_dataset(source)
    reader = _reader_of(source)
    return None if reader is None else ArrowStream.of_batches(reader.schema, reader)


def require_stream(source: Any) -> Stream:
    stream = find_stream(source)
    if stream is None:
        raise OptionError(
            "Expected a table, a dataset, a lazy Polars frame or anything else that "
            f"offers an Arrow stream, got {type(source).__name__}. For files, use "
            "forest.score_file or pyarrow.dataset.dataset."
        )
    return stream


def _is_a(source: Any, module: str, name: str) -> bool:
    """Test a type without importing its library."""
    return isinstance(source, getattr(sys.modules.get(module), name, ()))


def _reader_of(source: Any) -> pa.RecordBatchReader | None:
    # Through the C interface, an error would lose its type.
    if isinstance(source, pa.RecordBatchReader):
        return source
    if isinstance(source, pa.RecordBatch):
        return pa.RecordBatchReader.from_batches(source.schema, [source])
    if hasattr(type(source), "__arrow_c_stream__"):
        try:
            return pa.RecordBatchReader.from_stream(source)
        except pa.ArrowInvalid as error:
            if "non-struct" in str(error):  # One column, such as a Series of paths
                return None
            raise
    for method in _READER_METHODS:
        if hasattr(type(source), method):
            return getattr(source, method)()
    return None


def _from_polars(frame: Any) -> Stream:
    def select(places: list[int], n_rows: int) -> _Selected:
        chosen = frame[:, places]
        return _from_polars_parts(chosen.clear(), chosen.iter_slices(n_rows))

    return ArrowStream(frame.columns, select)


def _from_lazy_polars(frame: Any) -> Stream:
    def select(places: list[int], n_rows: int) -> _Selected:
        chosen = frame.select(sys.modules["polars"].nth(places))
        parts = chosen.collect_batches(chunk_size=n_rows, lazy=True)
        return _from_polars_parts(chosen.clear().collect(), parts)

    return ArrowStream(frame.collect_schema().names(), select)


def _from_polars_parts(empty: Any, parts: Iterable[Any]) -> _Selected:
    for name, dtype in empty.schema.items():
        # PyArrow cannot read these integers, and an object would become its address.
        if str(dtype) in ("Int128", "UInt128", "Object"):
            raise InputError(
                f"{_NAME}, column {name!r}: Arrow has no type for Polars' {dtype}; "
                "cast the column to another type"
            )
    batches = (batch for part in parts for batch in part.to_arrow().to_batches())
    return empty.to_arrow().schema, batches


def _from_duckdb(relation: Any) -> Stream:
    def select(places: list[int], n_rows: int) -> _Selected:
        # By position, so that no name becomes part of a query.
        chosen = relation.project(", ".join(f"#{place + 1}" for place in places))
        reader = chosen.to_arrow_reader(n_rows)
        # DuckDB 1.5 ends a reader early, without an error, as soon as its connection
        # runs another query, such as one that stores the scores.
        is_fragile = sys.modules["duckdb"].__version__.startswith("1.")
        return reader.schema, _through_a_file(reader) if is_fragile else reader

    return ArrowStream(relation.columns, select)


def _through_a_file(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Drain a reader now, and return its batches from a temporary file."""

    def copy() -> Iterator[pa.RecordBatch | None]:
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
            file.seek(0)
            yield None
            yield from pa.ipc.open_stream(file)

    batches = copy()
    next(batches)
    return batches


def _from_dataset(dataset: Any) -> Stream:
    def select(places: list[int], n_rows: int) -> _Selected:
        field = sys.modules["pyarrow.dataset"].field
        settings = {
            "columns": {names[place]: field(names[place]) for place in places},
            "batch_size": n_rows,
            "batch_readahead": 1,
            "fragment_readahead": 1,
        }
        parts = _divide(dataset) if has_files else [dataset]
        batches = (batch for part in parts for batch in part.to_batches(**settings))
        return dataset.scanner(**settings).projected_schema, batches

    names = dataset.schema.names
    has_files = _is_a(dataset, "pyarrow.dataset", "FileSystemDataset")
    is_local = has_files and _is_a(dataset.filesystem, "pyarrow.fs", "LocalFileSystem")
    return ArrowStream(names, select, paths=dataset.files if is_local else ())


def _divide(dataset: Any) -> Iterator[Any]:
    """Yield small datasets, as a scanner reads far ahead of a slower consumer."""
    try:
        files = dataset.get_fragments()
    except ValueError:  # PyArrow does not divide a dataset that has a filter.
        yield dataset
        return
    make = partial(
        sys.modules["pyarrow.dataset"].FileSystemDataset,
        schema=dataset.schema,
        format=dataset.format,
        filesystem=dataset.filesystem,
    )
    for file in files:
        if not hasattr(file, "row_groups"):
            yield make([file])
            continue
        waiting, n_rows = [], 0
        for group in file.row_groups:
            waiting.append(group.id)
            n_rows += group.num_rows
            if n_rows >= _SCAN_ROWS:
                yield make([file.subset(row_group_ids=waiting)])
                waiting, n_rows = [], 0
        if waiting:
            yield make([file.subset(row_group_ids=waiting)])
