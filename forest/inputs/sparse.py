"""SciPy sparse matrices and arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forest._arrays import Array, Block
from forest._scipy import as_csr
from forest.core.schema import Schema
from forest.inputs.arrays import cells_of, dtype_character
from forest.inputs.rows import Rows, check_shape
from forest.inputs.tables import Cells, Table, TableRows
from forest.transforms.values import REAL_KINDS

_MAX_BLOCK_ENTRIES = 1 << 19


def read_sparse(X: Any, schema: Schema) -> Rows:
    """CSR is read in place, any other format through one copy as CSR."""
    check_shape(X.shape, schema)
    if schema.absent_entry == "refused":
        raise ValueError(
            "Expected dense input, got a sparse matrix: the library that trained "
            "this model does not accept sparse input. Convert it with toarray()."
        )
    if X.dtype.kind not in REAL_KINDS:
        raise ValueError(f"Expected real numbers, got a sparse matrix of {X.dtype}.")
    if schema.preprocessing is None:
        return SparseRows(as_csr(X), schema)
    return _TransformedRows(as_csr(X), schema)


class SparseTable(Table):
    """A sparse matrix with steps ahead of it, to which an absent entry is -0.0."""

    form = "sparse"

    def __init__(self, csr: Any) -> None:
        self._csr = csr
        self.n_rows = csr.shape[0]

    def dtype(self, place: int) -> str:
        return dtype_character(self._csr.dtype)

    def reals(self, place: int, rows: slice) -> Array:
        return self.matrix([place], rows, "float64")[:, 0]

    def cells(self, place: int, rows: slice) -> Cells:
        if self._csr.dtype.kind != "f":  # As categories, 1 and 1.0 can differ.
            return cells_of(self._csr[rows][:, [place]].toarray().ravel())
        return cells_of(self.reals(place, rows))

    def matrix(self, places: Sequence[int], rows: slice, dtype: str) -> Array:
        stored = self._csr[rows][:, places].tocoo()
        stored.sum_duplicates()
        matrix = np.full(stored.shape, -0.0, order="F")
        matrix[stored.row, stored.col] = stored.data + 0.0
        return matrix


class _TransformedRows(TableRows):
    """A CSR matrix for a Pipeline. It stays sparse if the first steps take it so."""

    def __init__(self, csr: Any, schema: Schema) -> None:
        super().__init__(SparseTable(csr), range(schema.n_columns), schema)
        chain = self._program.chain if self._program else None
        self._csr = csr
        self._reads_all_in_order = self._places == list(range(schema.n_columns))
        self._chain = chain if chain is not None and chain.takes_csr else None
        if self._chain is not None:
            # A column may be read several times.
            repeats = int(np.bincount(self._places).max())
            n_entries = repeats * int(np.diff(csr.indptr).max(initial=0))
            self.row_bytes, self.read_bytes = self._chain.row_bytes(n_entries), None

    def block(self, start: int, stop: int) -> Block:
        if self._chain is None:
            return super().block(start, stop)
        stored = self._csr[start:stop]
        if not self._reads_all_in_order:
            stored = stored[:, self._places]
        if not stored.has_canonical_format:
            stored = stored.copy()  # A slice may share the user's arrays.
            stored.sum_duplicates()
        # Adding zero turns -0.0, which would stand for an absent entry, into 0.0.
        entries = np.add(stored.data, 0.0, dtype=np.float64)
        indices, bounds = stored.indices, stored.indptr
        with self._naming_cells(start):
            return self._chain.run(
                (entries, indices.astype(np.int32), bounds.astype(np.int32))
            )


class SparseRows(Rows):
    """A CSR matrix that holds the trees' features."""

    is_sparse = True

    def __init__(self, csr: Any, schema: Schema) -> None:
        super().__init__(csr.shape[0], schema)
        self._csr = csr

    def refine(self, bounds: list[int]) -> list[int]:
        indptr = self._csr.indptr
        marks = np.arange(0, indptr[-1], _MAX_BLOCK_ENTRIES, dtype=indptr.dtype)[1:]
        return sorted({*bounds, *np.searchsorted(indptr, marks).tolist()})

    def block(self, start: int, stop: int) -> Block:
        csr = self._csr
        entries = slice(csr.indptr[start], csr.indptr[stop])
        # The indices are copied, so that they cannot change once they are checked.
        indptr = (csr.indptr[start : stop + 1] - entries.start).astype(np.int32)
        indices = csr.indices[entries].astype(np.int32)
        data = csr.data[entries]
        with np.errstate(over="ignore", under="ignore"):
            data = np.require(data, self.schema.precision, ["C", "A"])
        if _ascend_in_each_row(indices, indptr):
            return data, indices, indptr
        rows = type(csr)((data.copy(), indices, indptr), (stop - start, csr.shape[1]))
        rows.sum_duplicates()
        return rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)

    def cells(self, rows: slice, columns: Array) -> Array:
        part = self._csr[rows]
        places = np.indices(columns.shape)[0].ravel(), columns.ravel()
        cells = np.asarray(part[places]).astype(object)
        if self.schema.absent_entry == "missing":
            part.data = np.ones(len(part.data))
            cells[np.asarray(part[places]) == 0] = np.nan
        return cells.reshape(columns.shape)


def _ascend_in_each_row(indices: Array, indptr: Array) -> bool:
    ascends = np.ones(len(indices) + 1, dtype=bool)
    np.less(indices[:-1], indices[1:], out=ascends[1:-1])
    ascends[indptr] = True
    return bool(ascends.all())
