"""`score_spark`, and the folders that Spark writes, on a real cluster."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

import forest
from forest.batch.provenance import checksum_of

pytestmark = pytest.mark.spark

N_ROWS = 1200
CITIES = ["bern", "a/b=c %20", "röme: 1", None]


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(0)
    return pa.table(
        {
            "id": np.arange(N_ROWS),
            "age.`years`": pa.array(
                random.normal(size=N_ROWS), mask=random.random(N_ROWS) < 0.1
            ),
            "city": [CITIES[i] for i in random.integers(4, size=N_ROWS)],
            "visits": random.integers(-1, 2, N_ROWS).astype(np.int32),
        }
    )


@pytest.fixture(scope="module")
def pipeline(rows):
    X = rows.drop_columns("id").to_pandas()
    score = (
        X.iloc[:, 0].fillna(1)
        + X["visits"]
        + X["city"].isna()
        - X["city"].str.len() % 2
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["city"]), remainder="passthrough"
    )
    trees = RandomForestClassifier(5, max_depth=6, random_state=0)
    return make_pipeline(columns, trees).fit(X, (score > 0).astype(np.uint8))


def assert_predicted(scored, pipeline, rows):
    scored, X = scored.sort_by("id"), rows.drop_columns("id").to_pandas()
    assert scored["id"].to_pylist() == rows["id"].to_pylist()
    assert_array_equal(scored["prediction"], pipeline.predict(X))
    np.testing.assert_allclose(scored["probability_1"], pipeline.predict_proba(X)[:, 1])


def test_scores_reasons_and_kept_columns(spark, pipeline, rows):
    kept = {
        "price": [Decimal("1.50")] * N_ROWS,
        "day": [date(2024, 2, 29)] * N_ROWS,
        "seen": pa.array(
            [datetime(2024, 1, 1, 12)] * N_ROWS, pa.timestamp("us", "UTC")
        ),
        "tags": [["a", None]] * N_ROWS,
        "place": [{"x": 1.5}] * N_ROWS,
    }
    table = pa.table(kept | {name: rows[name] for name in rows.column_names})
    frame = spark.createDataFrame(table).repartition(4)
    reasons = {"reasons": 2, "direction": "up", "background": rows[:30]}
    lazy = forest.score_spark(pipeline, frame, keep_all=True, **reasons)
    assert lazy.schema.fields[: len(frame.columns)] == frame.schema.fields
    scored = lazy.toArrow().sort_by("id")
    assert_predicted(scored, pipeline, rows)
    expected = forest.score_batches(
        pipeline, table, keep_all=True, **reasons
    ).read_all()
    assert scored.to_pylist() == expected.to_pylist()


def test_each_executor_maps_one_copy_of_the_model(spark, pipeline, rows):
    frame = spark.createDataFrame(rows).repartition(4)
    for _ in range(2):
        assert forest.score_spark(pipeline, frame).count() == N_ROWS
    # Other tests have left their models on the executors.
    ending = f"{checksum_of(forest.convert(pipeline))}.forest"
    mapped = {
        Path(region.path)
        for process in psutil.Process().children(recursive=True)
        if process.status() != psutil.STATUS_ZOMBIE
        for region in process.memory_maps()
        if region.path.endswith(ending)
    }
    assert len(mapped) == len({path.parent for path in mapped}) == 2


def test_a_retried_task_loses_and_repeats_no_row(spark, pipeline, rows, tmp_path):
    is_bad, failed = np.arange(N_ROWS) % 50 == 7, tmp_path / "failed"
    cities = np.where(is_bad, "lima", rows["city"].to_numpy())
    frame = spark.createDataFrame(rows.set_column(2, "city", pa.array(cities)))

    def fail_once(batches):
        from pyspark import TaskContext

        yield from batches
        if TaskContext.get().attemptNumber() == 0 == TaskContext.get().partitionId():
            failed.touch()
            raise RuntimeError("This attempt fails after all its rows are through.")

    scores = forest.score_spark(
        pipeline, frame.repartition(4), keep="id", bad_rows=tmp_path / "bad"
    )
    # Each task now takes two partitions.
    scores = scores.coalesce(2).mapInArrow(fail_once, scores.schema)
    scores.write.parquet(str(tmp_path / "scores"))
    assert failed.exists()
    assert_predicted(pq.read_table(tmp_path / "scores"), pipeline, rows.filter(~is_bad))
    bad = pd.concat(map(pd.read_csv, (tmp_path / "bad").glob("part-*")))
    assert sorted(bad["id"]) == np.flatnonzero(is_bad).tolist()
    assert set(bad["column"]) == {"city"}


def test_errors(spark, pipeline, rows):
    from pyspark.errors import PythonException
    from pyspark.sql.functions import lit

    frame = spark.createDataFrame(rows[:5])
    with pytest.raises(ValueError, match="there is no column 'city'"):
        forest.score_spark(pipeline, frame.drop("city"))
    with pytest.raises(ValueError, match="Expected a Spark DataFrame, got Table"):
        forest.score_spark(pipeline, rows)
    lazy = forest.score_spark(pipeline, frame.withColumn("city", lit("lima")))
    with pytest.raises(PythonException, match="'city': 'lima' is not a known category"):
        lazy.collect()
    assert forest.score_spark(pipeline, frame.filter("id < 0")).collect() == []
    endless = spark.readStream.format("rate").load()
    with pytest.raises(ValueError, match="cannot be used with a streaming DataFrame"):
        forest.score_spark(pipeline, endless, bad_rows="bad")


def test_base_margins(spark):
    rows = pa.table({"x": [0.0, 1.0, 2.0], "offset": [0.5, -1.0, 2.0]})
    X = rows.select(["x"]).to_pandas()
    model = forest.convert(XGBRegressor(n_estimators=2, n_jobs=1).fit(X, X["x"]))
    frame = spark.createDataFrame(rows).coalesce(1)
    scored = forest.score_spark(model, frame, base_margin="offset").toArrow()
    expected = model.predict(X, base_margin=rows["offset"].to_numpy())
    assert_array_equal(scored["prediction"], expected)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_partitioned_folder_that_spark_wrote(spark, pipeline, rows, kind, tmp_path):
    writer = spark.createDataFrame(rows).coalesce(1).write.partitionBy("city", "visits")
    writer.format(kind).option("header", "true").save(str(tmp_path / "in"))
    assert (tmp_path / "in" / "city=__HIVE_DEFAULT_PARTITION__").is_dir()
    output = tmp_path / "out.parquet"
    forest.score_file(pipeline, tmp_path / "in", output, keep=["id", "city"])
    scored = pq.read_table(output)
    scored = scored.set_column(0, "id", scored["id"].cast(pa.int64()))
    assert_predicted(scored, pipeline, rows)
    assert scored.sort_by("id")["city"].to_pylist() == rows["city"].to_pylist()
