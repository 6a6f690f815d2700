"""Functions and mixing steps give the trees the bits that scikit-learn's give them."""

from functools import partial
from typing import get_args

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import forest
from forest.core.function_steps import Function
from forest.model import predictor_of
from forest.transforms.program import feature_sources
from tests.importers.test_transformers import FRESH, TARGET, TRAINING, converted, fit
from tests.inputs.support import NAMES, NUMBERS, assert_same_features, features_of
from tests.support import name_of_case

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

FILLED, FRESH_FILLED = (X[NUMBERS].fillna(0.25) for X in (TRAINING, FRESH))
ONE_HOT = pre.OneHotEncoder(handle_unknown="ignore")
# It takes infinities and NaN, so that they can be compared too.
BOOSTER = lightgbm.LGBMRegressor(n_estimators=3, n_jobs=1, verbose=-1)
NARROW = [
    {"age": "float32", "income": "float32", "visits": "float32"},
    {"age": "int8", "income": "float32"},
    {"age": "float16", "income": "float16", "visits": "float16"},
]


def inputs_like(X):
    yield X
    yield X.to_numpy()
    yield pl.from_pandas(X)
    for dtypes in NARROW:
        yield X.astype(dtypes)


def assert_same_for_dicts(model, X):
    rows = X[:25].to_dict("records")
    assert_array_equal([model.predict(row)[0] for row in rows], model.predict(X[:25]))


@pytest.mark.parametrize("name", get_args(Function))
def test_every_ufunc_in_every_dtype(name):
    step = FunctionTransformer(getattr(np, name))
    small = FRESH[NUMBERS].assign(visits=FRESH.visits / 7)
    pipeline = make_pipeline(step.fit(small), clone(BOOSTER).fit(small, TARGET))
    model = converted(pipeline)
    for X in inputs_like(small):
        assert_same_features(model, pipeline, X)
    assert_same_for_dicts(model, small.astype(float))


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(np.clip, kw_args={"a_min": 0.5, "a_max": 40}),
        FunctionTransformer(np.clip, kw_args={"a_min": None, "a_max": [50, 2.5, 1]}),
        FunctionTransformer(partial(np.clip, a_min=np.float64(1.25), a_max=None)),
        FunctionTransformer(np.nan_to_num),
        FunctionTransformer(np.nan_to_num, kw_args={"nan": -0.1, "posinf": 0.3}),
        FunctionTransformer(np.round),
        FunctionTransformer(np.around, kw_args={"decimals": 2}),
        FunctionTransformer(np.round, kw_args={"decimals": -1}),
        FunctionTransformer(np.float32),
        FunctionTransformer(np.asarray, kw_args={"dtype": float}),
        FunctionTransformer(np.log1p, feature_names_out="one-to-one").set_output(
            transform="pandas"
        ),
        MissingIndicator(),
        MissingIndicator(features="all", sparse=True),
    ],
    ids=name_of_case,
)
def test_other_functions(step):
    X = FRESH[NUMBERS].assign(income=FRESH.income.abs() * 1.237)
    pipeline = fit(step, pre.MaxAbsScaler(), X=X)
    model = converted(pipeline)
    for each in (X, X.to_numpy(), X.astype("float32"), X.to_numpy("float32")):
        assert_same_features(model, pipeline, each)
    assert_same_for_dicts(model, X)


@pytest.mark.parametrize("fitted", [[], [pre.StandardScaler()]], ids=name_of_case)
def test_a_step_that_was_never_fitted_takes_the_columns_of_the_next(fitted):
    rest = fit(*fitted, X=np.abs(FILLED))
    pipeline = make_pipeline(FunctionTransformer(np.abs), *rest)
    found = converted(pipeline).predict(FRESH_FILLED.iloc[:, ::-1])
    assert_array_equal(found, pipeline.predict(FRESH_FILLED))


def test_nan_to_num_replaces_infinities():
    step = FunctionTransformer(np.nan_to_num, kw_args={"neginf": -7})
    pipeline = clone(make_pipeline(step, BOOSTER)).fit(FILLED, TARGET)
    X = pd.DataFrame([[np.inf, -np.inf, np.nan]], columns=NUMBERS)
    for each in (X, X.astype("float32")):
        assert_same_features(converted(pipeline), pipeline, each)


