"""Tables in every form, and a comparison of our features with a Pipeline's."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from numpy.testing import assert_array_equal
from scipy import sparse

from forest.inputs.reading import read_rows
from forest.model import predictor_of

NUMBERS = ["age", "income", "visits"]
NAMES = ["city", "plan"]


def customers(n_rows=300, seed=0):
    """Mixed columns with gaps and rare categories, and a target that needs them all."""
    random = np.random.default_rng(seed)
    cities = np.array(["Oslo", "Lima", "Pune", "Köln", "", "NA", np.nan], dtype=object)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 80, n_rows),
            "city": random.choice(cities, n_rows, p=[0.3, 0.3, 0.2, *[0.03] * 3, 0.11]),
            "income": random.normal(3, 2, n_rows).round(1),
            "plan": random.choice(["basic", "plus"], n_rows),
            "visits": random.poisson(1, n_rows).astype(float),
            "member": random.random(n_rows) < 0.5,
        }
    )
    X.loc[random.random(n_rows) < 0.15, "income"] = np.nan
    X.loc[random.random(n_rows) < 0.15, "visits"] = np.nan
    y = X.age / 20 + X.income.fillna(9) + X.visits.fillna(-2) + X.member
    y += 3 * (X.city == "Lima") + 2 * X.city.isna() - 2 * (X.plan == "plus")
    return X, y.to_numpy(float) + random.normal(size=n_rows)


def in_chunks(frame):
    """An Arrow table whose chunks are slices that begin in the middle of a byte."""
    whole = pa.Table.from_pandas(pd.concat([frame[:3], frame]), preserve_index=False)
    return pa.concat_tables([whole[3:14], whole[14:14], whole[14:]])


def text_as(dtype):
    def convert(frame):
        names = frame.select_dtypes(exclude=["number", "bool"]).columns
        return frame.astype(dict.fromkeys(names, dtype))

    return convert


def with_own_dictionaries(frame):
    """Chunks that give the same category different codes."""
    whole = pa.Table.from_pandas(frame, preserve_index=False)
    tables = [whole[:100], whole[100:]]
    for place, field in enumerate(tables[0].schema):
        if not pa.types.is_primitive(field.type):
            tables = [
                each.set_column(place, field.name, each[place].dictionary_encode())
                for each in tables
            ]
    return pa.concat_tables(tables)


# Each holds the same values as the frame that it is given.
FORMS = {
    "pandas": lambda X: X,
    "pandas shuffled": lambda X: X[X.columns[::-1]].assign(spare="x"),
    "pandas objects": lambda X: X.astype(object),
    "pandas nullable": lambda X: X.convert_dtypes(),
    "pandas on arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "pandas categories": lambda X: X.astype("category"),
    "arrow": in_chunks,
    "arrow batch": lambda X: pa.RecordBatch.from_pandas(X, preserve_index=False),
    "arrow dictionaries": with_own_dictionaries,
    "arrow views": lambda X: pl.from_pandas(X).to_arrow(
        compat_level=pl.CompatLevel.newest()
    ),
    "polars": lambda X: pl.from_arrow(in_chunks(X), rechunk=False),
    "polars categories": lambda X: pl.from_pandas(text_as("category")(X)),
    "dicts": lambda X: X.to_dict("records"),
}


def features_of(model, X):
    """The dense matrix that a Forest's trees are given."""
    schema = predictor_of(model).outline.schema
    rows = read_rows(X, schema)
    block = rows.block(0, rows.n_rows)
    if isinstance(block, tuple):
        block = sparse.csr_array(block, (rows.n_rows, schema.n_features))
    return _dense(block, np.nan if schema.absent_entry == "missing" else 0)


def assert_same_features(model, pipeline, X, given=None, absent=0):
    """Compare, bit for bit, with what the Pipeline gives its last step."""
    with warnings.catch_warnings(action="ignore"):
        expected = _dense(pipeline[:-1].transform(X), absent)
    assert_array_equal(features_of(model, X if given is None else given), expected)


def _dense(matrix, absent):
    if not sparse.issparse(matrix):
        return np.asarray(matrix, dtype=np.float64)
    stored, dense = matrix.tocoo(), np.full(matrix.shape, absent, np.float64)
    dense[stored.row, stored.col] = stored.data
    return dense
