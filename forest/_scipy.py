"""Check SciPy's sparse arrays, whose own routines trust their indices and can crash."""

import sys
from typing import Any

import numpy as np

from forest._arrays import Array


def is_scipy_sparse(X: object) -> bool:
    # Nobody can hold an object of a library that has not been imported.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def as_csr(X: Any) -> Any:
    """Return a valid CSR form of a matrix."""
    csr = checked(X).tocsr()
    return csr if csr is X else checked(csr)


def checked(X: Any) -> Any:
    """Return an array of any format in a form that SciPy can safely convert."""
    if X.format == "csr":
        X = _checked_compressed(X, (1, *X.shape)[-2:], data_ndim=1)
    elif X.format == "csc":
        X = _checked_compressed(X, X.shape[::-1], data_ndim=1)
    elif X.format == "bsr":
        _require(np.ndim(X.data) == 3 and all(X.data.shape[1:]), "blocks of data")
        in_blocks, spare = np.divmod(X.shape, X.data.shape[1:])
        _require(not spare.any(), "blocks that divide its shape")
        X = _checked_compressed(X, tuple(in_blocks), data_ndim=3)
    elif X.format == "coo":
        _require(len(X.coords) == len(X.shape), "indices for each axis")
        for indices, size in zip(X.coords, X.shape, strict=True):
            _require(np.shape(X.data) == np.shape(indices), "an index for each value")
            _check_indices(indices, size)
    elif X.format == "lil":
        _require(
            len(X.rows) == X.shape[0]
            and list(map(len, X.rows)) == list(map(len, X.data)),
            "an index for each value",
        )
        X = checked(X.tocsr())
    elif X.format == "dia":
        X = type(X)((X.data, X.offsets), shape=X.shape)
    return X


def _checked_compressed(X: Any, shape: tuple[int, ...], *, data_ndim: int) -> Any:
    check_runs(X.indptr, X.indices, X.data, shape[0], data_ndim)
    count = X.indptr[-1]
    _check_indices(X.indices[:count], shape[1])
    if count == len(X.data) and X.indices.dtype == X.indptr.dtype:
        return X
    # SciPy's tocoo would take spare room for entries, in rows that it never fills in.
    return type(X)((X.data[:count], X.indices[:count], X.indptr), shape=X.shape)


def check_runs(
    indptr: Any, indices: Any, data: Any, n_runs: int, data_ndim: int = 1
) -> None:
    """Check all of a compressed matrix but the range of its indices."""
    _require(is_index_array(indices), "a flat array of integer indices")
    if not is_index_array(indptr) or len(indptr) != n_runs + 1:
        raise malformed(
            f"an indptr of {n_runs + 1} integers", f"shape {np.shape(indptr)}"
        )
    has_data = isinstance(data, np.ndarray) and data.ndim == data_ndim
    if not has_data or len(data) != len(indices):
        shapes = f"indices of shape {indices.shape} and data of {np.shape(data)}"
        raise malformed("an index for each value", shapes)
    falls = np.count_nonzero(indptr[1:] < indptr[:-1])
    if falls or indptr[0] != 0 or indptr[-1] > len(data):
        raise malformed(f"an indptr that rises from 0 to at most {len(data)}")


def _check_indices(indices: Array, size: int) -> None:
    _require(is_index_array(indices), "a flat array of integer indices")
    if len(indices):
        low, high = indices.min(), indices.max()
        if low < 0 or high >= size:
            raise malformed(
                f"indices from 0 to {size - 1}", f"indices from {low} to {high}"
            )


def is_index_array(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind == "i"


def _require(holds: Any, expected: str) -> None:
    if not holds:
        raise malformed(expected)


def malformed(expected: str, got: str = "one without") -> ValueError:
    return ValueError(
        f"The sparse matrix is malformed: expected {expected}, got {got}."
    )
