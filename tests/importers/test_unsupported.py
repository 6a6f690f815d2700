"""One error lists every unsupported part of a Pipeline, with advice that runs."""

import pickle
from textwrap import dedent

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import RFE
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OrdinalEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import forest
from tests.importers.test_transformers import FRESH, TARGET, TRAINING
from tests.inputs.support import NUMBERS

LABELS = TARGET > 11
TREE = DecisionTreeClassifier(max_depth=4, random_state=0)


class Halving(TransformerMixin, BaseEstimator):
    """It learns nothing, so a Pipeline that ends with it does not count as fitted."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X / 2


def log(X):
    return np.log(X + 100)


COLUMNS = ColumnTransformer(
    [
        ("gaps", make_pipeline(KNNImputer(), FunctionTransformer(log)), NUMBERS),
        ("plan", OrdinalEncoder(), ["plan"]),
    ]
)
CURVES = FeatureUnion([("same", "passthrough"), ("curves", SplineTransformer())])


def error_of(model):
    with pytest.raises(forest.UnsupportedModelError) as caught:
        forest.convert(model)
    return str(pickle.loads(pickle.dumps(caught.value)))


def test_every_part_is_listed_by_its_path_and_library():
    steps = [("columns", COLUMNS), ("scale", StandardScaler()), ("half", Halving())]
    last = Pipeline([("more", CURVES), ("near", KNeighborsClassifier())])
    fitted = clone(Pipeline([*steps, ("last", last)])).fit(TRAINING, LABELS)
    title, *lines = error_of(fitted).splitlines()
    assert title == "5 parts of this model cannot be converted:"
    assert [line.partition(": ")[0] for line in lines] == [
        "- 'columns__gaps__knnimputer' (KNNImputer, from scikit-learn)",
        "- 'columns__gaps__functiontransformer' (FunctionTransformer, "
        "from scikit-learn)",
        "- 'half' (Halving, from tests)",
        "- 'last__more__curves' (SplineTransformer, from scikit-learn)",
        "- 'last__near' (KNeighborsClassifier, from scikit-learn)",
    ]


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(COLUMNS, StandardScaler(), TREE),
        make_pipeline(COLUMNS, None, Halving(), TREE),
        make_pipeline(COLUMNS, make_pipeline(CURVES, StandardScaler(), TREE)),
        GridSearchCV(
            make_pipeline(COLUMNS, GridSearchCV(make_pipeline(CURVES, TREE), {}, cv=2)),
            {},
            cv=2,
        ),
        make_pipeline(
            COLUMNS,
            RFE(
                make_pipeline(Halving(), TREE),
                importance_getter=lambda inner: inner[-1].feature_importances_,
            ),
        ),
    ],
    ids=["first", "stateless", "nested", "searches", "elimination"],
)
def test_the_advice_runs_and_gives_the_models_predictions(model):
    assert_advice_runs(model)


def assert_advice_runs(model):
    model = clone(model).fit(TRAINING, LABELS)
    code = dedent(error_of(model).partition("as `X`:\n")[2])
    names = {"forest": forest, "model": model, "X": FRESH}
    exec(code, names)
    assert_array_equal(names["predictions"], model.predict(FRESH))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (log, None, "Its function, log, is not one of NumPy's"),
        (lambda X: np.sqrt(X), None, "<lambda>, is not one of NumPy's"),
        (special.log1p, None, "log1p, is not one of NumPy's"),
        (np.sort, None, r"np.sort, is not supported"),
        (np.sqrt, {"dtype": "float32"}, "The argument 'dtype' of np.sqrt"),
        (np.clip, {"a_min": 3, "a_max": 1}, "not in order"),
        (np.asarray, {"dtype": int}, "converts to int64"),
    ],
)
def test_a_function_is_never_guessed_at(function, options, message):
    step = FunctionTransformer(function, kw_args=options)
    assert message in error_of(make_pipeline(step, TREE).fit(TRAINING[["age"]], LABELS))


def test_limits_of_nesting_and_of_products():
    X = TRAINING[["age"]].to_numpy()
    step, tree = make_pipeline(SimpleImputer(), clone(TREE)).fit(X, LABELS)
    for _ in range(63):
        step = make_pipeline(step)
    assert len(forest.convert(make_pipeline(step, tree)).predict(X)) == len(X)
    assert "nested 64 deep" in error_of(make_pipeline(make_pipeline(step), tree))
    products = PolynomialFeatures(3).fit(np.ones((1, 200)))
    assert "may give 1,048,576 features" in error_of(make_pipeline(products, tree))
