import runpy
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from xgboost import XGBClassifier, XGBRegressor

import forest
from tests.support import ROOT


def test_a_pipelines_values_are_summed_into_the_users_columns(penguins):
    frame, pipeline = penguins
    features = shap.TreeExplainer(pipeline[-1]).shap_values(
        pipeline[0].transform(frame)
    )
    names = pipeline[0].get_feature_names_out()
    belongs = [[column in name for column in frame.columns] for name in names]
    values = forest.convert(pipeline).shap_values(frame[frame.columns[::-1]])
    assert_allclose(values[:, :, :-1], features.swapaxes(1, 2) @ belongs, 0, 1e-9)
    assert_allclose(values.sum(axis=2), pipeline.predict_proba(frame), 0, 1e-9)


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: frame.drop(columns="year"),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: frame.to_dict("records"),
        pd.DataFrame.to_numpy,
    ],
    ids=["pandas", "arrow", "polars", "dicts", "array"],
)
def test_reasons_are_the_predicted_classs_largest_values(penguins, form):
    frame, pipeline = penguins
    model = forest.convert(pipeline)
    reasons = model.explain(form(frame), top=2)
    assert_array_equal(reasons.classes, pipeline.predict(frame))
    values = model.shap_values(frame)[:, :, :-1]
    for row, label in enumerate(reasons.classes):
        own = pd.Series(values[row, list(model.classes_).index(label)], frame.columns)
        strongest = own[own.abs().nlargest(2).index]
        assert reasons.columns[row].tolist() == strongest.index.tolist()
        assert reasons.contributions[row].tolist() == strongest.tolist()
        cells = frame.loc[row, strongest.index].tolist()
        assert reasons.values[row].tolist() == pytest.approx(cells, nan_ok=True)


def test_a_column_that_the_pipeline_drops_is_never_a_reason(penguins):
    frame, pipeline = penguins
    reasons = forest.convert(pipeline).explain(frame.iloc[0].to_dict(), top=99)
    assert {*reasons.columns[0]} == {"island", "sex", "bill_length_mm", "body_mass_g"}


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_one_class_is_explained_as_it_is_among_all(rows, strategy):
    labels = np.digitize(rows[:, 0] + rows[:, 1] * rows[:, 2], [-1, 0, 1])
    fitted = XGBClassifier(n_estimators=4, multi_strategy=strategy, n_jobs=1)
    model = forest.convert(fitted.fit(rows, labels))
    values = model.shap_values(rows)
    for output, classes in ((None, fitted.predict(rows)), (2, np.full(len(rows), 2))):
        reasons = model.explain(rows, top=5, output=output)
        assert_array_equal(reasons.classes, classes)
        own = values[np.arange(len(rows)), classes]
        expected = np.take_along_axis(own, reasons.columns.astype(int), axis=1)
        assert_array_equal(reasons.contributions, expected)


def test_columns_that_no_split_reads_come_last(rows):
    model = forest.convert(RandomForestRegressor(1, max_depth=1).fit(rows, rows[:, 1]))
    reasons = model.explain(rows[:1], top=4)
    assert reasons.columns.tolist() == [[1, 0, 2, 3]]
    assert reasons.contributions[0].astype(bool).tolist() == [True, False, False, False]


def test_a_binary_model_is_explained_toward_its_second_class(fitted, rows):
    model = forest.convert(fitted)
    reasons = model.explain(rows, top=5)
    assert set(reasons.classes) == {"yes"}
    total = reasons.contributions.sum(axis=1) + model.shap_values(rows)[:, -1]
    assert_allclose(total, fitted.predict_proba(rows)[:, 1], 0, 1e-12)
    own = np.take_along_axis(rows, reasons.columns.astype(int), axis=1)
    assert_array_equal(reasons.values, own)


def test_an_absent_entry_shows_as_what_it_means_to_the_model(rows):
    X = sparse.csr_array(np.where(rows > 0, rows, 0))
    for estimator, absent in ((RandomForestRegressor, 0), (XGBRegressor, np.nan)):
        model = forest.convert(estimator(n_estimators=3).fit(X, rows[:, 0]))
        reasons = model.explain(X)
        own = np.take_along_axis(rows, reasons.columns.astype(int), axis=1)
        assert_array_equal(reasons.values.astype(float), np.where(own > 0, own, absent))


def test_several_targets_need_one_to_be_chosen(rows):
    fitted = RandomForestRegressor(3, random_state=0).fit(rows, rows[:, [3, 1]])
    model = forest.convert(fitted)
    for output in (None, 2, -1, True):
        with pytest.raises(ValueError, match="output, the one to explain"):
            model.explain(rows, output=output)
    reasons = model.explain(np.full((1, 5), 2.0), top=1, output=1)
    assert (reasons.columns.tolist(), reasons.classes) == ([[1]], None)


@pytest.mark.parametrize("top", [0, -1, 1.5, "3", None])
def test_top_must_be_a_positive_integer(fitted, rows, top):
    with pytest.raises(ValueError, match="top to be a positive integer"):
        forest.convert(fitted).explain(rows, top=top)


def test_reasons_print_and_become_a_frame(penguins):
    frame, pipeline = penguins
    model = forest.convert(pipeline)
    reasons = model.explain(frame, top=4)
    lines = str(reasons).splitlines()
    assert (lines[0], lines[-1]) == (
        "row 0, effect on Adelie:",
        "... and 334 more rows",
    )
    assert lines[1].split() == [
        f"{reasons.contributions[0, 0]:+.4g}",
        "bill_length_mm",
        "=",
        "39.1",
    ]
    assert "body_mass_g = missing" in str(reasons)

    table = reasons.to_frame()
    assert len(table) == 4 * len(reasons) == 4 * len(frame)
    assert table.iloc[0].to_dict() == {
        "row": 0,
        "rank": 1,
        "class": "Adelie",
        "column": "bill_length_mm",
        "value": 39.1,
        "contribution": reasons.contributions[0, 0],
    }
    assert model.explain(frame[:0]).to_frame().empty


def test_shap_gets_the_values_with_names_and_cells(penguins):
    frame, pipeline = penguins
    explanation = forest.convert(pipeline).shap_explanation(frame)
    gentoo = explanation[:, :, "Gentoo"]
    total = gentoo.values.sum(axis=1) + gentoo.base_values
    assert_allclose(total, pipeline.predict_proba(frame)[:, 2], 0, 1e-9)
    assert explanation.feature_names == [
        "island",
        "bill_length_mm",
        "body_mass_g",
        "sex",
    ]
    assert explanation.display_data[0].tolist() == ["Torgersen", 39.1, 3750, "male"]


def test_any_kind_of_number_prints_and_reaches_shap(fitted):
    row = [np.float32(0.1), np.int64(3), Decimal("1.5"), np.float32("nan"), 12345678.0]
    model, X = forest.convert(fitted), np.array([row], object)
    lines = str(model.explain(X, top=5)).splitlines()[1:]
    shown = {line.split(" = ")[1] for line in lines}
    assert shown == {"0.1", "3", "1.5", "missing", "12345678"}
    assert_array_equal(model.shap_explanation(X).data, X.astype(float))
    assert model.shap_explanation(sparse.csr_array((0, 5))).shape == (0, 5)


def test_the_example_draws_both_plots(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "explanations.py"))
    assert "row 0, effect on >50K:" in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {
        "waterfall.png",
        "summary.png",
    }
