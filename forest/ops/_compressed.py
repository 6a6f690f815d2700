"""A matrix in compressed rows or columns, and its product with a dense one."""

from typing import Any, NamedTuple

import numpy as np

from forest._arrays import Array
from forest._runtime.cpu import has_avx2
from forest._scipy import check_index_pointers
from forest.ops import _native
from forest.ops._arguments import as_data, packed
from forest.ops._keys import offsets_of
from forest.ops._tasks import run_in_spans

_MAX_NARROW_INDEX = 2**31 - 1


class CompressedMatrix(NamedTuple):
    """Run ``r``, a row or a column, has the entries from ``bounds[r]`` to the next."""

    bounds: Array
    indices: Array
    values: Array
    dense_shape: tuple[int, ...]
    runs_are_rows: bool

    @classmethod
    def of_scipy(cls, matrix: Any) -> "CompressedMatrix":
        """Share a CSR or CSC matrix's entries. The kernel checks each index."""
        runs_are_rows = matrix.format == "csr"
        check_index_pointers(matrix, matrix.shape[0 if runs_are_rows else 1], 1)
        indices = matrix.indices
        if indices.itemsize < 4:
            indices = indices.astype(np.int32)
        return cls(
            matrix.indptr.astype(np.int64),
            packed(indices),
            packed(as_data(matrix.data)),
            matrix.shape,
            runs_are_rows,
        )

    @classmethod
    def of_coordinates(
        cls, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> "CompressedMatrix | None":
        """Compress entries that are sorted by row, if that makes them smaller."""
        if shape[0] > len(values) or shape[1] > _MAX_NARROW_INDEX:
            return None
        offsets_of(indices, shape)  # It checks their range.
        if not _native.sparse.rows_never_fall(indices, 0):
            return None
        bounds = np.searchsorted(indices[:, 0], np.arange(shape[0] + 1))
        columns = indices[:, 1].astype(np.int32)
        return cls(bounds.astype(np.int64), columns, values, shape, True)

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
        _, indices, values, shape, runs_are_rows = self

        def add_runs(start: int, stop: int) -> None:
            bounds, runs = self.bounds[start : stop + 1], slice(start, stop)
            x, out = (right, product[runs]) if runs_are_rows else (right[runs], product)
            if not kernel(bounds, indices, values, runs_are_rows, x, out, avx2):
                raise ValueError(
                    "The sparse matrix is malformed: expected indices from 0 to "
                    f"{shape[1 if runs_are_rows else 0] - 1}."
                )

        # Columns add to any row, so one thread takes them in order.
        run_in_spans(add_runs, len(self.bounds) - 1, cost, -1 if runs_are_rows else 1)
        return product
