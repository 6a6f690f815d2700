"""Read any input with the reader of its format."""

from collections.abc import Callable, Iterable
from importlib import import_module

from forest.batch.errors import InputError
from forest.batch.io.input_files import Input
from forest.batch.options import Options
from forest.batch.pieces import Pieces
from forest.batch.required_columns import RequiredColumns

_MODULES = {
    "csv": "delimited",
    "tsv": "delimited",
    "jsonl": "json_lines",
    "xlsx": "sheets",
    "parquet": "columnar",
    "arrow": "columnar",
    "arrows": "columnar",
}


def read_all(
    inputs: Iterable[Input],
    needs: RequiredColumns,
    options: Options,
    advance: Callable[[int], None] | None = None,
) -> Pieces:
    for source in inputs:
        yield from read_pieces(source, needs, options, advance)


def read_pieces(
    source: Input,
    needs: RequiredColumns,
    options: Options,
    advance: Callable[[int], None] | None = None,
) -> Pieces:
    """Read one input, and tell `advance` how many more of its bytes have been read."""
    reader = import_module(f"forest.batch.io.readers.{_MODULES[source.format.kind]}")
    size, done = source.size or 0, 0
    with source.open() as file:
        try:
            for load in reader.read(file, source, needs, options):
                yield load
                if advance and size and not file.closed and file.tell() > done:
                    position = file.tell()
                    advance(position - done)
                    done = position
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
    if advance:
        advance(size - done)
