"""Time `score_spark` beside a pandas UDF, and a Spark ML forest beside Spark."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd

import forest
from benchmarks.batch import CATEGORIES, flights_file, pickled_model, shuffled_flights
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import seconds_per_call
from benchmarks.workloads import CACHE
from forest._runtime.cpu import usable_cores

N_ROWS = 1_000_000
SPEED_TARGET = 4
MICROSECONDS_TARGET = 20
N_TREES, MAX_DEPTH, N_TRAINING_ROWS = 100, 10, 10_000


def run() -> None:
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "3g",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    builder = SparkSession.builder.master(f"local[{usable_cores()}]")
    with builder.config(map=settings).getOrCreate() as spark:
        scoring_frames(spark)
        one_row(spark)


def scoring_frames(spark: Any) -> None:
    table = Table(
        f"Scoring {N_ROWS:,} flights on Spark, from Parquet to Parquet: every core",
        *("model", "pandas UDF, s", "score_spark, s", "speed-up"),
    )
    pipeline = joblib.load(pickled_model("forest"))
    pipeline[-1].set_params(n_jobs=1)  # Spark gives each core a task.
    model = forest.convert(pipeline)
    with TemporaryDirectory() as scratch:
        rows = pd.read_parquet(flights_file("parquet", copies=1))[:N_ROWS]
        source = Path(scratch, "in")
        source.mkdir()
        for part, places in enumerate(np.array_split(range(N_ROWS), usable_cores())):
            rows.iloc[places].to_parquet(source / f"{part}.parquet", index=False)
        frame = spark.read.parquet(str(source))
        contenders = {
            "theirs": _with_pandas_udf(spark, pipeline, frame),
            "ours": forest.score_spark(model, frame, keep="id"),
        }
        # The first round sends the models and warms the JVM and the workers.
        seconds = dict.fromkeys(contenders, float("inf"))
        for _ in range(3):
            for name, scores in contenders.items():
                start = time.perf_counter()
                scores.write.parquet(str(Path(scratch, name)), mode="overwrite")
                seconds[name] = min(seconds[name], time.perf_counter() - start)
        theirs, ours = (
            pd.read_parquet(Path(scratch, name)).sort_values("id", ignore_index=True)
            for name in contenders
        )
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, rtol=1e-9)
    speed_up = at_least(seconds["theirs"] / seconds["ours"], SPEED_TARGET)
    table.add("random forest Pipeline", seconds["theirs"], seconds["ours"], speed_up)


def _with_pandas_udf(spark: Any, pipeline: Any, frame: Any) -> Any:
    """At its best: the model is broadcast, and goes through the trees only once."""
    from pyspark.sql.functions import pandas_udf, struct

    shared, labels = spark.sparkContext.broadcast(pipeline), pipeline.classes_
    names = [f"probability_{label}" for label in labels]

    def predict(parts: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for X in parts:
            probabilities = shared.value.predict_proba(X)
            scores = pd.DataFrame(probabilities, columns=names)
            scores.insert(0, "prediction", labels[probabilities.argmax(axis=1)])
            yield scores

    kind = "boolean" if labels.dtype == bool else "long"
    schema = ", ".join([f"prediction {kind}", *(f"{name} double" for name in names)])
    scores = pandas_udf(predict, schema)(struct(*pipeline.feature_names_in_))
    return frame.select("id", scores.alias("scores")).select("id", "scores.*")


def one_row(spark: Any) -> None:
    table = Table(
        f"One row of flights on a Spark ML forest of {N_TREES} trees, {MAX_DEPTH} deep",
        *("row", "Spark, µs", "forest"),
    )
    flights = shuffled_flights().dropna()
    trained, folder = _spark_forest(spark, flights[:N_TRAINING_ROWS])
    rows = flights[-2000:].drop(columns="target")
    results = trained.transform(spark.createDataFrame(rows)).collect()
    expected = np.array([row["probability"] for row in results])

    [stage] = folder.glob("stages/*RandomForest*")
    whole, alone = forest.load(folder, n_jobs=1), forest.load(stage, n_jobs=1)
    vectors = np.array([row["features"].toArray() for row in results])
    records = rows.to_dict("records")
    np.testing.assert_allclose(whole.predict_proba(records), expected, 1e-12)
    np.testing.assert_allclose(alone.predict_proba(vectors), expected, 1e-12)

    def transform(record: dict[str, Any]) -> Any:
        return trained.transform(spark.createDataFrame([record])).collect()

    cases = {
        "a dict, through the whole pipeline": (
            (transform, records),
            (whole.predict_proba, records),
        ),
        "a vector, through the forest alone": (
            (trained.stages[-1].predictProbability, [r["features"] for r in results]),
            (alone.predict_proba, list(vectors[:, np.newaxis])),
        ),
    }
    for name, contenders in cases.items():
        theirs, ours = (
            1e6 * seconds_per_call({name: predict}, inputs, rounds=5)[name]
            for predict, inputs in contenders
        )
        table.add(name, theirs, at_most(ours, MICROSECONDS_TARGET, " µs"))


def _spark_forest(spark: Any, rows: pd.DataFrame) -> tuple[Any, Path]:
    from pyspark.ml import Pipeline, PipelineModel, classification, feature

    folder = CACHE / "spark-forest"
    if not folder.exists():
        indices = [f"{name}_index" for name in CATEGORIES]
        numbers = rows.columns.drop([*CATEGORIES, "target"]).tolist()
        stages = [
            feature.StringIndexer(
                inputCols=CATEGORIES, outputCols=indices, handleInvalid="keep"
            ),
            feature.VectorAssembler(inputCols=numbers + indices, outputCol="features"),
            classification.RandomForestClassifier(
                labelCol="target",
                numTrees=N_TREES,
                maxDepth=MAX_DEPTH,
                maxBins=128,
                seed=0,
            ),
        ]
        frame = spark.createDataFrame(rows.astype({"target": float}))
        unfinished = folder.with_suffix(".part")
        Pipeline(stages=stages).fit(frame).write().overwrite().save(str(unfinished))
        unfinished.rename(folder)
    return PipelineModel.load(str(folder)), folder
