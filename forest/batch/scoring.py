"""Score the good rows of a piece, and single out the bad ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forest._arrays import Array
from forest.batch.categories import categories_by_text, rows_of
from forest.batch.io.arrays import from_numpy, from_texts, to_numpy, value_type
from forest.batch.pieces import Piece, show
from forest.batch.reasons import ReasonColumns
from forest.batch.required_columns import RequiredColumns
from forest.batch.results import Results
from forest.errors import BadValueError, UnsupportedModelError
from forest.inputs.description import InputColumn
from forest.inputs.rows import Rows
from forest.model import Forest, predictor_of

_MISSING = "the value is missing, and the model takes no missing values"


class PieceScorer:
    """Any number of threads may share it.

    Attributes
    ----------
    needs : RequiredColumns
    names, bad_names : list of str
        The columns of the output, and of the bad rows.
    """

    def __init__(self, model: Forest, keep: tuple[str, ...], reasons: int = 0) -> None:
        schema = predictor_of(model).outline.schema
        if len(schema.categories) < len(schema.category_lists):
            raise UnsupportedModelError(
                "The model does not record which columns its categories belong to, "
                "and a file cannot tell. Score a pandas or Dask frame with the "
                "category columns that it was trained on."
            )
        self._results = Results(model)
        self.needs = RequiredColumns.of(schema, keep, len(self._results.names))
        self._reasons = ReasonColumns(model, reasons) if reasons else None
        last = self._reasons.names if self._reasons else []
        self.names = self._results.names_after(keep, *last)
        self.bad_names = list(keep)
        for name in ("file", "line", "column", "reason", "row"):
            while name in keep:
                name += "_"
            self.bad_names.append(name)
        self._columns = list(zip(self.needs.names, self.needs.columns, strict=True))
        self._schema = schema
        self._by_text = list(map(categories_by_text, self.needs.columns))
        self._known = {
            name: frozenset([*column.categories, *by_text])
            for (name, column), by_text in zip(
                self._columns, self._by_text, strict=True
            )
            if column.categories is not None
        }

    def score(
        self, piece: Piece, n_threads: int, *, sets_aside: bool
    ) -> pa.RecordBatch:
        """Return the output for a piece's good rows, and complete its counts.

        Raises
        ------
        InputError
            For the first bad row, unless `sets_aside`.
        """
        unseen = {}
        for index, (name, column) in enumerate(self._columns):
            cells = piece.features[index]
            # Dates, for one, may come in their own type as well as in text.
            if not self._by_text[index] or not _is_scalar(value_type(cells.type)):
                cells = piece.features[index] = _check_type(cells, name, column, piece)
            if not column.allows_missing:
                for row in np.flatnonzero(_find_missing(cells)).tolist():
                    piece.refuse(row, name, _MISSING)
            if name in self._known:
                unseen[name] = rows = _find_unseen(cells, self._known[name])
                if column.refuses_unseen:
                    _refuse(piece, name, cells, rows, "is not a known category")

        good = _good_among(np.arange(len(piece.places)), piece)
        outputs = list(self._outputs(piece, good, n_threads))
        if piece.faults and not sets_aside:
            raise piece.first_error()
        good = _good_among(good, piece)
        counts = piece.counts
        counts.rows, counts.bad_rows = len(good), len(piece.faults)
        counts.bad_cells.update(name for name, _ in piece.faults.values() if name)
        for name, rows in unseen.items():
            counts.unseen[name] += len(_good_among(rows, piece))
        columns = _take(piece.kept, good) + self._results.columns(outputs)
        if self._reasons:
            features = _take(piece.features, good)
            columns += self._reasons.columns(
                pa.Table.from_arrays(features, self.needs.names), self._rows, n_threads
            )
        return pa.RecordBatch.from_arrays(columns, self.names)

    def abandon(self) -> None:
        """Cut short any slow work, whose results are no longer wanted."""
        if self._reasons:
            self._reasons.abandoned.set()

    def bad_rows(self, piece: Piece) -> pa.RecordBatch:
        """Describe the bad rows of a piece that has been scored."""
        rows = sorted(piece.faults)
        indices = np.array(rows, np.int64)
        columns = [
            *_take(piece.kept, indices),
            from_texts([piece.file] * len(rows)),
            from_numpy(piece.places[indices]),
            from_texts([piece.faults[row].column for row in rows]),
            from_texts([piece.faults[row].reason for row in rows]),
            from_texts(piece.originals(rows) if rows else []),
        ]
        return pa.RecordBatch.from_arrays(columns, self.bad_names)

    def _rows(self, features: pa.Table) -> Rows:
        return rows_of(features, self._by_text, self._schema)

    def _outputs(
        self, piece: Piece, rows: Array, n_threads: int
    ) -> Iterator[list[Array]]:
        """Score those of some rows that turn out to be good."""
        if not len(rows):
            return
        features = _take(piece.features, rows)
        try:
            table = pa.Table.from_arrays(features, self.needs.names)
            yield self._results.outputs(self._rows(table), n_threads)
            return
        except BadValueError as error:
            index = error.column
            if isinstance(index, str):
                index = self.needs.names.index(index)
            same = features[index].dictionary_encode(null_encoding="encode").indices
            values = to_numpy(same, null=-1)
            is_bad = values == values[error.row]
            name = self.needs.names[index]
            _refuse(piece, name, piece.features[index], rows[is_bad], error.reason)
        # The model names one bad cell at a time. Halving keeps the search for many
        # from taking a whole pass for each.
        for half in np.array_split(rows[~is_bad], 2):
            yield from self._outputs(piece, half, n_threads)


def _check_type(
    cells: pa.Array, name: str, column: InputColumn, piece: Piece
) -> pa.Array:
    """A column of the wrong type is the fault of the file, not of its rows."""
    kind = value_type(cells.type)
    tests: tuple[Any, ...] = (pa.types.is_string, pa.types.is_large_string)
    if not column.is_text:
        tests = (pa.types.is_floating, pa.types.is_integer)
        tests += (pa.types.is_boolean, pa.types.is_decimal)
    if any(test(kind) for test in tests):
        return cells
    present = np.flatnonzero(~_find_missing(cells))
    if len(present) and column.is_needed:
        expected = "text" if column.is_text else "a number"
        piece.faults.clear()
        reason = f"is not {expected}: the column holds {kind}"
        _refuse(piece, name, cells, present[:1], reason)
        raise piece.first_error()
    return pa.nulls(len(cells), pa.string() if column.is_text else pa.float64())


def _is_scalar(kind: pa.DataType) -> bool:
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind)


def _find_missing(cells: pa.Array) -> Array:
    if pa.types.is_dictionary(cells.type):
        missing = pc.is_null(cells.dictionary, nan_is_null=True).take(cells.indices)
        return to_numpy(missing, null=True)
    return to_numpy(pc.is_null(cells, nan_is_null=True))


def _find_unseen(cells: pa.Array, known: frozenset[Any]) -> Array:
    encoded = cells.dictionary_encode()
    is_unseen = [
        name is not None and name == name and name not in known
        for name in encoded.dictionary.to_pylist()
    ]
    if not any(is_unseen):
        return np.empty(0, np.int64)
    return np.flatnonzero(
        to_numpy(from_numpy(np.array(is_unseen)).take(encoded.indices))
    )


def _refuse(piece: Piece, name: str, cells: pa.Array, rows: Array, reason: str) -> None:
    values = cells.take(from_numpy(rows)).to_pylist()
    for row, value in zip(rows.tolist(), values, strict=True):
        is_missing = value is None or value != value
        piece.refuse(row, name, _MISSING if is_missing else f"{show(value)} {reason}")


def _good_among(rows: Array, piece: Piece) -> Array:
    return rows[~np.isin(rows, list(piece.faults))] if piece.faults else rows


def _take(columns: list[pa.Array], rows: Array) -> list[pa.Array]:
    """Take ascending rows, without a copy if they are all."""
    indices = from_numpy(rows)
    return [each if len(each) == len(rows) else each.take(indices) for each in columns]
