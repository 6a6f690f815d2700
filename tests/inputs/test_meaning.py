"""What the matrix does not reach: rarer types, containers and models."""

import datetime
import decimal
import json
import warnings

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import feather
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import forest
from tests.inputs.support import assert_same_features

Y = np.tile([0.0, 5, 1, 9], 25)
LIGHT = {"n_estimators": 3, "min_child_samples": 1, "verbose": -1, "n_jobs": 1}
BOOSTERS = {
    "lightgbm": lambda: lightgbm.LGBMRegressor(**LIGHT),
    "xgboost": lambda: xgboost.XGBRegressor(n_estimators=3, n_jobs=1),
}
CATEGORIES = pd.DataFrame({"c": pd.Categorical([1, 2, 3, 4] * 25)})


def scores_of(model, table, folder):
    feather.write_feather(table, folder / "in.feather")
    forest.score_file(model, folder / "in.feather", folder / "out.feather")
    return feather.read_table(folder / "out.feather")["prediction"].to_numpy()


@pytest.mark.parametrize(
    "fitted",
    [
        make_pipeline(
            OrdinalEncoder(encoded_missing_value=-1), DecisionTreeRegressor()
        ),
        ensemble.HistGradientBoostingRegressor(max_iter=2, categorical_features=["c"]),
    ],
)
def test_a_model_that_learned_both_follows_each_container(fitted, tmp_path):
    X = pd.DataFrame({"c": ["a", np.nan, "b", None] * 25}, dtype=object)
    forest.convert(fitted.fit(X, Y), check=X).save(tmp_path / "model.forest")
    model, nulls = (
        forest.load(tmp_path / "model.forest"),
        pl.DataFrame({"c": ["a", None]}),
    )
    assert_allclose(model.predict(nulls), fitted.predict(nulls))
    assert_allclose(scores_of(model, nulls.to_arrow(), tmp_path), fitted.predict(X[:2]))


@pytest.mark.parametrize("booster", BOOSTERS)
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_model_of_codes_refuses_a_category_column(booster, is_piped, tmp_path):
    codes, fitted = CATEGORIES.apply(lambda c: c.cat.codes), BOOSTERS[booster]()
    if is_piped:
        columns = make_column_transformer(("passthrough", ["c"]))
        fitted = make_pipeline(columns.set_output(transform="pandas"), fitted)
    model = forest.convert(fitted.fit(codes, Y))
    with pytest.raises(ValueError, match=r"column 'c', got a category.*cat\.codes"):
        model.predict(CATEGORIES)
    with pytest.raises(ValueError, match="got a category column"):
        scores_of(model, pa.table(CATEGORIES[:2]), tmp_path)
    # Here the values are the codes.
    assert_allclose(
        model.predict(codes.astype("category")), fitted.predict(codes), 1e-5
    )


def test_a_file_without_names_takes_the_codes_of_any_category_column(tmp_path):
    fitted = (
        BOOSTERS["xgboost"]().set_params(enable_categorical=True).fit(CATEGORIES, Y)
    )
    document = json.loads(fitted.get_booster().save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "model.json").write_text(json.dumps(document))
    model, expected = forest.load(tmp_path / "model.json"), fitted.predict(CATEGORIES)
    names = pl.DataFrame({"c": pl.Series(list("wxyz"), dtype=pl.Enum(list("wxyz")))})
    assert_allclose(model.predict(names), expected[:4], 1e-5)
    assert_allclose(model.predict(pa.table(CATEGORIES)), expected, 1e-5)
    assert_allclose(
        scores_of(model, pa.table(CATEGORIES[:2]), tmp_path), expected[:2], 1e-5
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_sparse", [2, 3])
def test_a_sparse_frame_is_a_sparse_matrix_to_a_transformer(dtype, n_sparse):
    values = np.random.default_rng(0).poisson(1, (100, 3)) / 7
    X = pd.DataFrame(values, columns=list("abc"), dtype=dtype)
    X = X.astype(dict.fromkeys(X.columns[:n_sparse], pd.SparseDtype(dtype, 0)))
    columns = make_column_transformer((MaxAbsScaler(), ["a", "b"]), sparse_threshold=1)
    imputed = make_pipeline(SimpleImputer(strategy="constant"), MaxAbsScaler())
    for step in (MaxAbsScaler(), columns, imputed):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            fitted = make_pipeline(step, BOOSTERS["xgboost"]()).fit(
                X, values @ [1, 2, 3]
            )
        assert_same_features(forest.convert(fitted), fitted, X, absent=np.nan)


def test_a_sparse_frame_is_a_sparse_matrix_to_an_isolation_forest():
    values = np.random.default_rng(0).normal(size=(50, 2))
    fitted = ensemble.IsolationForest(n_estimators=5, random_state=0).fit(values)
    values[::3] = np.nan
    X = pd.DataFrame(values).astype(pd.SparseDtype(float, 0))
    assert_allclose(forest.convert(fitted).score_samples(X), fitted.score_samples(X))


def test_a_list_of_float32_rows_is_scaled_in_float64():
    X = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)
    fitted = make_pipeline(StandardScaler(), DecisionTreeRegressor()).fit(X, Y)
    assert_same_features(forest.convert(fitted), fitted, list(X))


def test_only_a_lightgbm_booster_rounds_an_array_of_objects(tmp_path):
    X = 1e9 + np.arange(100.0)[:, np.newaxis]
    fitted, objects = BOOSTERS["lightgbm"]().fit(X, X[:, 0] - 1e9), X.astype(object)
    assert (fitted.predict(objects) != fitted.booster_.predict(objects)).any()
    booster, saved = fitted.booster_, tmp_path / "model.forest"
    for source, model in [
        (fitted, forest.convert(fitted)),
        (booster, forest.convert(booster)),
        (booster, forest.load(booster.model_to_string().encode())),
    ]:
        model.save(saved)
        for each in (model, forest.load(saved), forest.load(saved.read_bytes())):
            assert_allclose(each.predict(objects), source.predict(objects))


