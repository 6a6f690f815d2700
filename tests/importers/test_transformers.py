"""Every folded step gives the trees the very bits that scikit-learn's gives them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import feature_selection as selection
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import forest
from tests.inputs.support import NAMES, NUMBERS, assert_same_features, customers

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::RuntimeWarning"
)

TRAINING, TARGET = customers()
FRESH = customers(seed=1)[0]
UNSEEN = FRESH.assign(city=FRESH.city.replace("Pune", "Graz"), visits=FRESH.visits * 2)

SCALERS = [
    pre.StandardScaler(),
    pre.StandardScaler(with_mean=False),
    pre.StandardScaler(with_std=False),
    pre.MinMaxScaler(),
    pre.MinMaxScaler((0.1, 0.7), clip=True),
    pre.MaxAbsScaler(),
    pre.RobustScaler(),
    pre.RobustScaler(with_centering=False, unit_variance=True),
]
IMPUTERS = [
    SimpleImputer(),
    SimpleImputer(strategy="median", add_indicator=True),
    SimpleImputer(strategy="most_frequent", add_indicator=True),
    SimpleImputer(strategy="constant", fill_value=0.1),
]
AFTER_IMPUTING = [
    pre.Binarizer(threshold=0.1),
    pre.Binarizer(threshold=np.float64(2.1)),
    SimpleImputer(missing_values=0.1, add_indicator=True),
    SimpleImputer(missing_values=0, strategy="median"),
    pre.KBinsDiscretizer(4, encode="ordinal"),
    pre.KBinsDiscretizer(3, encode="onehot", strategy="uniform"),
    pre.KBinsDiscretizer(7, encode="onehot-dense", dtype=np.float32),
    selection.SelectKBest(selection.f_regression, k=2),
    selection.SelectFromModel(DecisionTreeRegressor(max_depth=3, random_state=0)),
    selection.RFE(DecisionTreeRegressor(max_depth=2), n_features_to_select=2),
]
ENCODERS = [
    pre.OneHotEncoder(handle_unknown="ignore"),
    pre.OneHotEncoder(handle_unknown="ignore", drop="first", dtype=np.float32),
    pre.OneHotEncoder(handle_unknown="ignore", drop="if_binary", sparse_output=False),
    pre.OneHotEncoder(handle_unknown="ignore", max_categories=3, dtype=np.int8),
    pre.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=20),
    pre.OneHotEncoder(handle_unknown="warn", max_categories=4, drop="first"),
    pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan),
    pre.OrdinalEncoder(
        handle_unknown="use_encoded_value",
        unknown_value=-1,
        encoded_missing_value=-2,
        max_categories=3,
        dtype=np.int16,
    ),
    pre.TargetEncoder(),
]
DTYPES = [
    {},
    dict.fromkeys(NUMBERS, "float32"),
    {"income": "float32", "visits": "float32", "age": "int8"},
    {"income": "float32", "visits": "float32"},
    dict.fromkeys(NUMBERS, "float16"),
    dict.fromkeys(NUMBERS, "Float32"),
]


def fit(*steps, X=TRAINING, y=TARGET):
    tree = DecisionTreeRegressor(max_depth=4, random_state=0)
    return clone(make_pipeline(*steps, tree)).fit(X, y)


def converted(pipeline):
    """Convert, by way of the stored form."""
    return pickle.loads(pickle.dumps(forest.convert(pipeline)))


@pytest.mark.parametrize(
    "step", SCALERS + IMPUTERS + AFTER_IMPUTING, ids=lambda step: type(step).__name__
)
@pytest.mark.parametrize("trained_on", ["float64", "float32"])
def test_each_step_computes_in_scikit_learns_dtype(step, trained_on):
    def prepare(X):
        return X[NUMBERS].fillna(0.1) if step in AFTER_IMPUTING else X[NUMBERS]

    pipeline = fit(step, X=prepare(TRAINING).astype(trained_on))
    model = converted(pipeline)
    for dtypes in DTYPES:
        assert_same_features(model, pipeline, prepare(UNSEEN).astype(dtypes))
    narrow = prepare(UNSEEN).astype("float32")
    for X in (narrow.to_numpy(), narrow.to_numpy().tolist(), pl.from_pandas(narrow)):
        assert_same_features(model, pipeline, X)


@pytest.mark.parametrize("encoder", ENCODERS, ids=repr)
@pytest.mark.parametrize("imputer", [None, "most_frequent", "constant"])
def test_encoders(encoder, imputer):
    imputer = imputer and SimpleImputer(strategy=imputer, add_indicator=True)
    columns = make_column_transformer(
        (make_pipeline(imputer, encoder), NAMES),
        (make_pipeline(imputer, encoder), ["visits", "age"]),
        (encoder, ["member"]),
        sparse_threshold=0,
    )
    pipeline = fit(columns)
    model = converted(pipeline)
    with_none = UNSEEN.astype({"city": object})
    with_none.loc[::7, "city"] = None
    for X in (TRAINING, UNSEEN, with_none):
        assert_same_features(model, pipeline, X)


def test_a_target_encoder_for_several_classes():
    pipeline = fit(pre.TargetEncoder(), X=TRAINING[NAMES], y=TARGET.astype(int) % 3)
    assert_same_features(converted(pipeline), pipeline, UNSEEN[NAMES])


def test_categories_that_the_user_lists():
    encoder = pre.OneHotEncoder(
        categories=[["Pune", "Lima", "Bonn"], ["plus", "basic"]],
        drop=["Lima", "plus"],
        handle_unknown="ignore",
    )
    for given_as in (lambda X: X[NAMES], lambda X: X[NAMES].to_numpy(str)):
        pipeline = fit(encoder, X=given_as(TRAINING))
        assert_same_features(converted(pipeline), pipeline, given_as(UNSEEN))


def test_whole_numbers_too_large_for_floats_stay_distinct_categories():
    X = pd.DataFrame({"id": 2**60 + np.arange(300) % 5})
    pipeline = fit(pre.OneHotEncoder(handle_unknown="ignore"), X=X)
    model = converted(pipeline)
    for form in (X + 1, pl.from_pandas(X + 1), (X + 1).to_dict("records")):
        assert_same_features(model, pipeline, X + 1, form)


@pytest.mark.parametrize("marker", [np.nan, None, pd.NA, "NA"], ids=str)
@pytest.mark.parametrize("then", [ENCODERS[0], ENCODERS[6]], ids=["one-hot", "ordinal"])
def test_none_differs_from_nan_where_a_step_says_so(marker, then):
    X = TRAINING[["city", "plan"]].astype(object)
    X.loc[::5, "city"] = None
    imputer = SimpleImputer(
        missing_values=marker, strategy="constant", add_indicator=True
    )
    if marker is None or isinstance(marker, str):
        X = X.mask(X.map(lambda cell: cell != cell), "Oslo")
    pipeline = fit(imputer, then, X=X)
    model = converted(pipeline)
    assert_same_features(model, pipeline, X)
    rows = [dict(zip(X.columns, row, strict=True)) for row in X.to_numpy()]
    assert_same_features(model, pipeline, X, rows)
    one_by_one = [model.predict(row)[0] for row in rows]
    assert_array_equal(one_by_one, pipeline.predict(X))


@pytest.mark.parametrize("strategy", ["constant", "most_frequent"])
def test_none_that_an_imputer_leaves_in_a_frame(strategy):
    X = TRAINING[NAMES].astype(object)
    X.loc[::2, "city"] = None
    imputer = SimpleImputer(strategy=strategy).set_output(transform="pandas")
    pipeline = fit(imputer, ENCODERS[0], X=X)
    assert_same_features(converted(pipeline), pipeline, X)


def test_an_imputer_that_fills_in_nan():
    imputer = SimpleImputer(missing_values=0, strategy="constant", fill_value=np.nan)
    columns = make_column_transformer((imputer, ["visits"]), ("passthrough", ["age"]))
    X = TRAINING.fillna({"visits": 0})
    pipeline = fit(columns, X=X)
    assert_same_features(converted(pipeline), pipeline, X)


def test_a_boolean_marker():
    X = TRAINING[["visits"]].fillna(1)
    pipeline = fit(SimpleImputer(missing_values=False), X=X)
    assert_same_features(converted(pipeline), pipeline, X)


def test_one_imputer_for_text_and_numbers():
    X = TRAINING.astype({"income": object})
    X.loc[::9, "income"] = None
    columns = make_column_transformer(
        (ENCODERS[0], [1, 3]), remainder=SCALERS[0], sparse_threshold=0
    )
    imputer = SimpleImputer(strategy="most_frequent", add_indicator=True)
    pipeline = fit(imputer, columns, X=TRAINING.astype(object))
    assert_same_features(converted(pipeline), pipeline, X)


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("strategy", ["mean", "most_frequent"])
def test_a_column_that_was_empty_in_training(keeps, strategy):
    imputer = SimpleImputer(
        strategy=strategy, keep_empty_features=keeps, add_indicator=True
    )
    pipeline = fit(imputer, X=TRAINING[NUMBERS].assign(income=np.nan))
    assert_same_features(converted(pipeline), pipeline, FRESH[NUMBERS])


def test_a_marker_in_an_array_of_integers():
    X = np.arange(600).reshape(300, 2) % 7
    imputer = SimpleImputer(missing_values=3, strategy="constant", fill_value=-1)
    pipeline = fit(imputer, SCALERS[0], X=X)
    assert_same_features(converted(pipeline), pipeline, X)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
def test_sparse_input(dtype):
    X = sparse.random(300, 40, 0.2, "csr", random_state=0) * 9
    X = X.astype(dtype)
    steps = [
        SCALERS[1],
        selection.SelectKBest(selection.f_regression, k=30),
        SCALERS[5],
    ]
    for last in (None, pre.Binarizer(threshold=0.5)):
        pipeline = fit(*steps, last, X=X)
        model = converted(pipeline)
        for form in (X, X.tocsc(), X.toarray()):
            assert_same_features(model, pipeline, form)
    with pytest.raises(ValueError, match=r"a scaler that does not accept.* toarray"):
        converted(fit(SCALERS[0], X=X.toarray())).predict(X)


@pytest.mark.parametrize("weight", [3, 0.3, np.float64(0.3)], ids=repr)
@pytest.mark.parametrize("step", ["passthrough", SCALERS[0]], ids=repr)
def test_weights(weight, step):
    columns = ColumnTransformer(
        [("a", step, NUMBERS)], transformer_weights={"a": weight}
    )
    pipeline = fit(columns)
    model = converted(pipeline)
    for dtypes in DTYPES[:5]:
        assert_same_features(model, pipeline, FRESH.astype(dtypes))


def test_weights_are_refused_where_a_frame_would_choose_the_dtype():
    columns = ColumnTransformer(
        [("a", "passthrough", NUMBERS)], transformer_weights={"a": 0.3}
    )
    pipeline, X = fit(columns), pl.from_pandas(FRESH)
    assert_same_features(converted(pipeline), pipeline, FRESH, X)
    for narrow in (X.cast({"age": pl.Int8}), FRESH.astype({"age": "Int8"})):
        with pytest.raises(ValueError, match="64-bit numbers in the nullable or"):
            converted(pipeline).predict(narrow)
    with pytest.raises(forest.UnsupportedModelError, match="with Polars output"):
        forest.convert(pipeline.set_output(transform="polars"))


@pytest.mark.parametrize("dtype", ["Float32", "float32[pyarrow]"])
@pytest.mark.parametrize("chosen", [["income"], ["income", "visits"]], ids=len)
def test_nullable_float32_that_is_passed_through(chosen, dtype):
    pipeline = fit(make_column_transformer(("passthrough", chosen)), SCALERS[0])
    X = FRESH.dropna().astype(dict.fromkeys(chosen, dtype))
    assert_same_features(converted(pipeline), pipeline, X)


def chains(*stages):
    steps = [st.none() | st.sampled_from(stage) for stage in stages]
    return st.tuples(*steps).map(lambda steps: make_pipeline(*steps))


@settings(max_examples=80)
@given(
    numbers=chains(IMPUTERS, SCALERS + AFTER_IMPUTING, SCALERS + ENCODERS),
    names=st.tuples(st.sampled_from(ENCODERS), chains(IMPUTERS, SCALERS + ENCODERS)),
    after=chains(
        IMPUTERS + SCALERS, [*AFTER_IMPUTING, selection.VarianceThreshold(0.01)]
    ),
    remainder=st.sampled_from(["drop", "passthrough"]),
    threshold=st.sampled_from([0, 1]),
    weight=st.sampled_from([None, 3, -0.1, np.float64(0.3)]),
    output=st.sampled_from(["default", "default", "pandas", "polars"]),
    dtypes=st.tuples(st.sampled_from(DTYPES[:4]), st.sampled_from(DTYPES[:4])),
)
def test_any_mix_of_steps(
    numbers, names, after, remainder, threshold, weight, output, dtypes
):
    weight = None if output == "polars" else weight
    columns = make_column_transformer(
        (numbers, NUMBERS),
        (make_pipeline(*names), NAMES),
        remainder=remainder,
        sparse_threshold=threshold,
    ).set_params(transformer_weights=weight and {"pipeline-1": weight})
    steps = clone(make_pipeline(columns, after)).set_output(transform=output)
    X = UNSEEN.astype(dtypes[1])
    try:
        pipeline = fit(steps, X=TRAINING.astype(dtypes[0]))
    except (ValueError, TypeError):
        assume(False)
    try:
        expected = pipeline.predict(X)
    except ValueError:
        assume(False)
    model = converted(pipeline)
    assert_same_features(model, pipeline, X)
    assert_array_equal(model.predict(X), expected)
