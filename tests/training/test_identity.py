"""The trainer's trees are those of the installed scikit-learn, array for array."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from forest.training import growing
from forest.training._bootstrap import count_draws
from forest.training.releases import RULES
from tests.training.support import NAMES, assert_same_trees, fit_both, make_data

pytestmark = pytest.mark.filterwarnings(
    "ignore:Using the fractional value",
    "ignore:The number of unique classes",
    "ignore:(overflow|invalid value) encountered",
)

LARGEST = float(np.finfo(np.float32).max)
COLUMNS = {
    "distinct": lambda random, n: random.normal(size=n),
    "constant": lambda random, n: np.full(n, 3.0),
    "two values": lambda random, n: random.integers(2, size=n),
    "few values": lambda random, n: random.integers(-4, 5, size=n),
    "many ties": lambda random, n: random.integers(n // 3 + 1, size=n) / 7,
    "mostly zero": lambda random, n: random.normal(size=n) * (random.random(n) < 0.1),
    "1e-7 apart": lambda random, n: random.integers(8, size=n) * 1e-7,
    "close and few": lambda random, n: random.integers(-6, 7, size=n) * 4e-8,
    "close and many": lambda random, n: random.normal(size=n) * n * 3e-8,
    "next floats": lambda random, n: 1 + random.integers(-5, 6, size=n) * 2.0**-23,
    "extreme": lambda random, n: random.choice(
        [-LARGEST, -1e-45, -0.0, 0.0, 1e-45, 1e30, LARGEST], n
    ),
}
PARAMETERS = {
    "max_features": st.sampled_from([1, 2, 0.5, "sqrt", "log2", None, 20]),
    "bootstrap": st.booleans(),
    "max_depth": st.integers(1, 12),
    "max_samples": st.sampled_from([1, 0.3, 0.9]),
    "min_samples_split": st.sampled_from([3, 7, 0.1]),
    "min_samples_leaf": st.sampled_from([2, 3, 8, 0.05]),
    "min_weight_fraction_leaf": st.sampled_from([0.001, 0.02, 0.25, 0.5]),
    "min_impurity_decrease": st.sampled_from([1e-4, 0.01]),
    "ccp_alpha": st.just(0.005),
}


@st.composite
def problems(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def choose(*options):
        return options[random.integers(len(options))]

    name, n_rows = choose(*NAMES), choose(1, 2, 3, 5, 9, 30, 70, 150, 400, 1200)
    kinds = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=7))
    X = np.column_stack([COLUMNS[kind](random, n_rows) for kind in kinds])
    X = X.astype(np.float32, order=choose("C", "F"))
    signal = X[:, -1].argsort().argsort()[:, np.newaxis] / n_rows * choose(0, 1, 9)
    if choose(False, False, True):
        shares = random.choice([0, 0.05, 0.5, 0.95, 1], len(kinds))
        X[random.random(X.shape) < shares] = np.nan
    n_outputs = choose(1, 1, 1, 2, 3)
    score = signal + random.random((n_rows, n_outputs))
    y = np.floor(score / score.max() * 0.999 * random.choice([2, 2, 3, 11], n_outputs))

    parameters = {
        option: draw(values)
        for option, values in PARAMETERS.items()
        if random.random() < (0.5 if option == "max_features" else 0.2)
    }
    if not parameters.get("bootstrap", name.startswith("Random")):
        parameters.pop("max_samples", None)
    if name.endswith("Regressor"):
        y = choose(y, np.round(score * 1000) - 700, np.round(score * 40) / 8)
    else:
        parameters["criterion"] = choose("gini", "gini", "gini", "entropy", "log_loss")
        if n_outputs == 1 and choose(False, False, True):
            parameters["class_weight"] = {y[0, 0]: choose(0.25, 3)}
    weights = choose(None, None, random.integers(1, 4, n_rows) * choose(1, 0.125, 1000))
    if weights is not None and "max_samples" not in parameters:
        weights[1:] *= random.random(n_rows - 1) < 0.8
    parameters["random_state"] = draw(st.integers(0, 2**32 - 1))
    return name, X, y[:, 0] if n_outputs == 1 else y, weights, parameters


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    problems(),
    st.booleans(),
    st.builds(growing.MemoryPlan, st.booleans(), st.sampled_from([0, 40, 300])),
)
def test_any_small_problem_gives_the_same_trees(problem, uses_avx2, memory):
    name, X, y, weights, parameters = problem
    with (
        mock.patch.object(growing, "has_avx2", growing.has_avx2 if uses_avx2 else bool),
        mock.patch.object(growing.MemoryPlan, "of", return_value=memory),
    ):
        ours, theirs = fit_both(name, X, y, weights, **parameters)
    assert_same_trees(ours, theirs)
    # scikit-learn takes an overflow in a column's sum for a missing value.
    if RULES.missing_is_reproducible or not np.isnan(X.sum()):
        assert ours.trainer_ == "forest"


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("table", ["adult", "diamonds", "flights", "letter"])
def test_real_tables_give_the_same_trees(table, family):
    frame = pd.read_parquet(Path(__file__).parents[2] / "data" / f"{table}.parquet")
    frame = frame.sample(8000, random_state=0)
    y = frame.pop("target").to_numpy()
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = pd.Categorical(frame[column]).codes
    X = frame.to_numpy(np.float32, na_value=np.nan)
    if not RULES.missing_is_reproducible:
        X = np.nan_to_num(X)
    task = "Regressor" if table == "diamonds" else "Classifier"
    ours, theirs = fit_both(family + task, X, y)
    assert ours.trainer_ == "forest"
    assert_same_trees(ours, theirs)
    assert_array_equal(ours.feature_importances_, theirs.feature_importances_)


@pytest.mark.parametrize(
    ("name", "n_classes"),
    [(NAMES[0], 2), (NAMES[0], 5), (NAMES[1], 1000), (NAMES[2], 2)],
)
def test_columns_of_many_distinct_values_give_the_same_trees(name, n_classes):
    X, y = make_data(70_000, 3, n_classes)
    X[:, 1] *= 1e-3  # Most of these are within 1e-7 of the next.
    if RULES.missing_is_reproducible:
        X[::9, 2] = np.nan
    ours, theirs = fit_both(name, X, y, n_estimators=1, max_depth=9)
    assert ours.trainer_ == "forest"
    assert_same_trees(ours, theirs)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 255, 256, 257, 70_000])
def test_draws_are_counted_as_numpy_makes_them(n_rows):
    drawn = np.random.RandomState(n_rows).randint(0, n_rows, 1000)
    counts = count_draws(np.random.RandomState(n_rows), n_rows, 1000)
    assert_array_equal(counts, np.bincount(drawn, minlength=n_rows))


@pytest.mark.parametrize("class_weight", [None, "balanced", {"é": 2}])
def test_text_labels_give_the_same_classes_and_trees(class_weight):
    X, y = make_data(n_classes=5)
    labels = np.array(["b", "é", "", "B", "b\0"], object)[y]
    ours, theirs = fit_both(NAMES[0], X, labels, class_weight=class_weight)
    assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    assert_same_trees(ours, theirs)


def test_a_tree_may_be_as_deep_as_it_has_rows():
    X = np.arange(600.0)[:, np.newaxis]
    ours, theirs = fit_both(NAMES[0], -X, X[:, 0] % 2, bootstrap=False)
    assert ours.estimators_[0].get_depth() == 599
    assert_same_trees(ours, theirs)


@pytest.mark.parametrize("name", NAMES)
def test_wide_tables_and_many_classes_give_the_same_trees(name):
    X, y = make_data(600, 300, n_classes=150)
    X[:, ::3] = X[:, ::3] > 2
    ours, theirs = fit_both(name, X[::-1, ::2], y, n_estimators=1, max_features=90)
    assert ours.trainer_ == "forest"
    assert_same_trees(ours, theirs)
