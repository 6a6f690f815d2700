"""Files as people save them."""

import csv
import datetime
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import forest
from tests.batch.support import assert_holds, read, score_text, write


def to_csv(frame, **options):
    return frame.to_csv(index=False, **options)


SAVED = {
    "semicolons": lambda f: to_csv(f, sep=";", decimal=","),
    "semicolons with points": lambda f: to_csv(f, sep=";"),
    "quoted decimal commas": lambda f: to_csv(f, decimal=","),
    "tabs": lambda f: to_csv(f, sep="\t"),
    "bars": lambda f: to_csv(f, sep="|"),
    "byte-order mark": lambda f: "\ufeff" + to_csv(f, quoting=csv.QUOTE_ALL),
    "windows": lambda f: to_csv(f, lineterminator="\r\n"),
    "old mac": lambda f: to_csv(f, lineterminator="\r"),
    "no last line end": lambda f: to_csv(f).rstrip(),
    "titles": lambda f: 'Churn; by age\n"Draft,,\n\nage,40\n' + to_csv(f, quoting=1),
    "separator hint": lambda f: "sep=;\n" + to_csv(f, sep=";", decimal=","),
    "empty rows": lambda f: to_csv(f).replace("\n00000", "\n\n,,,,\n \n,\n00000"),
    "spaces": lambda f: to_csv(f).replace("id,", "id ,").replace(",", ", "),
    "empty columns": lambda f: to_csv(f).replace("\n", ",,\n"),
    "quoted empty rows": lambda f: to_csv(f) + '"","","","",""\n',
    "separator after the header": lambda f: to_csv(f).replace("\n", ",\n", 1),
    "separator after the rows": lambda f: (
        to_csv(f).replace("\n", ",\n").replace(",\n", "\n", 1)
    ),
    "upper case": lambda f: to_csv(f).upper(),
    "decomposed accents": lambda f: to_csv(f).replace("é", "e\u0301"),
    "invisible marks": lambda f: (
        to_csv(f).replace("age", "age\u200b").replace("EU", "\u200eEU")
    ),
    "full width": lambda f: to_csv(f).replace("EU", "\uff25\uff35"),
    "notes over lines": lambda f: to_csv(f.assign(note='a\n"b",\r\n\nc')),
    "inch marks": lambda f: to_csv(f.assign(note="5in")).replace("5in", '5"'),
    **{
        f"missing as {word}": lambda f, word=word: to_csv(f, na_rep=word)
        for word in ("NA", "n/a", "NULL", "NaN", "None", "#N/A", "-", "?", " ")
    },
}


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("way", SAVED)
def test_same_result_as_a_clean_file(model, people, expected, way):
    summary = score_text(model, SAVED[way](people), keep="id")
    assert_holds("out.csv", expected)
    assert not summary.unseen


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("word", ["N/A", "nan"])
def test_the_summary_counts_what_was_matched(model, people, word):
    frame = people.rename(columns={"age": " AGE"}).replace(
        {"pro": "Pro ", "EU": "Mars"}
    )
    summary = score_text(model, to_csv(frame, na_rep=word))
    assert summary.matched_headers == {"age": 1}
    assert summary.matched_categories == {"plan": (people["plan"] == "pro").sum()}
    assert summary.matched_missing == {"net income": 18, "plan": 16}
    assert summary.unseen == {"region": (people["region"] == "EU").sum()}
    assert "Words read as missing: 18 in 'net income', 16 in 'plan'." in str(summary)


def test_the_summary_of_a_wide_file_stays_short():
    X = pd.DataFrame(np.eye(60)).add_prefix("x")
    summary = score_text(DecisionTreeRegressor().fit(X, X["x0"]), to_csv(X).upper())
    assert len(summary.matched_headers) == 60
    assert str(summary).endswith("1 in 'x49', 10 in 10 other columns.")


@pytest.mark.parametrize("kind", ["parquet", "arrow", "jsonl"])
def test_typed_formats_are_strict(model, people, kind):
    source = write(people.assign(plan="PRO", region="N/A"), f"in.{kind}")
    summary = forest.score_file(model, source, "out.csv")
    assert summary.unseen == {"plan": 300, "region": 300}
    source = write(people.rename(columns={"age": "Age"}), f"in.{kind}")
    with pytest.raises(ValueError, match="no column 'age'; is 'Age' meant to be 'age'"):
        forest.score_file(model, source, "out.csv")


