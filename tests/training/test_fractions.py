"""With fractional targets and weights, the trees are as good as scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import forest
from forest.training import growing
from tests.training.support import NAMES, assert_same_trees, fit_both, make_data

NOISES = {
    "normal": lambda random, n: random.normal(size=n),
    "log-normal": lambda random, n: random.lognormal(0, 2.5, n),
    "Cauchy": lambda random, n: random.standard_cauchy(n),
}


@pytest.mark.parametrize("name", [NAMES[1], NAMES[3]])
@pytest.mark.parametrize("noise", NOISES)
def test_errors_on_new_rows_match_scikit_learns_over_many_seeds(name, noise):
    log_ratios = []
    for seed in range(30):
        random = np.random.default_rng(seed)
        X = random.normal(size=(900, 4)).astype(np.float32)
        truth = 5 * X[:, 0] + 3 * X[:, 1] * X[:, 2]
        y = truth[:300] + NOISES[noise](random, 300)
        models = fit_both(name, X[:300], y, trainer="forest", random_state=seed)
        ours, theirs = (
            np.median(abs(model.estimators_[0].predict(X[300:]) - truth[300:]))
            for model in models
        )
        log_ratios.append(np.log(ours / theirs))
    assert np.mean(log_ratios) < 3 * np.std(log_ratios) / np.sqrt(30) < 0.06


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_splits_without_ties_are_scikit_learns(name, n_classes):
    X, y = make_data(3000, n_classes=n_classes)
    random = np.random.default_rng(0)
    if name.endswith("Regressor"):
        y = 1000 + y + random.standard_t(n_classes, len(y))
    options = {"bootstrap": False, "max_depth": 4, "min_samples_leaf": 20}
    weights = random.lognormal(0, 2, len(y))
    ours, theirs = fit_both(name, X, y, weights, trainer="forest", **options)
    for tree, wanted in zip(ours, theirs, strict=True):
        for field in ("feature", "threshold", "value", "weighted_n_node_samples"):
            got, expected = getattr(tree.tree_, field), getattr(wanted.tree_, field)
            assert_allclose(got, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", NAMES)
def test_weights_and_targets_of_any_size_give_sound_trees(name):
    X, y = make_data(500)
    X[:, 3] = X[:, 3].round()
    X[::7, 3:] = np.nan
    random = np.random.default_rng(0)
    if name.endswith("Regressor"):
        y = random.normal(size=len(y)) * 10.0 ** random.integers(-200, 200, len(y))
    weights = 10.0 ** random.integers(-30, 30, len(y))
    model = getattr(forest, name)(3, bootstrap=False, random_state=0, trainer="forest")
    for tree in model.fit(X, y, weights):
        n_rows = np.asarray(tree.decision_path(X).sum(axis=0)).ravel()
        assert n_rows.tolist() == tree.tree_.n_node_samples.tolist()
        assert n_rows.min() > 0
        assert np.isfinite(tree.tree_.value).all()


@pytest.mark.parametrize("name", NAMES)
def test_trees_are_the_same_for_any_threads_and_kernels(name, monkeypatch):
    X, y = make_data(1500)
    X[::5, 1] = np.nan
    weights = np.random.default_rng(0).random(len(y))
    if name.endswith("Regressor"):
        y = np.exp(y + X[:, 4])

    def fit(n_jobs):
        model = getattr(forest, name)(
            8, n_jobs=n_jobs, random_state=0, trainer="forest"
        )
        return model.fit(X, y, weights)

    alone = fit(1)
    assert_same_trees(fit(3), alone)
    monkeypatch.setattr(growing, "has_avx2", lambda: False)
    assert_same_trees(fit(-1), alone)
