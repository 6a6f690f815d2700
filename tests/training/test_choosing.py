"""Which trainer runs, and what the estimators promise whichever it is."""

import pickle
import warnings

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.tree import BaseDecisionTree, export_text

import forest
from forest._runtime.loading import Lazy
from forest.training import fitting, growing, probe, scope
from forest.training.releases import RULES
from tests.training.support import NAMES, assert_same_trees, fit_both, make_data

X, Y = make_data()
FRACTIONS = np.random.default_rng(1).random(len(X))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("trainer", ["auto", "forest", "scikit-learn"])
def test_the_attribute_names_the_trainer_that_ran(name, trainer, monkeypatch):
    n_rows_seen, fit = [], BaseDecisionTree._fit

    def watched(tree, X, *arguments, **keywords):
        n_rows_seen.append(len(X))
        return fit(tree, X, *arguments, **keywords)

    monkeypatch.setattr(BaseDecisionTree, "_fit", watched)
    model = getattr(forest, name)(2, trainer=trainer).fit(X, Y)
    assert model.trainer_ == trainer.replace("auto", "forest")
    assert n_rows_seen.count(len(X)) == (2 if trainer == "scikit-learn" else 0)
    assert clone(model).trainer == trainer


UNSUPPORTED = {
    "criterion='absolute_error'": ({"criterion": "absolute_error"}, X, None),
    "criterion='poisson'": ({"criterion": "poisson"}, X, None),
    "max_leaf_nodes": ({"max_leaf_nodes": 5}, X, None),
    "monotonic_cst": ({"monotonic_cst": [1, 0, 0, 0, 0]}, X, None),
    "sparse input": ({}, sparse.csr_matrix(X), None),
    "a negative": ({"bootstrap": False}, X, np.where(FRACTIONS < 0.1, -1, 2)),
}
if "categorical_features" in ensemble.RandomForestRegressor().get_params():
    UNSUPPORTED["categorical_features"] = ({"categorical_features": [0]}, X > 0, None)


@pytest.mark.parametrize("option", UNSUPPORTED)
def test_what_the_trainer_does_not_do_is_left_to_scikit_learn_or_named(option):
    parameters, rows, weights = UNSUPPORTED[option]
    ours, theirs = fit_both(NAMES[1], rows, Y, weights, **parameters)
    assert ours.trainer_ == "scikit-learn"
    assert_same_trees(ours, theirs)
    with pytest.raises(ValueError, match=f"does not support {option}"):
        ours.set_params(trainer="forest").fit(rows, Y, weights)


def test_a_parameter_from_a_later_release_is_not_ignored(monkeypatch):
    known = scope._KNOWN_PARAMETERS - {"max_depth"}
    monkeypatch.setattr(scope, "_KNOWN_PARAMETERS", known)
    model = forest.RandomForestClassifier(2)
    assert model.fit(X, Y).trainer_ == "forest"
    assert model.set_params(max_depth=3).fit(X, Y).trainer_ == "scikit-learn"
    with pytest.raises(ValueError, match="does not support max_depth"):
        model.set_params(trainer="forest").fit(X, Y)


@pytest.mark.parametrize(
    ("name", "y", "weights", "parameters", "trainer"),
    [
        (NAMES[1], FRACTIONS, None, {}, "scikit-learn"),
        (NAMES[1], Y * 1e9 + 1, None, {}, "scikit-learn"),
        (NAMES[1], Y * 2.0**-600, None, {}, "scikit-learn"),
        (NAMES[1], Y * 2.0**40, None, {}, "forest"),
        (NAMES[1], np.hstack([Y[1:], 2e7 + 1]), None, {}, "forest"),
        (NAMES[1], Y * 0, None, {}, "forest"),
        (NAMES[2], Y, FRACTIONS, {}, "scikit-learn"),
        (NAMES[2], Y, Y * 1e9 + 1, {}, "forest"),
        (NAMES[0], Y, np.float32(Y + 2**23), {}, "forest"),
        (NAMES[0], Y, None, {"class_weight": "balanced_subsample"}, "scikit-learn"),
        (
            NAMES[0],
            Y,
            FRACTIONS,
            {"class_weight": "balanced"},
            "forest" if RULES.draws_by_weight else "scikit-learn",
        ),
    ],
)
def test_auto_trains_only_where_sums_are_exact(name, y, weights, parameters, trainer):
    ours, theirs = fit_both(name, X, y, weights, **parameters)
    assert ours.trainer_ == trainer
    assert_same_trees(ours, theirs)


def with_cell(value):
    changed = X.copy()
    changed[0, 0] = value
    return changed


BAD_CALLS = {
    "infinity": ({}, with_cell(np.inf), Y, None),
    "no rows": ({}, X[:0], Y[:0], None),
    "lengths": ({}, X, Y[1:], None),
    "missing target": ({}, X, np.where(Y, Y, np.nan), None),
    "mixed labels": ({}, X, np.array(["a", None, "b"], object)[Y], None),
    "a label for each row": ({}, X, X[:, 0].astype(str).astype(object), None),
    "column of targets": ({}, X, Y[:, np.newaxis], None),
    "short weights": ({}, X, Y, Y[1:]),
    "zero weights": ({}, X, Y, Y * 0),
    "one weight": ({"n_estimators": 9}, X, Y, np.arange(len(Y)) == 0),
    "depth": ({"max_depth": 0}, X, Y, None),
    "threads": ({"n_jobs": 0}, X, Y, None),
    "samples": ({"bootstrap": False, "max_samples": 5}, X, Y, None),
    "no bag": ({"bootstrap": False, "oob_score": True}, X, Y, None),
    "small bag": ({"bootstrap": True, "oob_score": True}, X, Y, None),
}


