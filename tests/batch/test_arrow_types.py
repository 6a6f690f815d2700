"""Every type and encoding of Arrow is read, or refused in our own words."""

import datetime
import uuid
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.batch.errors import InputError
from tests.batch.support import read

INTEGERS, WORDS = [1, 0, None, 1], ["b", "a", None, "b"]
DECIMALS = [Decimal(1), Decimal(0), None, Decimal(1)]
LISTS = [["a"], [], None, ["b", None]]
VIEWS = pa.array(WORDS, pa.string_view())
CODES = pa.array([0, 1, 0, 1], "int8")


def encoded(values):
    return pa.DictionaryArray.from_arrays(pa.array([0, 1, 2, 0], "uint8"), values)


def in_runs(values):
    return pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], values)


NUMBERS = [
    *(pa.array(INTEGERS, kind) for kind in ("int8", "uint64", "float32")),
    pa.array(INTEGERS, "float32").cast("float16"),
    pa.array(INTEGERS).cast("bool"),
    pa.array(INTEGERS, "int8").view(pa.bool8()),
    *(pa.array(DECIMALS, kind(5, 2)) for kind in (pa.decimal32, pa.decimal64)),
    pa.array(DECIMALS, pa.decimal256(50, 2)),
    encoded(pa.array(DECIMALS, pa.decimal64(5, 2))),
    encoded(pa.array(INTEGERS, "float32").cast("float16")),
    encoded(pa.array(INTEGERS)),
    pc.run_end_encode(pa.array(INTEGERS)),
]
TEXTS = [
    VIEWS,
    pa.array(WORDS, pa.large_string()),
    encoded(VIEWS),
    encoded(pa.array(WORDS)),
    in_runs(VIEWS),
    in_runs(pa.array(WORDS).dictionary_encode()),
]
OTHERS = [
    *(pa.array(INTEGERS, kind) for kind in ("date32", "time64[ns]", "duration[ns]")),
    pa.array([2**62, 0, None, 1], pa.timestamp("s")),
    pa.array([2**31 - 1, 0, None, 1], "date32"),
    pa.array([2**62, 0, None, 1], "duration[s]"),
    pa.array(INTEGERS, pa.timestamp("ns", "Europe/Paris")),
    pa.array(INTEGERS, pa.timestamp("ms", "No/Where")),
    pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()),
    *(pa.array([b"\xff"] * 4, kind) for kind in (pa.binary_view(), pa.binary(1))),
    pa.array([uuid.UUID(int=1).bytes] * 4, pa.uuid()),
    pa.json_(pa.string_view()).wrap_array(pa.array(['"a"'] * 4, pa.string_view())),
    pa.json_().wrap_array(pa.array(['"a'] * 4)),
    pa.opaque(pa.string_view(), "shape", "vendor").wrap_array(VIEWS),
    pa.array([[1.0, 2.0]] * 4, pa.fixed_shape_tensor(pa.float64(), [2])),
    *(
        pa.array(LISTS, kind(pa.string_view()))
        for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    ),
    pa.array([["a"], None, ["b"], ["c"]], pa.list_(pa.string_view(), 1)),
    pa.array([[datetime.date(2024, 1, 1)]] * 4),
    pa.array([[2**62]] * 4, pa.list_(pa.timestamp("s"))),
    pa.array([[("k", "v")], None, [], []], pa.map_(VIEWS.type, VIEWS.type)),
    pa.StructArray.from_arrays([in_runs(VIEWS), encoded(VIEWS)], ["a", "b"]),
    pa.StructArray.from_arrays([CODES, CODES], ["same", "same"]),
    pa.UnionArray.from_sparse(CODES, [pa.array(INTEGERS), VIEWS]),
    pa.UnionArray.from_dense(
        CODES, pa.array([0, 0, 1, 1], "int32"), [pa.array(INTEGERS), VIEWS]
    ),
    encoded(pa.array(LISTS)),
    in_runs(pa.array(LISTS)),
]


def name_of(column):
    return str(column.type)


@pytest.fixture(scope="module")
def fitted():
    X = pd.DataFrame({"x": [0, 1, None] * 3, "c": ["a"] * 3 + ["b"] * 3 + [None] * 3})
    steps = make_column_transformer((OneHotEncoder(), ["c"]), remainder="passthrough")
    return make_pipeline(steps, DecisionTreeRegressor()).fit(X, range(9))


@pytest.fixture(scope="module")
def model(fitted):
    return forest.convert(fitted)


def write_arrow(**columns):
    """Write two batches, so that they are sliced and joined."""
    table = pa.table({"x": INTEGERS, "c": WORDS} | columns)
    with pa.ipc.new_stream("in.arrows", table.schema) as writer:
        writer.write_table(table, 3)
    return "in.arrows"


@pytest.mark.parametrize("column", NUMBERS + TEXTS, ids=name_of)
def test_a_feature_in_any_encoding(fitted, model, column):
    name = "c" if any(column is each for each in TEXTS) else "x"
    forest.score_file(model, write_arrow(**{name: column}), "out.csv", reasons=2)
    expected = fitted.predict(pd.DataFrame({"x": INTEGERS, "c": WORDS}))
    assert read("out.csv")["prediction"].tolist() == expected.tolist()


@pytest.mark.parametrize("column", NUMBERS + TEXTS + OTHERS, ids=name_of)
def test_a_kept_column_of_any_type(model, column):
    source = write_arrow(c=["a", "a", "a", "unknown"], k=column)
    for kind in ("arrow", "parquet", "csv", "jsonl"):
        try:
            forest.score_file(
                model, source, f"out.{kind}", keep="k", bad_rows=f"bad.{kind}"
            )
        except InputError as error:
            assert kind != "arrow"
            assert "write Arrow" in str(error)  # noqa: PT017
    kept = pa.ipc.open_file("out.arrow").read_all()["k"].combine_chunks()
    assert kept.equals(column[:3]) or kept.to_pylist() == column[:3].to_pylist()


@pytest.mark.parametrize("column", OTHERS, ids=name_of)
@pytest.mark.parametrize("name", ["x", "c"])
def test_a_feature_of_a_wrong_type(model, column, name):
    source = write_arrow(**{name: column})
    if "opaque" in name_of(column) and name == "c":
        assert forest.score_file(model, source, "out.csv").rows == 4
        return
    with pytest.raises(InputError, match=f"in.arrows.* column '{name}'"):
        forest.score_file(model, source, "out.csv")
