"""SHAP values against their definition, and the properties that follow from it."""

import _thread
import math
import pickle
import signal
import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import forest
from forest.core import reference
from forest.core.ensemble import LEAF, LinearLeaves
from forest.core.schema import Schema
from forest.core.tasks import Regression
from forest.engine.layout import CONTROL_SPECIAL, lay_out
from forest.explain import shapley
from tests.engine.random_models import grow, models_and_rows
from tests.support import stump


def forest_of(ensemble, n_jobs=1):
    return forest.Forest._of(lay_out(ensemble), n_jobs)


def expected_margins(ensemble, X, known):
    """Follow each row where a split's feature is known, and the covers elsewhere."""
    values, missing = reference._read(ensemble.schema, X)
    leaf_number = np.cumsum(ensemble.is_leaf) - 1
    sums = np.tile(ensemble.start, (len(values), 1))
    for root, first in zip(ensemble.tree_bounds, ensemble.first_margin, strict=False):
        waiting = [(root, np.ones(len(values)))]
        while waiting:
            node, weight = waiting.pop()
            if ensemble.is_leaf[node]:
                given = ensemble.values[leaf_number[node]]
                sums[:, first : first + len(given)] += np.outer(weight, given)
                continue
            left, right = root + ensemble.left[node], root + ensemble.right[node]
            total = ensemble.cover[left] + ensemble.cover[right]
            share = ensemble.cover[right] / total if total else 0.5
            if (feature := ensemble.feature[node]) in known:
                nodes = np.full(len(values), node)
                share = np.where(
                    missing[:, feature],
                    ~ensemble.missing_left[node],
                    reference._goes_right(ensemble, nodes, values[:, feature]),
                )
            waiting += [(left, weight * (1 - share)), (right, weight * share)]
    return sums / ensemble.divisor + ensemble.offset


def by_definition(ensemble, X):
    n = ensemble.schema.n_features
    subsets = [frozenset(s) for k in range(n + 1) for s in combinations(range(n), k)]
    worth = {known: expected_margins(ensemble, X, known) for known in subsets}
    values = [
        sum(
            (worth[known | {feature}] - worth[known]) / n / math.comb(n - 1, len(known))
            for known in subsets
            if feature not in known
        )
        for feature in range(n)
    ]
    return np.stack([*values, worth[frozenset()]], axis=-1)


def explainable(ensemble):
    random = np.random.default_rng(ensemble.n_nodes)
    cover = random.choice(
        [0, 1, 2.5, 70, 0.1][: random.integers(4, 6)], ensemble.n_nodes
    )
    cover[ensemble.tree_bounds[:-1]] = 1
    task = Regression(n_margins=ensemble.task.n_margins)
    return replace(ensemble, linear=None, cover=cover, task=task)


@given(models_and_rows())
def test_values_are_those_of_the_definition(case):
    ensemble, X = explainable(case[0]), case[1][:5]
    n_features = min(ensemble.schema.n_features, 2 if ensemble.n_nodes > 400 else 5)
    ranges = ensemble.schema.missing_ranges
    schema = replace(
        ensemble.schema,
        n_features=n_features,
        missing_ranges=None if ranges is None else ranges[:n_features],
    )
    ensemble = replace(ensemble, schema=schema, feature=ensemble.feature % n_features)
    X = X[:, :n_features]
    expected = by_definition(ensemble, X)
    values = forest_of(ensemble).shap_values(X)
    assert values.ndim == (2 if expected.shape[1] == 1 else 3)
    assert_allclose(values.reshape(expected.shape), expected, atol=1e-11)


@settings(max_examples=2 * settings().max_examples)
@given(models_and_rows())
def test_values_add_up_and_depend_on_nothing_but_the_row(case):
    ensemble, X = explainable(case[0]), case[1][:70]
    model = forest_of(ensemble)
    values = model.shap_values(X)
    margins = reference.margins(ensemble, X)
    assert_allclose(values.sum(axis=-1).reshape(margins.shape), margins, atol=1e-10)
    assert_array_equal(model.shap_values(X[-1:]), values[-1:])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shapley, "has_avx2", lambda: False)
        patch.setattr(shapley, "_MIN_THREAD_COST", 1)
        restored = pickle.loads(pickle.dumps(forest_of(ensemble, n_jobs=3)))
        assert_array_equal(restored.shap_values(X), values)


def random_tree(n_splits, bushiness, n_features, width=1):
    """A tree that tests each feature once, as far as they go round."""
    random = np.random.default_rng(0)
    left, right = grow(random, n_splits, bushiness)
    feature = np.zeros(len(left), int)
    feature[left != LEAF] = np.arange(n_splits) % n_features
    return stump(
        schema=Schema(n_features),
        task=Regression(n_margins=width),
        tree_bounds=[0, len(left)],
        left=left,
        right=right,
        feature=feature,
        threshold=random.normal(size=len(left)),
        values=random.normal(size=(np.sum(left == LEAF), width)),
        cover=random.random(len(left)),
    )


