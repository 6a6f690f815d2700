"""Seeded runs against the real estimators."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

import forest
from forest.importers.libraries import to_ensemble
from tests.support import (
    ROOT,
    assert_kernels_match_reference,
    assert_same_answers,
    neighbours,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:overflow encountered", "ignore:invalid value", "ignore:The number of unique"
)

seeds = st.integers(0, 2**31)
LABELS = [
    np.array([-5, 0, 7, 2**40]),
    np.array(["b", "a", "é", "long name"]),
    np.array(["b", "a", "c", "d"], dtype=object),
    np.array([1.0, 3.0, -2.0, 8.0]),
    np.array([True, False]),
]


class Case:
    """Random training data, and rows that sit on the fitted model's thresholds."""

    def __init__(self, seed, *, missing):
        self.random = random = np.random.default_rng(seed)
        self.seed = seed
        shape = self.pick(30, 300), self.pick(1, 4, 12)
        scales = random.choice([1, 1e-4, 1e6, 1e30], shape[1], p=[0.7, 0.1, 0.1, 0.1])
        self.X = np.round(random.normal(size=shape), self.pick(0, 1, 9)) * scales
        self.X[random.random(shape) < (self.pick(0, 0.2) if missing else 0)] = np.nan

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def fit(self, model, n_outputs=1, n_classes=None):
        shape = len(self.X), n_outputs
        if is_classifier(model):
            labels = self.pick(*(LABELS if n_outputs == 1 else LABELS[:2]))[:n_classes]
            counts = self.random.integers(2, len(labels) + 1, size=n_outputs)
            y = labels[self.random.permuted(np.indices(shape)[0] % counts, axis=0)]
        else:
            y = self.random.gamma(2, size=shape)
        model.set_params(random_state=self.seed)
        weights = self.pick(None, self.random.uniform(0.5, 3, len(y)))
        self.fitted = model.fit(
            self.X, y[:, 0] if n_outputs == 1 else y, sample_weight=weights
        )

    def check(self):
        imported = to_ensemble(self.fitted)
        schema, model = imported.schema, forest.convert(self.fitted)
        X = np.tile(self.X, (3, 1))
        for feature, column in enumerate(X.T):
            marks = imported.threshold[
                (imported.feature == feature) & ~imported.is_leaf
            ]
            pool = np.concatenate(
                [neighbours(marks, kind) for kind in (np.float32, np.float64)]
                + [[0.0, -0.0, np.nan, np.inf, -np.inf, 1e300] * (1 + len(marks) // 9)]
            )
            if not schema.allows_nan:
                pool = pool[~np.isnan(pool)]
            if not schema.allows_infinity or feature in schema.categories:
                pool = pool[~(np.abs(pool) > np.finfo(np.float32).max)]
            replaced = self.random.random(len(X)) < np.linspace(-0.5, 1, len(X))
            column[replaced] = self.random.choice(pool, replaced.sum())

        assert_same_answers(model, self.fitted, X)
        assert_same_answers(model, self.fitted, X[-3:].astype(np.float32))
        assert_kernels_match_reference(imported, X[-60:])
        if schema.absent_entry != "refused":
            X[self.random.random(X.shape) < 0.5] = 0
            if schema.stored_nan == "refused":
                X[np.isnan(X)] = 0
            assert_same_answers(model, self.fitted, sparse.csr_matrix(X))


@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeClassifier,
        tree.DecisionTreeRegressor,
        tree.ExtraTreeClassifier,
        tree.ExtraTreeRegressor,
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
    ],
)
@given(seed=seeds)
def test_trees_and_forests(estimator, seed):
    case = Case(seed, missing=True)
    model = estimator(
        max_depth=case.pick(None, None, 1, 5),
        max_leaf_nodes=case.pick(None, None, 20),
        ccp_alpha=case.pick(0.0, 0.0, 0.003),
    )
    if hasattr(model, "n_estimators"):
        model.n_estimators = case.pick(1, 2, 6)
    case.fit(model, n_outputs=case.pick(1, 1, 3))
    case.check()


@pytest.mark.parametrize("voting", [True, False])
@given(seed=seeds)
def test_bagging(voting, seed):
    case = Case(seed, missing=True)
    kind = "Classifier" if voting else "Regressor"
    member = getattr(tree, case.pick("DecisionTree", "ExtraTree") + kind)
    model = getattr(ensemble, f"Bagging{kind}")(
        case.pick(None, member(max_depth=3)),
        n_estimators=4,
        max_samples=case.pick(1.0, 12),
        max_features=case.pick(1.0, 0.6),
        bootstrap_features=case.pick(True, False),
    )
    case.fit(model, n_outputs=1 if voting else case.pick(1, 2))
    case.check()


@given(seed=seeds)
def test_isolation_forest(seed):
    case = Case(seed, missing=True)
    case.fitted = ensemble.IsolationForest(
        n_estimators=7,
        max_samples=case.pick("auto", 1, 2, 20),
        max_features=case.pick(1.0, 0.6),
        contamination=case.pick("auto", 0.1, 0.5),
        random_state=seed,
    ).fit(case.X)
    case.check()


