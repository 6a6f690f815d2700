"""Turn what users pass as X into blocks of numbers, never the whole of it at once."""

import sys
from collections.abc import Mapping
from typing import Any

from forest.core.schema import Schema
from forest.inputs.arrays import read_array
from forest.inputs.names import find_columns
from forest.inputs.records import read_records
from forest.inputs.rows import Rows
from forest.inputs.sparse import read_sparse
from forest.inputs.tables import TableRows


def read_rows(X: Any, schema: Schema) -> Rows:
    """Check the shape and type of X against a model's schema."""
    if isinstance(X, Rows):
        return X
    if _is_instance(X, "scipy.sparse", "spmatrix", "sparray"):
        return read_sparse(X, schema)
    if isinstance(X, Mapping):  # which one sparse format is too
        return read_records([X], schema)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return read_records(X, schema)
    if _is_instance(X, "pandas", "DataFrame"):
        from forest.inputs.pandas_frames import PandasTable

        places = find_columns(X.columns.tolist(), schema)
        frame = PandasTable(X)
        # To the other models a sparse frame means the same as a dense one.
        ranks_nan = schema.stored_nan == "highest" and schema.preprocessing is None
        if ranks_nan and all(map(frame.sparse_dtype, range(X.shape[1]))):
            return read_sparse(X.iloc[:, list(places)].sparse.to_coo(), schema)
        return TableRows(frame, places, schema)
    if _is_instance(X, "pyarrow", "Table", "RecordBatch"):
        from forest.inputs.arrow import ArrowTable

        return TableRows(ArrowTable(X), find_columns(X.schema.names, schema), schema)
    if hasattr(type(X), "columns") or hasattr(X, "columns"):
        from forest.inputs.narwhals_frames import NarwhalsTable

        table = NarwhalsTable(X)
        return TableRows(table, find_columns(table.names, schema), schema)
    return read_array(X, schema)


def _is_instance(X: Any, library: str, *classes: str) -> bool:
    # Nobody can hold an object of a library that has not been imported.
    module = sys.modules.get(library)
    return any(isinstance(X, getattr(module, name, ())) for name in classes)
