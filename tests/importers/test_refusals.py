import numpy as np
import pytest
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import forest
from tests.support import run_python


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
        (ensemble.RandomTreesEmbedding(), "RandomTreesEmbedding"),
        (make_pipeline(LogisticRegression()), "LogisticRegression has no trees"),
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


def test_a_class_is_known_by_where_it_is_defined():
    """Rebind a public name in the way that Intel's patch_sklearn() does."""
    printed = run_python(
        """
        import numpy as np
        from sklearn import ensemble

        original = ensemble.RandomForestRegressor

        class RandomForestRegressor(original.__base__):
            __module__ = "sklearnex.ensemble"

        ensemble.RandomForestRegressor = original.register(RandomForestRegressor)
        import forest

        X = np.arange(40.0).reshape(20, 2)
        fitted = original(3, random_state=0).fit(X, X[:, 0])
        ours = forest.RandomForestRegressor(3, random_state=0).fit(X, X[:, 0])
        assert original in type(ours).__mro__
        assert (forest.convert(fitted).predict(X) == fitted.predict(X)).all()
        fitted.__class__ = RandomForestRegressor
        try:
            forest.convert(fitted)
        except forest.UnsupportedModelError as error:
            print(error)
        """
    )
    assert "RandomForestRegressor is Intel's" in printed
