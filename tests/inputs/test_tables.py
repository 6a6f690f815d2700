"""Every kind of table gives the answers of the same values in pandas."""

import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest
from forest.errors import BadValueError
from forest.inputs.description import InputColumn, describe_columns
from forest.model import forest_of, predictor_of
from tests.inputs.support import FORMS, NAMES, NUMBERS, customers, features_of
from tests.support import run_python

TRAINING, TARGET = customers()
FRESH = customers(seed=1)[0]


@pytest.fixture(scope="module")
def sources():
    trees = RandomForestRegressor(5, random_state=0)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(handle_unknown="ignore"), ["city", "visits"]),
        (OneHotEncoder(), ["plan"]),
    )
    boosted = HistGradientBoostingRegressor(
        max_iter=10, min_samples_leaf=3, categorical_features=[*NAMES, "visits"]
    )
    return {
        "pipeline": make_pipeline(columns, trees).fit(TRAINING, TARGET),
        "categories": boosted.fit(TRAINING, TARGET),
        "numbers": RandomForestRegressor(5, random_state=0).fit(
            TRAINING[[*NUMBERS, "member"]], TARGET
        ),
    }


@pytest.fixture(scope="module")
def model(sources):
    return forest.convert(sources["pipeline"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("source", ["pipeline", "categories", "numbers"])
def test_every_form(sources, source, form, monkeypatch):
    fitted = sources[source]
    X = FRESH.assign(city=FRESH.city.replace("Pune", "Graz"))
    expected = fitted.predict(X[fitted.feature_names_in_])
    model = forest.convert(fitted)
    table = FORMS[form](X)
    assert_array_equal(model.predict(table), expected)
    assert_array_equal(model.predict(table[17:18]), expected[17:18])
    if form != "dicts":
        assert model.predict(table[:0]).shape == (0,)
    monkeypatch.setattr("forest.predict.scorer._BLOCK_BYTES", 3000)
    assert_array_equal(model.predict(table), expected)


@pytest.mark.parametrize("source", ["pipeline", "categories", "numbers"])
def test_one_row_as_a_dict(sources, source):
    model = forest.convert(sources[source])
    for method in (model.predict, model.apply, model.predict_per_tree):
        rows = [method(row) for row in FRESH.to_dict("records")]
        assert_array_equal(np.concatenate(rows), method(FRESH))
    with_numpy_scalars = {name: FRESH[name].to_numpy()[0] for name in FRESH}
    assert model.predict(with_numpy_scalars) == model.predict(FRESH[:1])


@pytest.mark.parametrize("missing", [None, pd.NA, np.nan, np.float32("nan")], ids=repr)
@pytest.mark.parametrize("source", ["pipeline", "categories", "numbers"])
def test_every_missing_number_is_nan(sources, source, missing):
    model = forest.convert(sources[source])
    expected = model.predict(FRESH.assign(income=np.nan, visits=np.nan))
    rows = [
        row | {"income": missing, "visits": missing} for row in FRESH.to_dict("records")
    ]
    assert_array_equal([model.predict(row)[0] for row in rows], expected)
    objects = pd.DataFrame(rows, dtype=object)
    if missing is None and source != "numbers":  # An encoder tells it from NaN there.
        expected = sources[source].predict(objects)
    assert_array_equal(model.predict(objects), expected)


def test_columns_of_nothing_but_nulls(model):
    expected = model.predict(FRESH.assign(income=np.nan, city=np.nan))
    table = pa.table(FRESH.drop(columns=["income", "city"]))
    for name in ("income", "city"):
        table = table.append_column(name, pa.nulls(len(table)))
    assert_array_equal(model.predict(table), expected)
    assert_array_equal(model.predict(pl.from_arrow(table)), expected)


def test_rarer_arrow_encodings(model):
    table, expected = pa.table(FRESH), model.predict(FRESH)
    runs = pa.table({name: pc.run_end_encode(table[name]) for name in FRESH})
    assert_array_equal(model.predict(runs), expected)
    views = FORMS["arrow views"](FRESH.astype({"city": "category"}))
    assert_array_equal(model.predict(views[5:7]), expected[5:7])


@pytest.mark.parametrize("form", FORMS)
def test_booleans_with_gaps_as_categories(form):
    X = TRAINING[["member"]].astype(object).mask(TRAINING.age > 60)
    fitted = make_pipeline(OneHotEncoder(), RandomForestRegressor(2)).fit(X, TARGET)
    assert_array_equal(
        forest.convert(fitted).predict(FORMS[form](X)), fitted.predict(X)
    )


def test_decimals_become_the_nearest_floats():
    digits = np.random.default_rng(0).integers(10**17, size=500).tolist()
    cells = [None, *(Decimal(number).scaleb(-13) for number in digits)]
    nearest = np.array([[np.nan if cell is None else float(cell)] for cell in cells])
    fitted = HistGradientBoostingRegressor(max_iter=1).fit(nearest, np.arange(501))
    model, table = forest.convert(fitted), pa.table({"price": cells})
    on_arrow = table.to_pandas(types_mapper=pd.ArrowDtype)
    rows = [{"price": cell} for cell in cells]
    for X in (table, pl.from_arrow(table), table.to_pandas(), on_arrow, rows):
        assert_array_equal(features_of(model, X), nearest)


@pytest.mark.parametrize("form", FORMS)
def test_a_dropped_column_need_not_be_there(model, form):
    X = FORMS[form](FRESH.drop(columns="member"))
    assert_array_equal(model.predict(X), model.predict(FRESH))


@pytest.mark.parametrize("form", ["pandas", "arrow", "polars", "dicts"])
def test_a_missing_column_is_named_with_its_near_match(model, form):
    X = FORMS[form](FRESH.rename(columns={"income": "Incomes"}).drop(columns="plan"))
    with pytest.raises(ValueError, match=r"'income' \(is it 'Incomes'\?\), 'plan'\.$"):
        model.predict(X)


def test_only_a_needed_column_may_not_be_repeated(model):
    table = pa.table(FRESH)
    with pytest.raises(ValueError, match="repeats 'age'"):
        model.predict(table.append_column("age", table["age"]))
    repeated = table.append_column("member", table["age"])
    assert_array_equal(model.predict(repeated), model.predict(FRESH))


@pytest.mark.parametrize("form", ["pandas", "arrow", "polars", "dicts"])
def test_a_model_without_names_goes_by_position(fitted, rows, form):
    model, X = forest.convert(fitted), pd.DataFrame(rows, columns=list("edcba"))
    assert_array_equal(model.predict(FORMS[form](X)), fitted.predict(rows))
    with pytest.raises(ValueError, match=r"5 features .* got 6"):
        model.predict(FORMS[form](X.assign(id=0)))


def test_arrays_and_lists_go_by_position(model):
    for X in (FRESH.to_numpy(), FRESH.to_numpy().tolist()):
        assert_array_equal(model.predict(X), model.predict(FRESH))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("column", "others", "value", "reason"),
    [
        ("income", None, "4x", "is not a number"),
        ("income", 1.5, np.inf, "is infinite or too large"),
        ("visits", None, "2", "is not a number"),
        ("plan", "plus", "gold", "is not a known category"),
        ("plan", "plus", np.nan, "is missing, which the model does not allow"),
    ],
)
def test_a_bad_value_is_located(
    model, form, column, others, value, reason, monkeypatch
):
    monkeypatch.setattr("forest.predict.scorer._BLOCK_BYTES", 10_000)
    cells = [others] * len(FRESH)
    cells[211] = value
    X = FRESH.assign(**{column: cells}).set_axis(FRESH.index[::-1])
    if others is None:
        X[column] = X[column].astype(object).where(X[column].notna(), np.nan)
    with pytest.raises(BadValueError, match=f"in row 211, column '{column}'") as caught:
        model.predict(FORMS[form](X))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.row, error.column, error.reason) == (211, column, reason)
    assert pd.isna(error.value) if pd.isna(value) else error.value == value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": "40"}, "a real number, got the text '40' in row 0, column 'age'"),
        ({"age": 10**400}, "fits float64, got an integer of 1329 bits"),
        ({"age": 1e60}, r"fit float32, got 1e\+60 in row 0, column 'age'"),
        ({"age": [30, 40]}, "got several for 'age'.* a list of dicts"),
        ({"city": 3}, "a category's name, such as '', got 3 in row 0, column 'city'"),
        ({"city": {}}, "a category, got {}"),
        (
            {"plan": None},
            "got None .* NaN for a missing value, but None for a category",
        ),
    ],
)
def test_bad_dicts(model, change, message):
    [row] = FRESH[:1].to_dict("records")
    expected = model.predict(row)
    with pytest.raises(ValueError, match=message):
        model.predict(row | change)
    assert model.predict(row) == expected


