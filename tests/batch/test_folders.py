"""Partitioned folders as inputs and outputs, and keeping every column."""

import datetime
import os
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.cli import main
from tests.batch.support import assert_holds, read, write

NAMES = ["a b", "A b", "x/y=%20+é", "", None, "NULL", "NA", "007"]
WRITERS = {
    "pyarrow": lambda table, keys: pq.write_to_dataset(table, "in", keys),
    "polars": lambda table, keys: pl.from_arrow(table).write_parquet(
        "in", partition_by=keys
    ),
    "duckdb": lambda table, keys: (
        duckdb.connect().from_arrow(table).write_parquet("in", partition_by=keys)
    ),
}


def memorize(X, categorical):
    """Fit a model whose prediction is the number of a row."""
    steps = make_column_transformer(
        (OneHotEncoder(sparse_output=False), categorical), remainder="passthrough"
    )
    return make_pipeline(steps, DecisionTreeRegressor()).fit(X, range(len(X)))


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_partitions_are_read_as_their_writers_mean_them(writer):
    rows = [(name, 1.0, True) for name in NAMES]
    rows += [("NA", size, True) for size in (-0.5, 1e30, None)] + [("NA", 1.0, False)]
    X = pd.DataFrame(rows, columns=["the name", "size", "flag"]).assign(x=0)
    table = pa.Table.from_pandas(X.assign(id=range(len(X))), preserve_index=False)
    writer(table, ["the name", "size", "flag"])
    fitted = memorize(X, ["the name"])
    summary = forest.score_file(fitted, "in", "out.parquet", keep_all=True)
    assert str(summary).endswith("12 files; 0 bad rows.")
    out = pq.read_table("out.parquet").sort_by("id")
    assert out["prediction"].to_pylist() == list(range(len(X)))
    assert out.select(table.column_names).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_times_and_long_codes_as_partitions(writer):
    times = [datetime.datetime(2024, 1, 1, hour) for hour in (0, 0, 5)]
    X = pd.DataFrame(
        {"time": pd.Series(times, dtype=object), "code": [1, 2**60 + 1, 1]}
    )
    writer(pa.Table.from_pandas(X.assign(id=range(3))), ["time", "code"])
    forest.score_file(memorize(X, ["time", "code"]), "in", "out.jsonl", keep="id")
    assert read("out.jsonl")["prediction"].tolist() == read("out.jsonl")["id"].tolist()


def write_regions(people, kind="parquet"):
    for region, rows in people.groupby("region"):
        folder = Path("in", f"region={region.replace(' ', '%20')}")
        folder.mkdir(parents=True)
        write(rows.drop(columns="region"), f"{folder}/rows.{kind}")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "arrow", "xlsx"])
def test_partitions_of_any_format(model, people, expected, kind):
    write_regions(people, kind)
    forest.score_file(model, f"in/*/*.{kind}", "out.parquet", keep=["region", "id"])
    out = read("out.parquet").sort_values("id", ignore_index=True)
    assert out.pop("region").equals(people["region"])
    assert out.equals(expected)


def test_a_files_own_column_comes_before_its_folders(model, people, expected):
    os.mkdir("age=unknown")
    write(people.rename(columns=str.title), "age=unknown/a.csv")
    forest.score_file(model, "age=unknown", "out.csv", keep="id")
    assert_holds("out.csv", expected)


def test_a_key_may_begin_with_an_underscore(model, people):
    for folder in ("in/_day=1", "in/_temporary"):
        os.makedirs(folder)
        write(people, f"{folder}/a.parquet")
    assert forest.score_file(model, "in", "out.csv", keep="_day").rows == 300


def test_a_bad_value_in_a_folders_name(model, people):
    for age in ("4x", "NULL"):
        os.makedirs(f"in/age={age}")
        write(people[:2].drop(columns="age"), f"in/age={age}/a.parquet")
    with pytest.raises(
        ValueError, match="'4x' is not a number, in the name of a folder"
    ):
        forest.score_file(model, "in", "out.csv")
    summary = forest.score_file(model, "in", "out.csv", bad_rows="bad.csv")
    assert (summary.rows, summary.bad_rows, summary.matched_missing) == (
        2,
        2,
        {"age": 2},
    )


@pytest.mark.parametrize("kind", ["parquet", "arrow", "jsonl"])
def test_every_feature_in_folders(kind):
    os.mkdir("x=1")
    write(pd.DataFrame({"other": [5, 6, 7]}), f"x=1/a.{kind}")
    fitted = DecisionTreeRegressor().fit(pd.DataFrame({"x": [0, 1]}), [10, 20])
    forest.score_file(fitted, "x=1", "out.csv")
    assert read("out.csv")["prediction"].tolist() == [20] * 3


