"""Compare sequences of symbols that are stored as sparse tensors."""

import math

import numpy as np

from forest._arrays import Array
from forest.ops import _native
from forest.ops._arguments import INTEGERS, shared_dtype
from forest.ops._keys import run_bounds
from forest.ops._tasks import run_in_spans
from forest.ops.tensor import SparseTensor, as_sparse


def edit_distance(
    hypothesis: SparseTensor, truth: SparseTensor, normalize: bool = True
) -> Array:
    """Return the float32 Levenshtein distance between each pair of sequences.

    Both tensors are canonical and hold integers. The stored values that share all but
    their last coordinate form a sequence. `normalize` divides by the truth's length;
    where that is 0 the result is inf, or 0 if the hypothesis is empty too.
    """
    hypothesis, truth = as_sparse("hypothesis", hypothesis), as_sparse("truth", truth)
    shared_dtype(INTEGERS, hypothesis=hypothesis.values, truth=truth.values)
    shapes = hypothesis.dense_shape, truth.dense_shape
    if not len(shapes[0]) == len(shapes[1]) >= 2:
        raise ValueError(
            f"hypothesis and truth need one rank of 2 or more, got shapes {shapes}."
        )
    shape = tuple(map(max, *shapes))[:-1]
    edits = np.empty(math.prod(shape), np.int64)
    guess_bounds = run_bounds("hypothesis", hypothesis.indices, shapes[0], shape)
    true_bounds = run_bounds("truth", truth.indices, shapes[1], shape)
    guessed, true = (each.values.astype(np.int64) for each in (hypothesis, truth))
    kernel = _native.sequences.distances

    def fill(start: int, stop: int) -> None:
        ends = slice(start, stop + 1)
        kernel(guessed, guess_bounds[ends], true, true_bounds[ends], edits[start:stop])

    lengths = np.diff(true_bounds)
    run_in_spans(fill, len(edits), int(np.diff(guess_bounds) @ lengths))
    with np.errstate(all="ignore"):
        result = np.where(edits > 0, edits / lengths, 0) if normalize else edits
    return result.astype(np.float32).reshape(shape)
