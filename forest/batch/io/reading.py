"""Read any input with the reader of its format."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import BinaryIO, TypeAlias

import pyarrow as pa

from forest.batch.errors import InputError
from forest.batch.io.input_files import Input
from forest.batch.io.partitions import FolderColumns, partition_keys
from forest.batch.io.streams import Stream
from forest.batch.options import Options
from forest.batch.pieces import Pieces
from forest.batch.required_columns import RequiredColumns
from forest.inputs.names import fold

Source: TypeAlias = Input | Stream

_MODULES = {
    "csv": "delimited",
    "tsv": "delimited",
    "jsonl": "json_lines",
    "xlsx": "sheets",
    "parquet": "columnar",
    "arrow": "columnar",
    "arrows": "columnar",
}


def paths_of(inputs: Iterable[Source]) -> list[str]:
    """List the files that the inputs are known to read."""
    paths: list[str] = []
    for source in inputs:
        paths += [source.path] if isinstance(source, Input) else source.paths
    return paths


def read_all(
    inputs: Iterable[Source],
    needs: RequiredColumns,
    options: Options,
    advance: Callable[[int], None] | None = None,
) -> Pieces:
    for source in inputs:
        yield from read_pieces(source, needs, options, advance)


def read_pieces(
    source: Source,
    needs: RequiredColumns,
    options: Options,
    advance: Callable[[int], None] | None = None,
) -> Pieces:
    """Read one input, and tell `advance` how many more of its bytes have been read."""
    if isinstance(source, Stream):
        yield from source.read(needs)
        return
    folders = find_folder_columns(source, needs, options)
    size, done = source.size or 0, 0
    with _opened(source) as (reader, file):
        from_file = folders.from_file if folders else needs
        for load in reader.read(file, source, from_file, options):
            yield partial(folders.complete, load) if folders else load
            if advance and size and not file.closed and file.tell() > done:
                position = file.tell()
                advance(position - done)
                done = position
    if advance:
        advance(size - done)


def find_folder_columns(
    source: Input, needs: RequiredColumns, options: Options
) -> FolderColumns | None:
    """Find the needed columns that a file's folders give and the file itself lacks."""
    if not source.partitions or source.size is None or options.header is False:
        return None
    found = needs.find(partition_keys(source), lenient=False)
    if not found:
        return None
    with closing(_read_names(source, needs.without(found), options)) as names:
        in_file = needs.find(next(names, []), lenient=source.format.is_typed_by_hand)
    folders = {
        name: source.partitions[places[-1]]
        for name, places in found.items()
        if name not in in_file
    }
    return FolderColumns(source, folders, needs) if folders else None


def all_column_names(
    inputs: Iterable[Source], needs: RequiredColumns, options: Options
) -> tuple[str, ...]:
    """List the columns of all inputs, in the order in which they first come."""
    found: dict[str, None] = {}
    folded: set[str] = set()
    for source in inputs:
        if isinstance(source, Stream):
            names = list(source.columns)
        else:
            keys = partition_keys(source)
            from_file = needs.without(needs.find(keys, lenient=False))
            blocks = _read_names(source, from_file, options)
            names = [name for block in blocks for name in block]
            if source.format.is_typed_by_hand:
                own = set(map(fold, names))
                keys = [key for key in keys if fold(key) not in own]
                names = [name for name in names if fold(name) not in folded]
            names += keys
        folded.update(fold(name) for name in names if name not in found)
        found |= dict.fromkeys(names)
    return tuple(found)


def read_schema(source: Input) -> pa.Schema:
    """Return the columns of a Parquet or Arrow file."""
    with _opened(source) as (reader, file):
        return reader.read_schema(file, source)


def _read_names(
    source: Input, needs: RequiredColumns, options: Options
) -> Generator[list[str], None, None]:
    with _opened(source) as (reader, file):
        yield from reader.read_names(file, source, needs, options)


@contextmanager
def _opened(source: Input) -> Iterator[tuple[ModuleType, BinaryIO]]:
    reader = import_module(f"forest.batch.io.readers.{_MODULES[source.format.kind]}")
    with source.open() as file:
        try:
            yield reader, file
        except reader.DAMAGE_ERRORS as error:
            if isinstance(error, InputError | MemoryError) or getattr(
                error, "errno", None
            ):
                raise
            kind = " in ".join(filter(None, source.format))
            raise InputError(
                f"{source.name}: the file is damaged, or is not {kind} "
                f"({' '.join(str(error).split())[:200]})"
            ) from error
