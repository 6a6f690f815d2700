"""No row is lost, invented or changed without a word."""

import datetime
import os
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.batch.api import plan_job, run_job
from forest.batch.io.finding import find_inputs
from forest.batch.options import Options
from forest.cli import main
from tests.batch.support import assert_holds, read, score_text, write


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("rewritten", ["a", "b"])
def test_an_input_that_is_rewritten_during_the_run(model, people, kind, rewritten):
    inputs = find_inputs([write(people, f"{name}.{kind}") for name in "ab"], None)
    Path("out.csv").write_text("earlier")
    job = plan_job(inputs, "out.csv", None, Options(), None)
    with pytest.raises(ValueError, match=f"{rewritten}.{kind}: the file changed while"):
        run_job(model, job, lambda _: write(people[:9], f"{rewritten}.{kind}"))
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.usefixtures("small_pieces")
def test_an_open_input_may_be_replaced_by_renaming(model, people):
    job = plan_job(
        find_inputs(write(people, "a.csv"), None), "o.csv", None, Options(), None
    )
    summary = run_job(
        model, job, lambda _: os.replace(write(people[:9], "new.csv"), "a.csv")
    )
    assert summary.rows == 300


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        ("_delta_log/00000000000000000000.json", "a Delta"),
        ("metadata/v1.metadata.json", "an Iceberg"),
        ("metadata/00001-9c12d441.gz.metadata.json", "an Iceberg"),
        (".hoodie/hoodie.properties", "a Hudi"),
    ],
)
def test_the_folder_of_a_table_is_refused(model, people, mark, name):
    os.makedirs("lake/t/data")
    Path("lake/t", mark).parent.mkdir()
    Path("lake/t", mark).touch()
    file = write(people, "lake/t/data/0.parquet")
    for source in ("lake", "lake/t", "lake/t/data", "lake/**/*.parquet", "lake/t/*"):
        with pytest.raises(ValueError, match=f"lake/t is {name} table.*Read it with"):
            forest.score_file(model, source, "out.csv")
    assert forest.score_file(model, [file], "out.csv").rows == 300


def test_a_tables_files_as_a_shell_lists_them(model_file, people):
    os.makedirs("t/_delta_log")
    files = [write(people, f"t/{name}.parquet") for name in ("old", "new")]
    result = CliRunner().invoke(main, ["predict", str(model_file), *files])
    assert (result.exit_code, result.stdout) == (3, "")
    assert "is a Delta table" in result.stderr


@pytest.mark.parametrize("source", ["in", "in/**", "in/**/*.csv", "*/**/**/*.csv"])
def test_links_that_lead_back(model, people, source):
    os.makedirs("in/day")
    write(people, "in/day/a.csv")
    for name in ("a", "b", "day/c"):
        os.symlink(os.path.abspath("in"), f"in/{name}")
    os.symlink("..", "in/up")
    assert [each.path for each in find_inputs(source, None)] == ["in/day/a.csv"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([2**60 + 1]), pa.array([1.5]), [str(2**60 + 1), "1.5"]),
        (pa.array([7]), pa.array([1.5]), [7.0, 1.5]),
        (pa.array([2**63 + 5], "uint64"), pa.array([-1]), [str(2**63 + 5), "-1"]),
        (pa.array([Decimal("0.10")]), pa.array([1.5]), ["0.10", "1.5"]),
        (pa.array([Decimal("1.5")]), pa.array([Decimal(20)]), [Decimal("1.5"), 20]),
        (pa.array([[2**60 + 1]]), pa.array([[1.5]]), [f"[{2**60 + 1}]", "[1.5]"]),
        (pa.array([None]), pa.array([2**60 + 1]), [None, 2**60 + 1]),
        (
            pa.array([datetime.datetime(9999, 1, 1)]),
            pa.array([1], "timestamp[ns]"),
            ["9999-01-01 00:00:00.000000", "1970-01-01 00:00:00.000000001"],
        ),
    ],
)
def test_kept_values_never_change(model, people, first, second, expected):
    row = pa.Table.from_pandas(people[:1])
    for name, column in (("0.parquet", first), ("1.parquet", second)):
        pq.write_table(row.set_column(0, "id", column), name)
    forest.score_file(model, "?.parquet", "out.parquet", keep="id")
    assert pq.read_table("out.parquet")["id"].to_pylist() == expected


