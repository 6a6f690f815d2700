"""Write tables to a file, one after another."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO, Protocol

import pyarrow as pa

from forest.batch.io.arrays import from_texts
from forest.batch.io.formats import Format
from forest.batch.io.rendering import render_csv, render_json_lines

_ROW_GROUP_BYTES = 16 << 20

# Each of these formats lets separately compressed blocks follow each other, so the
# threads that score can compress too.
_COMPRESSORS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda block: block,
    "gzip": partial(gzip.compress, compresslevel=6, mtime=0),
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=3),
    "zstd": partial(pa.compress, codec="zstd"),
    "lz4": partial(pa.compress, codec="lz4"),
}


class Writer(Protocol):
    def encode(self, rows: pa.RecordBatch) -> Any:
        """Do as much of the work as any thread can, in any order."""

    def write(self, encoded: Any) -> None:
        """Add what `encode` gave to the file."""

    def finish(self) -> None:
        """Write whatever is left. At least one `write` comes first."""

    def abandon(self) -> None:
        """Write no more. Unless `finish` came first, the file stays incomplete."""


def make_writer(
    file: BinaryIO,
    form: Format,
    names: list[str],
    excel: bool,
    metadata: dict[str, str] | None = None,
) -> Writer:
    if form.is_text:
        return _TextWriter(file, form, names, excel)
    return _ColumnWriter(file, form.kind, metadata)


class _TextWriter:
    def __init__(
        self, file: BinaryIO, form: Format, names: list[str], excel: bool
    ) -> None:
        self._file = file
        self._compress = _COMPRESSORS[form.compression]
        self._render: Callable[[list[pa.Array]], pa.Buffer]
        self._header = b""
        if form.kind == "jsonl":
            self._render = partial(render_json_lines, names)
        else:
            separator = "\t" if form.kind == "tsv" else ","
            self._render = partial(render_csv, separator=separator, excel=excel)
            header = self._render([from_texts([name]) for name in names]).to_pybytes()
            # Without the mark, Excel does not read the file as UTF-8.
            self._header = self._compress(codecs.BOM_UTF8 * excel + header)

    def encode(self, rows: pa.RecordBatch) -> Any:
        return self._compress(self._render(rows.columns))

    def write(self, encoded: Any) -> None:
        self._file.writelines([self._header, encoded])
        self._header = b""

    def finish(self) -> None:
        _flush(self._file)

    def abandon(self) -> None:
        pass


class _ColumnWriter:
    def __init__(
        self, file: BinaryIO, kind: str, metadata: dict[str, str] | None
    ) -> None:
        self._sink = _Sink(file)
        self._kind, self._metadata = kind, metadata
        self._writer: Any = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def encode(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return rows

    def write(self, encoded: pa.RecordBatch) -> None:
        if self._writer is None:
            self._writer = self._start(
                encoded.schema.with_metadata(self._metadata or {})
            )
        if encoded.num_rows:
            self._waiting.append(encoded)
            self._waiting_bytes += encoded.nbytes
        if self._waiting_bytes >= _ROW_GROUP_BYTES or len(self._waiting) >= 1000:
            self._write_waiting()

    def finish(self) -> None:
        self._write_waiting()
        self._writer.close()
        _flush(self._sink.file)

    def abandon(self) -> None:
        self._sink.is_cut_off = True
        if self._writer is not None:
            with suppress(OSError, pa.ArrowException):
                self._writer.close()

    def _start(self, schema: pa.Schema) -> Any:
        if self._kind == "parquet":
            from pyarrow.parquet import ParquetWriter

            # Floats seldom repeat enough to repay the search for a dictionary.
            others = [each.name for each in schema if each.type != pa.float64()]
            return ParquetWriter(self._sink, schema, use_dictionary=others)
        start = pa.ipc.new_file if self._kind == "arrow" else pa.ipc.new_stream
        return start(self._sink, schema)

    def _write_waiting(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


class _Sink:
    """A file that can be cut off, as Arrow's writers add a footer come what may."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.is_cut_off = False

    def write(self, data: bytes) -> None:
        if not self.is_cut_off:
            self.file.write(data)


def _flush(file: BinaryIO) -> None:
    """Meet a full disk now, before either of two outputs replaces an earlier one."""
    file.flush()
    with suppress(io.UnsupportedOperation):
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            os.fsync(file.fileno())
