import copy
import gc
import inspect
import pickle
import warnings
import weakref

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import BaseDecisionTree
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import forest
from forest.model import predictor_of

NAMES = [
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
]
METHODS = ("predict", "predict_proba", "predict_log_proba", "apply")
COLUMNS = list("abcde")

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero")


def pair(name, **parameters):
    parameters = {"n_estimators": 5, "random_state": 0} | parameters
    return [getattr(module, name)(**parameters) for module in (forest, ensemble)]


def fitted_pair(name, X, y=None, **parameters):
    y = np.asarray(X)[:, 0] > 0 if y is None else y
    return [each.fit(X, y) for each in pair(name, **parameters)]


def assert_alike(ours, theirs, X):
    for method in METHODS:
        assert hasattr(ours, method) == hasattr(theirs, method)
        if hasattr(theirs, method):
            answer, wanted = getattr(ours, method)(X), getattr(theirs, method)(X)
            assert type(answer) is type(wanted)
            if not isinstance(wanted, list):
                answer, wanted = [answer], [wanted]
            for got, expected in zip(answer, wanted, strict=True):
                assert_array_equal(got, expected, strict=True)


@parametrize_with_checks([getattr(forest, name)(n_estimators=3) for name in NAMES])
def test_scikit_learns_checks_pass_wherever_the_namesake_does(estimator, check):
    try:
        check(estimator)
    except AssertionError:
        namesake = getattr(ensemble, type(estimator).__name__)
        with pytest.raises(AssertionError):
            check(namesake(n_estimators=estimator.n_estimators))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("form", ["missing", "sparse", "frame", "list"])
def test_the_same_seed_gives_the_same_model(name, n_outputs, form, rows):
    y = np.digitize(rows[:, :n_outputs], [0, 1] if n_outputs == 1 else [0])
    X = {
        "missing": np.where(rows > 1.5, np.nan, rows),
        "sparse": sparse.csc_matrix(np.where(rows > 0, rows, 0)),
        "frame": pd.DataFrame(rows * 9, columns=COLUMNS).astype({"b": int}),
        "list": rows.tolist(),
    }[form]
    ours, theirs = pair(name, n_estimators=25, bootstrap=True, oob_score=True)
    for each in (ours, theirs):
        if is_classifier(each):
            each.set_params(class_weight="balanced")
        each.fit(X, y.squeeze(), sample_weight=np.abs(rows[:, 3]) + 3)

    assert isinstance(ours, type(theirs))
    *shared, added = inspect.signature(type(ours)).parameters.values()
    assert shared == list(inspect.signature(type(theirs)).parameters.values())
    assert str(added) == "trainer='auto'"
    assert_alike(ours, theirs, X)
    assert_alike(ours, theirs, X[:1])
    assert ours.forest_.n_trees == 25
    assert vars(ours).keys() == vars(theirs).keys() | {"trainer", "trainer_"}
    assert ours.oob_score_ == theirs.oob_score_
    assert_array_equal(ours.feature_importances_, theirs.feature_importances_)
    assert (ours.decision_path(X)[0] != theirs.decision_path(X)[0]).nnz == 0
    assert_array_equal(forest.convert(ours).predict(X), theirs.predict(X))


@pytest.mark.parametrize("name", NAMES)
def test_the_engine_answers_and_not_the_trees(name, rows, monkeypatch):
    ours, _ = fitted_pair(name, rows)
    engine = ours.forest_
    monkeypatch.setattr(BaseDecisionTree, "_validate_X_predict", None)
    assert ours.score(rows, rows[:, 0] > 0) > 0.9
    assert_array_equal(ours.apply(rows), engine.apply(rows))
    assert ours.forest_ is engine


@pytest.mark.parametrize("name", NAMES)
def test_feature_names_are_checked(name):
    check_dataframe_column_names_consistency(name, pair(name)[0])


def outcome(call, X):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(X).tolist()
        except (ValueError, TypeError) as error:
            result = type(error), str(error)
    return result, {(each.category, str(each.message)) for each in caught}


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("trained_on_frame", [False, True])
@pytest.mark.parametrize("n_rows", [2, 40])
def test_errors_and_warnings_are_scikit_learns(name, trained_on_frame, n_rows, rows):
    frame = pd.DataFrame(rows, columns=COLUMNS)
    ours, theirs = fitted_pair(name, frame if trained_on_frame else rows)
    X, frame = rows[:n_rows], frame[:n_rows]
    for given in [
        *(X, X[:0], X[0], X[:, :4], X[None], X * np.inf, X * 1e300, X + 1j, X > 0),
        *(X.astype(str), X.astype(object), np.ma.array(X), None, "text", {"a": 1}),
        *(frame, frame[:0], frame[COLUMNS[::-1]], frame.assign(f=1), frame * np.inf),
        *(frame.assign(a="x"), frame.assign(a=2**60 + 1), frame.astype("Float64")),
        *(pd.DataFrame(X), sparse.csr_matrix(X * np.nan), sparse.coo_array(X)),
    ]:
        assert outcome(ours.predict, given) == outcome(theirs.predict, given)


