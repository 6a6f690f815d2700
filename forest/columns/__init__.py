"""Turn what users pass as X into blocks of numbers, never the whole of it at once."""

import sys
from collections.abc import Mapping
from typing import Any

from forest.columns.arrays import read_array
from forest.columns.description import InputColumn, column_of_feature, describe_columns
from forest.columns.names import find_columns
from forest.columns.records import RecordReader, read_records
from forest.columns.rows import Rows
from forest.columns.sparse import read_sparse
from forest.columns.tables import TableRows
from forest.schema import Schema

__all__ = [
    "InputColumn",
    "RecordReader",
    "Rows",
    "column_of_feature",
    "describe_columns",
    "read_rows",
]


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
        from forest.columns.frames import PandasTable

        places = find_columns(X.columns.tolist(), schema)
        return TableRows(PandasTable(X), places, schema)
    if _is_instance(X, "pyarrow", "Table", "RecordBatch"):
        from forest.columns.arrow import ArrowTable

        return TableRows(ArrowTable(X), find_columns(X.schema.names, schema), schema)
    if hasattr(type(X), "columns") or hasattr(X, "columns"):
        from forest.columns.other_frames import NarwhalsTable

        table = NarwhalsTable(X)
        return TableRows(table, find_columns(table.names, schema), schema)
    return read_array(X, schema)


def _is_instance(X: Any, library: str, *classes: str) -> bool:
    # Nobody can hold an object of a library that has not been imported.
    module = sys.modules.get(library)
    return any(isinstance(X, getattr(module, name, ())) for name in classes)
