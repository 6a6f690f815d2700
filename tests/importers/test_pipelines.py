"""Whole Pipelines: their shapes, their last steps, and what is refused."""

import pickle
import tracemalloc
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, ensemble
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import (
    ColumnTransformer,
    make_column_selector,
    make_column_transformer,
)
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.model import predictor_of
from forest.transforms.program import feature_sources
from tests.inputs.support import (
    FORMS,
    NAMES,
    NUMBERS,
    assert_same_features,
    customers,
)
from tests.support import source_leaves

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

TRAINING, TARGET = customers()
FRESH = customers(seed=1)[0].replace({"city": {"Pune": "Graz"}})
ONE_HOT = pre.OneHotEncoder(handle_unknown="ignore")
ORDINAL = pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
TREE = DecisionTreeRegressor(random_state=0)
LIGHT = {"n_estimators": 10, "min_child_samples": 3, "verbose": -1, "n_jobs": 1}


def columns(numbers="passthrough", names=ONE_HOT, **options):
    return make_column_transformer((numbers, NUMBERS), (names, NAMES), **options)


def fit(*steps, X=TRAINING, y=TARGET):
    return clone(make_pipeline(*steps)).fit(X, y)


def assert_same_leaves(pipeline, X=FRESH):
    model = pickle.loads(pickle.dumps(forest.convert(pipeline)))
    last, features = pipeline[-1], pipeline[:-1].transform(X)
    if isinstance(last, lightgbm.LGBMModel):
        leaves = last.predict(features, pred_leaf=True)
        leaves = leaves.toarray() if hasattr(leaves, "toarray") else leaves
    else:
        leaves = source_leaves(last, features)
    assert_array_equal(model.apply(X), leaves)
    rows = X[:40].to_dict("records")
    assert_array_equal([model.apply(row)[0] for row in rows], leaves[:40])
    assert_allclose(model.predict(X), pipeline.predict(X), rtol=1e-5)
    return model


@pytest.mark.parametrize("threshold", [0, 1], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "last",
    [
        ensemble.RandomForestRegressor(5),
        forest.ExtraTreesRegressor(5),
        ensemble.GradientBoostingRegressor(n_estimators=10),
        ensemble.IsolationForest(n_estimators=5),
        lightgbm.LGBMRegressor(**LIGHT),
        lightgbm.LGBMRegressor(**LIGHT, zero_as_missing=True),
        lightgbm.LGBMRegressor(**LIGHT, linear_tree=True),
        xgboost.XGBRegressor(n_estimators=10, n_jobs=1),
        xgboost.XGBRegressor(n_estimators=10, n_jobs=1, missing=0.0),
    ],
    ids=lambda last: type(last).__name__,
)
def test_last_steps(last, threshold):
    numbers = make_pipeline(SimpleImputer(strategy="median"), pre.RobustScaler())
    wide = make_column_transformer(
        (numbers, NUMBERS), (ONE_HOT, [*NAMES, "age"]), sparse_threshold=threshold
    )
    for step in (wide, columns(numbers, sparse_threshold=threshold)):
        assert_same_leaves(fit(step, clone(last).set_params(random_state=0)))


@pytest.mark.parametrize(
    "after", [None, pre.MaxAbsScaler(), SimpleImputer(strategy="constant")], ids=repr
)
def test_only_the_zeros_that_are_not_stored_are_missing_for_xgboost(after):
    last = xgboost.XGBRegressor(n_estimators=10, n_jobs=1)
    pipeline = fit(columns(sparse_threshold=1), after, last)
    model = assert_same_leaves(pipeline)
    assert_same_features(model, pipeline, FRESH, absent=np.nan)


def test_nan_in_a_sparse_result_means_what_the_last_step_says():
    whole, step = (
        TRAINING.fillna({"income": 0, "visits": 0}),
        columns(sparse_threshold=1),
    )
    outliers = ensemble.IsolationForest(n_estimators=5, random_state=0)
    assert_same_leaves(fit(step, outliers, X=whole))
    with pytest.raises(ValueError, match=r"'income': .* in a sparse matrix"):
        forest.convert(fit(step, TREE, X=whole)).predict(FRESH)