@pytest.mark.parametrize("name", [NAMES[0], NAMES[3]])
@pytest.mark.parametrize("call", BAD_CALLS)
def test_errors_and_warnings_are_scikit_learns(name, call):
    parameters, *data = BAD_CALLS[call]

    def complaints(module):
        model = getattr(module, name)(2, random_state=0).set_params(**parameters)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            errors = []
            try:
                model.fit(*data)
            except (TypeError, ValueError) as error:
                errors.append(error)
        return {repr(each) for each in [*errors, *(each.message for each in caught)]}

    assert complaints(forest) == complaints(ensemble)


@pytest.mark.parametrize("trainer", ["fast", None, ["forest"]])
def test_an_unknown_trainer_is_an_invalid_parameter(trainer):
    with pytest.raises(ValueError, match="The 'trainer' parameter"):
        forest.RandomForestClassifier(trainer=trainer).fit(X, Y)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_warm_starts_and_out_of_bag_scores_are_the_same(name, n_outputs, monkeypatch):
    y = Y if n_outputs == 1 else X[:, :2] > 0
    options = {"bootstrap": True, "max_samples": 0.3, "warm_start": True}
    ours, theirs = fit_both(name, X, y, Y + 1, n_estimators=3, **options)
    theirs.set_params(n_estimators=12, oob_score=True).fit(X, y, Y + 1)
    monkeypatch.setattr(BaseDecisionTree, "_validate_X_predict", None)
    ours.set_params(n_estimators=12, oob_score=True).fit(X, y, Y + 1)

    assert ours.trainer_ == "forest"
    assert_same_trees(ours, theirs)
    assert ours.oob_score_ == theirs.oob_score_
    attribute = "oob_prediction_" if "Regressor" in name else "oob_decision_function_"
    assert_array_equal(
        getattr(ours, attribute), getattr(theirs, attribute), strict=True
    )
    assert_array_equal(ours.estimators_samples_, theirs.estimators_samples_)


def test_a_shared_generator_is_left_in_the_same_state():
    generators = [np.random.RandomState(3), np.random.RandomState(3)]
    for module, generator in zip((forest, ensemble), generators, strict=True):
        module.RandomForestClassifier(3, random_state=generator).fit(X, Y)
    assert generators[0].rand() == generators[1].rand()


def test_the_trees_work_with_scikit_learns_tools():
    ours, theirs = fit_both(NAMES[0], X, Y)
    tree = pickle.loads(pickle.dumps(ours)).estimators_[1]
    assert export_text(tree) == export_text(theirs.estimators_[1])
    assert_array_equal(tree.predict(X), theirs.estimators_[1].predict(X))
    assert not np.shares_memory(*(each.classes_ for each in ours.estimators_))


def test_an_estimator_pickled_before_there_was_a_trainer_still_works():
    old, theirs = fit_both(NAMES[0], X, Y, trainer="scikit-learn")
    del old.trainer, old.trainer_
    loaded = pickle.loads(pickle.dumps(old))
    assert (loaded.trainer, loaded.trainer_) == ("auto", "scikit-learn")
    assert_array_equal(loaded.predict(X), theirs.predict(X))
    for refitted in (clone(loaded).fit(X, Y), loaded.fit(X, Y)):
        assert refitted.trainer_ == "forest"
        assert_same_trees(refitted, theirs)


def test_subclasses_keep_their_own_constructors_fits_and_trees():
    class Logged(ensemble.RandomForestClassifier):
        def fit(self, X, y, sample_weight=None):
            self.logged_ = True
            return super().fit(X, y, sample_weight)

    class Mixed(forest.RandomForestClassifier, Logged):
        pass

    class Deepening(forest.RandomForestClassifier):
        def __init__(self):
            super().__init__(3, random_state=0)
            self.depths = iter([1, 2, 3])

        def _make_estimator(self, **options):
            tree = super()._make_estimator(**options)
            return tree.set_params(max_depth=next(self.depths))

    assert Mixed(2).fit(X, Y).logged_
    with pytest.raises(ValueError, match="base class"):
        Mixed(2, trainer="forest").fit(X, Y)
    assert [tree.get_depth() for tree in Deepening().fit(X, Y)] == [1, 2, 3]


def test_a_backend_of_the_users_choice_gets_the_work():
    class Cluster(joblib.parallel.ThreadingBackend):
        pass

    with joblib.parallel_config(Cluster(), n_jobs=2):
        assert forest.RandomForestClassifier(2).fit(X, Y).trainer_ == "scikit-learn"


@pytest.mark.parametrize("agrees", [True, False])
def test_an_untested_release_is_probed_once(agrees, monkeypatch):
    outcomes = []

    def run_probe():
        outcomes.append(probe.grows_the_same_trees(fitting.fit_with_trainer))
        return outcomes[-1]

    monkeypatch.setattr(fitting, "RULES", RULES._replace(is_tested=False))
    monkeypatch.setattr(fitting, "_passes_probe", Lazy(run_probe))
    if not agrees:
        other = RULES._replace(tolerance=1e-7 - RULES.tolerance)
        monkeypatch.setattr(growing, "RULES", other)
    for name in NAMES:
        ours, theirs = fit_both(name, X * 1e-6, Y)
        assert ours.trainer_ == ("forest" if agrees else "scikit-learn")
        assert_same_trees(ours, theirs)
    assert outcomes == [agrees]