@pytest.mark.parametrize(
    "step",
    [
        pre.PowerTransformer(),
        pre.PowerTransformer(standardize=False),
        pre.PowerTransformer("box-cox"),
        pre.QuantileTransformer(n_quantiles=50),
        pre.QuantileTransformer(n_quantiles=1),
        pre.QuantileTransformer(n_quantiles=300, output_distribution="normal"),
        pre.PolynomialFeatures(),
        pre.PolynomialFeatures((2, 4), include_bias=False),
        pre.PolynomialFeatures(3, interaction_only=True),
        pre.Normalizer("max"),
        FunctionTransformer(np.tanh, validate=True),
    ],
    ids=name_of_case,
)
@pytest.mark.parametrize("trained_on", ["float64", "float32"])
def test_fitted_functions(step, trained_on):
    training, fresh = FILLED, FRESH_FILLED.assign(income=FRESH_FILLED.income * 1.37)
    if getattr(step, "method", "") == "box-cox":
        training, fresh = training.abs() + 1, fresh.abs() + 1
    pipeline = fit(step, X=training.astype(trained_on))
    model = converted(pipeline)
    for X in [training, *inputs_like(fresh)]:
        with np.errstate(all="ignore"):
            if np.isfinite(pipeline[0].transform(X)).all():
                assert_same_features(model, pipeline, X)
    assert_same_for_dicts(model, fresh)


@pytest.mark.parametrize("power", [0.0, 2.0, 1e-30, -3.5, 150.0])
@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_special_powers(method, power):
    X = FRESH[NUMBERS] if method == "yeo-johnson" else FRESH[NUMBERS].abs() + 40
    step = pre.PowerTransformer(method, standardize=False).fit(X)
    step.lambdas_[:] = power
    pipeline = make_pipeline(step, clone(BOOSTER).fit(X.to_numpy(), TARGET))
    assert_same_features(converted(pipeline), pipeline, X)


def test_normal_quantiles_far_into_the_tails():
    step = pre.QuantileTransformer(n_quantiles=2, output_distribution="normal")
    pipeline = fit(step, X=np.array([[-1e9], [0.0], [1e9]]), y=[0, 1, 2])
    near = 1e9 - np.geomspace(1e-8, 2e9, 3000)
    X = np.concatenate([near, -near, [np.nan, 3e9]])[:, np.newaxis]
    assert_same_features(converted(pipeline), pipeline, X)


@pytest.mark.parametrize(
    "step",
    [
        PCA(2),
        PCA(whiten=True),
        IncrementalPCA(2),
        TruncatedSVD(2, random_state=0),
    ],
    ids=name_of_case,
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sums_differ_in_their_last_bits_at_most(step, dtype):
    pipeline = fit(step, pre.StandardScaler(), X=FILLED.astype(dtype))
    model, X = converted(pipeline), FRESH_FILLED.astype(dtype)
    ours, slack = features_of(model, X), 200 * np.finfo(dtype).eps
    assert_allclose(ours, pipeline[:-1].transform(X), rtol=slack, atol=slack)
    assert_array_equal(
        np.vstack([features_of(model, X[i:][:1]) for i in range(9)]), ours[:9]
    )
    assert_array_equal(model.predict(X), pipeline.predict(X))


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(np.log1p),
        FunctionTransformer(np.abs),
        FunctionTransformer(np.round),
        pre.QuantileTransformer(n_quantiles=20, output_distribution="normal"),
        pre.PolynomialFeatures(3),
        pre.Normalizer(),
        pre.Normalizer("l1"),
        pre.Normalizer("max"),
        TruncatedSVD(4, random_state=0),
        make_union(pre.MaxAbsScaler(), TruncatedSVD(2, random_state=0)),
    ],
    ids=name_of_case,
)
def test_sparse_results_keep_their_absent_entries(step):
    numbers = make_pipeline(SimpleImputer(), FunctionTransformer(np.abs))
    columns = make_column_transformer(
        (ONE_HOT, NAMES), (numbers, NUMBERS), sparse_threshold=1
    )
    last = xgboost.XGBRegressor(n_estimators=3, n_jobs=1)
    pipeline = clone(make_pipeline(columns, step, last)).fit(TRAINING, TARGET)
    is_sparse = sparse.issparse(pipeline[:-1].transform(FRESH))
    model = converted(pipeline)
    assert_same_features(model, pipeline, FRESH, absent=np.nan if is_sparse else 0)
    assert_same_for_dicts(model, FRESH)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_projection_is_the_same_without_avx2(dtype, monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 43)).astype(dtype)
    pipeline = fit(PCA(11), X=X)
    ours = features_of(converted(pipeline), X)
    assert_allclose(ours, pipeline[0].transform(X), atol=100 * np.finfo(dtype).eps)
    monkeypatch.setattr("forest.transforms.mixers.has_avx2", lambda: False)
    assert_array_equal(features_of(converted(pipeline), X), ours)


