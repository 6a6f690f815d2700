"""Turn what users pass as X into blocks of numbers, never the whole of it at once."""

import sys
from typing import Any

from forest.columns.arrays import ArrayRows
from forest.columns.frames import FrameRows
from forest.columns.rows import Rows
from forest.columns.sparse import SparseRows
from forest.schema import Schema

__all__ = ["Rows", "read_rows"]


def read_rows(X: Any, schema: Schema) -> Rows:
    """Check the shape and type of X against a model's schema."""
    # Nobody can hold an object of a library that has not been imported.
    frame_type = getattr(sys.modules.get("pandas"), "DataFrame", ())
    if isinstance(X, frame_type):
        return FrameRows(X, schema)
    is_sparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    if is_sparse is not None and is_sparse(X):
        return SparseRows(X, schema)
    if hasattr(X, "columns"):
        # As an array it would lose its names, and be read in the wrong order.
        raise ValueError(
            "Expected an array, a sparse matrix or a pandas DataFrame, got a "
            f"{type(X).__module__}.{type(X).__name__}. Convert it with to_pandas()."
        )
    return ArrayRows(X, schema)
