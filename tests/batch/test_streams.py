"""Streams and tables as sources."""

import hashlib
import os
from pathlib import Path

import dask.dataframe
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.batch.io import streams
from tests.batch.support import assert_holds, read


class OnlyAStream:
    def __init__(self, table):
        self.table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


def saved(table):
    pq.write_table(table, "source.parquet", row_group_size=70)
    return "source.parquet"


SOURCES = {
    "table": lambda table: table,
    "batch": lambda table: pa.record_batch(
        [column.combine_chunks() for column in table.columns], table.schema
    ),
    "reader": lambda table: table.to_reader(7),
    "stream": OnlyAStream,
    "dataset": lambda table: pyarrow.dataset.dataset(saved(table)),
    "scanner": lambda table: pyarrow.dataset.dataset(saved(table)).scanner(),
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "lazy polars": lambda table: pl.scan_parquet(saved(table)).cast(
        {"plan": pl.Categorical}
    ),
    "duckdb": lambda table: duckdb.connect().read_parquet(saved(table)),
    "duckdb result": lambda table: duckdb.connect().execute(f"from '{saved(table)}'"),
}
# That advice is about how the caller ran the query, so it is for the caller to see.
pytestmark = pytest.mark.filterwarnings("ignore:Arrow output on a DB-API result")
every_source = pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)


@pytest.fixture
def table(people):
    return pa.Table.from_pandas(people, preserve_index=False)


@pytest.mark.usefixtures("small_pieces")
@every_source
def test_score_batches(model, table, expected, make):
    scores = forest.score_batches(model, make(table), keep=["id"])
    assert isinstance(scores, pa.RecordBatchReader)
    assert_frame_equal(scores.read_pandas(), expected, check_exact=True)
    empty = forest.score_batches(model, make(table[:0]), keep=["id"]).read_all()
    assert (empty.num_rows, empty.schema) == (0, scores.schema)


@pytest.mark.usefixtures("small_pieces")
@every_source
def test_score_file_gives_the_same_for_a_stream_as_for_a_file(model, table, make):
    plans = table["plan"].to_pylist()
    table = table.set_column(4, "plan", pa.array(["gold", *plans[1:]]))
    options = {"keep_all": True, "reasons": 2}
    summary = forest.score_file(model, make(table), "a.csv", **options)
    forest.score_file(model, saved(table), "b.csv", **options)
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert list(read("a.csv"))[:6] == [*table.column_names, "prediction"]
    assert (
        str(summary) == "Scored 300 rows; 0 bad rows.\nUnseen categories: 1 in 'plan'."
    )


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", ["reader", "pandas", "duckdb"])
def test_bad_rows_of_a_stream(kind):
    fitted = DecisionTreeRegressor().fit(pd.DataFrame({"x": [0, 1]}), [0, 1])
    x = np.where(np.arange(200) % 60 == 59, np.inf, 1.0)
    table = pa.table({"id": range(200), "x": x})
    with pytest.raises(ValueError, match="the source, row 60, column 'x': inf is"):
        forest.score_batches(fitted, SOURCES[kind](table)).read_all()
    source = SOURCES[kind](table)
    summary = forest.score_file(fitted, source, "o.csv", keep="id", bad_rows="b.jsonl")
    assert (summary.rows, summary.bad_rows) == (197, 3)
    assert read("b.jsonl")[["id", "line"]].values.tolist() == [
        [59, 60],
        [119, 120],
        [179, 180],
    ]


def test_a_pandas_frame_keeps_none_and_nan_apart():
    X = pd.DataFrame({"c": pd.Series(["a", None, np.nan], dtype=object)})
    fitted = make_pipeline(OneHotEncoder(), DecisionTreeRegressor()).fit(X, [1, 2, 3])
    scores = forest.score_batches(fitted, X).read_all()
    assert scores["prediction"].to_pylist() == [1, 2, 3]


def test_only_the_needed_columns_are_computed(model, table, expected):
    relation = duckdb.connect().from_arrow(table)
    sources = [
        relation.project("""cast('x' || id as int) as "a"", b", *"""),
        pl.from_arrow(table).lazy().with_columns(spare=pl.col("region").cast(int)),
        table.to_pandas().assign(spare=[1, "a", None] * 100),
    ]
    for source in sources:
        assert (
            forest.score_batches(model, source, keep="id")
            .read_pandas()
            .equals(expected)
        )


@pytest.mark.usefixtures("small_pieces")
def test_the_source_is_read_as_the_scores_are(model, table):
    taken = []

    def endless():
        while True:
            taken.append(None)
            yield table.to_batches()[0][:40]

    source = pa.RecordBatchReader.from_batches(table.schema, endless())
    scores = forest.score_batches(model, source)
    assert not taken
    assert scores.read_next_batch().num_rows == 40
    assert len(taken) < 10


