"""Time `forest predict` beside the usual nightly script, as whole processes."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import forest
from benchmarks.processes import Cost, measure
from benchmarks.report import Table, at_least, at_most, print_notes
from benchmarks.workloads import CACHE, ROOT
from forest._runtime.files import replacing

N_ROWS = 3_000_000
MODELS = ("forest", "lightgbm")
FORMATS = ("csv", "parquet")
CATEGORIES = ["carrier", "origin", "dest"]
SPEED_TARGET = 5
MEGABYTES_TARGET = 500
SOURCES = ("one Parquet file", "partitioned folder", "DuckDB")
SOURCE_TARGET = 1.2

FILE_SCRIPT = """
import sys, forest
forest.score_file(sys.argv[1], sys.argv[2], sys.argv[3], keep="id")
"""
DUCKDB_SCRIPT = """
import sys, duckdb, forest
forest.score_file(sys.argv[1], duckdb.read_parquet(sys.argv[2]), sys.argv[3], keep="id")
"""

# At its best: it uses every core, and goes through the trees only once.
USUAL_SCRIPT = f"""
import sys
import joblib
import pandas as pd

model, source, output = joblib.load(sys.argv[1]), sys.argv[2], sys.argv[3]
is_csv = source.endswith(".csv")
frame = pd.read_csv(source, dtype={{"id": str}}) if is_csv else pd.read_parquet(source)
X = frame.drop(columns="id")
if hasattr(model, "booster_"):
    X = X.astype(dict.fromkeys({CATEGORIES}, "category"))
probabilities = model.predict_proba(X)
result = frame[["id"]].assign(prediction=model.classes_[probabilities.argmax(axis=1)])
result[[f"probability_{{label}}" for label in model.classes_]] = probabilities
result.to_csv(output, index=False) if is_csv else result.to_parquet(output)
"""


def scoring_files(models: Sequence[str] = MODELS) -> None:
    table = Table(
        f"Scoring {N_ROWS:,} flights from file to file: every core, whole process",
        *("model", "format", "usual script, s", "forest, s", "speed-up"),
        *("usual script, MB", "forest, beyond the model"),
    )
    with TemporaryDirectory() as scratch:
        for name in models:
            pickled = pickled_model(name)
            saved = Path(scratch, f"{name}.forest")
            forest.convert(joblib.load(pickled)).save(saved)
            for kind in FORMATS:
                source = flights_file(kind, copies=1)
                theirs, ours = (Path(scratch, f"{who}.{kind}") for who in "ab")
                usual = measure("-c", USUAL_SCRIPT, pickled, source, theirs)
                cost = min(_predict(saved, source, ours) for _ in range(2))
                _check_same(ours, theirs)
                table.add(
                    *(name, kind, usual.seconds, cost.seconds),
                    at_least(usual.seconds / cost.seconds, SPEED_TARGET),
                    usual.megabytes,
                    at_most(cost.megabytes, MEGABYTES_TARGET, " MB"),
                )


def memory_and_start() -> None:
    table = Table(
        "Peak memory of forest predict beyond the model (LightGBM)",
        *("format", f"{N_ROWS:,} rows", f"{10 * N_ROWS:,} rows in one file"),
    )
    with TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.forest")
        forest.convert(joblib.load(pickled_model("lightgbm"))).save(saved)
        for kind in FORMATS:
            output = Path(scratch, f"out.{kind}")
            costs = [_predict(saved, flights_file(kind, n), output) for n in (1, 10)]
            peaks = (at_most(cost.megabytes, MEGABYTES_TARGET, " MB") for cost in costs)
            table.add(kind, *peaks)
    ours, numpy = (
        min(measure(*arguments).seconds for _ in range(7))
        for arguments in (("-m", "forest", "--help"), ("-c", "import numpy"))
    )
    ratio = at_most(ours / numpy, 2, "x")
    print_notes(
        [f"`forest --help` takes {ours:.3f} s, {ratio} that of importing NumPy."]
    )


def streams_and_folders() -> None:
    table = Table(
        f"Scoring {N_ROWS:,} flights from other sources (LightGBM): whole process",
        *("source", "s", "of one file's time"),
    )
    seconds: dict[str, float] = {}
    with TemporaryDirectory() as scratch:
        saved, output = Path(scratch, "model.forest"), Path(scratch, "out.parquet")
        forest.convert(joblib.load(pickled_model("lightgbm"))).save(saved)
        expected = None
        for source in SOURCES * 3:
            cost = _score_source(saved, source, 1, output)
            if source not in seconds:
                scores = pq.read_table(output).sort_by("id")
                expected = scores if expected is None else expected
                # DuckDB has one type for text, where Arrow has two.
                assert scores.cast(expected.schema).equals(expected)
            seconds[source] = min(seconds.get(source, cost.seconds), cost.seconds)
    for source, best in seconds.items():
        table.add(source, best, at_most(best / seconds[SOURCES[0]], SOURCE_TARGET, "x"))


def memory_of_sources() -> None:
    table = Table(
        "Peak memory of score_file beyond the model (LightGBM), with the source's own",
        *("source", f"{N_ROWS:,} rows", f"{10 * N_ROWS:,} rows"),
    )
    with TemporaryDirectory() as scratch:
        saved, output = Path(scratch, "model.forest"), Path(scratch, "out.parquet")
        forest.convert(joblib.load(pickled_model("lightgbm"))).save(saved)
        for source in SOURCES:
            costs = [_score_source(saved, source, n, output) for n in (1, 10)]
            peaks = (at_most(cost.megabytes, MEGABYTES_TARGET, " MB") for cost in costs)
            table.add(source, *peaks)


def _score_source(model: Path, source: str, copies: int, output: Path) -> Cost:
    path = flights_file("parquet", copies)
    if source == "partitioned folder":
        path = _partitioned_flights(copies)
    script = DUCKDB_SCRIPT if source == "DuckDB" else FILE_SCRIPT
    cost = measure("-c", script, model, path, output)
    assert pq.read_metadata(output).num_rows == copies * N_ROWS
    return cost._replace(megabytes=cost.megabytes - model.stat().st_size / 2**20)


def _predict(model: Path, source: Path, output: Path) -> Cost:
    cost = measure("-m", "forest", "predict", model, source, "-o", output, "--keep=id")
    return cost._replace(megabytes=cost.megabytes - model.stat().st_size / 2**20)


def _check_same(ours: Path, theirs: Path) -> None:
    first, second = (
        pd.read_csv(path, dtype={"id": str})
        if path.suffix == ".csv"
        else pd.read_parquet(path)
        for path in (ours, theirs)
    )
    assert list(first) == list(second)
    assert first.pop("id").equals(second.pop("id"))
    np.testing.assert_allclose(first, second, rtol=1e-9, atol=1e-12)


def shuffled_flights() -> Any:
    return pd.read_parquet(ROOT / "data" / "flights.parquet").sample(
        frac=1, random_state=0
    )


def pickled_model(name: str) -> Path:
    """Train a model with its library's default settings on 100,000 rows."""
    path = CACHE / f"batch-{name}.joblib"
    if not path.exists():
        X = shuffled_flights()[:100_000]
        y = X.pop("target")
        if name == "forest":
            encoder = OrdinalEncoder(
                handle_unknown="use_encoded_value", unknown_value=-1
            )
            columns = make_column_transformer(
                (encoder, CATEGORIES), remainder="passthrough"
            )
            model = make_pipeline(
                columns, RandomForestClassifier(random_state=0, n_jobs=-1)
            )
        else:
            from lightgbm import LGBMClassifier

            model = LGBMClassifier(random_state=0, n_jobs=-1, verbose=-1)
            X = X.astype(dict.fromkeys(CATEGORIES, "category"))
        model.fit(X, y)
        with replacing(_made(path)) as file:
            joblib.dump(model, file)
    return path


