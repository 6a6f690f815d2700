"""Fold the steps whose outputs each come from several columns."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import chain, pairwise

import numpy as np

from forest._arrays import Array, Block
from forest._runtime.cpu import has_avx2
from forest.core.function_steps import Multiply, Normalize, Project
from forest.transforms import native
from forest.transforms.expressions import Expression, mix
from forest.transforms.operations import NO_NAN, no_infinity
from forest.transforms.tracing import (
    FLOAT32,
    FLOAT64,
    TracedColumn,
    float_dtype,
    float_size,
    output_form,
)

_NORMS = {"l1": 0, "l2": 1, "max": 2}


class _Products:
    """Products of inputs, each of which is credited to its factors."""

    name = "PolynomialFeatures"
    reads_every_input = False
    takes_sparse = False

    def __init__(self, runs: list[list[int]], size: int, *, is_sparse: bool) -> None:
        self.n_outputs = len(runs)
        self._runs = runs
        factors = np.fromiter(chain.from_iterable(runs), np.int32)
        bounds = np.cumsum([0, *map(len, runs)], dtype=np.int32)
        self._arguments = factors, bounds, size, is_sparse

    def __call__(self, block: Block, /) -> Array:
        return native.mixers.multiply(block, *self._arguments)

    def sources(self, output: int, /) -> Mapping[int, float]:
        # No split can use the constant column, so it does not matter whose it is.
        return Counter(self._runs[output] or [0])


class _Projection:
    """Weighted sums of inputs.

    A squared weight is its input's share in the variance of a principal component, so
    credit is divided by those.
    """

    name = "PCA or TruncatedSVD"
    reads_every_input = False
    takes_sparse = True

    def __init__(self, weights: Array) -> None:
        self.n_outputs: int = weights.shape[1]
        self._weights = weights
        self._avx2 = has_avx2()

    def __call__(self, block: Block, /) -> Array:
        return native.mixers.project(block, self._weights, self._avx2)

    def sources(self, output: int, /) -> Mapping[int, float]:
        sizes = np.abs(self._weights[:, output], dtype=np.float64)
        if not sizes.any():
            return {0: 1.0}
        with np.errstate(under="ignore"):
            squares = (sizes / sizes.max()) ** 2
        return {index: each for index, each in enumerate(squares.tolist()) if each}


class _Normalization:
    """Inputs over the norm of their row, each of which is credited to its own input."""

    name = "Normalizer"
    reads_every_input = True
    takes_sparse = False

    def __init__(self, step: Normalize, dtype: str, *, is_sparse: bool) -> None:
        self.n_outputs = step.n_outputs
        size = float_size(dtype)
        sum_size, least = max(size, 4), 10 * float(np.finfo(dtype).eps)
        if is_sparse:
            sum_size, least = 8, math.ulp(0)
        self._arguments = _NORMS[step.norm], size, sum_size, least

    def __call__(self, block: Block, /) -> Array:
        return native.mixers.normalize(block, *self._arguments)

    def sources(self, output: int, /) -> Mapping[int, float]:
        return {output: 1.0}


def fold_multiply(step: Multiply, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtype, form = float_dtype(slots), output_form(step, slots)
    inputs, factors = _finite(slots), step.factors.tolist()
    runs = [factors[start:stop] for start, stop in pairwise(step.bounds.tolist())]
    if form != "sparse":
        # scikit-learn builds a dense product from its last factor, a sparse one from
        # its first.
        runs = [run[::-1] for run in runs]
    mixer = _Products(
        [run for run in runs if len(run) != 1],
        float_size(dtype),
        is_sparse=form == "sparse",
    )
    products = iter(mix(mixer, inputs))
    return [
        TracedColumn(inputs[run[0]] if len(run) == 1 else next(products), dtype, form)
        for run in runs
    ]


def fold_project(step: Project, slots: list[TracedColumn]) -> list[TracedColumn]:
    is_narrow = float_dtype(slots) == step.weights.dtype.char == FLOAT32
    dtype = FLOAT32 if is_narrow else FLOAT64
    weights = np.array(step.weights.reshape(len(slots), step.width), dtype, order="C")
    outputs = mix(_Projection(weights), _finite(slots))
    return [TracedColumn(output, dtype, step.container) for output in outputs]


def fold_normalize(step: Normalize, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtype, form = float_dtype(slots), output_form(step, slots)
    mixer = _Normalization(step, dtype, is_sparse=form == "sparse")
    return [TracedColumn(output, dtype, form) for output in mix(mixer, _finite(slots))]


def _finite(slots: list[TracedColumn]) -> list[Expression]:
    return [slot.expression.as_floats().then(NO_NAN, no_infinity()) for slot in slots]
