"""Formats, the columns of the output, and what is kept."""

import datetime
import json
import os
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from sklearn import ensemble

import forest
from tests.batch.support import assert_holds, read, score_text, write
from tests.support import run_python

KINDS = ["csv", "tsv", "parquet", "arrow", "arrows", "jsonl"]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    "kind", [*KINDS, "xlsx", "csv.gz", "tsv.bz2", "csv.xz", "csv.zip"]
)
def test_every_input_format_gives_the_models_answers(model, people, expected, kind):
    shuffled = people[people.columns[::-1]].assign(spare="x")
    summary = forest.score_file(
        model, write(shuffled, f"in.{kind}"), "o.csv", keep="id"
    )
    assert_holds("o.csv", expected)
    assert str(summary) == "Scored 300 rows of 1 file; 0 bad rows."


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    "kind", [*KINDS, "csv.gz", "csv.bz2", "csv.xz", "csv.zst", "tsv.lz4"]
)
def test_every_output_format_reads_back_exactly(model, people, expected, kind):
    forest.score_file(model, write(people, "in.csv"), f"out.{kind}", keep=["id"])
    assert_holds(f"out.{kind}", expected)


@pytest.mark.parametrize("kind", [*KINDS, "xlsx"])
def test_an_input_without_rows_gives_just_the_columns(model, people, expected, kind):
    source = write(people.head(0), f"in.{kind}")
    for output in ("out.csv", "out.parquet"):
        assert forest.score_file(model, source, output, keep="id").rows == 0
        assert read(output).shape == (0, 4)
        assert list(read(output)) == list(expected)


def test_folders_globs_and_lists_keep_their_order(model, people, expected):
    os.makedirs("days/later")
    write(people[:50], "days/day-2.csv")
    write(people[50:90], "days/day-10.parquet")
    write(people[90:200], "days/later/a.jsonl")
    write(people[200:], "rest[1].arrow")
    for name in ("days/_SUCCESS", "days/.hidden.csv", "days/README.md"):
        Path(name).write_text("not data")
    os.symlink("later", "days/latest")
    for inputs in (["days", Path("rest[1].arrow")], ["days/day-*", "**/*.jsonl", "r*"]):
        assert forest.score_file(model, inputs, "out.parquet", keep="id").files == 4
        assert_holds("out.parquet", expected)


def test_a_zip_archive_must_hold_one_file(model, people):
    with zipfile.ZipFile(write(people, "in.csv.zip"), "a") as archive:
        archive.writestr("__MACOSX/._in.csv", "not data")
    assert forest.score_file(model, "in.csv.zip", "out.csv").rows == 300
    with zipfile.ZipFile("in.csv.zip", "a") as archive:
        archive.writestr("more.csv", people.to_csv())
    with pytest.raises(ValueError, match="it holds 2 files, not one"):
        forest.score_file(model, "in.csv.zip", "out.csv")


def test_a_model_may_be_a_path_or_a_fitted_one(model_file, churn, people, expected):
    for model in (model_file, churn):
        forest.score_file(model, write(people, "in.csv"), "out.csv", keep="id")
        assert_holds("out.csv", expected)


def score_array(fitted, X):
    np.savetxt("in.csv", X, delimiter=",")
    forest.score_file(fitted, "in.csv", "out.csv")
    return forest.convert(fitted), read("out.csv")


def test_columns_of_regressors(rows):
    for y, names in (
        (rows[:, 0], ["prediction"]),
        (rows[:, :2], ["prediction_0", "prediction_1"]),
    ):
        model, out = score_array(ensemble.ExtraTreesRegressor(3).fit(rows, y), rows)
        assert list(out) == names
        assert_array_equal(out.squeeze(), model.predict(rows))


def test_columns_of_an_outlier_detector(rows):
    fitted = ensemble.IsolationForest(n_estimators=5, random_state=0).fit(rows)
    model, out = score_array(fitted, rows)
    assert list(out) == ["prediction", "score"]
    assert_array_equal(out["prediction"], fitted.predict(rows))
    assert_array_equal(out["score"], model.score_samples(rows))


