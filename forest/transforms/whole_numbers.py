"""Let int64 columns share the program of float64 ones, where no step tells them apart.

A frame's column is int64 until a batch holds a fraction or a gap. With a program for
each mixture of the two, most calls would compile one.
"""

from functools import lru_cache

import numpy as np

from forest.core import function_steps, steps
from forest.core.schema import Schema
from forest.transforms.features import find_features
from forest.transforms.tracing import FLOAT64, INT64, Signature, common_dtype, is_whole

_AS_FLOATS = str.maketrans(dict.fromkeys({INT64, np.dtype(np.int64).char}, FLOAT64))
# These give the same numbers for both types. A step that is not listed is taken not to.
_INDIFFERENT = (
    steps.Bin,
    steps.Binarize,
    steps.Encode,
    steps.Join,
    steps.Scale,
    steps.Select,
    steps.Weigh,
    function_steps.Cast,
    function_steps.Clip,
    function_steps.Fill,
    function_steps.Flag,
    function_steps.Multiply,
    function_steps.Normalize,
    function_steps.Power,
    function_steps.Project,
    function_steps.Rank,
)


class Widener:
    """Puts float64 for int64 in the signatures of one schema, where that is exact."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        source = schema.preprocessing
        self._exact = [] if source is None else _columns_told_apart(source)
        self._ends_whole = lru_cache(256)(self._trace)

    def widen(self, signature: Signature) -> Signature:
        dtypes = signature.dtypes.translate(_AS_FLOATS)
        if self._schema.preprocessing is None or dtypes == signature.dtypes:
            return signature
        if self._exact:
            chars = list(dtypes)
            for column in self._exact:
                chars[column] = signature.dtypes[column]
            dtypes = "".join(chars)
        if self._schema.integer_arrays_as_float32:
            # If one float column keeps the features from being whole, so do more.
            first = signature.dtypes.find(FLOAT64)
            worst = "".join(
                INT64 if dtype == FLOAT64 and column != first else dtype
                for column, dtype in enumerate(dtypes)
            )
            if self._ends_whole(signature._replace(dtypes=worst)):
                return signature
        return signature._replace(dtypes=dtypes)

    def _trace(self, signature: Signature) -> bool:
        try:
            return is_whole(common_dtype(find_features(self._schema, signature).slots))
        except ValueError:  # The true signature will raise it, or do without.
            return True


def _columns_told_apart(preprocessing: steps.Preprocessing) -> list[int]:
    """Return the raw columns that reach a step that tells int64 from float64."""
    start = preprocessing.n_columns + sum(s.n_outputs for s in preprocessing.steps)
    matters = np.zeros(start, bool)
    for step in reversed(preprocessing.steps):
        start -= step.n_outputs
        if not _is_indifferent(step) or matters[start : start + step.n_outputs].any():
            matters[step.inputs] = True
    return np.flatnonzero(matters[:start]).tolist()


def _is_indifferent(step: steps.Step) -> bool:
    if isinstance(step, steps.Impute):
        # It truncates its fill among integers, which hold no gap but a marker.
        return step.reading != "given" or step.gaps != "marker"
    if isinstance(step, function_steps.Apply):
        return step.function not in ("reciprocal", "square")
    if isinstance(step, function_steps.Round):
        return step.decimals <= 0
    return isinstance(step, _INDIFFERENT)