def test_a_last_step_with_categories_of_its_own():
    boosted = ensemble.HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=3)
    by_code = clone(boosted).set_params(categorical_features=[3, 4])
    assert_same_leaves(fit(columns(names=ORDINAL), by_code))
    step = columns(pre.StandardScaler(), "passthrough").set_output(transform="pandas")
    training, fresh = (
        X.astype(dict.fromkeys(NAMES, "category")) for X in (TRAINING, FRESH)
    )
    for last in (boosted, lightgbm.LGBMRegressor(**LIGHT, min_data_per_group=3)):
        assert_same_leaves(fit(step, last, X=training), fresh)


def test_a_value_that_the_last_step_refuses_is_named_as_the_user_gave_it():
    boosted = ensemble.GradientBoostingRegressor(n_estimators=2)
    whole = TRAINING.dropna()
    model = forest.convert(
        fit(columns(pre.MinMaxScaler(), ORDINAL), boosted, X=whole, y=whole.age)
    )
    [row] = whole[:1].to_dict("records")
    with pytest.raises(ValueError, match="got None in row 1, column 'visits'"):
        model.predict([row, row | {"visits": None}])
    with pytest.raises(
        ValueError, match="known category, got the text 'Graz' in row 0"
    ):
        model.predict(row | {"city": "Graz"})


@pytest.mark.parametrize(
    "chosen",
    [
        ["visits", "age"],
        [4, 0, -4],
        slice(4, 6),
        slice("visits", "member"),
        np.array([True, False] * 3),
        make_column_selector(dtype_include="number"),
        [],
    ],
)
@pytest.mark.parametrize("remainder", ["drop", "passthrough", pre.MaxAbsScaler()])
def test_every_way_to_choose_columns(chosen, remainder):
    step = ColumnTransformer(
        [("a", pre.StandardScaler(), chosen), ("b", ONE_HOT, [1]), ("c", "drop", [3])],
        remainder=remainder,
    )
    pipeline = fit(step, TREE)
    assert_same_features(forest.convert(pipeline), pipeline, FRESH)


def test_nesting():
    inner = make_column_transformer((ONE_HOT, ["city"]), remainder=ORDINAL)
    numbers = make_pipeline("passthrough", make_pipeline(SimpleImputer(), None))
    reorder = make_column_transformer(
        ("passthrough", [5, 0, 4, 3, 5]), remainder="passthrough"
    )
    pipeline = fit(None, columns(numbers, inner), make_pipeline(reorder, TREE))
    model = forest.convert(pipeline)
    assert_array_equal(model.predict(FRESH), pipeline.predict(FRESH))
    assert list(model.feature_names_in_) == list(TRAINING)
    assert model.n_features_in_ == 6
    schema = predictor_of(model).outline.schema
    sources = TRAINING.columns[feature_sources(schema).columns]
    assert list(sources[:7]) == ["city", "age", *["city"] * 3, "income", "visits"]


def test_a_pipeline_without_names_or_without_steps():
    pipeline = fit(pre.StandardScaler(), TREE, X=TRAINING[NUMBERS].to_numpy())
    model = forest.convert(pipeline)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(
        model.predict(FRESH[NUMBERS]), pipeline.predict(FRESH[NUMBERS].to_numpy())
    )
    bare = fit("passthrough", TREE, X=TRAINING[NUMBERS])
    assert_array_equal(
        forest.convert(bare).predict(FRESH), bare.predict(FRESH[NUMBERS])
    )


def test_the_global_choice_of_output():
    step = columns(names=clone(ONE_HOT).set_params(sparse_output=False))
    with config_context(transform_output="pandas"):
        assert_same_leaves(fit(step, pre.StandardScaler(), TREE))