@pytest.fixture(scope="module")
def identity():
    """A model that predicts its column x, for the values that the tests use."""
    x = np.array([-5, 0, 0.5, 1, 1.234, 1.5, 7, 1234, 1234.5, 1234567])
    return DecisionTreeRegressor().fit(pd.DataFrame({"x": x, "y": 0}), x)


def read_numbers(identity, cells, separator, **options):
    lines = [f"x{separator}y", *(f'"{cell}"{separator}0' for cell in cells)]
    score_text(identity, "\n".join(lines), **options)
    return read("out.csv")["prediction"].tolist()


@pytest.mark.parametrize(
    ("cells", "separator", "decimal", "numbers"),
    [
        (["1.234"], ",", None, [1.234]),
        (["1.234"], "\t", None, [1.234]),
        (["1,234", "1,5"], ";", None, [1.234, 1.5]),
        (["1.234", "1.5"], ";", None, [1.234, 1.5]),
        (["1.234,5", "1 234", "1.234.567"], ";", None, [1234.5, 1234, 1234567]),
        (["1,234.5", "1'234", "1\xa0234"], ",", None, [1234.5, 1234, 1234]),
        (["1\u202f234,5", "1,234"], ";", None, [1234.5, 1.234]),
        (["1.234", "1,234"], ";", ",", [1234, 1.234]),
        (["1.234", "1,234"], ";", ".", [1.234, 1234]),
        (
            ["+7", "\u22125", ".5", "7.", "5E-1", " 7 "],
            ",",
            None,
            [7, -5, 0.5, 7, 0.5, 7],
        ),
        (["TRUE", "false"], ",", None, [1, 0]),
    ],
)
def test_notations_of_numbers(identity, cells, separator, decimal, numbers):
    assert read_numbers(identity, cells, separator, decimal=decimal) == numbers


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["7", "1.234"], ";", "line 3, column 'x': '1.234' could be a fraction or"),
        (
            ["7", "1,234"],
            ";",
            "'1,234' could be a fraction or thousands; give --decimal",
        ),
        (["1.5", "1,234"], ",", "'1,234' could be"),
        (["1,5", "1.234"], ";", "'1.234' could be"),
        (["1,5", "0,5", "1.5"], ";", "'1.5' is not a number with the decimal mark ','"),
        *(
            ([cell], ",", "is not a number")
            for cell in ("1_000", "0x7", "7%", "10²", "1,2,3")
        ),
    ],
)
def test_doubtful_numbers_are_not_guessed(identity, cells, separator, message):
    with pytest.raises(ValueError, match=message):
        read_numbers(identity, cells, separator)


@pytest.mark.usefixtures("small_pieces")
def test_decimal_commas_may_first_show_late(identity):
    assert read_numbers(identity, ["7"] * 500 + ["1,5"], ";") == [7] * 500 + [1.5]