def test_an_unfitted_estimator_has_no_engine(rows):
    estimator = forest.RandomForestRegressor()
    assert not hasattr(estimator, "forest_")
    for X in (rows, rows.tolist()):
        with pytest.raises(NotFittedError):
            estimator.predict(X)


CHANGES = {
    "refit": lambda model, X: model.fit(X, X[:, 1] > 0),
    "warm start": lambda model, X: model.set_params(
        warm_start=True, n_estimators=9
    ).fit(X, X[:, 1] > 0),
    "slice": lambda model, X: setattr(model, "estimators_", model.estimators_[1:3]),
    "pop": lambda model, X: model.estimators_.pop(),
    "reverse": lambda model, X: model.estimators_.reverse(),
    "replace one": lambda model, X: model.estimators_.__setitem__(
        2, clone(model[0]).fit(X, X[:, 2] > 0)
    ),
    "refit one": lambda model, X: model[2].fit(X, X[:, 2] > 0),
}


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_the_engine_is_never_stale(name, change, rows):
    ours, theirs = fitted_pair(name, rows, np.prod(rows, axis=1) > 0)
    before = ours.forest_
    for each in (ours, theirs):
        change(each, rows)
    assert_alike(ours, theirs, rows)
    assert_array_equal(ours.forest_.apply(rows), theirs.apply(rows))
    assert ours.forest_ is not before


def test_relabelling_reaches_the_engine(rows):
    ours, _ = fitted_pair(NAMES[0], rows)
    assert ours.forest_.classes_.dtype == bool
    ours.classes_ = np.array(["no", "yes"])
    assert set(ours.forest_.predict(rows)) == set(ours.predict(rows)) == {"no", "yes"}


def test_copies_have_engines_of_their_own_and_none_outlives_its_estimator(rows):
    ours, theirs = fitted_pair(NAMES[0], rows)
    engine = weakref.ref(ours.forest_)
    for twin in (
        pickle.loads(pickle.dumps(ours)),
        copy.deepcopy(ours),
        copy.copy(ours),
    ):
        assert_alike(twin, theirs, rows)
        twin.estimators_ = twin.estimators_[:1]
        assert twin.forest_.n_trees == 1
    assert ours.forest_ is engine()
    del ours
    gc.collect()
    assert engine() is None


def test_the_engines_threads_follow_n_jobs(rows):
    ours, _ = fitted_pair(NAMES[1], rows)
    assert predictor_of(ours.forest_).n_jobs == 1
    with joblib.parallel_config(n_jobs=3):
        assert predictor_of(ours.forest_).n_jobs == 3
    assert predictor_of(ours.set_params(n_jobs=-2).forest_).n_jobs == -2


def test_a_users_subclass_may_override_predict(rows):
    class Doubled(forest.RandomForestRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

        __hash__ = None

    ours = Doubled(5, random_state=0).fit(rows, rows[:, 0] > 0)
    assert_array_equal(
        ours.predict(rows), 2 * fitted_pair(NAMES[1], rows)[1].predict(rows)
    )
    with pytest.raises(forest.UnsupportedModelError, match="Doubled replaces"):
        forest.convert(ours)


def test_scikit_learns_tools_give_the_same_results(rows):
    y = rows[:, 0] * rows[:, 1] > 0

    def results(estimator):
        pipeline = make_pipeline(StandardScaler(), estimator)
        search = GridSearchCV(estimator, {"max_depth": [2, 6]}, n_jobs=2).fit(rows, y)
        return [
            cross_val_score(pipeline, rows, y, scoring="roc_auc", n_jobs=2),
            search.cv_results_["mean_test_score"],
            CalibratedClassifierCV(estimator).fit(rows, y).predict_proba(rows),
            permutation_importance(search, rows, y, random_state=0).importances,
        ]

    for ours, theirs in zip(*map(results, pair(NAMES[0])), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9)
