"""Carry pieces from inputs to outputs: reading, scoring and writing all at once."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from forest._runtime.files import replacing
from forest.batch.errors import InputError
from forest.batch.io.formats import Format
from forest.batch.io.input_files import STANDARD_STREAM, Input, blaming_changes
from forest.batch.io.reading import read_all
from forest.batch.io.writers import Writer, make_writer
from forest.batch.options import Options
from forest.batch.passthrough import conform
from forest.batch.pieces import Piece
from forest.batch.scoring import PieceScorer
from forest.batch.summary import Summary

# Memory grows with the pieces in flight, so further cores share a piece's rows.
_MAX_PIECES_AT_ONCE = 6

T = TypeVar("T")
U = TypeVar("U")


class Destination(NamedTuple):
    path: str
    format: Format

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
    """Some inputs, and where their rows go."""

    inputs: Sequence[Input]
    output: Destination
    bad_rows: Destination | None
    options: Options

    @property
    def outputs(self) -> list[Destination]:
        return [self.output] if self.bad_rows is None else [self.output, self.bad_rows]

    @property
    def needs_kept_types(self) -> bool:
        """Whether pieces may disagree about a type that an output has to state."""
        may_differ = len(self.inputs) > 1 or self.inputs[0].format.kind == "jsonl"
        has_types = not all(output.format.is_text for output in self.outputs)
        return bool(self.options.keep) and may_differ and has_types

    def run(
        self,
        scorer: PieceScorer,
        kept_types: list[pa.DataType] | None,
        n_threads: int,
        advance: Callable[[int], None] | None = None,
    ) -> Summary:
        # Reasons outweigh reading so far that all threads had better share one piece.
        n_workers = 1 if self.options.reasons else min(n_threads, _MAX_PIECES_AT_ONCE)
        total = Summary(files=len(self.inputs))

        def score(load: Callable[[], Piece]) -> tuple[list[Any], Summary]:
            piece = load()
            share = -(-n_threads // n_workers)
            scored = scorer.score(piece, share, sets_aside=self.bad_rows is not None)
            tables = [scored, scorer.bad_rows(piece)] if self.bad_rows else [scored]
            encoded = []
            for writer, output, table in zip(
                writers, self.outputs, tables, strict=True
            ):
                if not output.format.is_text:
                    table = conform(table, kept_types, piece.file)
                with output.named_in_errors():
                    encoded.append(writer.encode(table))
            return encoded, piece.counts

        def write(result: tuple[list[Any], Summary]) -> None:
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
                self._open(output, names, stack)
                for output, names in zip(self.outputs, headers, strict=False)
            ]
            pieces = read_all(self.inputs, scorer.needs, self.options, advance)
            with closing(pieces), blaming_changes(self.inputs):
                _in_order(pieces, score, write, scorer.abandon, n_workers)
            for writer, output in zip(writers, self.outputs, strict=True):
                with output.named_in_errors():
                    writer.finish()
        return total

    def _open(self, output: Destination, names: list[str], stack: ExitStack) -> Writer:
        if output.path == STANDARD_STREAM:
            sys.stdout.flush()
            file = sys.stdout.buffer
        else:
            file = stack.enter_context(replacing(output.path))
        writer = make_writer(file, output.format, names, self.options.excel)
        stack.callback(writer.abandon)
        return writer


def _in_order(
    items: Iterator[T],
    work: Callable[[T], U],
    deliver: Callable[[U], None],
    abandon: Callable[[], None],
    n_workers: int,
) -> None:
    """Read items on this thread, work on others, and deliver in order on one more.

    Nothing is delivered after an error, and the error of the earliest item is raised.
    """

    def deliver_after(earlier: Future[None] | None, result: Future[U]) -> None:
        if earlier is not None:
            earlier.result()
        deliver(result.result())

    workers = ThreadPoolExecutor(n_workers, "forest-score")
    courier = ThreadPoolExecutor(1, "forest-write")
    pending: deque[Future[None]] = deque()
    last = None
    try:
        try:
            for item in items:
                last = courier.submit(deliver_after, last, workers.submit(work, item))
                pending.append(last)
                if len(pending) > n_workers + 1:
                    pending.popleft().result()
        except Exception:
            if last is not None:
                last.result()
            raise
        if last is not None:
            last.result()
    finally:
        abandon()
        workers.shutdown(cancel_futures=True)
        courier.shutdown(cancel_futures=True)
