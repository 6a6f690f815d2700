import csv
import gzip
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest
from forest.batch.errors import InputError
from forest.batch.io._rows import find_rows
from forest.batch.pieces import MAX_ROW_BYTES
from tests.batch.support import assert_holds, read, score_text, write


@pytest.fixture(scope="module")
def pipeline(people):
    """A Pipeline that takes no missing value, infinity or unknown category."""
    columns = make_column_transformer(
        (StandardScaler(), ["age"]), (OneHotEncoder(), ["region"])
    )
    pipeline = make_pipeline(columns, GradientBoostingRegressor(n_estimators=5))
    return pipeline.fit(people, people["age"] * (people["region"] == "NA"))


@pytest.fixture(scope="module")
def strict(pipeline):
    return forest.convert(pipeline, n_jobs=2)


def error_of(action, *arguments, **options):
    with pytest.raises(InputError) as caught:
        action(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x,4x,EU", ", column 'age': '4x' is not a number"),
        ("x,,EU", ", column 'age': the value is missing, and the model takes no"),
        ("x,inf,EU", ", column 'age': inf is infinite or too large"),
        ("x,40,Mars", ", column 'region': 'Mars' is not a known category"),
        ("x,40", ": the row has 2 cells instead of 3"),
        ("x,40,EU,1", ": the row has 4 cells instead of 3"),
        ('"x,40,EU', ": a quote is opened and not closed"),
    ],
)
def test_a_bad_row_is_named_by_its_line(strict, row, message, end):
    lines = [
        "Title",
        "",
        "id,age,region",
        '"two',
        'lines",30,EU',
        ",,",
        row,
        '"y",1,NA',
    ]
    text = end.join(lines)
    assert error_of(score_text, strict, text).startswith(f"in.csv, line 7{message}")
    assert not Path("out.csv").exists()

    summary = score_text(strict, text, keep="id", bad_rows="bad.csv")
    assert (summary.rows, summary.bad_rows) == (2, 1)
    assert read("out.csv")["id"].tolist() == [f"two{end}lines", "y"]
    [bad] = read("bad.csv").to_dict("records")
    assert (bad["file"], bad["line"], bad["row"]) == ("in.csv", 7, row)
    assert message.split(": ")[1] in bad["reason"]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl", "xlsx"])
def test_every_row_ends_up_in_exactly_one_file(strict, pipeline, people, kind):
    frame = people.astype({"age": float})
    frame.loc[90::3, "age"] = 1e50 + 1e45 * frame.index[90::3]
    frame.loc[100::7, "age"] = np.nan
    frame.loc[101::5, "region"] = "Mars"
    is_bad = ~(frame["age"] < 100) | (frame["region"] == "Mars")
    source = write(frame, f"in.{kind}")
    first = 1 + (kind in ("csv", "xlsx"))
    message = error_of(forest.score_file, strict, source, "out.csv")
    assert f" {90 + first}, column 'age'" in message

    summary = forest.score_file(
        strict, source, "o.csv", keep="id", bad_rows="b.parquet"
    )
    good = frame[~is_bad]
    assert_holds("o.csv", good[["id"]].assign(prediction=strict.predict(good)))
    np.testing.assert_allclose(strict.predict(good), pipeline.predict(good))
    bad = read("b.parquet")
    assert bad["id"].tolist() == frame["id"][is_bad].tolist()
    assert bad["line"].tolist() == (frame.index[is_bad] + first).tolist()
    assert summary.bad_rows == summary.bad_cells.total() == is_bad.sum()
    assert not summary.unseen


def test_bad_rows_of_an_earlier_run_are_replaced(strict):
    Path("bad.csv").write_text("old")
    score_text(strict, "line,age,region\n1,4,EU", keep="line", bad_rows="bad.csv")
    assert Path("bad.csv").read_text() == "line,file,line_,column,reason,row\n"


def test_a_column_of_the_wrong_type_stops_the_run(strict, people):
    source = write(people.assign(age=pd.Timestamp(0)), "in.parquet")
    message = error_of(forest.score_file, strict, source, "o.csv", bad_rows="b.csv")
    assert message.startswith("in.parquet, row 1, column 'age': ")
    assert "is not a number: the column holds timestamp" in message


