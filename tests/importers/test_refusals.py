import numpy as np
import pytest
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import forest


class Doubling(ensemble.RandomForestRegressor):
    def predict(self, X):
        return 2 * super().predict(X)


class Smoothed(DecisionTreeClassifier):
    def predict_proba(self, X, check_input=True):
        return 0.25 + super().predict_proba(X, check_input) / 2


@pytest.mark.parametrize(
    ("model", "part"),
    [
        (ensemble.GradientBoostingRegressor(init=LinearRegression()), "init=Linear"),
        (
            ensemble.GradientBoostingClassifier(
                init=DummyClassifier(strategy="stratified")
            ),
            "stratified",
        ),
        (ensemble.BaggingClassifier(LogisticRegression()), "LogisticRegression"),
        (ensemble.BaggingClassifier(Smoothed()), "Smoothed replaces"),
        (ensemble.AdaBoostClassifier(), "AdaBoostClassifier"),
        (ensemble.RandomTreesEmbedding(), "RandomTreesEmbedding"),
        (make_pipeline(LogisticRegression()), "Pipeline"),
        (Doubling(2), "Doubling replaces RandomForestRegressor.predict"),
    ],
)
def test_what_cannot_be_reproduced_is_named(rows, model, part):
    model.fit(rows[:40], np.arange(40) % 2)
    with pytest.raises(forest.UnsupportedModelError, match=part):
        forest.convert(model)


@pytest.mark.parametrize(
    ("foreign", "named"),
    [(None, "NoneType"), ("a.pkl", "str"), (DecisionTreeClassifier, "the class")],
)
def test_foreign_objects(foreign, named):
    with pytest.raises(ValueError, match=f"Expected a fitted .* got .*{named}"):
        forest.convert(foreign)


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier,
        ensemble.RandomForestRegressor,
        ensemble.BaggingRegressor,
        ensemble.IsolationForest,
        ensemble.GradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
    ],
)
def test_unfitted_models(estimator):
    with pytest.raises(ValueError, match=f"{estimator.__name__} .* not fitted"):
        forest.convert(estimator())
