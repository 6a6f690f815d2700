"""Score the rows of a request as the rows of a file are scored."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from forest._arrays import Array
from forest._runtime.threads import count_threads
from forest.batch.errors import InputError, OptionError
from forest.batch.io.arrays import from_numpy
from forest.batch.io.readers.json_lines import read_values
from forest.batch.options import Options
from forest.batch.pieces import Piece
from forest.batch.required_columns import describe_absent
from forest.batch.scoring import PieceScorer
from forest.errors import UnsupportedModelError
from forest.inputs.description import InputColumn
from forest.inputs.names import spare_names
from forest.model import Forest, predictor_of
from forest.serving.limits import BadRowError, RequestError, check_size
from forest.serving.options import option_error
from forest.serving.quick import Answer, QuickScorer

# JSON values, or an array of numbers
Column: TypeAlias = list[Any] | Array
UnseenCounter: TypeAlias = Callable[[Mapping[str, int]], None]

_MOST_SCORERS = 32
_MOST_SUGGESTED = 1000


class ServedModel:
    """One version of a model. Any number of threads may share it.

    Attributes
    ----------
    name : str
    model : Forest
    plain : RequestScorer
        For the requests that have no options.
    """

    def __init__(self, name: str, model: Forest, count_unseen: UnseenCounter) -> None:
        self.name, self.model = name, model
        self._make = partial(RequestScorer, model, count_unseen)
        self.plain = self._make(Options())
        self._scorers = {Options(): self.plain}

    def scorer(self, options: Options, *, in_haste: bool) -> "RequestScorer | None":
        """Return None if `in_haste` and it is yet to be prepared, which takes long."""
        scorer = self._scorers.get(options)
        if scorer is None and not in_haste:
            try:
                scorer = self._make(options)
            except (OptionError, UnsupportedModelError) as error:
                raise option_error(error) from None
            if len(self._scorers) >= _MOST_SCORERS:
                self._scorers = {}
            self._scorers[options] = scorer
        return scorer


class RequestScorer:
    """A model with one set of options. Any number of threads may share it.

    Attributes
    ----------
    needs : RequiredColumns
    width : int
        The number of values in a row that is given as a list.
    outputs : pyarrow.Schema
    quick : QuickScorer
    """

    def __init__(
        self, model: Forest, count_unseen: UnseenCounter, options: Options
    ) -> None:
        if options.reasons and not hasattr(model, "explain"):
            raise OptionError("This model has no SHAP values, so it gives no reasons.")
        self._pieces, self._count_unseen = PieceScorer(model, options), count_unseen
        self._n_threads = count_threads(predictor_of(model).n_jobs)
        self.needs = self._pieces.needs
        self.width = self.needs.n_columns + len(self.needs.offsets)
        self.quick = QuickScorer(self._pieces, count_unseen)
        self.outputs = self._score_piece([[] for _ in self.needs.names], 0).schema

    def check_size(self, n_rows: int) -> None:
        check_size(n_rows, len(self.needs.names) + len(self.outputs))

    def locate(self, given: Sequence[str]) -> list[int]:
        """Find each of the needed columns among some names."""
        needs = self.needs
        found = needs.find(given, lenient=False)
        if absent := [name for name in needs.wanted if name not in found]:
            spare = spare_names(given[:_MOST_SUGGESTED], found)
            raise BadRowError(0, absent[0], describe_absent(absent, spare))
        if not needs.by_name and len(given) != self.width:
            raise BadRowError(0, None, self.describe_width(len(given)))
        try:
            return needs.locate(given, "The request", lenient=False).features
        except InputError as error:
            raise RequestError(str(error)) from None

    def describe_width(self, n_given: int) -> str:
        return f"expected {self.width:,} values in the model's order, got {n_given:,}"

    def score(self, columns: list[Column], n_rows: int) -> Answer:
        """Score the needed columns, or raise an error for the first bad row."""
        scored = self._score_piece(columns, n_rows)
        return {name: scored[name].to_pylist() for name in scored.schema.names}

    def _score_piece(self, columns: list[Column], n_rows: int) -> pa.RecordBatch:
        piece = Piece("The request", "row", np.arange(n_rows), lambda rows: [])
        piece.features = [
            _as_arrow(*each, piece)
            for each in zip(columns, self.needs.names, self.needs.columns, strict=True)
        ]
        try:
            scored = self._pieces.score(piece, self._n_threads, sets_aside=False)
        except InputError:
            row = min(piece.faults)
            raise BadRowError(row, *piece.faults[row]) from None
        self._count_unseen(piece.counts.unseen)
        return scored


def _as_arrow(cells: Column, name: str, column: InputColumn, piece: Piece) -> pa.Array:
    if isinstance(cells, list):
        return read_values(cells, name, column, piece)
    # A Pipeline computes in float32 if it is given float32.
    is_narrow = cells.dtype == np.float32 and not column.is_text
    if is_narrow or not (column.is_text or column.categories):
        return from_numpy(np.array(cells, np.float32 if is_narrow else np.float64))
    return read_values(cells.tolist(), name, column, piece)