def test_a_kept_json_number_with_more_digits_than_a_float():
    fitted = DecisionTreeRegressor().fit(pd.DataFrame({"x": [0, 1]}), [0, 1])
    numbers = ["12345678901234567891.25", "0.30000000000000004"]
    Path("in.jsonl").write_text("".join(f'{{"x":{x}}}\n' for x in numbers))
    forest.score_file(fitted, "in.jsonl", "out.parquet", keep="x")
    assert read("out.parquet").values.tolist() == [[numbers[0], 1], [numbers[1], 0]]
    forest.score_file(fitted, "in.jsonl", "out.jsonl", keep="x")
    assert Path("out.jsonl").read_text().startswith(f'{{"x":{numbers[0]},')


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx"])
def test_empty_rows_are_counted_or_scored(model, people, expected, kind):
    frame = people.astype({"age": float})
    empty = [0, 100, 101, 299]
    frame.loc[empty] = None
    source = write(frame, f"in.{kind}")
    summary = forest.score_file(model, source, "out.csv", keep="id")
    assert (summary.rows, summary.empty_rows) == (296, 4)
    assert "Skipped 4 empty rows; --score-empty-rows scores them." in str(summary)
    assert_holds("out.csv", expected.drop(empty))

    summary = forest.score_file(model, source, "out.csv", score_empty_rows=True)
    assert (summary.rows, summary.empty_rows) == (300, 0)
    probabilities = model.predict_proba(frame.drop(columns="id"))[:, 1]
    assert read("out.csv")["probability_stays"].tolist() == probabilities.tolist()


def test_a_blank_line_is_an_empty_row_of_one_column():
    fitted = DecisionTreeRegressor().fit(pd.DataFrame({"x": [1, None]}), [1, 9])
    assert score_text(fitted, "x\n1\n\n1\n").empty_rows == 1
    score_text(fitted, "x\n1\n\n1\n", score_empty_rows=True)
    assert read("out.csv")["prediction"].tolist() == [1, 9, 1]


def test_an_error_cell_in_a_text_column_is_a_bad_row(model, people):
    frame = people[:3].assign(plan=["#REF!", "#N/A", "pro"], id="#NAME?")
    source = write(frame, "in.xlsx")
    message = "row 2, column 'plan': '#REF!' is not a value, but an Excel error"
    with pytest.raises(ValueError, match=message):
        forest.score_file(model, source, "out.csv")
    summary = forest.score_file(model, source, "out.csv", keep="id", bad_rows="bad.csv")
    assert (summary.rows, summary.bad_rows, summary.matched_missing) == (
        2,
        1,
        {"plan": 1},
    )
    assert read("out.csv")["id"].tolist() == ["#NAME?"] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'<row r="3"', b'<row r="2000000000"', "larger than Excel's limits"),
        (b'r="E3"', b'r="XFE3"', "larger than Excel's limits"),
        (b'<row r="3"', b'<row r="2"', "damaged.*row 2 follows row 2"),
    ],
)
def test_a_sheet_that_excel_would_not_open(model, people, old, new, message):
    with (
        zipfile.ZipFile(write(people[:2], "good.xlsx")) as good,
        zipfile.ZipFile("in.xlsx", "w") as changed,
    ):
        for name in good.namelist():
            changed.writestr(name, good.read(name).replace(old, new))
    with pytest.raises(ValueError, match=message):
        forest.score_file(model, "in.xlsx", "out.csv")


def test_a_workbook_with_a_chart_sheet(model, people):
    book = openpyxl.load_workbook(write(people[:2], "in.xlsx"))
    book.create_chartsheet(index=0).add_chart(openpyxl.chart.BarChart())
    book.save("in.xlsx")
    assert forest.score_file(model, "in.xlsx", "out.csv").rows == 2