def test_an_exact_match_wins():
    names = ["a", "A", "NA", "none", None] * 20
    X = pd.DataFrame({"k": pd.Categorical(names), "K": 0})
    fitted = HistGradientBoostingRegressor(min_samples_leaf=1, max_iter=20)
    answers = fitted.fit(X, np.arange(100) % 5).predict(X)[:5]
    assert len(set(answers)) == 5
    score_text(fitted, "K,k\n0,a\n0,A\n0,NA\n0,None\n0,null\n0, A\n")
    np.testing.assert_allclose(read("out.csv")["prediction"], [*answers, answers[1]])
    with pytest.raises(ValueError, match="could be 'A' or 'a'; spell it exactly"):
        score_text(fitted, 'K,k\n0, "a"\n')
    with pytest.raises(ValueError, match="there is no column 'K'"):
        score_text(fitted, "k,z\na,0\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "in.csv: there is no header and no row"),
        ("1,2\n", "line 1: no header .* such as 'x'; see --separator"),
        ("title\n\nx,yy\n", "line 3: there is no column 'y'; is 'yy' meant"),
        ("x,y,x\n", "columns 1 and 3 both match 'x'"),
        ("X,y,x \n1,2,é".encode("cp1252"), "not utf-8 near .* --encoding cp1252"),
        ("x,y\n".encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_unreadable_headers_are_explained(identity, text, message):
    with pytest.raises(ValueError, match=message):
        score_text(identity, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_stated_encoding_and_separator(model, people, expected, encoding):
    text = to_csv(people, sep=" ").encode(encoding)
    score_text(model, text, keep="id", encoding=encoding, separator=" ")
    assert_holds("out.csv", expected)


def test_models_without_names_take_columns_in_order(identity):
    model = DecisionTreeRegressor().fit([[0, 0], [1, 0], [2, 0]], [0, 1, 2])
    for text, options in (
        ("a,b\n2,0\n1,0\n", {}),
        ("2,0\n1,0\n", {}),
        ("Title;\na;b\n2,0;0\n1;0\n", {}),
        ("a,id,b\n2,x,0\n1,y,0\n", {"keep": "id"}),
        ("a,b,,\n2,0,,\n1,0,,\n", {}),
        ("a,b\n2,0\n1,0\n", {"keep": "a"}),
        ("0,1\n2,0\n1,0\n", {"header": True}),
    ):
        score_text(model, text, **options)
        assert read("out.csv")["prediction"].tolist() == [2, 1]
    for text in ("0,1\n2,0\n", "4x,1\n2,0\n"):
        with pytest.raises(ValueError, match="give --header or --no-header"):
            score_text(model, text)
    for text in ("id,a,b\nx,2,0\n", "7,2,\n8,1,0\n"):
        with pytest.raises(ValueError, match="2 columns in order, but there are 3"):
            score_text(model, text)
    with pytest.raises(ValueError, match="line 1: the row has 3 cells instead of 2"):
        score_text(model, "1,2,0\n2,0\n")
    pd.DataFrame({"a": [2, 1], "b": 0}, index=["p", "q"]).to_parquet("in.parquet")
    forest.score_file(model, "in.parquet", "out.csv")
    assert read("out.csv")["prediction"].tolist() == [2, 1]
    score_text(identity, "7,0\n", header=False)
    assert read("out.csv")["prediction"].tolist() == [7]


def test_workbooks(identity):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Data")
    for row in (
        ["Report"],
        [],
        ["ID", " X", "y"],
        [123, 1.234, True],
        [None, " "],
        [datetime.date(2024, 2, 1), "7", "N/A"],
        ["007", "#DIV/0!", 0],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "0000000"
    book.save("in.xlsx")
    message = "in.xlsx, row 7, column 'x': '#DIV/0!' is not a number"
    with pytest.raises(ValueError, match=re.escape(message)):
        forest.score_file(identity, "in.xlsx", "out.csv")

    book.copy_worksheet(sheet)
    book.save("in.xlsx")
    with pytest.raises(ValueError, match="all fit; choose with --sheet"):
        forest.score_file(identity, "in.xlsx", "out.csv")
    options = {"keep": "id", "sheet": "Data", "bad_rows": "bad.csv", "decimal": ","}
    assert forest.score_file(identity, "in.xlsx", "out.csv", **options).bad_rows == 1
    assert read("out.csv").values.tolist() == [["0000123", 1.234], ["2024-02-01", 7]]


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_merged_cells_count_in_each_of_their_rows(identity):
    book = workbook(["x", "y"], [7, 0], [None, 0], [1, 0])
    book.active.merge_cells("A2:A3")
    book.save("in.xlsx")
    forest.score_file(identity, "in.xlsx", "out.csv")
    assert read("out.csv")["prediction"].tolist() == [7, 7, 1]


def test_decimal_commas_in_a_workbooks_text(identity):
    workbook(["x", "y"], ["1,5", 0], [1.234, 0], ["1.234,5", 0]).save("in.xlsx")
    forest.score_file(identity, "in.xlsx", "out.csv")
    assert read("out.csv")["prediction"].tolist() == [1.5, 1.234, 1234.5]


def test_a_formula_without_a_value_is_not_taken_for_missing(identity):
    workbook(["x", "y", "z"], [7, 0, "=1"], ["=A2", 0]).save("in.xlsx")
    with pytest.raises(ValueError, match="cell A3: the formula has never been comp"):
        forest.score_file(identity, "in.xlsx", "out.csv")


@pytest.mark.parametrize("text", ["01/03/2024", "1 Mar 2024", "45352", "2024-3-1"])
def test_a_respelled_date_is_not_taken_for_a_new_category(text):
    X = pd.DataFrame({"day": ["2024-03-01", "2024-03-08"]})
    encoder = OneHotEncoder(handle_unknown="ignore")
    fitted = make_pipeline(encoder, DecisionTreeRegressor()).fit(X, [1, 2])
    with pytest.raises(ValueError, match=r"line 2, .* dates .* such as '2024-03-01'"):
        score_text(fitted, f"day\n{text}\n")
    assert score_text(fitted, "day\n2025-01-01\nunknown\n").unseen == {"day": 2}