def test_bad_tables(model):
    rows = FRESH.to_dict("records")
    dates = pd.date_range("2020", periods=len(FRESH), unit="ns")
    for X, message in [
        ([*rows, {"age": 1}], "column 'income' in every dict, got none in row 300"),
        ([*rows, [1, 2]], "got list in row 300"),
        (dict(FRESH), "got several for 'age'"),
        (FRESH.iloc[0], "For a single row, pass a dict"),
        ({}, "a dict of 0 that lacks 'age'"),
        (pl.from_pandas(FRESH).lazy(), "LazyFrame. Collect it first"),
        (pa.table(FRESH.assign(age=dates)), "a real number, got .*2020"),
        (pl.from_pandas(FRESH.assign(age=dates)), "a real number, got .*2020"),
        (pa.table(FRESH.assign(city=[[1]] * 300)), r"a category, got \[1\]"),
        (pl.from_pandas(FRESH.assign(city=[[1]] * 300)), r"a category, got \[1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X)


def test_a_category_that_no_row_uses_is_not_looked_at(model):
    plans = pd.Categorical(FRESH.plan, ["gold", "plus", "basic"])
    for X in (FRESH.assign(plan=plans), pa.table(FRESH.assign(plan=plans))):
        assert_array_equal(model.predict(X), model.predict(FRESH))


def test_the_columns_are_described(model, sources):
    cities = ("", "Köln", "Lima", "NA", "Oslo", "Pune")
    visits = tuple(np.unique(TRAINING.visits.dropna()))
    assert describe_columns(predictor_of(model).outline.schema) == (
        InputColumn(0, "age", True),
        InputColumn(1, "city", True, True, cities),
        InputColumn(2, "income", True),
        InputColumn(3, "plan", True, True, ("basic", "plus"), True, False),
        InputColumn(4, "visits", True, False, visits),
        InputColumn(5, "member", False),
    )
    boosted = forest.convert(sources["categories"])
    assert (
        describe_columns(predictor_of(boosted).outline.schema)[1].categories == cities
    )


@pytest.mark.parametrize("form", ["pandas", "arrow", "polars"])
def test_a_large_table_is_never_copied_whole(model, form, monkeypatch):
    monkeypatch.setattr("forest.predict.scorer._BLOCK_BYTES", 1 << 20)
    X = FORMS[form](FRESH.sample(200_000, replace=True, random_state=0))
    model = pickle.loads(pickle.dumps(model))
    model = forest_of(predictor_of(model).with_n_jobs(1))
    model.predict(X[:1000])
    tracemalloc.start()
    try:
        answers = model.predict(X)
        assert tracemalloc.get_traced_memory()[1] - answers.nbytes < 3 << 20
    finally:
        tracemalloc.stop()


def test_serving_imports_only_what_the_input_needs(model, tmp_path):
    model.save(tmp_path / "model.forest")
    [row] = FRESH[:1].to_dict("records")
    table = pa.table(FRESH)
    with pa.ipc.new_file(tmp_path / "rows", table.schema) as writer:
        writer.write(table)
    printed = run_python(
        f"""
        import sys
        from math import nan
        import forest

        def imported():
            names = "sklearn scipy pandas polars narwhals pyarrow".split()
            return [name for name in names if name in sys.modules]

        model = forest.load(sys.argv[1] + "/model.forest")
        print(model.predict({row}).item(), model.predict([{row}]).item(), imported())
        import pyarrow.ipc
        table = pyarrow.ipc.open_file(sys.argv[1] + "/rows").read_all()
        print(model.predict(table)[0], imported())
        """,
        tmp_path,
    )
    answer = model.predict(row).item()
    assert printed.splitlines() == [f"{answer} {answer} []", f"{answer} ['pyarrow']"]
