"""Models of every kind, for the tests on the host and those on a device."""

from functools import cache

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from threadpoolctl import threadpool_limits

from forest.core import reference
from forest.core.ensemble import LEAF
from forest.core.schema import Schema
from forest.gpu.source import Kernel
from tests.engine.random_models import grow
from tests.importers.support import numbers, target
from tests.support import stump

X, SCORE = numbers(0, n_levels=9)
METHODS = (
    *("predict", "predict_proba", "decision_function", "score_samples"),
    *("apply", "predict_per_tree"),
)


def _forest(y):
    return ensemble.RandomForestClassifier(6, random_state=0).fit(X, y)


def _xgboost(kind, estimator="XGBClassifier", **settings):
    import xgboost

    model = getattr(xgboost, estimator)(n_estimators=6, n_jobs=1, **settings)
    return model.fit(X, target(SCORE, kind))


def _lightgbm(kind, estimator, **settings):
    import lightgbm

    model = getattr(lightgbm, estimator)(
        n_estimators=6, min_data_per_group=5, n_jobs=1, verbose=-1, **settings
    )
    return model.fit(X, target(SCORE, kind), categorical_feature=[4])


def _catboost():
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(6, verbose=0, allow_writing_files=False, thread_count=1)
    return model.fit(X, target(SCORE, "classes"))


RECIPES = {
    "text labels": lambda: _forest(np.where(SCORE > 0, "yes", "no")),
    "several targets": lambda: _forest(3 * target(SCORE, "labels") + 1),
    "several values": lambda: ensemble.ExtraTreesRegressor(6, random_state=0).fit(
        X, target(SCORE, "reals")
    ),
    # The offset is then the very score of a training row.
    "outliers": lambda: ensemble.IsolationForest(
        n_estimators=9, contamination=30 / (len(X) - 1), random_state=0
    ).fit(X),
    "histograms": lambda: ensemble.HistGradientBoostingClassifier(max_iter=6).fit(
        X, SCORE > 0
    ),
    "several cuts": lambda: _xgboost("labels"),
    "softmax": lambda: _xgboost("classes"),
    "counts": lambda: _xgboost("positive", "XGBRegressor", objective="count:poisson"),
    "categories": lambda: _lightgbm("binary", "LGBMClassifier", zero_as_missing=True),
    "linear leaves": lambda: _lightgbm("real", "LGBMRegressor", linear_tree=True),
    "symmetric trees": _catboost,
}


@cache
def trained(name):
    with threadpool_limits(1):
        return RECIPES[name]()


def one_tree_over(n_features, precision):
    """Return a tree that splits once on each feature, and rows for it."""
    random = np.random.default_rng(0)
    left, right = grow(random, n_features, bushiness=1)
    feature = np.zeros(len(left), int)
    feature[left != LEAF] = random.permutation(n_features)
    tree = stump(
        schema=Schema(n_features, precision=precision),
        tree_bounds=[0, len(left)],
        left=left,
        right=right,
        feature=feature,
        threshold=random.normal(size=len(left)),
        values=random.normal(size=(np.sum(left == LEAF), 1)),
    )
    return tree, random.normal(size=(70, n_features))


def assert_matches_reference(score, model, rows):
    """`score` takes a kernel, and returns its results for the rows."""
    assert_array_equal(score(Kernel.LEAF_IDS), reference.leaf_ids(model, rows))
    values = reference.leaf_values(model, rows)
    assert_array_equal(score(Kernel.TREE_VALUES), values.reshape(len(values), -1))
    assert_array_equal(score(Kernel.MARGINS), reference.margins(model, rows))
    responses = reference.responses(model, rows)
    assert_allclose(score(Kernel.RESPONSES), responses, 1e-12, 1e-15)


def assert_same_answer(answer, expected):
    assert type(answer) is type(expected)
    if isinstance(expected, list):
        answer, expected = np.array(answer), np.array(expected)
    assert (answer.shape, answer.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        assert_allclose(answer, expected, 1e-12, 1e-15)
    else:
        assert_array_equal(answer, expected)