@pytest.mark.parametrize(
    "loss",
    ["log_loss", "exponential", "squared_error", "absolute_error", "huber", "quantile"],
)
@given(seed=seeds)
def test_gradient_boosting(loss, seed):
    case = Case(seed, missing=False)
    if loss in ("log_loss", "exponential"):
        estimator = ensemble.GradientBoostingClassifier
        dummy = DummyClassifier(strategy="uniform")
    else:
        estimator, dummy = ensemble.GradientBoostingRegressor, DummyRegressor()
    model = estimator(
        loss=loss,
        n_estimators=case.pick(1, 6),
        learning_rate=case.pick(0.1, 0.7),
        init=case.pick(None, "zero", dummy),
    )
    case.fit(model, n_classes=2 if loss == "exponential" else None)
    case.check()


@pytest.mark.parametrize(
    "loss",
    ["log_loss", "squared_error", "absolute_error", "gamma", "poisson", "quantile"],
)
@given(seed=seeds)
def test_hist_gradient_boosting(loss, seed):
    case = Case(seed, missing=True)
    if loss == "log_loss":
        model = ensemble.HistGradientBoostingClassifier()
    else:
        model = ensemble.HistGradientBoostingRegressor(loss=loss, quantile=0.8)
    is_category = case.random.random(case.X.shape[1]) < case.pick(0, 0.5)
    for column in np.flatnonzero(is_category):
        levels = case.pick([1, 3, 10, np.nan], [0.5, -1, 0, 300], np.arange(70))
        case.X[:, column] = case.random.choice(levels, len(case.X))
    model.set_params(
        max_iter=5,
        min_samples_leaf=3,
        categorical_features=is_category if is_category.any() else None,
    )
    case.fit(model)
    case.check()


@pytest.fixture(scope="module")
def adult():
    frame = pd.read_parquet(ROOT / "data" / "adult.parquet").iloc[:4000]
    return frame.drop(columns="target"), frame["target"]


@pytest.mark.parametrize("dtype", ["category", object])
def test_categories_in_frames_are_matched_by_value(adult, dtype):
    X, y = adult
    names = list(X.select_dtypes(exclude="number"))
    X = X.astype(dict.fromkeys(names, dtype))
    fitted = ensemble.HistGradientBoostingClassifier(
        max_iter=20, categorical_features=names
    ).fit(X[:3000], y[:3000])
    model = forest.convert(fitted)

    unseen = X.astype({"race": object})
    unseen.loc[::3, "race"] = "unheard of"
    recoded = X.astype(dict.fromkeys(names, "category"))
    for name in names:
        backwards = recoded[name].cat.categories[::-1]
        recoded[name] = recoded[name].cat.reorder_categories(backwards)
    for frame in (X, unseen, recoded, X[:1]):
        assert_same_answers(model, fitted, frame)
    expected = model.predict_proba(X)
    for other in (X.to_numpy(), X.to_numpy().tolist(), X.convert_dtypes()):
        assert_array_equal(model.predict_proba(other), expected)


with_categorical_trees = pytest.mark.skipif(
    "categorical_features" not in tree.DecisionTreeRegressor().get_params(),
    reason="Trees split on categories from scikit-learn 1.10, which needs Python 3.12.",
)


@with_categorical_trees
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # from fit
@pytest.mark.parametrize(
    ("model", "n_codes"),
    [
        (tree.DecisionTreeClassifier(), 250),
        (tree.ExtraTreeRegressor(), 3),
        (ensemble.RandomForestRegressor(5), 40),
        (ensemble.ExtraTreesClassifier(5), 400),
        (forest.RandomForestClassifier(5), 40),
        (forest.ExtraTreesRegressor(5), 40),
    ],
)
def test_trees_and_forests_that_split_on_categories(model, n_codes):
    random = np.random.default_rng(n_codes)
    X = pd.DataFrame(
        {
            "size": random.choice([*random.normal(size=30), np.nan], 1500),
            "town": pd.Categorical(random.choice([*"abcdefg", None], 1500)),
            "code": 3.0 * random.integers(n_codes, size=1500) - 5,
        }
    )
    y = (X["code"] % 7 > 3) ^ (X["size"] > 1) ^ X["town"].isin(["a", "d", None])
    model.set_params(categorical_features=[1, 2], random_state=0)
    settings = {k: v for k, v in model.get_params().items() if k != "trainer"}
    fitted = getattr(ensemble, type(model).__name__, type(model))(**settings)
    unseen = X.assign(town=X["town"].cat.rename_categories({"b": "z"}), code=X.code + 1)
    codes = X.assign(town=X["town"].cat.codes).to_numpy()
    for training, fresh in ((X, unseen), (codes, codes + 1)):
        fitted.fit(training[:1000], y[:1000])
        converted = model.fit(training[:1000], y[:1000])
        if not hasattr(model, "forest_"):
            converted = forest.convert(model)
        for rows in (training, fresh, training[:1]):
            assert_same_answers(converted, fitted, rows)