@pytest.mark.parametrize("depth", [60, 600])
def test_values_add_up_on_long_paths_of_distinct_features(depth):
    chain = random_tree(depth, bushiness=0, n_features=depth)
    # The first row follows the chain to its end, and the others leave it ever sooner.
    splits = np.flatnonzero(~chain.is_leaf)
    X = np.tile(np.where(chain.is_leaf[chain.left[splits]], 9.0, -9.0), (20, 1))
    X[np.random.default_rng(0).random(X.shape) < np.linspace(0, 0.5, 20)[:, None]] *= -1
    model = forest_of(chain)
    assert model._layout.survey.max_steps == depth
    assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), atol=1e-11)


def test_relays_and_more_than_64_outputs():
    wide = random_tree(70_000, bushiness=1, n_features=70_000)
    assert (lay_out(wide).nodes[:, 1] == CONTROL_SPECIAL).any(), (
        "the case must need relays"
    )
    many = random_tree(30, bushiness=1, n_features=4, width=130)
    many = replace(many, values=many.values * (many.values > 1))
    for ensemble in (wide, many):
        X = np.random.default_rng(0).normal(size=(3, ensemble.schema.n_features))
        model = forest_of(ensemble)
        assert_allclose(model.shap_values(X).sum(axis=-1), model.predict(X), atol=1e-11)


def test_a_single_leaf_is_all_bias():
    leaf = stump(tree_bounds=[0, 1], left=[LEAF], right=[LEAF], values=[[7.0]], cover=0)
    assert forest_of(leaf).shap_values([[3.0]]).tolist() == [[0, 7]]
    assert forest_of(leaf).shap_values(np.empty((0, 1))).shape == (0, 2)


@pytest.mark.parametrize(
    ("ensemble", "cause"),
    [
        (stump(), "no node covers"),
        (stump(cover=0), "no node covers"),
        (stump(cover=[1, 2, -1]), "negative or not finite"),
        (stump(cover=[1, np.nan, 1]), "negative or not finite"),
        (
            stump(cover=1, linear=LinearLeaves([0, 0], [0, 1, 1], [0], [2])),
            "linear leaves",
        ),
        (random_tree(2001, bushiness=0, n_features=2001), "2,000 distinct features"),
    ],
)
def test_a_model_that_cannot_be_explained_says_why(ensemble, cause):
    model, row = forest_of(ensemble), np.zeros((1, ensemble.schema.n_features))
    for method in (model.shap_values, model.explain):
        with pytest.raises(forest.UnsupportedModelError, match=cause):
            method(row)
    assert len(model.predict(row)) == 1


def test_bad_input_is_refused_as_in_predict(fitted, rows):
    model = forest.convert(fitted)
    infinite = rows.copy()
    infinite[500, 2] = np.inf
    for X in (rows[:, :4], rows[0], [["a"] * 5], infinite, sparse.csr_array(infinite)):
        with pytest.raises(ValueError, match="Expected") as expected:
            model.predict(X)
        for method in (model.shap_values, model.explain):
            with pytest.raises(type(expected.value)) as caught:
                method(X)
            assert str(caught.value) == str(expected.value)


def peak_bytes(call, X):
    tracemalloc.start()
    try:
        call(X)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_scratch_does_not_grow_with_the_rows():
    model = forest_of(random_tree(100, bushiness=1, n_features=100))
    X = np.broadcast_to(np.zeros(100), (60_000, 100))
    assert peak_bytes(model.explain, X) < 24e6 < X.nbytes
    assert peak_bytes(model.shap_values, X) < X.nbytes + 24e6


def test_reasons_need_no_scratch_for_columns_that_no_split_reads():
    model = forest_of(random_tree(5, bushiness=1, n_features=200_000))
    assert peak_bytes(model.explain, sparse.csr_array((64, 200_000))) < 16e6


@pytest.fixture
def _hears_ctrl_c():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_hears_ctrl_c")
@pytest.mark.parametrize(("n_splits", "width"), [(20_000, 1), (500, 100)])
def test_ctrl_c_stops_a_long_call(n_splits, width, monkeypatch):
    model = forest_of(random_tree(n_splits, 1, n_features=4, width=width), n_jobs=2)
    credits, begun = shapley.Explainer._credits, []

    def interrupt_once(explainer, keys, *options):
        begun.append(len(keys))
        if len(begun) == 1:
            _thread.interrupt_main()
        return credits(explainer, keys, *options)

    monkeypatch.setattr(shapley.Explainer, "_credits", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        model.shap_values(np.zeros((20_000, 4), np.float32))
    assert max(begun) * n_splits * width < 1e8, "a block must soon be done"
    assert sum(begun) < 20_000
