"""Fold the steps whose outputs each come from several columns."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, pairwise

import numpy as np

from forest._arrays import Array, Block, Ints
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import Lazy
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


class _SparseProducts:
    """Finds a row's products in a tree, in which a path spells the factors of one.

    Nodes are numbered level by level, so the products come out in ascending order.
    """

    def __init__(self, runs: list[list[int]], size: int) -> None:
        self._n_outputs, self._size = len(runs), size
        self._degree = max(map(len, runs))
        self._tree = Lazy(partial(_tree_of_factors, runs))

    def of_csr(self, block: Block, /) -> Block:
        return native.mixers.multiply_sparse(block, *self._tree.get(), self._size)

    def most_entries(self, n_entries: int, /) -> int:
        return min(math.comb(n_entries + self._degree, self._degree), self._n_outputs)


def _tree_of_factors(runs: list[list[int]]) -> tuple[Ints, Ints, Ints]:
    """Return each node's last factor, its output or -1, and its children's bounds."""
    paths = {tuple(run[:stop]) for run in runs for stop in range(len(run) + 1)}
    node_of = {path: node for node, path in enumerate(sorted(paths, key=_by_degree))}
    outputs = np.full(len(node_of), -1, np.int32)
    outputs[[node_of[tuple(run)] for run in runs]] = np.arange(len(runs))
    factors = np.array([path[-1] if path else 0 for path in node_of], np.int32)
    parents = np.array([node_of[path[:-1]] for path in node_of if path], np.intp)
    n_children = np.bincount(parents, minlength=len(node_of))
    return factors, outputs, np.cumsum([1, *n_children], dtype=np.int32)


def _by_degree(run: Sequence[int]) -> tuple[int, Sequence[int]]:
    return len(run), run


def _are_in_order(runs: list[list[int]]) -> bool:
    """Tell whether products come as scikit-learn lists them. A file may have any."""
    return all(run == sorted(run) for run in runs) and all(
        one < other for one, other in pairwise(map(_by_degree, runs))
    )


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

    def of_csr(self, block: Block, /) -> Block:
        return native.mixers.normalize_sparse(block, *self._arguments)

    def most_entries(self, n_entries: int, /) -> int:
        return n_entries

    def sources(self, output: int, /) -> Mapping[int, float]:
        return {output: 1.0}


class _NumpyNormalization(_Normalization):
    """Leaves the sums to NumPy, which adds a contiguous row in an order of its own."""

    def __init__(self, step: Normalize, dtype: str) -> None:
        super().__init__(step, dtype, is_sparse=False)
        self._norm, self._dtype = step.norm, dtype
        self._least = 10 * np.finfo(dtype).eps

    def __call__(self, block: Block, /) -> Array:
        rows = np.asarray(block, self._dtype)
        with np.errstate(all="ignore"):
            if self._norm == "l1":
                norms = np.abs(rows).sum(axis=1)
            else:
                norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            norms[norms < self._least] = 1
            return np.asarray(rows / norms[:, np.newaxis], np.float64)


def fold_multiply(step: Multiply, slots: list[TracedColumn]) -> list[TracedColumn]:
    dtype, form = float_dtype(slots), output_form(step, slots)
    inputs, factors = _finite(slots), step.factors.tolist()
    runs = [factors[start:stop] for start, stop in pairwise(step.bounds.tolist())]
    size = float_size(dtype)
    if form == "sparse":
        outputs = mix(
            _Products(runs, size, is_sparse=True),
            inputs,
            sparse_mixer=_SparseProducts(runs, size) if _are_in_order(runs) else None,
        )
        return [TracedColumn(output, dtype, form) for output in outputs]
    # scikit-learn builds a dense product from its last factor.
    reversed_runs = [run[::-1] for run in runs if len(run) != 1]
    products = iter(mix(_Products(reversed_runs, size, is_sparse=False), inputs))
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
    # A frame's values lie column by column, and NumPy then adds them in that order.
    if slots[0].form == "array" and step.norm != "max":
        mixer = _NumpyNormalization(step, dtype)
    sparse_mixer = mixer if form == "sparse" else None
    outputs = mix(mixer, _finite(slots), sparse_mixer=sparse_mixer)
    return [TracedColumn(output, dtype, form) for output in outputs]


def _finite(slots: list[TracedColumn]) -> list[Expression]:
    return [slot.expression.as_floats().then(NO_NAN, no_infinity()) for slot in slots]
