"""The kinds of column, containers and file formats that every source is tried on."""

import pickle
import re
import warnings
from functools import cache, partial
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
from pyarrow import feather, parquet

import forest

# The four values of the column "c", its Arrow type, and whether it declares categories
KINDS = {
    "float64": ([0.1, 0.2, 0.3, None], pa.float64(), False),
    "float32": ([0.1, 0.2, 0.3, None], pa.float32(), False),
    "integer": ([7, 1, 3, 2], pa.int64(), False),
    "integer with nulls": ([7, 1, 3, None], pa.int64(), False),
    "boolean with nulls": ([True, False, False, None], pa.bool_(), False),
    "text with nulls": (["b", "a", "c", None], pa.string(), False),
    "text category": (["Köln", "München", "Zürich", "Bern"], pa.string(), True),
    "text category with nulls": (["b", "a", "c", None], pa.string(), True),
    "integer category": ([7, 1, 3, 2], pa.int64(), True),
}
Y = np.tile([0.0, 5, 1, 9], 10)
FIRST = slice(0, 4)


@cache
def arrow_table(kind):
    values, arrow_type, is_category = KINDS[kind]
    column = pa.array(values * 10, arrow_type)
    column = column.dictionary_encode() if is_category else column
    return pa.table({"n": pa.array([0.5] * len(Y), pa.float32()), "c": column})


def as_objects(table):
    return pd.DataFrame(table.to_pydict(), dtype=object).astype({"n": "float32"})


def as_polars(table):
    frame = pl.from_arrow(table)
    if frame["c"].dtype == pl.Categorical:
        names = table["c"].chunk(0).dictionary.to_pylist()
        frame = frame.cast({"c": pl.String}).cast({"c": pl.Enum(names)})
    return frame


def as_masked(table):
    cells = as_objects(table).to_numpy()
    return np.ma.masked_array(np.where(pd.isna(cells), 99, cells), pd.isna(cells))


FITTED_ON = {
    "pandas": pa.Table.to_pandas,
    "pandas objects": as_objects,
    "polars": as_polars,
    "arrow": lambda table: table,
}
CONTAINERS = FITTED_ON | {
    "pandas nullable": lambda table: as_objects(table).convert_dtypes(),
    "pandas on arrow": partial(pa.Table.to_pandas, types_mapper=pd.ArrowDtype),
    "polars categorical": pl.from_arrow,
    "dicts": pa.Table.to_pylist,
    "masked array": as_masked,
}
# These spell a missing value as None or NaN, and the source takes them at their word.
SPELLED = {"pandas", "pandas objects", "dicts"}


def write_workbook(table, path):
    book = openpyxl.Workbook()
    for row in [table.column_names, *map(dict.values, table.to_pylist())]:
        book.active.append(list(row))
    book.save(path)


FILES = {
    "csv": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "jsonl": lambda table, path: pl.from_arrow(table).write_ndjson(path),
    "xlsx": write_workbook,
    "parquet": parquet.write_table,
    "feather": feather.write_feather,
}

READERS = {
    "csv": partial(pd.read_csv, float_precision="round_trip"),
    "jsonl": lambda path: pl.read_ndjson(path).to_pandas(),
    "xlsx": pd.read_excel,
    "parquet": pd.read_parquet,
    "feather": pd.read_feather,
}


def write_files(folder):
    for kind in KINDS:
        for ending, write in FILES.items():
            write(arrow_table(kind)[FIRST], folder / f"{kind}.{ending}")
    return folder


@cache
def rows_in(container, kind):
    return CONTAINERS[container](arrow_table(kind))[FIRST]


def crashes(source, kind, container):
    """These libraries end the process on such a table, where others raise an error."""
    holds_names = "text" in kind or "category" in kind or "categories" in source
    is_pandas = container.startswith("pandas")
    return source.startswith(("lightgbm", "catboost")) and holds_names and not is_pandas


def is_garbled(source, kind, container):
    """On the way to NumPy, PyArrow turns a dictionary's nulls into a category."""
    is_affected = (kind, container) == ("text category with nulls", "arrow")
    return is_affected and source != "xgboost"


def attempt(function, *arguments):
    """Return what a source gives, or None if it does not take such input."""
    try:
        return function(*arguments)
    except Exception:
        return None


def score_file(model, path):
    forest.score_file(model, path, path.with_name("scores.arrows"))
    with pa.ipc.open_stream(path.with_name("scores.arrows").read_bytes()) as scores:
        return scores.read_all()["prediction"].to_numpy()


def predict(model, X):
    """One row at a time takes a path of its own, and must give the same."""
    result = model.predict(X)
    for row in (0, 3, 0):
        assert model.predict(X[row : row + 1]) == result[row], (X, row)
    return result


def own_predictions(own, given, kind, files):
    """Return what the source itself makes of the rows in this form."""
    if given in FILES:
        return attempt(own, READERS[given](files / f"{kind}.{given}"))
    X = rows_in("pandas objects" if given == "dicts" else given, kind)
    if given == "masked array":
        X = X.filled(np.nan)
    return attempt(own, X.astype(object) if given == "dicts" else X)


def failures(source, model, predict_own, expected, kind, files):
    """Give each form of the rows whose result is not the source's, with the result."""
    for given in [*CONTAINERS, *FILES]:
        own = partial(own_predictions, predict_own, given, kind, files)
        try:
            if given in FILES:
                result = score_file(model, files / f"{kind}.{given}")
            else:
                result = predict(model, rows_in(given, kind))
        except ValueError as error:
            if isinstance(error, pa.ArrowException):
                raise
            is_about_gap = re.search(r"got (None|NaN) in row 3", str(error))
            if not (given in SPELLED and is_about_gap and own() is None):
                yield given, str(error)
            continue
        # Here the source's own prediction depends on the container.
        if (source, kind) == ("scaled", "float32"):
            is_right = agree(result, own())
        elif given in SPELLED or (given, kind) == ("masked array", "integer category"):
            is_right = agree(result, expected) or agree(result, own())
        else:
            is_right = agree(result, expected)
        if not is_right:
            yield given, f"WRONG {result} for {expected}"


def agree(ours, theirs):
    return theirs is not None and np.allclose(ours, theirs, atol=1e-5)


def assert_matrix_holds(source, fit, files, errors):
    """`fit` returns a fitted model, and the function that gives its own predictions.

    `errors` are patterns for "source: kind: fitted on: given as: message".
    """
    found, tried = [], set()
    for kind, (fitted_on, make) in product(KINDS, FITTED_ON.items()):
        if crashes(source, kind, fitted_on) or is_garbled(source, kind, fitted_on):
            continue
        X = make(arrow_table(kind))
        with warnings.catch_warnings(action="ignore"):
            fitted, own = attempt(fit, X) or (None, None)
            if fitted is None or (expected := attempt(own, X)) is None:
                continue
            model = forest.convert(fitted, n_jobs=1)
            # Most containers give the very same model.
            if (case := (kind, pickle.dumps(model), expected.tobytes())) in tried:
                continue
            tried.add(case)
            found += [
                f"{source}: {kind}: {fitted_on}: {given}: {result}"
                for given, result in failures(
                    source, model, own, expected[FIRST], kind, files
                )
            ]
    assert len(tried) >= 2
    unlisted = [
        each
        for each in found
        if "WRONG" in each or not any(re.match(error, each) for error in errors)
    ]
    assert not unlisted, "\n".join(unlisted)
