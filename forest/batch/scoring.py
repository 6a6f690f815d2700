"""Score the good rows of a piece, and single out the bad ones."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from forest._arrays import Array, Floats
from forest.batch.features import ArrowFeatures, Features, PandasFeatures
from forest.batch.io.arrays import from_numpy, from_texts, take_rows
from forest.batch.io.streams import Stream
from forest.batch.offsets import OffsetColumns
from forest.batch.options import Options
from forest.batch.passthrough import conform
from forest.batch.pieces import Piece, Pieces
from forest.batch.reasons import ReasonColumns
from forest.batch.required_columns import RequiredColumns
from forest.batch.results import Results
from forest.batch.scheduling import map_in_order
from forest.errors import BadValueError
from forest.model import Forest, predictor_of

# Memory grows with the pieces in flight, so further cores share a piece's rows.
_MAX_PIECES_AT_ONCE = 6

T = TypeVar("T")
# The output for a piece, and then its bad rows if they are set aside
Tables: TypeAlias = list[pa.RecordBatch]


class PieceScorer:
    """Any number of threads may share it.

    Attributes
    ----------
    model : Forest
    options : Options
    needs : RequiredColumns
    results : Results
    names, bad_names : list of str
        The columns of the output, and of the bad rows.
    """

    def __init__(
        self, model: Forest, options: Options, *, from_pandas: bool = False
    ) -> None:
        self.model, self.options = model, options
        schema, keep = predictor_of(model).outline.schema, options.kept
        self.results = Results(model, options)
        self.needs = RequiredColumns.of(schema, options, len(self.results.names))
        reader = PandasFeatures if from_pandas else ArrowFeatures
        self._features: Features = reader(schema, self.needs)
        self._offsets = None
        if options.base_margin:
            self._offsets = OffsetColumns(model, options, self.needs)
        self._reasons = None
        reason_names: list[str] = []
        if options.reasons:
            self._reasons = ReasonColumns(model, options)
            reason_names += self._reasons.names
        self.names = self.results.names_after(keep, *reason_names)
        self.bad_names = list(keep)
        for name in ("file", "line", "column", "reason", "row"):
            while name in keep:
                name += "_"
            self.bad_names.append(name)

    def score_stream(
        self, stream: Stream, n_threads: int, *, sets_aside: bool
    ) -> tuple[Tables, Generator[Tables, None, None]]:
        """Return empty tables, which have the schemas, and the tables to come."""

        def decoded(piece: Piece, tables: Tables) -> Tables:
            return [conform(table, None, piece.file) for table in tables]

        pieces = stream.read(self.needs)
        empty = self._work(decoded, n_threads, sets_aside, next(pieces))
        return empty, self.score_all(pieces, decoded, n_threads, sets_aside=sets_aside)

    def score_all(
        self,
        pieces: Pieces,
        finish: Callable[[Piece, Tables], T],
        n_threads: int,
        *,
        sets_aside: bool,
    ) -> Generator[T, None, None]:
        """Score several pieces at once. Yield what `finish` makes of each, in order.

        If the generator fails or is closed early, the scorer must not be used again.
        """
        # Reasons outweigh reading so far that all threads had better share one piece.
        n_workers = 1 if self._reasons else min(n_threads, _MAX_PIECES_AT_ONCE)
        work = partial(self._work, finish, -(-n_threads // n_workers), sets_aside)
        with closing(pieces):
            yield from map_in_order(pieces, work, self._abandon, n_workers)

    def score(
        self, piece: Piece, n_threads: int, *, sets_aside: bool
    ) -> pa.RecordBatch:
        """Return the output for a piece's good rows, and complete its counts.

        Raises
        ------
        InputError
            For the first bad row, unless `sets_aside`.
        """
        unseen = self._features.check(piece)
        offsets = self._offsets.read(piece, self._features) if self._offsets else None
        good = piece.good_among(np.arange(len(piece.places)))
        outputs = list(self._outputs(piece, good, offsets, n_threads, sets_aside))
        if piece.faults and not sets_aside:
            raise piece.first_error()
        good = piece.good_among(good)
        counts = piece.counts
        counts.rows, counts.bad_rows = len(good), len(piece.faults)
        counts.bad_cells.update(name for name, _ in piece.faults.values() if name)
        for name, rows in unseen.items():
            counts.unseen[name] += len(piece.good_among(rows))
        columns = take_rows(piece.kept, good) + self.results.columns(outputs)
        if self._reasons:
            read = partial(self._features.read, piece)
            columns += self._reasons.columns(good, read, n_threads)
        return pa.RecordBatch.from_arrays(columns, self.names)

    def bad_rows(self, piece: Piece) -> pa.RecordBatch:
        """Describe the bad rows of a piece that has been scored."""
        rows = sorted(piece.faults)
        indices = np.array(rows, np.int64)
        columns = [
            *take_rows(piece.kept, indices),
            from_texts([piece.file] * len(rows)),
            from_numpy(piece.places[indices]),
            from_texts([piece.faults[row].column for row in rows]),
            from_texts([piece.faults[row].reason for row in rows]),
            from_texts(piece.originals(rows) if rows else []),
        ]
        return pa.RecordBatch.from_arrays(columns, self.bad_names)

    def _work(
        self,
        finish: Callable[[Piece, Tables], T],
        n_threads: int,
        sets_aside: bool,
        load: Callable[[], Piece],
    ) -> T:
        piece = load()
        scored = self.score(piece, n_threads, sets_aside=sets_aside)
        return finish(piece, [scored, self.bad_rows(piece)] if sets_aside else [scored])

    def _abandon(self) -> None:
        """Cut short any slow work, whose results are no longer wanted."""
        if self._reasons:
            self._reasons.abandoned.set()

    def _outputs(
        self,
        piece: Piece,
        rows: Array,
        offsets: Floats | None,
        n_threads: int,
        sets_aside: bool,
    ) -> Iterator[list[Array]]:
        """Score those of some rows that turn out to be good."""
        if piece.faults and not sets_aside:
            rows = rows[rows < min(piece.faults)]  # Only the first will be reported.
        if not len(rows):
            return
        chosen = None if offsets is None else offsets[rows]
        try:
            features = self._features.read(piece, rows)
            yield self.results.outputs(features, chosen, n_threads)
            return
        except BadValueError as error:
            self._features.refuse(piece, rows, error)
        # The model names one bad cell at a time. Halving keeps the search for many
        # from taking a whole pass for each.
        for half in np.array_split(piece.good_among(rows), 2):
            yield from self._outputs(piece, half, offsets, n_threads, sets_aside)