def test_columns_of_a_classifier_with_several_outputs(rows):
    y = np.column_stack([rows[:, 0] > 0, 5 + np.digitize(rows[:, 1], [-1, 1])])
    fitted = ensemble.RandomForestClassifier(4, random_state=0).fit(rows, y)
    model, out = score_array(fitted, rows)
    assert list(out) == [
        *("prediction_0", "prediction_1", "probability_0_0", "probability_0_1"),
        *("probability_1_5", "probability_1_6", "probability_1_7"),
    ]
    assert_array_equal(out.iloc[:, :2], fitted.predict(rows))
    assert_array_equal(out.iloc[:, 2:], np.hstack(model.predict_proba(rows)))


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_lightgbm_with_rewritten_names_and_three_classes(people, kind):
    X = people.drop(columns="id").astype({"region": "category", "plan": "category"})
    fitted = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)
    fitted.fit(X, (X["age"] + X["region"].cat.codes * 20) // 50)
    summary = forest.score_file(fitted, write(people, f"in.{kind}"), "out.csv")
    out = read("out.csv")
    assert_array_equal(out.pop("prediction"), fitted.predict(X))
    np.testing.assert_allclose(out, fitted.predict_proba(X), rtol=1e-9)
    assert not summary.matched_headers


def test_kept_text_is_untouched(model, people):
    notes = ["", " NA ", "1e3", 'say "hi"', "a,b\r\nc", "=1+1", "\\", "\x01é😀", "\t"]
    frame = people.head(len(notes)).assign(note=notes, age=" 040")
    for kind in ("csv", "tsv", "jsonl", "parquet"):
        forest.score_file(model, write(frame, "in.csv"), f"o.{kind}", keep="note")
        assert read(f"o.{kind}")["note"].tolist() == notes
    forest.score_file(model, "in.csv", "o.parquet", keep=["age", "region"])
    assert read("o.parquet").iloc[0, :2].tolist() == [" 040", frame["region"][0]]


@pytest.mark.usefixtures("small_pieces")
def test_kept_columns_keep_their_types(model, people):
    table = pa.Table.from_pandas(people)
    extra = {
        "big": pa.array([2**63 - 1] * 299 + [None]),
        "money": pa.array([Decimal("1.10")] * 300),
        "when": pa.array([datetime.date(2024, 2, 1)] * 300),
        "tags": pa.array([["a", "b"]] * 300),
        "raw": pa.array([b"\xff\x00"] * 300),
        "ratio": pa.array([np.nan, np.inf, 2.0] * 100),
    }
    for name, column in extra.items():
        table = table.append_column(name, column)
    table = table.set_column(0, "id", table["id"].dictionary_encode())
    pq.write_table(table, "in.parquet", row_group_size=100)
    for kind in ("arrow", "jsonl", "csv"):
        forest.score_file(model, "in.parquet", f"out.{kind}", keep=["id", *extra])
    out = pa.ipc.open_file("out.arrow").read_all()
    assert out["id"].to_pylist() == people["id"].tolist()
    for name in extra.keys() - {"ratio"}:
        assert out[name].equals(pa.chunked_array([extra[name]]))
    lines = Path("out.jsonl").read_text().splitlines()
    assert lines[0].startswith(
        '{"id":"0000000","big":9223372036854775807,"money":1.10,"when":"2024-02-01",'
        '"tags":["a","b"],"raw":"ff00","ratio":null,'
    )
    assert [json.loads(line)["ratio"] for line in lines[1:3]] == [np.inf, 2.0]
    assert (
        Path("out.csv")
        .read_text()
        .splitlines()[3]
        .startswith(
            '0000002,9223372036854775807,1.10,2024-02-01,"[""a"",""b""]",ff00,2.0,'
        )
    )


def test_text_as_polars_writes_it(model, people, expected):
    frame = pl.from_pandas(people).with_columns(
        pl.col("plan").cast(pl.Categorical),
        nested=pl.struct(tags=pl.concat_list("region"), ratio=float("nan")),
    )
    frame.write_ipc("in.arrow")
    for kind in ("csv", "parquet", "jsonl"):
        forest.score_file(model, "in.arrow", f"out.{kind}", keep=["id", "nested"])
        assert read(f"out.{kind}").drop(columns="nested").equals(expected)
    assert read("out.jsonl")["nested"][0] == {"tags": ["South Asia"], "ratio": None}


def test_a_kept_type_that_the_output_cannot_hold(model, people):
    table = pa.Table.from_pandas(people).append_column("empty", pa.array([{}] * 300))
    with pa.ipc.new_file("in.arrow", table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(ValueError, match="a kept column cannot be written as parquet"):
        forest.score_file(model, "in.arrow", "out.parquet", keep="empty")


def test_inputs_that_disagree_about_a_kept_type(model, people):
    small = write(people[:2].assign(id=np.int8(7)), "small.parquet")
    large = write(people[:2].assign(id=2**40), "large.arrow")
    forest.score_file(model, [small, large], "out.parquet", keep="id")
    assert read("out.parquet")["id"].tolist() == [7, 7, 2**40, 2**40]
    forest.score_file(model, [small, write(people[:1], "a.csv")], "o.arrow", keep="id")
    assert read("o.arrow")["id"].tolist() == ["7", "7", "0000000"]


def test_formulas_stay_text_for_spreadsheets(model, people):
    notes = ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "a;=1", "-5", "x=1"]
    notes += ["a\n=1", "a;-1+1", "a;-1;b"]
    frame = people.head(len(notes) + 1).assign(**{"=note": [*notes, "=2"]})
    frame = frame.astype({"age": object})
    frame.loc[len(notes), "age"] = "=3"
    options = {"keep": "=note", "excel": True, "bad_rows": "bad.csv"}
    forest.score_file(model, write(frame, "in.csv"), "out.csv", **options)
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf'=note,prediction,")
    assert read("out.csv")["'=note"].tolist() == [
        *(f"'{note}" for note in notes[:6]),
        *("a;'=1", "-5", "x=1", "a\n'=1", "a;'-1+1", "a;-1;b"),
    ]
    assert read("bad.csv")["'=note"].tolist() == ["'=2"]


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("out.doc", {}, "has no known format"),
        ("out.xlsx", {}, "Write CSV with --excel"),
        ("out.csv.zip", {}, "Zip archives cannot be written"),
        ("out.parquet", {"excel": True}, "--excel writes CSV"),
        (".", {}, "is a folder"),
        ("out.csv", {"keep": ["id", "id"]}, "listed twice"),
        ("out.csv", {"keep": "prediction"}, "two columns named 'prediction'"),
        ("out.csv", {"keep": "idd"}, "no column 'idd'; is 'id' meant"),
        ("out.csv", {"keep": "id,age"}, "give --keep once for each"),
        ("out.csv", {"keep": "id", "header": False}, "--keep needs column names"),
        ("out.csv", {"encoding": "klingon"}, "no encoding 'klingon'"),
        ("out.csv", {"separator": "::"}, "one ASCII character"),
        ("out.csv", {"decimal": ";"}, "decimal mark"),
        ("out.csv", {"input_format": "doc"}, "Expected a format"),
    ],
)
def test_wrong_options_are_explained(model, people, output, options, message):
    with pytest.raises(ValueError, match=message):
        forest.score_file(model, write(people, "in.csv"), output, **options)
    assert os.listdir() == ["in.csv"]


