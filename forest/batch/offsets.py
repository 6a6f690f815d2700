"""The columns that give each row its ``base_margin``."""

import numpy as np

from forest._arrays import Floats
from forest.batch.errors import OptionError
from forest.batch.features import Features
from forest.batch.options import Options
from forest.batch.pieces import Piece
from forest.batch.required_columns import RequiredColumns
from forest.model import Forest, predictor_of
from forest.predict.base_margin import find_bad_offsets


class OffsetColumns:
    """Any number of threads may share it."""

    def __init__(self, model: Forest, options: Options, needs: RequiredColumns) -> None:
        predictor, self._names = predictor_of(model), options.base_margin
        predictor.scorer.get()  # A damaged model is not the fault of an option.
        try:
            predictor.base_margin_scorer.get()
        except ValueError as error:
            raise OptionError(str(error)) from None
        n_margins = predictor.outline.task.n_margins
        if len(self._names) != n_margins:
            raise OptionError(
                f"Expected a --base-margin column for each of the model's {n_margins} "
                f"margins, got {len(self._names)}."
            )
        if options.reasons and n_margins > 1:
            raise OptionError(
                "--reasons cannot be used with --base-margin for a model with several "
                "margins, because the offsets may change the predicted class."
            )
        index_of = {column.name: index for index, column in enumerate(needs.columns)}
        self._indices = [index_of[name] for name in self._names]
        for name, index in zip(self._names, self._indices, strict=True):
            if needs.columns[index].is_text:
                raise OptionError(f"--base-margin takes numbers, but {name!r} is text.")

    def read(self, piece: Piece, features: Features) -> Floats:
        """Return the offsets of all rows, and refuse the rows that lack one."""
        offsets = np.column_stack([features.numbers(piece, at) for at in self._indices])
        for row, margin in find_bad_offsets(offsets).tolist():
            problem = "infinite" if np.isinf(offsets[row, margin]) else "missing"
            piece.refuse(row, self._names[margin], f"the base margin is {problem}")
        return offsets