@pytest.mark.parametrize("dtype", [np.float32, np.int64, object])
def test_a_mask_means_missing(dtype):
    X = np.ma.masked_equal(np.tile([1, 2, 3, 4], 25)[:, np.newaxis], 4).astype(dtype)
    filled = X.astype(float).filled(np.nan)
    for steps in ([], [SimpleImputer(add_indicator=True)]):
        fitted = make_pipeline(*steps, DecisionTreeRegressor()).fit(filled, Y)
        X.data[X.mask] = 1
        assert_array_equal(forest.convert(fitted, check=X).predict(X), Y)


def test_names_are_matched_as_each_source_spells_them():
    X = pd.DataFrame({("a", "x y"): Y, ("b", "z"): 1.0})
    flat = X.set_axis(["a b", "a_b"], axis=1)
    cat = {"iterations": 2, "verbose": 0, "allow_writing_files": False}
    for fitted, frame in [
        (BOOSTERS["xgboost"](), X),
        (catboost.CatBoostRegressor(**cat, thread_count=1), X),
        (make_pipeline(StandardScaler(), BOOSTERS["lightgbm"]()), flat),
    ]:
        model = forest.convert(fitted.fit(frame, Y))
        assert_allclose(model.predict(frame.iloc[:, ::-1]), fitted.predict(frame), 1e-5)


def encodings_of(array):
    yield array
    yield pa.DictionaryArray.from_arrays(pa.array(range(4), pa.uint8()), array)
    yield pa.RunEndEncodedArray.from_arrays(pa.array([1, 2, 3, 4], pa.int16()), array)


NUMBERS = [
    *(pa.array([1, 2, 3, None]).cast(t) for t in (pa.float16(), pa.uint64())),
    *(
        pa.array([*map(decimal.Decimal, "123"), None], kind(9, 1))
        for kind in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
]
OTHERS = [
    pa.array([[1], [2], [], None], pa.list_view(pa.int8())),
    pa.array([{"a": 1}] * 4),
    pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int8())),
    pa.array([b"\xff" * 16] * 4, pa.uuid()),
    pa.array([b"\xff"] * 4, pa.binary_view()),
    pa.array([2**62] * 4, pa.timestamp("s")),
    pa.array([1] * 4, pa.timestamp("s", "No/Where")),
    pa.array([datetime.timedelta(1)] * 4),
    pa.array([(1, 2, 3)] * 4, pa.month_day_nano_interval()),
    pa.UnionArray.from_sparse(pa.array([0] * 4, pa.int8()), [pa.array(list("abcd"))]),
]


@pytest.fixture(scope="module", params=[None, ["c"]], ids=["numbers", "categories"])
def boosted(request):
    fitted = ensemble.HistGradientBoostingRegressor(
        max_iter=2, min_samples_leaf=1, categorical_features=request.param
    )
    return fitted.fit(pd.DataFrame({"c": [1, 2, 3, np.nan] * 25}), Y)


@pytest.mark.parametrize("array", NUMBERS, ids=lambda array: str(array.type))
def test_numbers_of_any_arrow_type_and_encoding(boosted, array, tmp_path):
    model = forest.convert(boosted)
    expected = boosted.predict(pd.DataFrame({"c": [1, 2, 3, np.nan]}))
    for column in encodings_of(array):
        table = pa.table({"c": column})
        assert_allclose(model.predict(table), expected)
        assert_allclose(model.predict(table[1:2]), expected[1:2])
        assert not len(model.predict(table[:0]))
        assert_allclose(scores_of(model, table, tmp_path), expected)


@pytest.mark.parametrize("array", OTHERS, ids=lambda array: str(array.type))
def test_any_other_arrow_type_gets_an_error_of_ours(boosted, array, tmp_path):
    model = forest.convert(boosted)
    for column in encodings_of(array):
        table = pa.table({"c": column})
        with pytest.raises(ValueError, match="row 0, column 'c'"):
            model.predict(table)
        with pytest.raises(ValueError, match=r"in\.feather(, row 1, column 'c'|: )"):
            scores_of(model, table, tmp_path)


def test_check_compares_on_the_table_as_it_was_given():
    X = pd.DataFrame({"c": ["a", "b", "b", np.nan] * 25})
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=9
    )
    fitted = make_pipeline(encoder, DecisionTreeRegressor()).fit(X, Y)
    forest.convert(fitted, check=X)
    # The Pipeline learned NaN, and takes a null of Polars for an unseen category.
    with pytest.raises(forest.UnsupportedModelError, match="failed at row 3"):
        forest.convert(fitted, check=pl.from_pandas(X))


def test_check_takes_a_table_that_the_source_does_not():
    X = pd.DataFrame({"c": pd.Categorical(list("abcd") * 25)})
    fitted = BOOSTERS["lightgbm"]().set_params(min_data_per_group=1).fit(X, Y)
    model = forest.convert(fitted, check=pa.table(X))
    assert_allclose(model.predict(X), fitted.predict(X))


def test_a_bad_cell_of_a_dictionary_is_a_bad_row(tmp_path):
    fitted = DecisionTreeRegressor().fit(pd.DataFrame({"c": Y}), Y)
    table = pa.table({"c": pa.array([1.0, None, np.inf]).dictionary_encode()})
    with pytest.raises(ValueError, match="row 3, column 'c': inf is infinite"):
        scores_of(forest.convert(fitted), table, tmp_path)
