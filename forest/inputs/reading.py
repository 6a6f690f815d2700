"""Turn what users pass as X into blocks of numbers, never the whole of it at once."""

import sys
from collections.abc import Mapping
from typing import Any

from forest.core.schema import Schema
from forest.inputs.arrays import read_array
from forest.inputs.joint import JointRows, read_table, sharing_of
from forest.inputs.names import find_columns
from forest.inputs.records import read_records
from forest.inputs.rows import Rows
from forest.inputs.sparse import read_sparse


def read_rows(X: Any, schema: Schema) -> Rows:
    """Check the shape and type of X against a model's schema."""
    if isinstance(X, Rows):
        return X
    if _is_instance(X, "scipy.sparse", "spmatrix", "sparray"):
        if not schema.members:
            return read_sparse(X, schema)
        members = [read_sparse(X, member) for member in schema.members]
        return JointRows(members, range(len(members)), schema)
    if isinstance(X, Mapping):  # which one sparse format is too
        return read_records([X], schema)
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return read_records(X, schema)
    if _is_instance(X, "pandas", "DataFrame"):
        from forest.inputs.pandas_frames import PandasTable

        names, frame = X.columns.tolist(), PandasTable(X)
        # To the other models a sparse frame means the same as a dense one.
        ranks_nan = schema.stored_nan == "highest" and schema.preprocessing is None
        if ranks_nan and all(map(frame.sparse_dtype, range(X.shape[1]))):
            return read_sparse(
                X.iloc[:, list(find_columns(names, schema))].sparse.to_coo(), schema
            )
        return read_table(frame, names, schema)
    if _is_instance(X, "pyarrow", "Table", "RecordBatch"):
        from forest.inputs.arrow import ArrowTable

        return read_table(ArrowTable(X), X.schema.names, schema)
    if hasattr(type(X), "columns") or hasattr(X, "columns"):
        from forest.inputs.narwhals_frames import NarwhalsTable

        table = NarwhalsTable(X)
        return read_table(table, table.names, schema)
    if not schema.members:
        return read_array(X, schema)
    schemas, of_member = sharing_of(schema)
    return JointRows([read_array(X, each) for each in schemas], of_member, schema)


def _is_instance(X: Any, library: str, *classes: str) -> bool:
    # Nobody can hold an object of a library that has not been imported.
    module = sys.modules.get(library)
    return any(isinstance(X, getattr(module, name, ())) for name in classes)