def test_stages_take_a_long_block_in_tiles():
    X = pd.concat([FRESH_FILLED] * 30, ignore_index=True)
    pipeline = fit(pre.PolynomialFeatures(3), X=X[:300])
    model = converted(pipeline)
    assert_same_features(model, pipeline, X)
    X.loc[8765, "income"] = 1e20
    with pytest.raises(ValueError, match="in row 8765, column 'income'"):
        model.predict(X)


def test_a_projection_of_a_wide_encoding_takes_it_sparse():
    X = pd.DataFrame({"user": np.arange(400).astype(str), "shop": np.arange(400) % 7})
    pipeline = fit(ONE_HOT, TruncatedSVD(3, random_state=0), X=X, y=np.arange(400.0))
    assert_same_features(converted(pipeline), pipeline, X)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_unions_and_steps_after_mixing(output):
    products = make_pipeline(
        SimpleImputer(),
        pre.PolynomialFeatures(include_bias=False),
        SelectKBest(f_regression, k=5),
        pre.PowerTransformer(),
        pre.PolynomialFeatures(interaction_only=True, include_bias=False),
        pre.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
        pre.Normalizer("max"),
    )
    union = FeatureUnion(
        [
            ("unused", "drop"),
            ("kept", "passthrough"),
            ("products", products),
            ("gaps", MissingIndicator()),
        ],
        transformer_weights={"products": 0.3},
    )
    pipeline = fit(union.set_output(transform=output), X=TRAINING[NUMBERS])
    model = converted(pipeline)
    assert list(model.feature_names_in_) == NUMBERS
    assert_same_features(model, pipeline, FRESH[NUMBERS])
    assert_same_for_dicts(model, FRESH)


@pytest.mark.parametrize("marker", [np.nan, "Lima"])
def test_an_indicator_of_text(marker):
    X = FRESH[NAMES].astype(object)
    X = X if marker != marker else X.fillna("Graz")
    pipeline = fit(MissingIndicator(missing_values=marker, features="all"), X=X)
    model = converted(pipeline)
    assert_same_features(model, pipeline, X)
    assert_same_features(model, pipeline, X, given=X.to_dict("records"))


@pytest.mark.parametrize(
    ("steps", "value"),
    [
        ([FunctionTransformer(np.log)], 0.0),
        ([FunctionTransformer(np.log), pre.Binarizer()], -1.0),
        ([pre.PowerTransformer("box-cox")], -2.0),
        ([pre.PolynomialFeatures()], 1e25),
        ([pre.Normalizer("max"), FunctionTransformer(np.log)], 0.0),
    ],
)
def test_a_value_without_a_finite_result_is_named(steps, value):
    X = FILLED.abs() + 1
    pipeline = fit(*steps, X=X)
    X.loc[7, "visits"] = value
    with pytest.raises(ValueError, match=r"infinity|NaN|positive"):
        pipeline.predict(X)
    model = converted(pipeline)
    with pytest.raises(
        ValueError, match=r"finite result, got .* row 7, column 'visits'"
    ):
        model.predict(X)
    with pytest.raises(ValueError, match="row 0, column 'visits'"):
        model.predict(X.loc[7].to_dict())


def test_a_missing_value_is_still_called_missing_after_a_function():
    model = converted(fit(FunctionTransformer(np.abs), PCA(2), X=FILLED))
    with pytest.raises(ValueError, match="Expected a value, got None in row 0"):
        model.predict({"age": 30, "income": None, "visits": 1})


def test_a_square_that_overflows_its_integers_is_refused():
    model = converted(fit(FunctionTransformer(np.square), X=FILLED))
    with pytest.raises(ValueError, match="got 4000000000 in row 0, column 'age'"):
        model.predict(FILLED.assign(age=4_000_000_000))


