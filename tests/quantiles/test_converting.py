"""Models of the quantile-forest package, and quantile forests inside other models."""

import numpy as np
import pandas as pd
import pytest
import quantile_forest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest
from tests.quantiles.support import LEVELS, fit, make_rows

X, Y = make_rows(300)
NEW, _ = make_rows(200, seed=1)
SMALL = {"n_estimators": 9, "random_state": 0}
Theirs = quantile_forest.RandomForestQuantileRegressor
both_packages = pytest.mark.parametrize("package", [forest, quantile_forest])


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("kind", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"min_samples_leaf": 8},
        {"max_samples_leaf": None},
        {"max_samples_leaf": None, "min_samples_leaf": 8},
        {"max_samples_leaf": 3, "max_depth": 4, "default_quantiles": [0.1, 0.9]},
        {"max_samples_leaf": 0.02, "max_depth": 4, "default_quantiles": 0.3},
        {"default_quantiles": "mean"},
        {"default_quantiles": "mean", "max_samples_leaf": None},
    ],
    ids=str,
)
def test_their_quantiles_are_given_to_the_last_bit(kind, parameters, n_outputs):
    cls = getattr(quantile_forest, f"{kind}QuantileRegressor")
    fitted = cls(**SMALL, **parameters).fit(*make_rows(300, n_outputs=n_outputs))
    model = forest.convert(fitted, check=NEW)
    assert_array_equal(model.predict(NEW), fitted.predict(NEW), strict=True)
    expected = fitted.predict(NEW, LEVELS)
    assert_array_equal(model.predict_quantiles(NEW, LEVELS), expected, strict=True)
    assert_array_equal(model.predict_quantiles(NEW[:1], LEVELS), expected[:1])
    assert_array_equal(model.apply(NEW), fitted.apply(NEW))


@pytest.mark.parametrize(
    ("parameters", "weights"),
    [
        ({"monotonic_cst": [1, 0, -1]}, None),
        ({"max_samples_leaf": None}, np.arange(300) % 3),
        ({"max_samples_leaf": 2, "max_depth": 5}, np.arange(300) % 3),
        ({}, 1 + np.arange(300) % 3),
    ],
)
def test_constraints_and_weights_are_kept(parameters, weights):
    fitted = Theirs(**SMALL, **parameters).fit(X, Y, weights)
    found = forest.convert(fitted).predict_quantiles(NEW, LEVELS)
    assert_array_equal(found, fitted.predict(NEW, LEVELS))


def test_their_models_have_no_intervals():
    model = forest.convert(Theirs(**SMALL).fit(X, Y))
    with pytest.raises(ValueError, match="does not keep its training rows"):
        model.predict_interval(NEW)


@both_packages
def test_a_pipeline_and_a_search_keep_the_quantiles(package):
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0.5, "a", "b")})
    columns = make_column_transformer(
        (StandardScaler(), ["size"]), (OneHotEncoder(), ["kind"])
    )
    pipeline = make_pipeline(columns, package.RandomForestQuantileRegressor(**SMALL))
    grid = {"randomforestquantileregressor__min_samples_leaf": [5]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(frame, Y)
    expected = search.best_estimator_.predict(frame, quantiles=LEVELS)
    for fitted in (search, search.best_estimator_):
        model = forest.convert(fitted, check=frame)
        assert_array_equal(model.predict_quantiles(frame, LEVELS), expected)
        row = frame.iloc[0].to_dict()
        assert_array_equal(model.predict_quantiles(row, LEVELS), expected[:1])


@both_packages
@pytest.mark.parametrize("default", [0.8, "mean"])
def test_a_wrapper_predicts_as_its_source_and_lacks_the_methods(package, default):
    inner = package.RandomForestQuantileRegressor(default_quantiles=default, **SMALL)
    members = [("a", inner), ("b", ensemble.RandomForestRegressor(**SMALL))]
    for wrapper, y in [
        (TransformedTargetRegressor(inner, func=np.arcsinh, inverse_func=np.sinh), Y),
        (ensemble.VotingRegressor(members), Y),
        (ensemble.StackingRegressor(members, Ridge(), cv=2), Y),
        (ensemble.StackingRegressor(members[1:], inner, cv=2), Y),
        (MultiOutputRegressor(inner), np.column_stack([Y, -Y])),
    ]:
        model = forest.convert(wrapper.fit(X, y), check=NEW)
        assert_allclose(model.predict(NEW), wrapper.predict(NEW), 1e-12, 1e-12)
        for name in ("predict_quantiles", "predict_interval", "shap_values"):
            assert not hasattr(model, name)


def test_a_wrapper_around_several_quantiles_is_refused():
    inner = forest.RandomForestQuantileRegressor(default_quantiles=[0.1, 0.9], **SMALL)
    with pytest.raises(forest.UnsupportedModelError, match="several default_quantiles"):
        forest.convert(TransformedTargetRegressor(inner).fit(X, Y))


@both_packages
def test_what_may_predict_otherwise_is_refused(package):
    cls = package.RandomForestQuantileRegressor

    class Doubling(cls):
        def predict(self, X):
            return 2 * super().predict(X)

    with pytest.raises(forest.UnsupportedModelError, match=r"replaces .*predict"):
        forest.convert(Doubling(**SMALL).fit(X, Y))
    with pytest.raises(NotFittedError):
        forest.convert(cls())
    shortened = cls(**SMALL).fit(X, Y)
    del shortened.estimators_[3:]
    with pytest.raises(forest.UnsupportedModelError, match="have changed"):
        forest.convert(shortened)


def test_reordered_trees_are_refused():
    fitted = fit(X, Y)
    fitted.estimators_.reverse()
    with pytest.raises(forest.UnsupportedModelError, match="have changed"):
        fitted.predict(NEW)