def flights_file(kind: str, copies: int) -> Path:
    """Draw rows that the models were not trained on, and save them as pandas does."""
    path = CACHE.parent / f"batch-flights-x{copies}.{kind}"
    if path.exists():
        return path
    with replacing(_made(path)) as file:
        if copies == 1:
            rest = shuffled_flights()[100_000:].drop(columns="target")
            frame = rest.sample(N_ROWS, replace=True, random_state=0)
            frame.insert(0, "id", [f"{number:08}" for number in range(N_ROWS)])
            getattr(frame, f"to_{kind}")(file, index=False)
        elif kind == "csv":
            for copy in range(copies):
                with flights_file(kind, 1).open("rb") as once:
                    header = once.readline()
                    file.write(b"" if copy else header)
                    shutil.copyfileobj(once, file)
        else:
            table = pq.read_table(flights_file(kind, 1))
            with pq.ParquetWriter(file, table.schema) as writer:
                for _ in range(copies):
                    writer.write_table(table)
    return path


def _partitioned_flights(copies: int) -> Path:
    """Partition the rows by two of the features, a number and a category."""
    path = CACHE.parent / f"batch-flights-x{copies}-partitioned"
    if (path / "_SUCCESS").exists():
        return path
    shutil.rmtree(path, ignore_errors=True)
    if copies == 1:
        table = pq.read_table(flights_file("parquet", 1))
        keys = ["month", "origin"]
        pq.write_to_dataset(table, path, keys, min_rows_per_group=1 << 20)
    else:
        for copy in range(copies):
            shutil.copytree(_partitioned_flights(1), path / f"copy={copy}")
    (path / "_SUCCESS").touch()
    return path


def _made(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