def test_a_column_that_a_selector_drops_need_not_be_there():
    step = columns(SimpleImputer())
    pipeline = fit(step, SelectKBest(f_regression, k=1), TREE)
    model = forest.convert(pipeline)
    assert_array_equal(model.predict(FRESH[["income"]]), pipeline.predict(FRESH))


def test_searches_and_frozen_estimators_are_unwrapped():
    grid = {"max_depth": [2, 5]}
    frozen = FrozenEstimator(clone(columns()).fit(TRAINING))
    inside = fit(frozen, GridSearchCV(TREE, grid, cv=2))
    around = GridSearchCV(
        Pipeline([("columns", columns()), ("tree", TREE)]),
        {"tree__max_depth": [2, 5]},
        cv=2,
    )
    for fitted in (inside, around.fit(TRAINING, TARGET), FrozenEstimator(around)):
        assert_array_equal(forest.convert(fitted).predict(FRESH), fitted.predict(FRESH))
    with pytest.raises(forest.UnsupportedModelError, match="refit=False"):
        forest.convert(clone(around).set_params(refit=False).fit(TRAINING, TARGET))


def test_later_changes_to_the_pipeline_do_not_reach_the_model():
    pipeline = fit(columns(make_pipeline(SimpleImputer(), pre.StandardScaler())), TREE)
    expected, model = pipeline.predict(FRESH), forest.convert(pipeline)
    imputer, scaler = pipeline[0].transformers_[0][1]
    imputer.statistics_[:] = scaler.mean_[:] = 1e6
    assert_array_equal(model.predict(FRESH), expected)


@pytest.mark.parametrize("after", [None, pre.MaxAbsScaler()], ids=repr)
def test_a_wide_one_hot_encoding_stays_sparse(after):
    X = pd.DataFrame({"user": np.arange(5000).astype(str)})
    tree = DecisionTreeRegressor(max_depth=5, random_state=0)
    pipeline = fit(ONE_HOT, after, tree, X=X, y=np.arange(5000) ** 4.0)
    model = forest.convert(pipeline, n_jobs=1)
    assert_array_equal(model.predict(X), pipeline.predict(X))
    tracemalloc.start()
    try:
        model.predict(X)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20  # dense, it is 200 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", ["pandas", "arrow", "polars", "dicts"])
def test_names_that_lightgbm_rewrote(form):
    names = {"age": "age in years", "income": "net income_k"}
    X = TRAINING[NUMBERS].rename(columns=names)
    fitted = lightgbm.LGBMRegressor(**LIGHT).fit(X, TARGET)
    model, expected = forest.convert(fitted), fitted.predict(X)
    for given in (X, X.set_axis(fitted.feature_name_, axis=1)):
        assert_allclose(model.predict(FORMS[form](given.iloc[:, ::-1])), expected)
        assert_allclose(model.predict(given.iloc[0].to_dict()), expected[0])
    with pytest.raises(ValueError, match="repeats 'age_in_years'"):
        model.predict(FORMS[form](X.assign(age_in_years=0)))


def test_names_that_xgboost_joined_from_several_levels():
    levels = pd.MultiIndex.from_product([["customer"], NUMBERS])
    X = TRAINING[NUMBERS].set_axis(levels, axis=1)
    fitted = xgboost.XGBRegressor(n_estimators=5, n_jobs=1).fit(X, TARGET)
    swapped = forest.convert(fitted).predict(X.iloc[:, ::-1])
    assert_allclose(swapped, fitted.predict(X), rtol=1e-5)


def test_categories_that_lightgbm_cannot_place_need_a_frame_that_declares_them():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(3, size=(300, 2)), columns=["count", "grade"])
    X["grade"] = pd.Categorical(X.grade + 1, ordered=True)
    fitted = lightgbm.LGBMRegressor(**LIGHT).fit(X, TARGET)
    model = forest.convert(fitted)
    assert_allclose(model.predict(X[["grade", "count"]]), fitted.predict(X))
    for spoiled in (X.astype(int), {"count": 1, "grade": 1}):
        with pytest.raises(ValueError, match="frame with 1 category columns"):
            model.predict(spoiled)