@with_categorical_trees
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # from fit
def test_a_quantile_forest_that_splits_on_categories():
    X = pd.DataFrame({"town": pd.Categorical([*"abcd"] * 100)})
    y = np.tile([10, 0, 20, 0], 100) + np.repeat([1, 2, 3, 4], 100)
    fitted = forest.RandomForestQuantileRegressor(
        5, categorical_features=[0], max_samples_leaf=None, random_state=0
    ).fit(X, y)
    expected = [[11, 14], [1, 4], [21, 24], [1, 4]]
    assert_array_equal(fitted.predict(X[:4], quantiles=[0.1, 0.9]), expected)
    model = forest.convert(fitted)
    assert_array_equal(model.predict_quantiles(X[:4], [0.1, 0.9]), expected)


@with_categorical_trees
def test_bagged_trees_with_categories_of_their_own_are_refused(rows):
    member = tree.DecisionTreeRegressor(categorical_features=[0])
    fitted = ensemble.BaggingRegressor(member, 2).fit(rows.round() + 9, rows[:, 0])
    with pytest.raises(forest.UnsupportedModelError, match="categorical_features"):
        forest.convert(fitted)


def test_none_can_be_a_category_apart_from_nan():
    X = pd.DataFrame({"c": pd.Series(["a", None, np.nan, "b"] * 30, dtype=object)})
    fitted = ensemble.HistGradientBoostingRegressor(categorical_features=["c"])
    fitted.fit(X, [0, 1, 2, 3] * 30)
    assert len(set(fitted.predict(X))) == 4
    assert_same_answers(forest.convert(fitted), fitted, X)


@pytest.mark.parametrize(
    ("model", "winner"),
    [
        (ensemble.RandomForestClassifier(bootstrap=False), "a"),
        (ensemble.GradientBoostingClassifier(n_estimators=3), "b"),
        (ensemble.HistGradientBoostingClassifier(max_iter=3), "a"),
    ],
)
def test_ties_between_single_leaf_trees(model, winner):
    X = np.zeros((40, 2))
    converted = forest.convert(model.fit(X, ["a", "b"] * 20))
    assert converted.n_nodes == converted.n_trees
    assert set(converted.predict(X)) == {winner}
    assert_same_answers(converted, model, X)


def test_bagged_trees_that_never_saw_a_class(rows):
    class Unweighted(tree.DecisionTreeClassifier):
        def fit(self, X, y):
            return super().fit(X, y)

    fitted = ensemble.BaggingClassifier(Unweighted(), max_samples=5, random_state=0)
    fitted.fit(rows, np.arange(len(rows)) % 9)
    assert len(fitted.estimators_[0].classes_) < 9
    assert_same_answers(forest.convert(fitted), fitted, rows)


def check_large(fitted, X):
    assert_same_answers(forest.convert(fitted), fitted, X)
    assert_kernels_match_reference(to_ensemble(fitted), X[::40])


def test_depth_over_1000():
    X = np.arange(2500.0)[:, np.newaxis]
    fitted = tree.DecisionTreeClassifier().fit(X, np.arange(2500) % 2)
    assert fitted.get_depth() > 1000
    check_large(fitted, np.vstack([X, X + 0.5]))


def test_over_65536_leaves_and_thresholds():
    X = np.arange(140_000.0)[:, np.newaxis]
    fitted = tree.DecisionTreeRegressor().fit(X, X[:, 0])
    assert fitted.get_n_leaves() == len(X)
    check_large(fitted, np.vstack([X, X + 0.5]))


def test_over_65536_features():
    random = np.random.default_rng(0)
    X = sparse.random(300, 200_000, 0.001, "csr", random_state=random)
    fitted = ensemble.RandomForestRegressor(3, max_features=0.01, random_state=0)
    check_large(fitted.fit(X, random.random(300)), X)


@pytest.mark.parametrize("max_depth", [None, 2])
def test_hundreds_of_classes(rows, max_depth):
    fitted = ensemble.RandomForestClassifier(5, max_depth=max_depth, random_state=0)
    check_large(fitted.fit(rows, np.arange(len(rows)) % 300), rows)


def test_what_each_tree_gives(rows, fitted):
    each = forest.convert(fitted).predict_per_tree(rows)
    expected = [member.predict_proba(rows) for member in fitted.estimators_]
    assert_array_equal(each, np.stack(expected, axis=1))

    boosted = ensemble.GradientBoostingRegressor(n_estimators=4, init="zero")
    model = forest.convert(boosted.fit(rows, rows[:, 0]))
    stages = np.transpose(list(boosted.staged_predict(rows)))
    assert_allclose(model.predict_per_tree(rows).cumsum(axis=1), stages, rtol=1e-9)
    assert_array_equal(model.decision_function(rows), model.predict(rows))