def test_a_folder_of_parts_keeps_the_partitions(model, people, expected):
    def score():
        options = {"keep": ["id", "region"], "bad_rows": "bad", "reasons": 1}
        summary = forest.score_file(model, "in", "out/", **options)
        return summary.files, summary.skipped_files

    write_regions(people)
    assert score() == (3, 0)
    assert Path("out/_SUCCESS").exists()
    assert Path("bad/region=South%20Asia/part-00000.csv").exists()
    out = pd.read_parquet("out").sort_values("id", ignore_index=True)
    assert out["region"].tolist() == people["region"].tolist()
    assert out[list(expected)].equals(expected)

    shutil.copytree("in/region=EU", "in/region=Africa")
    shutil.copy("in/region=EU/rows.parquet", "in/region=EU/second.parquet")
    assert score() == (5, 3)
    shutil.rmtree("in/region=NA")
    os.remove("in/region=EU/second.parquet")
    assert score() == score() == (3, 3)
    assert sorted(map(str, Path("out").glob("region=*/*"))) == [
        f"out/region={name}/part-00000.parquet"
        for name in ("Africa", "EU", "South%20Asia")
    ]
    assert not Path("out/region=NA").exists()


def test_an_output_that_is_one_partition(model, people):
    write_regions(people)
    forest.score_file(model, "in/region=EU", "out/region=EU/", output_format="csv")
    assert sorted(os.listdir("out/region=EU")) == [
        "_SUCCESS",
        "_receipts",
        "part-00000.csv",
    ]
    assert forest.score_file(
        model, "in/region=EU", Path("out/region=EU"), output_format="csv"
    ).skipped_files


def test_a_folder_that_holds_other_data_is_left_alone(model, people):
    write_regions(people)
    os.makedirs("out/region=EU")
    theirs = write(people, "out/region=EU/part-00007.parquet")
    with pytest.raises(ValueError, match="which forest did not write"):
        forest.score_file(model, "in", "out/")
    assert os.path.exists(theirs)
    forest.score_file(model, "in", "in/scores/")
    with pytest.raises(ValueError, match="is also an input"):
        forest.score_file(model, "in", "in/scores/")


def test_a_stream_is_one_part(model, people, expected):
    for rows in (people[:5], people):
        forest.score_file(model, rows, "out/", keep="id")
    assert pd.read_parquet("out").equals(expected)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "arrows", "xlsx"])
def test_keep_all(model, people, expected, kind):
    forest.score_file(model, write(people, f"in.{kind}"), "a.parquet", keep_all=True)
    forest.score_file(model, f"in.{kind}", "b.parquet", keep=list(people))
    assert read("a.parquet").equals(read("b.parquet"))
    assert read("a.parquet")[list(expected)].equals(expected)


def test_keep_all_loses_no_column(model, people):
    inputs = [write(people, "a.csv"), write(people.rename(columns=str.upper), "b.csv")]
    forest.score_file(model, inputs, "out.csv", keep_all=True)
    assert list(read("out.csv"))[:6] == [*people, "prediction"]
    with pytest.raises(ValueError, match=r"a\.csv, line 1: there is no column 'more'"):
        forest.score_file(
            model,
            [*inputs, write(people.assign(more=1), "c.csv")],
            "o.csv",
            keep_all=True,
        )


def test_keep_all_from_a_pipe(model_file, people, expected):
    result = CliRunner().invoke(
        main,
        ["predict", str(model_file), "-", "-o", "out.csv", "--keep-all"],
        input=people.to_csv(index=False),
    )
    assert result.stderr == "Scored 300 rows of 1 file; 0 bad rows.\n"
    assert read("out.csv")[list(expected)].equals(expected)


def test_keep_all_for_a_model_without_names():
    fitted = DecisionTreeRegressor().fit(np.eye(2), [10, 20])
    Path("in.csv").write_text("a,id,b\n0,x,1\n")
    forest.score_file(fitted, "in.csv", "out.csv", keep="id", keep_all=True)
    assert Path("out.csv").read_text() == "a,id,b,prediction\n0,x,1,20.0\n"
    Path("in.csv").write_text("0,1.5\n")
    with pytest.raises(ValueError, match="no header to name the columns"):
        forest.score_file(fitted, "in.csv", "out.csv", keep_all=True)


def test_an_output_below_a_folder_named_as_one_of_the_partitions(model, people):
    write_regions(people)
    forest.score_file(model, "in", "region=EU/out/", keep="region")
    assert os.path.exists("region=EU/out/region=EU/part-00000.parquet")


def test_a_glob_passes_over_markers(model, people):
    os.mkdir("in")
    write(people, "in/a.csv")
    Path("in/_SUCCESS").touch()
    assert forest.score_file(model, "in/*", "out.csv").files == 1


def test_a_folder_of_files_without_endings(model, people):
    os.mkdir("in")
    os.rename(write(people, "a.parquet"), "in/000000_0")
    with pytest.raises(FileNotFoundError, match="give --input-format"):
        forest.score_file(model, "in", "out.csv")
    assert forest.score_file(model, "in", "out.csv", input_format="parquet").rows == 300
