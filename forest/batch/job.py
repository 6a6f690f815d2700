"""Carry pieces from inputs to outputs: reading, scoring and writing all at once."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from forest._runtime.files import replacing
from forest.batch.errors import InputError
from forest.batch.io.formats import Format
from forest.batch.io.input_files import STANDARD_STREAM, Input, blaming_changes, is_pipe
from forest.batch.io.reading import Source, read_all
from forest.batch.io.writers import Writer, make_writer
from forest.batch.options import Options
from forest.batch.passthrough import conform
from forest.batch.pieces import Piece
from forest.batch.provenance import provenance
from forest.batch.scheduling import deliver_in_background
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary


class Destination(NamedTuple):
    """A file, a pipe, or a folder of parts."""

    path: str
    format: Format
    is_folder: bool = False

    @property
    def is_pipe(self) -> bool:
        return is_pipe(self.path)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        name = "standard output" if self.path == STANDARD_STREAM else self.path
        try:
            yield
        except OSError as error:
            error.filename = name
            raise
        except MemoryError:
            raise
        except (ValueError, OverflowError, pa.ArrowException) as error:
            raise InputError(
                f"{name}: a kept column cannot be written as {self.format.kind} "
                f"({error}); write Arrow"
            ) from error


@dataclass(frozen=True)
class Job:
    """Some inputs, and where their rows go.

    Attributes
    ----------
    inputs : sequence of Input or Stream
        Any number of files, or one stream.
    output, bad_rows : Destination
    options : Options
    unwritten : tuple of str
        The kept columns whose values stand in the names of the outputs' folders.
    """

    inputs: Sequence[Source]
    output: Destination
    bad_rows: Destination | None
    options: Options
    unwritten: tuple[str, ...] = ()

    @property
    def files(self) -> list[Input]:
        return [source for source in self.inputs if isinstance(source, Input)]

    @property
    def outputs(self) -> list[Destination]:
        return [self.output] if self.bad_rows is None else [self.output, self.bad_rows]

    @property
    def needs_kept_types(self) -> bool:
        """Whether pieces may disagree about a type that an output has to state."""
        kinds = [file.format.kind for file in self.files]
        may_differ = len(kinds) > 1 or kinds == ["jsonl"]
        has_types = not all(output.format.is_text for output in self.outputs)
        return bool(self.options.kept) and may_differ and has_types

    def run(
        self,
        scorer: PieceScorer,
        kept_types: list[pa.DataType] | None,
        n_threads: int,
        advance: Callable[[int], None] | None = None,
    ) -> Summary:
        total = Summary(files=len(self.files))

        def encode(piece: Piece, tables: list[pa.RecordBatch]) -> tuple[Any, Summary]:
            encoded = []
            for writer, output, table in zip(
                writers, self.outputs, tables, strict=True
            ):
                if not output.format.is_text:
                    table = conform(table, kept_types, piece.file)
                with output.named_in_errors():
                    encoded.append(writer.encode(table.drop_columns(self.unwritten)))
            return encoded, piece.counts

        def write(result: tuple[Any, Summary]) -> None:
            nonlocal total
            for writer, output, encoded in zip(
                writers, self.outputs, result[0], strict=True
            ):
                with output.named_in_errors():
                    writer.write(encoded)
            total += result[1]

        headers = (scorer.names, scorer.bad_names)
        # The output is put in place last, so whoever finds it finds its bad rows too.
        with ExitStack() as stack:
            writers = [
                self._open(output, names, scorer, stack)
                for output, names in zip(self.outputs, headers, strict=False)
            ]
            pieces = read_all(self.inputs, scorer.needs, self.options, advance)
            results = scorer.score_all(
                pieces, encode, n_threads, sets_aside=self.bad_rows is not None
            )
            with blaming_changes(self.files), closing(results):
                if any(output.is_pipe for output in self.outputs):
                    # A signal can end a stalled write only on the main thread.
                    for result in results:
                        write(result)
                else:
                    deliver_in_background(results, write)
            for writer, output in zip(writers, self.outputs, strict=True):
                with output.named_in_errors():
                    writer.finish()
        return total

    def _open(
        self,
        output: Destination,
        names: list[str],
        scorer: PieceScorer,
        stack: ExitStack,
    ) -> Writer:
        if output.path == STANDARD_STREAM:
            sys.stdout.flush()
            file = sys.stdout.buffer
        else:
            file = stack.enter_context(replacing(output.path))
            stack.enter_context(_dropping_buffer_on_signal(file))
        names = [name for name in names if name not in self.unwritten]
        metadata = None if output.format.is_text else provenance(scorer.model)
        writer = make_writer(file, output.format, names, self.options.excel, metadata)
        stack.callback(writer.abandon)
        return writer


@contextmanager
def _dropping_buffer_on_signal(file: BinaryIO) -> Iterator[None]:
    """Or closing a stalled pipe would wait for its reader."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        file.raw.close()  # type: ignore[attr-defined]
        raise