def test_the_shares_of_raw_columns_in_mixed_features():
    def shares(*steps):
        pipeline = fit(*steps, X=FILLED)
        found = feature_sources(predictor_of(forest.convert(pipeline)).outline.schema)
        matrix = sparse.csr_array((found.shares, found.columns, found.bounds))
        return pipeline, matrix.toarray(), found.mixed_by

    pipeline, matrix, mixed = shares(pre.PolynomialFeatures(3, include_bias=False))
    powers = pipeline[0].powers_
    assert_allclose(matrix, powers / powers.sum(axis=1, keepdims=True))
    assert list(mixed) == np.flatnonzero((powers > 0).sum(axis=1) > 1).tolist()
    pipeline, matrix, mixed = shares(pre.Normalizer(), PCA(2), pre.StandardScaler())
    assert_allclose(matrix, pipeline[1].components_ ** 2)
    _, matrix, mixed = shares(pre.Normalizer())
    assert_array_equal(matrix, np.eye(3))
    assert mixed == dict.fromkeys(range(3), "Normalizer")


EXACT_STEPS = [
    FunctionTransformer(np.arcsinh),
    FunctionTransformer(np.abs),
    FunctionTransformer(np.square),
    FunctionTransformer(np.nan_to_num),
    FunctionTransformer(np.round, kw_args={"decimals": 1}),
    FunctionTransformer(np.clip, kw_args={"a_min": -0.5, "a_max": 30}),
    FunctionTransformer(np.float32),
    MissingIndicator(features="all"),
    SimpleImputer(),
    SimpleImputer(strategy="median", add_indicator=True),
    pre.MaxAbsScaler(),
    pre.PowerTransformer(),
    pre.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
    pre.PolynomialFeatures(interaction_only=True),
    pre.Normalizer("max"),
    pre.KBinsDiscretizer(2, strategy="uniform"),
]


def random_step(random, depth):
    if not depth or random.random() < 0.3:
        return clone(EXACT_STEPS[random.integers(len(EXACT_STEPS))])
    nest = make_union if random.random() < 0.4 else make_pipeline
    return nest(random_step(random, depth - 1), random_step(random, depth - 1))


def test_random_nestings():
    n_nestings, n_compared = 40, 0
    for seed in range(n_nestings):
        random = np.random.default_rng(seed)
        X = FRESH[NUMBERS] if seed % 2 else FRESH_FILLED
        given = X.astype([{}, *NARROW[:2]][seed % 3])
        try:
            pipeline = fit(random_step(random, 3), pre.MaxAbsScaler(), X=X)
            pipeline.predict(given)
        except (ValueError, TypeError, AttributeError):
            continue  # One of its steps does not take what another gives.
        model = converted(pipeline)
        assert_same_features(model, pipeline, given)
        assert_same_for_dicts(model, X)
        n_compared += 1
    assert n_compared > n_nestings / 3


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("width", [11, 300])
def test_a_norm_is_added_in_the_order_of_its_container(norm, dtype, width):
    X = np.random.default_rng(0).normal(size=(300, width)).astype(dtype)
    X[5] = 0
    pipeline = fit(pre.Normalizer(norm), X=X)
    for each in (X, pd.DataFrame(X)):
        assert_same_features(converted(pipeline), pipeline, each)


@pytest.mark.parametrize("ahead", [[], [pre.MaxAbsScaler()]], ids=name_of_case)
@pytest.mark.parametrize("known", [["income"], []])
def test_an_indicator_refuses_a_gap_that_it_did_not_see_in_training(ahead, known):
    X = FILLED.assign(**{name: TRAINING[name] for name in known})
    given = X.copy()
    given.loc[7, "visits"] = np.nan
    union = make_union(SimpleImputer(), MissingIndicator())
    pipeline = fit(*ahead, union, X=X)
    with pytest.raises(ValueError, match="have missing values in transform"):
        pipeline.predict(given)
    model = converted(pipeline)
    assert_same_features(model, pipeline, X)
    for each in (given, pl.from_pandas(given), given.to_dict("records")):
        with pytest.raises(ValueError, match=r"a value, .* row 7, column 'visits'"):
            model.predict(each)
    with pytest.raises(ValueError, match="row 0, column 'visits'"):
        model.predict(given.loc[7].to_dict())
    union.set_params(missingindicator__error_on_new=False)
    pipeline = fit(*ahead, union, X=X)
    assert_same_features(converted(pipeline), pipeline, given)