def test_long_integer_categories_are_not_rounded():
    codes = 2**60 + np.arange(40) % 2
    X = pd.DataFrame({"code": pd.Categorical(codes)})
    fitted = LGBMClassifier(n_estimators=3, min_child_samples=2, verbose=-1, n_jobs=1)
    fitted.fit(X, codes % 2)
    assert not score_text(fitted, X.to_csv(index=False)).unseen
    assert_array_equal(read("out.csv")["prediction"], codes % 2)
    forest.score_file(fitted, write(X, "in.jsonl"), "out.csv")
    assert_array_equal(read("out.csv")["prediction"], codes % 2)


def test_scoring_imports_no_slow_library(model_file, people, tmp_path):
    messy = people.astype({"age": object})
    messy.loc[3, "age"], messy.loc[4, "age"], messy.loc[5, "plan"] = "4x", "NA", "PRO"
    write(messy, "in.csv"), write(people, "in.parquet"), write(people, "in.jsonl")
    code = """
        import os, sys, forest
        os.chdir(sys.argv[2])
        for kind in ("csv", "parquet", "jsonl"):
            forest.score_file(
                sys.argv[1], "in.*", f"out.{kind}", keep="id", bad_rows=f"bad.{kind}"
            )
        print({"pandas", "sklearn", "scipy", "openpyxl", "dask"} & set(sys.modules))
    """
    assert run_python(code, model_file, tmp_path) == "set()"


@pytest.mark.parametrize(
    ("names", "kinds"),
    [
        (pd.cut([1, 5, 9], 3), ["csv", "xlsx"]),
        (pd.date_range("2024-02-01", periods=3), ["csv", "xlsx", "parquet"]),
        ([Decimal("0.10"), Decimal("0.25"), Decimal("1.00")], ["csv", "arrow"]),
        ([1, 2, "more"], ["csv"]),
    ],
)
def test_categories_that_are_neither_text_nor_numbers(names, kinds):
    y = np.arange(60) % 3
    X = pd.DataFrame({"k": pd.Series(names, dtype="category")[y].array})
    fitted = LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1, min_child_samples=2)
    if names[2] != "more":
        fitted = ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2)
    fitted.fit(X, y)
    for kind in kinds:
        summary = forest.score_file(fitted, write(X, f"in.{kind}"), "o.csv", reasons=1)
        assert not summary.unseen
        assert_array_equal(read("o.csv")["prediction"], y)
        reasons = forest.convert(fitted).explain(X).contributions[:, 0]
        assert_array_equal(read("o.csv")["reason_1_contribution"], reasons)
