import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import forest
from tests.importers.support import SEEDS, assert_close, hard_rows, numbers, target
from tests.ydf_release import import_ydf

ydf = import_ydf()

BOOSTED, FOREST = ydf.GradientBoostedTreesLearner, ydf.RandomForestLearner
REGRESSION = {"task": ydf.Task.REGRESSION}
ydf.verbose(0)


def train(learner, data, **params):
    sizes = {} if learner is ydf.CartLearner else {"num_trees": 6, "max_depth": 5}
    return learner(label="y", num_threads=1, **sizes | params).train(data)


def as_frame(X):
    return pd.DataFrame(X, columns=list("abcde"))


def assert_matches(model, source, frame):
    # predict_leaves asks for columns that it does not read.
    label = source.label_classes()[0] if source.task().name == "CLASSIFICATION" else 0
    leaves = source.predict_leaves(frame.assign(y=label, group=0))
    assert_array_equal(model.apply(frame), leaves)
    expected = source.predict(
        frame, use_slow_engine=not source.list_compatible_engines()
    )
    if not hasattr(model, "classes_"):
        assert_close(model.predict(frame), expected, 1e-5)
        return
    probabilities = model.predict_proba(frame)
    assert_close(
        probabilities[:, 1] if expected.ndim == 1 else probabilities, expected, 1e-5
    )
    assert_array_equal(model.classes_, source.label_classes())
    assert_array_equal(model.predict(frame), source.predict_class(frame))


@pytest.mark.parametrize(
    ("learner", "params", "kind"),
    [
        *[
            (learner, params, kind)
            for learner in (BOOSTED, FOREST, ydf.CartLearner)
            for params, kind in [({}, "binary"), ({}, "classes"), (REGRESSION, "real")]
        ],
        (FOREST, {"winner_take_all": False}, "binary"),
        (FOREST, {"winner_take_all": False}, "classes"),
        (BOOSTED, {"loss": "BINARY_FOCAL_LOSS"}, "binary"),
        (BOOSTED, {"apply_link_function": False}, "binary"),
        (BOOSTED, {"forest_extraction": "DART"}, "classes"),
        (BOOSTED, {"use_hessian_gain": True}, "binary"),
        (BOOSTED, REGRESSION | {"loss": "POISSON"}, "positive"),
        (
            BOOSTED,
            REGRESSION | {"loss": "POISSON", "apply_link_function": False},
            "positive",
        ),
        (BOOSTED, REGRESSION | {"loss": "MEAN_AVERAGE_ERROR"}, "real"),
        (BOOSTED, {"task": ydf.Task.RANKING, "ranking_group": "group"}, "fraction"),
    ],
)
def test_learners_and_their_folders(learner, params, kind, tmp_path):
    X, score = numbers(0)
    data = as_frame(X).assign(y=target(score, kind))
    if "ranking_group" in params:
        data["group"] = np.arange(len(X)) // 10
    source = train(learner, data, **params)
    source.save(str(tmp_path))
    for model in (forest.convert(source), forest.load(tmp_path)):
        assert_matches(model, source, as_frame(hard_rows(source, X)))


@pytest.mark.parametrize("n_trees", [2, 10, 12, 14, 20, 22, 50, 300])
def test_tied_votes(n_trees):
    X, _ = numbers(0, 60)
    source = train(FOREST, as_frame(X).assign(y=np.arange(60) % 2), num_trees=n_trees)
    model, rows = forest.convert(source), as_frame(numbers(1, 1000)[0])
    assert (model.predict_proba(rows) == 0.5).any()
    assert_matches(model, source, rows)


@settings(max_examples=30)
@given(
    SEEDS,
    st.sampled_from([BOOSTED, FOREST]),
    st.sampled_from([3, 20, 300]),
    st.sampled_from(
        [
            {},
            {"allow_na_conditions": True},
            {"discretize_numerical_columns": True},
            {"missing_value_policy": "LOCAL_IMPUTATION"},
        ]
    ),
)
def test_every_kind_of_column(seed, learner, n_levels, params):
    X, y = numbers(seed, 300 + 3 * n_levels, n_levels=n_levels)

    def as_table(X):
        codes = np.nan_to_num(X[:, 4], nan=-1).clip(-1, 999).astype(int)
        names = np.where(codes < 0, "", np.char.add("é", codes.astype(str)))
        return as_frame(X).assign(
            b=X[:, 1].clip(-9, 9).round().astype(str) == "0.0",
            e=names,
            number=codes % 7 * 10 - 20 + 100 * (codes == 999),
            flag=X[:, 2] == 0,
        )

    declared = [(name, ydf.Semantic.CATEGORICAL) for name in ("number", "flag")]
    params = params | {"features": declared, "include_all_columns": True}
    data = as_table(X).assign(y=y)
    source = train(learner, data, min_vocab_frequency=2, **REGRESSION | params)
    random = np.random.default_rng(seed)
    rows = np.where(
        random.random(X.shape) < 0.2, random.choice([np.nan, 0, 1e9], X.shape), X
    )
    rows = as_table(rows)
    rows.loc[::7, "e"] = None
    assert_matches(forest.convert(source), source, rows)


def test_a_poisson_prediction_is_capped():
    X, score = numbers(0)
    data = as_frame(X).assign(y=np.exp(18 + score.clip(-3, 3)))
    source = train(BOOSTED, data, loss="POISSON", **REGRESSION)
    model = forest.convert(source)
    assert model.decision_function(X).min() < 19 < model.decision_function(X).max()
    assert_matches(model, source, as_frame(X))


@pytest.mark.parametrize(
    "values", [[True, False, None], ["a", 7, -20, "07"], [b"a", "é".encode(), b"7"]]
)
def test_objects_stand_for_their_spelling(values):
    frame = pd.DataFrame({"a": np.array(values * 20, object)})
    data = frame.assign(y=np.arange(len(frame)) % len(values) * 1.0)
    source = train(BOOSTED, data, **REGRESSION)
    assert_matches(forest.convert(source), source, frame)


def test_columns_of_codes_and_unrolled_arrays():
    X, y = numbers(0, nan=False, n_levels=6)
    X[:, 4] -= 1
    data = {"code": X[:, 4].astype(int), "x": X[:, :4]}
    codes = ydf.Column("code", ydf.Semantic.CATEGORICAL, is_already_integerized=True)
    source = train(BOOSTED, data | {"y": y}, features=[codes, "x"], **REGRESSION)
    model = forest.convert(source)
    assert_close(model.predict(np.roll(X, 1, axis=1)), source.predict(data), 1e-5)


def test_refusals():
    X, y = numbers(0, nan=False)
    data = as_frame(X).assign(y=y > 0)
    tags = {"tags": [["a", "b"], ["c"]] * 20, "y": np.arange(40) % 2}
    uplift = {"task": ydf.Task.CATEGORICAL_UPLIFT, "uplift_treatment": "t"}
    for source, message in [
        (train(BOOSTED, data, split_axis="SPARSE_OBLIQUE"), "oblique splits"),
        (
            train(FOREST, tags, features=[("tags", ydf.Semantic.CATEGORICAL_SET)]),
            "'tags'",
        ),
        (train(FOREST, data.assign(t=X[:, 0] > 0), **uplift), "CATEGORICAL_UPLIFT"),
        (ydf.IsolationForestLearner(num_trees=1).train(as_frame(X)), "IsolationForest"),
        (BOOSTED(label="y"), "got GradientBoostedTreesLearner"),
    ]:
        with pytest.raises(forest.UnsupportedModelError, match=message):
            forest.convert(source)
