import copy
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.inspection import permutation_importance
from sklearn.utils.validation import check_is_fitted

import forest
from tests.support import layout_of

OPTIONAL = {"predict_proba", "decision_function", "score_samples", "classes_"}


@pytest.mark.parametrize(
    ("estimator", "present"),
    [
        (ensemble.RandomForestRegressor, set()),
        (ensemble.RandomForestClassifier, {"predict_proba", "classes_"}),
        (ensemble.GradientBoostingRegressor, {"decision_function"}),
        (ensemble.GradientBoostingClassifier, OPTIONAL - {"score_samples"}),
        (ensemble.IsolationForest, {"decision_function", "score_samples"}),
    ],
)
def test_what_does_not_apply_is_absent(rows, estimator, present):
    model = forest.convert(estimator(n_estimators=2).fit(rows, rows[:, 0] > 0))
    assert {name for name in OPTIONAL if hasattr(model, name)} == present
    assert not hasattr(model, "feature_names_in_")


def test_attributes(fitted):
    model = forest.convert(fitted)
    assert isinstance(model, forest.Forest)
    assert (model.n_trees, model.n_features_in_) == (20, 5)
    assert model.n_nodes == sum(each.tree_.node_count for each in fitted.estimators_)
    assert_array_equal(model.classes_, fitted.classes_, strict=True)
    assert "20 trees" in repr(model)


def test_it_shares_nothing_with_its_source(fitted, rows):
    source = copy.deepcopy(fitted)
    model = forest.convert(source)
    source.classes_[:] = "?"
    source.estimators_[0].tree_.value[:] = 0
    source.estimators_[0].tree_.threshold[:] = 0
    assert_array_equal(model.predict(rows), fitted.predict(rows))
    assert_array_equal(model.predict_proba(rows), fitted.predict_proba(rows))


def test_it_is_freed_without_the_cycle_collector(fitted, rows):
    gc.disable()
    try:
        for _ in range(20):  # A thread of the pool could hold it only now and then.
            model = forest.convert(fitted, n_jobs=2)
            model.predict_proba(np.tile(rows, (99, 1)))
            layout = weakref.ref(layout_of(model))
            del model
            assert layout() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_bad_n_jobs(fitted, n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        forest.convert(fitted, n_jobs=n_jobs)


def test_every_public_name_exists():
    assert all(hasattr(forest, name) for name in forest.__all__)
    assert set(forest.__all__) <= set(dir(forest))
    assert not hasattr(forest, "nothing")


@pytest.mark.parametrize(
    ("kind", "scorers"),
    [
        (ensemble.RandomForestClassifier, [None, "roc_auc", "neg_log_loss"]),
        (ensemble.GradientBoostingClassifier, [None, "roc_auc"]),
        (ensemble.GradientBoostingRegressor, [None, "neg_mean_absolute_error"]),
    ],
)
def test_scorers_and_permutation_importance(rows, kind, scorers):
    y = (rows[:, 0] > rows[:, 1]).astype(int)
    fitted = kind(n_estimators=5, max_depth=2, random_state=0).fit(rows, y)
    model, weights = forest.convert(fitted), rows[:, 2] ** 2
    assert is_classifier(model) == is_classifier(fitted) != is_regressor(model)
    assert model.score(rows, y, weights) == pytest.approx(
        fitted.score(rows, y, weights)
    )
    for scoring in scorers:
        ours, theirs = (
            permutation_importance(
                each, rows, y, scoring=scoring, n_repeats=1, random_state=0
            )
            for each in (model, fitted)
        )
        np.testing.assert_allclose(ours.importances, theirs.importances, atol=1e-12)


def test_a_forest_is_fitted_for_good(rows):
    model = forest.convert(ensemble.IsolationForest(n_estimators=2).fit(rows))
    check_is_fitted(model)
    assert is_outlier_detector(model)
    assert not hasattr(model, "score")
    with pytest.raises(TypeError, match="already trained"):
        model.fit(rows)