@pytest.mark.usefixtures("small_pieces")
def test_a_source_that_fails_raises_its_own_error(model, table):
    class LostConnectionError(OSError):
        pass

    def failing():
        yield from table.to_batches(50)
        raise LostConnectionError

    def sources():
        yield pa.RecordBatchReader.from_batches(table.schema, failing())
        yield pl.from_arrow(table).lazy().with_columns(age=pl.col("plan").cast(int))

    errors = LostConnectionError, pl.exceptions.InvalidOperationError
    Path("out.parquet").write_text("earlier")
    for source, error in zip(sources(), errors, strict=True):
        with pytest.raises(error):
            forest.score_file(model, source, "out.parquet")
    for source, error in zip(sources(), errors, strict=True):
        with pytest.raises(error):
            forest.score_batches(model, source).read_all()
    assert (os.listdir(), Path("out.parquet").read_text()) == (
        ["out.parquet"],
        "earlier",
    )


def test_what_cannot_be_scored_is_said_at_once(model, table):
    with pytest.raises(ValueError, match="the source: there is no column 'age'"):
        forest.score_batches(model, table.drop_columns("age"))
    with pytest.raises(ValueError, match="offers an Arrow stream, got str"):
        forest.score_batches(model, "in.parquet")


def test_a_series_of_paths_is_no_stream(model, table, expected):
    for series in (pd.Series, pl.Series):
        forest.score_file(model, series([saved(table)]), "out.csv", keep="id")
        assert_holds("out.csv", expected)


def test_outputs_record_their_model(model, table):
    model_file = Path("m.forest")
    model.save(model_file, metadata={"run": 7})
    checksum = hashlib.sha256(model_file.read_bytes()).hexdigest().encode()
    forest.score_file(model_file, table, "out.parquet")
    forest.score_file(model_file, table, "out.arrow")
    for recorded in (
        pq.read_metadata("out.parquet").metadata,
        pa.ipc.open_file("out.arrow").schema.metadata,
        forest.score_batches(model_file, table).schema.metadata,
    ):
        assert recorded[b"forest.checksum"] == checksum
        assert recorded[b"forest.metadata"] == b'{"run": 7}'


@pytest.mark.usefixtures("small_pieces")
def test_an_old_duckdb_may_run_other_queries_meanwhile(model, table, monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "1.5.0")
    database = duckdb.connect()
    scores = forest.score_batches(model, database.from_arrow(table), keep="id")
    assert database.sql("SELECT 1").fetchall() == [(1,)]
    stored = database.from_arrow(scores).project("id").fetchall()
    assert [each for (each,) in stored] == table["id"].to_pylist()


@pytest.mark.parametrize("dtype", [pl.Int128, pl.Object])
def test_a_polars_type_that_arrow_lacks(model, table, dtype):
    frame = pl.from_arrow(table).with_columns(odd=pl.Series([1] * 300, dtype=dtype))
    with pytest.raises(ValueError, match=f"'odd': Arrow has no type for .* {dtype}"):
        forest.score_batches(model, frame, keep_all=True)
    assert forest.score_batches(model, frame).read_all().num_rows == 300


def test_the_files_of_a_dataset_are_not_overwritten(model, table):
    forest.score_file(model, saved(table), "out/", keep_all=True)
    for source, output in [("source.parquet", "source.parquet"), ("out", "out/")]:
        with pytest.raises(ValueError, match="is also an input"):
            forest.score_file(model, pyarrow.dataset.dataset(source), output)


def test_what_is_neither_a_path_nor_a_stream(model, table, people):
    lazy = dask.dataframe.from_pandas(people, 1)
    for source in (table.to_pydict(), np.eye(2), None, table.to_batches(), lazy):
        with pytest.raises(ValueError, match="Expected the inputs to be paths, or one"):
            forest.score_file(model, source, "out.csv")


def test_a_url_is_not_taken_for_a_local_path(model, table):
    for source, output, bad_rows in [
        ("s3://bucket/in/", "out.csv", None),
        (table, "s3://bucket/out/", None),
        (table, "gs://bucket/out.csv", None),
        (table, "out/", "hdfs://cluster/bad"),
    ]:
        with pytest.raises(ValueError, match="is a URL, but only local paths"):
            forest.score_file(model, source, output, bad_rows=bad_rows)
    assert not os.listdir()


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_a_dataset_is_scanned_in_small_parts(model, table, expected, kind, monkeypatch):
    monkeypatch.setattr(streams, "_SCAN_ROWS", 25)
    layout = {"format": kind, "partitioning": ["region"]}
    pyarrow.dataset.write_dataset(table, "in", max_rows_per_group=10, **layout)
    whole = pyarrow.dataset.dataset("in", **layout)
    sizes = [part.to_table().num_rows for part in streams._divide(whole)]
    assert len(sizes) >= 3
    assert kind == "arrow" or max(sizes) < 35
    for source in (whole, whole.filter(pyarrow.dataset.field("age") > 50)):
        scores = forest.score_batches(model, source, keep="id").read_pandas()
        ids = source.to_table()["id"].to_pylist()
        assert scores.equals(expected.set_index("id").loc[ids].reset_index())