class Doubling(pre.StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


class Shouting(pre.OneHotEncoder):
    def _check_X(self, X, **options):
        return super()._check_X(X.map(lambda cell: str(cell).upper()), **options)


class Renamed(pre.StandardScaler):
    def fit(self, X, y=None):
        return super().fit(X + 1)

    def describe(self):
        return "a scaler"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (columns(Doubling()), r"Doubling replaces StandardScaler\.transform"),
        (columns(names=Shouting(handle_unknown="ignore")), r"OneHotEncoder\._check_X"),
    ],
)
def test_a_subclass_that_transforms_differently_is_refused(step, message):
    with pytest.raises(forest.UnsupportedModelError, match=message):
        forest.convert(fit(step, TREE))


def test_a_subclass_that_only_trains_differently_is_taken():
    assert_same_leaves(fit(columns(Renamed()), TREE))


def test_other_refusals():
    class Rounding(Pipeline):
        def predict(self, X):
            return super().predict(X).round()

    fitted = fit(columns(SimpleImputer()), TREE)
    for model, message in [
        (fit(columns(SimpleImputer()), Ridge()), "Ridge has no trees"),
        (Rounding(fitted.steps), r"Rounding replaces Pipeline\.predict"),
        (
            make_pipeline(fitted[0], fit(TREE, X=TRAINING[NUMBERS])),
            "fitted on 3 columns",
        ),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(model)
    for unfitted in (clone(fitted), make_pipeline(columns(), fitted[-1])):
        with pytest.raises(ValueError, match="not fitted"):
            forest.convert(unfitted)


def test_steps_that_were_fitted_on_another_order_are_refused():
    X = TRAINING[NUMBERS]
    scaler = pre.StandardScaler().set_output(transform="pandas").fit(X)
    by_name = make_column_transformer(("passthrough", ["age"]))
    for rest in (fit(by_name, TREE, X=X.iloc[:, ::-1]), fit(TREE, X=X.iloc[:, ::-1])):
        with pytest.raises(forest.UnsupportedModelError, match="in another order"):
            forest.convert(make_pipeline(scaler, rest))


def test_the_depth_of_steps_is_limited():
    X = TRAINING[["age"]]
    scaler, tree = fit(pre.MaxAbsScaler(), TREE, X=X.to_numpy())
    assert forest.convert(make_pipeline(*[scaler] * 256, tree)).predict(X).size
    with pytest.raises(forest.UnsupportedModelError, match="256 steps one after"):
        forest.convert(make_pipeline(*[scaler] * 257, tree))


def test_stored_steps_are_validated():
    numbers = make_pipeline(SimpleImputer(), pre.StandardScaler())
    stored = predictor_of(
        forest.convert(fit(columns(numbers), TREE))
    ).outline.schema.preprocessing
    impute, scale, encode, *_, join = stored.steps
    for record, changes in [
        (stored, {"outputs": [10**6]}),
        (stored, {"steps": stored.steps[::-1]}),
        (stored, {"column_names": ("one",)}),
        (impute, {"kept": [0, 1, 3]}),
        (impute, {"fills": np.array([b"x"] * 3)}),
        (scale, {"divide": np.ones(2)}),
        (encode, {"columns": encode.columns + 1}),
        (encode, {"bounds": encode.bounds[::-1]}),
        (encode, {"dtype": "object"}),
        (encode, {"width": 10**6}),
        (encode, {"names": np.array([10**400] * len(encode.names))}),
        (impute, {"marker": 10**400}),
        (impute, {"fills": np.array([10**400] * 3)}),
        (join, {"ends": [1]}),
    ]:
        with pytest.raises(ValueError, match="model is malformed"):
            replace(record, **changes)
