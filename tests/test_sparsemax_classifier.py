import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from forest import SparsemaxClassifier, ops
from forest.sparsemax_classifier import _OPTIMIZERS
from tests.support import ROOT

X, Y = make_classification(
    200, 10, n_informative=4, n_redundant=0, n_classes=4, random_state=0
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([SparsemaxClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_letter_is_as_accurate_as_logistic_regression():
    table = pd.read_parquet(ROOT / "data" / "letter.parquet")
    y, X = table.pop("target").to_numpy(str), scale(table.to_numpy(float))
    ours = SparsemaxClassifier(random_state=0).fit(X[:14_000], y[:14_000])
    theirs = LogisticRegression(max_iter=500).fit(X[:14_000], y[:14_000])
    X, y = X[14_000:], y[14_000:]
    assert ours.score(X, y) > theirs.score(X, y) - 0.01
    is_candidate = ours.predict_proba(X) > 0
    assert is_candidate.sum(axis=1).mean() < 5
    assert is_candidate[y[:, None] == ours.classes_].mean() > 0.9


@pytest.mark.parametrize("optimizer", _OPTIMIZERS.values())
def test_every_optimizer_finds_the_penalised_optimum(optimizer):
    rates = {ops.Adadelta: 0.5, ops.Adam: 0.01, ops.AdamW: 0.01, ops.RMSProp: 0.0007}
    model = SparsemaxClassifier(
        l1=0.01,
        l2=0.1,
        optimizer=optimizer,
        learning_rate=rates.get(optimizer, 0.1),
        max_iter=400,
        tol=None,
    ).fit(X, Y)
    errors = model.predict_proba(X) - np.eye(4)[Y]
    slope = errors.T @ X / len(X) + 0.1 * model.coef_
    is_clear = np.abs(model.coef_) > 0.01
    assert_allclose(slope[is_clear], -0.01 * np.sign(model.coef_[is_clear]), atol=4e-3)
    assert np.abs(slope).max() < 0.015
    assert (model.coef_ == 0).any() == hasattr(optimizer, "l1")


def test_names_and_settings_of_optimizers():
    def coef(optimizer, **settings):
        model = SparsemaxClassifier(optimizer=optimizer, optimizer_params=settings)
        return model.set_params(max_iter=3, tol=None, random_state=0).fit(X, Y).coef_

    assert len(_OPTIMIZERS) == 12
    assert_array_equal(coef("rms_prop"), coef(ops.RMSProp))
    assert_allclose(coef("Momentum", momentum=0), coef("GradientDescent"))


def test_sparse_rows_give_the_same_weights():
    model = SparsemaxClassifier(batch_size=32, fit_intercept=False, random_state=0)
    dense = model.fit(X.clip(0), Y).coef_
    assert_allclose(model.fit(sparse.csc_array(X.clip(0)), Y).coef_, dense, atol=1e-9)
    assert not model.intercept_.any()


def test_partial_fit_goes_on_where_it_stopped_even_after_pickling():
    options = {"batch_size": 32, "tol": None, "random_state": 0}
    model = SparsemaxClassifier(**options).partial_fit(X, Y, classes=range(4))
    model = pickle.loads(pickle.dumps(model)).partial_fit(X, Y).partial_fit(X, Y)
    whole = SparsemaxClassifier(max_iter=3, **options).fit(X, Y)
    assert_array_equal(model.coef_, whole.coef_)


def test_partial_fit_checks_labels():
    model = SparsemaxClassifier()
    with pytest.raises(ValueError, match="first call"):
        model.partial_fit(X, Y)
    model.partial_fit(X[Y == 1], Y[Y == 1], classes=[0, 1, 2])
    with pytest.raises(ValueError, match="label 3"):
        model.partial_fit(X, Y)
    with pytest.raises(ValueError, match="Expected the classes"):
        model.partial_fit(X, Y, classes=[0, 1, 2, 3])


@pytest.mark.parametrize("rate", [1e9, 1e300])
def test_a_fit_that_diverges_raises_and_loses_nothing(rate):
    model = SparsemaxClassifier(optimizer="Momentum", learning_rate=rate)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.set_params(learning_rate=0.1).partial_fit(X, Y, classes=range(4))
    before = model.coef_.copy()
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate=rate).partial_fit(X, Y)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X[:, :3], Y)
    assert_array_equal(model.coef_, before)
    assert model.n_features_in_ == X.shape[1]


def test_a_fit_that_is_worse_than_none_warns():
    with pytest.warns(ConvergenceWarning, match="worse than weights of zero"):
        SparsemaxClassifier(random_state=0).fit(1e4 * X, Y)


def test_only_the_proportions_of_weights_matter():
    model = SparsemaxClassifier(max_iter=3, tol=None, random_state=0)
    plain = model.fit(X, Y).coef_
    assert_array_equal(model.fit(X, Y, np.full(len(Y), 1e308)).coef_, plain)


def test_too_few_passes_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        SparsemaxClassifier(max_iter=2).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "weights", "message"),
    [
        ({"l1": -1}, None, "l1"),
        ({"optimizer": "lbfgs"}, None, "Expected an optimizer of GradientDescent"),
        ({"optimizer": dict}, None, "Expected an optimizer"),
        ({"optimizer_params": {"lr": 1}}, None, "outside optimizer_params"),
        ({}, -np.ones(200), "Negative"),
        ({}, np.zeros(200), "non-zero"),
    ],
)
def test_bad_arguments(options, weights, message):
    with pytest.raises(ValueError, match=message):
        SparsemaxClassifier(**options).fit(X, Y, weights)
