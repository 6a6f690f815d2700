"""Explanations of wrappers, of ensembles of models, and of steps that mix columns."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, PolynomialFeatures

import forest
from tests.explain.definition import mean_of_hybrids, shapley_values

REGRESSOR = partial(ensemble.RandomForestRegressor, 3, max_depth=5, random_state=0)
CLASSIFIER = partial(ensemble.RandomForestClassifier, 3, max_depth=5, random_state=0)


def on_columns(columns, estimator):
    return make_pipeline(make_column_transformer(("passthrough", columns)), estimator)


@pytest.fixture(scope="module")
def y(rows):
    return rows[:, 0] * rows[:, 1] + rows[:, 2]


@pytest.fixture(scope="module")
def labels(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]


@pytest.mark.parametrize(
    "wrap",
    [
        partial(ensemble.VotingRegressor, weights=[1, 3]),
        partial(ensemble.StackingRegressor, final_estimator=Ridge(), cv=2),
    ],
    ids=["voting", "stacking"],
)
def test_a_weighted_sum_of_members_has_the_values_of_the_definition(wrap, rows, y):
    members = [
        ("a", on_columns([2, 0], REGRESSOR())),
        ("b", on_columns([0, 1, 3], REGRESSOR())),
    ]
    fitted, X, background = wrap(members).fit(rows, y), rows[:6], rows[-20:]
    model = forest.convert(fitted)
    values = model.shap_values(X, background=background)
    worth = partial(mean_of_hybrids, fitted.predict, X, background)
    assert_allclose(values, shapley_values(worth, 5)[:, 0], 0, 1e-12)

    reasons = model.explain(X, top=9, background=background)
    assert reasons.description is None
    own = np.take_along_axis(values, reasons.columns.astype(int), axis=1)
    assert_array_equal(reasons.contributions, own)
    assert_allclose(
        model.shap_interaction_values(X).sum(axis=(1, 2)), fitted.predict(X)
    )


def test_soft_voting_has_the_weighted_mean_of_its_members_values(rows, labels):
    members = [("a", CLASSIFIER()), ("b", on_columns([2, 0], CLASSIFIER()))]
    fitted = ensemble.VotingClassifier(members, voting="soft", weights=[1, 3])
    model, X = forest.convert(fitted.fit(rows, labels)), rows[:30]
    for method in ("shap_values", "shap_interaction_values"):
        a, b = (getattr(forest.convert(each), method)(X) for each in fitted.estimators_)
        assert_allclose(getattr(model, method)(X), (a + 3 * b) / 4, 0, 1e-12)
    reasons = model.explain(X, top=5)
    assert_array_equal(reasons.classes, fitted.predict(X))
    places = np.searchsorted(fitted.classes_, reasons.classes)
    expected = model.shap_values(X)[np.arange(30), places, :-1].sum(axis=1)
    assert_allclose(reasons.contributions.sum(axis=1), expected, 0, 1e-12)
    assert model.shap_explanation(X).output_names == ["low", "mid", "top"]


def test_the_score_before_calibration_is_explained_and_named(rows, y):
    fitted = CalibratedClassifierCV(CLASSIFIER(), cv=2).fit(rows, y > 0)
    model, X = forest.convert(fitted), rows[:9]
    inner = [
        each.estimator.predict_proba(X)[:, 1] for each in fitted.calibrated_classifiers_
    ]
    values = model.shap_values(X, background=rows[-20:])
    assert_allclose(values.sum(axis=1), np.mean(inner, axis=0), 0, 1e-12)
    reasons = model.explain(X, label=False)
    assert "before calibration" in reasons.description
    assert reasons.description in str(reasons).splitlines()[0]
    assert reasons.to_dict()["description"] == reasons.description
    assert reasons.to_frame().attrs["description"] == reasons.description


def test_the_score_before_a_target_transform_is_explained(rows, y):
    fitted = TransformedTargetRegressor(REGRESSOR(), func=np.log, inverse_func=np.exp)
    model = forest.convert(fitted.fit(rows, np.exp(y)))
    assert_allclose(
        model.shap_values(rows[:9]).sum(axis=1), np.log(fitted.predict(rows[:9]))
    )
    assert "before" in model.explain(rows[:1]).description


def test_each_output_of_side_by_side_members_is_its_own_members(rows, y, labels):
    targets = MultiOutputRegressor(REGRESSOR()).fit(rows, np.c_[y, rows[:, 4]])
    classes = OneVsRestClassifier(CLASSIFIER()).fit(rows, labels)
    for fitted, choice in ((targets, {"output": 1}), (classes, {"label": "mid"})):
        ours, members = (
            forest.convert(each).explain(rows[:9], background=rows[-20:], **options)
            for each, options in ((fitted, choice), (fitted.estimators_[1], {}))
        )
        assert_array_equal(ours.contributions, members.contributions)


def test_a_scored_file_has_an_ensembles_reasons(rows, y, tmp_path):
    frame = pd.DataFrame(rows, columns=list("abcde"))
    members = [("a", on_columns(["c", "a"], REGRESSOR())), ("b", REGRESSOR())]
    model = forest.convert(ensemble.VotingRegressor(members).fit(frame, y))
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    frame[:30].to_parquet(source)
    forest.score_file(model, source, output, reasons=1, background=source)
    expected = model.explain(frame[:30], background=frame[:30]).contributions[:, 0]
    assert_array_equal(pd.read_parquet(output)["reason_1_contribution"], expected)


def test_a_component_is_divided_by_its_squared_loadings(rows, y):
    fitted = make_pipeline(PCA(3), REGRESSOR()).fit(rows, y)
    model, inner, X = forest.convert(fitted), forest.convert(fitted[-1]), rows[:9]
    shares, features = fitted[0].components_ ** 2, fitted[0].transform(X)
    expected = inner.shap_values(features)[:, :-1] @ shares
    assert_allclose(model.shap_values(X)[:, :-1], expected, 0, 1e-12)
    assert_array_equal(model.shap_values(X[:1]), model.shap_values(X)[:1])
    expected = shares.T @ inner.shap_interaction_values(features)[:, :-1, :-1] @ shares
    assert_allclose(model.shap_interaction_values(X)[:, :-1, :-1], expected, 0, 1e-12)


@pytest.mark.parametrize("step", [PCA(3), Normalizer(), PolynomialFeatures()], ids=repr)
def test_a_step_that_mixes_columns_refuses_a_background_by_name(step, rows, y):
    model = forest.convert(make_pipeline(step, REGRESSOR()).fit(rows, y))
    with pytest.raises(forest.UnsupportedModelError, match=type(step).__name__):
        model.explain(rows[:1], background=rows)
    assert_allclose(model.shap_values(rows[:9]).sum(axis=1), model.predict(rows[:9]))


def test_powers_of_one_column_are_one_player(rows, y):
    steps = make_column_transformer(
        (PolynomialFeatures(3), [0]), remainder="passthrough"
    )
    fitted, X, background = (
        make_pipeline(steps, REGRESSOR()).fit(rows, y),
        rows[:6],
        rows[-20:],
    )
    values = forest.convert(fitted).shap_values(X, background=background)
    worth = partial(mean_of_hybrids, fitted.predict, X, background)
    assert_allclose(values, shapley_values(worth, 5)[:, 0], 0, 1e-12)
