"""A matrix in compressed rows or columns, and its product with a dense one."""

from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest._runtime.cpu import has_avx2
from forest._scipy import check_runs, is_index_array, malformed
from forest.ops import _native
from forest.ops._arguments import as_data, packed
from forest.ops._tasks import run_in_spans

_MAX_NARROW_INDEX = 2**31 - 1


class CompressedMatrix(NamedTuple):
    """Run ``r``, a row or a column, has the entries from ``bounds[r]`` to the next."""

    bounds: Array
    indices: Array
    values: Array
    dense_shape: tuple[int, ...]
    runs_are_rows: bool
    has_own_indices: bool = False  # which have been checked, and cannot change

    @classmethod
    def of_scipy(cls, matrix: Any) -> "CompressedMatrix":
        """Share a CSR or CSC matrix's entries. The kernel checks each index."""
        runs_are_rows = matrix.format == "csr"
        bounds, indices, values = matrix.indptr, matrix.indices, matrix.data
        if is_index_array(bounds):
            # The kernel trusts the bounds, so check a copy that no thread can alter.
            bounds = bounds.astype(np.int64)
        check_runs(bounds, indices, values, matrix.shape[0 if runs_are_rows else 1])
        if indices.itemsize < 4:
            indices = indices.astype(np.int32)
        return cls(
            bounds,
            packed(indices),
            packed(as_data(values)),
            matrix.shape,
            runs_are_rows,
        )

    @classmethod
    def of_coordinates(
        cls, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> "CompressedMatrix | None":
        """Compress valid entries that are sorted by row, if that makes them smaller."""
        if len(shape) != 2 or shape[0] > len(values) or shape[1] > _MAX_NARROW_INDEX:
            return None
        bounds, columns = np.zeros(shape[0] + 1, np.int64), np.empty(len(values), "u4")
        if not _native.sparse.compress_rows(packed(indices), shape[1], bounds, columns):
            return None
        return cls(bounds, columns, packed(values), shape, True, True)

    def adjoint(self) -> "CompressedMatrix":
        return self._replace(
            values=self.values.conj(),
            dense_shape=self.dense_shape[::-1],
            runs_are_rows=not self.runs_are_rows,
        )

    def multiply(self, right: Array, cost: int) -> Array:
        """Multiply by a packed matrix of the values' dtype."""
        product = np.zeros((self.dense_shape[0], right.shape[1]), right.dtype)
        kernel, avx2 = _native.sparse.multiply_compressed, has_avx2()
        _, indices, values, shape, runs_are_rows, are_own = self

        def add_runs(start: int, stop: int) -> None:
            bounds, runs = self.bounds[start : stop + 1], slice(start, stop)
            x, out = (right, product[runs]) if runs_are_rows else (right[runs], product)
            if not kernel(
                bounds, indices, values, runs_are_rows, are_own, x, out, avx2
            ):
                size = shape[1 if runs_are_rows else 0]
                raise malformed(
                    f"indices from 0 to {size - 1}", "one outside that range"
                )

        # Columns add to any row, so one thread takes them in order.
        run_in_spans(add_runs, len(self.bounds) - 1, cost, -1 if runs_are_rows else 1)
        return product