def test_bad_json_lines(strict):
    good = '{"id": 1, "age": 4, "region": "EU"}'
    bad = [
        *('{"age": "4", "region": "EU"}', '{"age": 4, "region": 5}', '{"age": 4'),
        *("null", "[1]", good + good, '{"a":' * 5000 + "1" + "}" * 5000),
        f'{{"age": {"9" * 400}, "region": "EU"}}',
    ]
    for line in bad:
        Path("in.jsonl").write_text(f"\ufeff{good}\r\n\n{line}\n{good}")
        summary = forest.score_file(strict, "in.jsonl", "out.csv", bad_rows="bad.jsonl")
        assert summary.rows == 2
        assert read("bad.jsonl")[["line", "row"]].values.tolist() == [[3, line]]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize(
    ("ids", "typed"),
    [
        ([None] * 50 + [2**63 - 1], [None] * 50 + [2**63 - 1]),
        ([1] * 50 + [1.5], [1.0] * 50 + [1.5]),
        ([1] * 50 + ["007"], ["1"] * 50 + ["007"]),
        (["2024-02-01", 2**70, {"a": [1]}], ["2024-02-01", str(2**70), '{"a":[1]}']),
    ],
)
def test_kept_json_is_not_typed_by_its_first_rows(strict, ids, typed):
    lines = (json.dumps({"id": each, "age": 4, "region": "EU"}) for each in ids)
    Path("in.jsonl").write_text("\n".join(lines))
    forest.score_file(strict, "in.jsonl", "out.jsonl", keep="id")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids
    forest.score_file(strict, "in.jsonl", "out.parquet", keep="id")
    column = pd.read_parquet("out.parquet", dtype_backend="pyarrow")["id"]
    assert [None if each is pd.NA else each for each in column] == typed


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize("length", [MAX_ROW_BYTES, 3 * MAX_ROW_BYTES])
def test_the_length_of_a_row_is_limited(strict, kind, length):
    first, row = "age,region,note", "4,EU,{}"
    if kind == "jsonl":
        first, row = "", '{{"age": 4, "region": "EU", "note": "{}"}}'
    rows = [row.format("x" * each) for each in (MAX_ROW_BYTES - 99, length)]
    Path(f"in.{kind}").write_text("\n".join([first, *rows]))
    assert error_of(forest.score_file, strict, f"in.{kind}", "out.csv") == (
        f"in.{kind}, line 3: the row is longer than the limit of 8 MiB"
    )


@pytest.mark.parametrize(
    "kind", ["csv.gz", "csv.xz", "csv.zip", "parquet", "arrow", "xlsx"]
)
def test_damaged_files_are_refused(model, people, kind):
    path = Path(write(people[:30], f"in.{kind}"))
    whole = path.read_bytes()
    for damaged in (whole[: len(whole) // 2], b"other,text\n" * 9):
        path.write_bytes(damaged)
        message = error_of(forest.score_file, model, path, "out.csv")
        assert message.startswith(f"{path}: the file is damaged, or is not ")
    # Not every change can be noticed, but none may crash or end in another error.
    for place in np.random.default_rng(0).integers(len(whole), size=25):
        path.write_bytes(whole[:place] + b"\x7f" + whole[place + 1 :])
        with suppress(InputError):
            forest.score_file(model, path, "out.csv", keep="id")


def test_damaged_text_in_an_arrow_file_is_refused(model, people):
    people.to_feather("in.arrow", compression="uncompressed")
    path = Path("in.arrow")
    path.write_bytes(path.read_bytes().replace(b"0000123", b"\xff000123"))
    message = error_of(forest.score_file, model, path, "out.csv", keep="id")
    assert message.startswith("in.arrow: the file is damaged")


def test_joined_gzip_files_are_read_to_their_end(strict):
    parts = (b"age,region\n4,EU\n", b"5,NA\n")
    Path("in.csv.gz").write_bytes(b"".join(map(gzip.compress, parts)))
    assert forest.score_file(strict, "in.csv.gz", "out.csv").rows == 2


@settings(max_examples=100)
@given(st.lists(st.lists(st.text('a,"\r\n ', max_size=4), min_size=1, max_size=3)))
def test_rows_are_found_where_python_writes_them(table):
    text, expected = "", []
    for cells in table:
        file = io.StringIO()
        csv.writer(file).writerow(cells)
        row = file.getvalue()
        if row.strip(", \r\n"):  # A lone empty cell is written in quotes, and counts.
            place = [len(text), len(text + row), len(text.splitlines()), len(cells)]
            expected.append(place)
        text += row
    found = find_rows(text.encode(), ord(","), 100, 1000, True, 4)[0]
    assert found.tolist() == expected


@settings(max_examples=300)
@given(st.text('a,"\r\n', max_size=25), st.integers(0, 25))
def test_a_cut_in_the_text_changes_no_row(text, cut):
    text = text.encode()
    first, used, n_lines = find_rows(text[:cut], ord(","), 100, 8, False, 1000)
    rest = find_rows(text[used:], ord(","), 100, 8, True, 1000)[0] + [
        used,
        used,
        n_lines,
        0,
    ]
    whole = find_rows(text, ord(","), 100, 8, True, 1000)[0]
    assert first.tolist() + rest.tolist() == whole.tolist()


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(['"', ",", "\n", "\r", "4", "\ufeff", "\0", "x,4,EU\n"]))
)
def test_any_text_is_scored_or_set_aside(strict, tokens):
    body = "".join(tokens)
    summary = score_text(strict, f"id,age,region\n{body}", bad_rows="bad.csv")
    rows = find_rows(body.encode(), ord(","), 1000, MAX_ROW_BYTES, True, 1000)[0]
    assert summary.rows + summary.bad_rows == len(rows)
    assert summary.rows == len(read("out.csv"))


def test_broken_json_is_shown_where_it_breaks(model, people):
    line = Path(write(people[:1], "in.jsonl")).read_text().strip()
    Path("in.jsonl").write_text(f"{line}\n{line},\n")
    with pytest.raises(ValueError, match=r"line 2: .*\(Extra data: ','\)"):
        forest.score_file(model, "in.jsonl", "out.csv")
