import io
import json
import pickle
import sys
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, metrics
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits, make_blobs, make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import forest
from forest import cli
from forest.compression import compress as compression
from forest.core.ensemble import LEAF
from forest.core.tasks import Classification
from forest.engine.layout import lay_out
from forest.importers.libraries import to_ensemble
from forest.model import predictor_of
from tests.engine.random_models import models_and_rows
from tests.support import ROOT, forest_from, layout_of, run_python, stump

X, Y = make_friedman1(2400, 6, noise=1, random_state=0)
TRAIN, TEST = slice(1200), slice(1200, None)
TARGETS = {
    "number": np.abs(Y),
    "numbers": np.column_stack([Y, -100 * X[:, 3]]),
    "binary": (Y > 14).astype(int),
    "classes": np.digitize(Y, [12, 17]),
    "labels": np.column_stack([Y > 14, X[:, 3] > 0.5]).astype(int),
}
QUIET = {"n_jobs": 1, "verbose": -1}
MODELS = [
    (ensemble.RandomForestRegressor(30), "number"),
    (ensemble.RandomForestRegressor(30), "numbers"),
    (ensemble.RandomForestClassifier(60), "binary"),
    (ensemble.RandomForestClassifier(60), "labels"),
    (ensemble.ExtraTreesClassifier(60), "classes"),
    (ensemble.GradientBoostingRegressor(max_depth=6, n_estimators=60), "number"),
    (DecisionTreeRegressor(), "number"),
    (LGBMClassifier(n_estimators=60, **QUIET), "classes"),
    (LGBMRegressor(objective="poisson", **QUIET), "number"),
    (XGBClassifier(n_jobs=1), "binary"),
    (XGBClassifier(n_jobs=1), "labels"),
]


def as_forest(ensemble):
    return forest_from(lay_out(ensemble), 1)


def contents(model):
    return b"".join(predictor_of(model).encode())


@pytest.fixture(scope="module")
def labels(fitted, rows):
    return fitted.predict(rows)


@pytest.fixture(scope="module")
def small(fitted, rows, labels):
    return forest.compress(fitted, rows, labels, ratio=4, random_state=0)


@pytest.mark.parametrize(("model", "kind"), MODELS, ids=lambda each: str(each)[:16])
def test_each_kind_of_model_keeps_its_quality(model, kind):
    y = TARGETS[kind]
    full = forest.convert(model.set_params(random_state=0).fit(X[TRAIN], y[TRAIN]))
    small = forest.compress(
        full, X[TRAIN], y[TRAIN], ratio=4, validation=(X[TEST], y[TEST]), random_state=0
    )
    report = small.compression_report_
    assert full.n_nodes / 5 < small.n_nodes <= full.n_nodes / 4
    assert small.predict(X).shape == full.predict(X).shape
    if kind.startswith("number"):
        assert report.after.rmse < 1.1 * report.before.rmse
        return
    assert report.after.accuracy > report.before.accuracy - 0.025
    assert report.after.auc > report.before.auc - 0.015
    chances = np.asarray(small.predict_proba(3 * X - 1))
    assert 0 <= chances.min() <= chances.max() <= 1
    if (type(model), kind) != (XGBClassifier, "labels"):
        assert_allclose(chances.sum(axis=-1), 1, rtol=1e-12)


def test_many_classes_give_a_small_file_and_beat_fewer_trees():
    X, y = load_digits(return_X_y=True)
    fitted = ensemble.RandomForestClassifier(random_state=0).fit(X[::2], y[::2])
    small = forest.compress(
        fitted, X[::2], y[::2], validation=(X[1::2], y[1::2]), random_state=0
    )
    report = small.compression_report_
    assert report.after.bytes <= report.before.bytes / 4
    assert_allclose(small.predict_proba(X).sum(axis=1), 1)
    fitted.estimators_ = fitted.estimators_[:12]
    assert report.after.accuracy > fitted.score(X[1::2], y[1::2])


def test_dozens_of_classes_share_a_few_sparse_leaves():
    X, y = make_blobs(1000, 6, centers=40, random_state=0)
    fitted = ensemble.RandomForestClassifier(30, random_state=0).fit(X, y)
    small = forest.compress(fitted, X, y, ratio=2, random_state=0)
    values = layout_of(small).values
    assert len(values) < small.n_nodes / 4
    assert np.mean(values > 0) < 0.2
    assert small.compression_report_.after.accuracy > 0.95


def test_refitting_brings_a_boosted_model_closer(monkeypatch):
    fitted = LGBMRegressor(**QUIET).fit(X[TRAIN], Y[TRAIN])

    def distance():
        small = forest.compress(fitted, X[TRAIN], Y[TRAIN], random_state=0)
        return np.std(small.predict(X[TEST]) - fitted.predict(X[TEST]))

    refitted = distance()
    monkeypatch.setattr(compression, "refit", lambda small, *_, **__: small.values)
    assert refitted < 0.8 * distance()


def test_a_quantile_stays_that_quantile():
    fitted = LGBMRegressor(objective="quantile", alpha=0.9, **QUIET).fit(X, Y)
    small = forest.compress(fitted, X, Y, ratio=4, random_state=0)
    assert np.mean(small.predict(X) > Y) > 0.8


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_unit_of_the_target_does_not_matter(unit):
    ensemble_ = to_ensemble(ensemble.ExtraTreesRegressor(8, random_state=0).fit(X, Y))
    plain, scaled = (
        forest.compress(
            as_forest(replace(ensemble_, values=factor * ensemble_.values)),
            *(X, factor * Y),
            random_state=0,
        )
        for factor in (1, unit)
    )
    assert_allclose(scaled.predict(X), unit * plain.predict(X), rtol=1e-3)


def test_a_pipeline_still_takes_its_table():
    table = pd.read_csv(ROOT / "data" / "penguins.csv")
    y = table.pop("target" if "target" in table else "species")
    steps = make_column_transformer(
        (OneHotEncoder(), ["island", "sex"]), remainder=StandardScaler()
    )
    trees = ensemble.RandomForestClassifier(random_state=0)
    pipeline = make_pipeline(steps, trees).fit(table, y)
    small = forest.compress(pipeline, table, y, random_state=0)
    assert_array_equal(small.feature_names_in_, table.columns)
    assert small.score(table[table.columns[::-1]], y) > 0.97


def test_category_splits_survive():
    table = pd.DataFrame(
        {"a": pd.Categorical((X[:, 0] * 12).astype(int)), "b": X[:, 1]}
    )
    y = table["a"].cat.codes % 3 + X[:, 1] + Y / 100
    fitted = LGBMRegressor(n_estimators=50, **QUIET).fit(table, y)
    assert forest.compress(fitted, table, y, random_state=0).score(table, y) > 0.98


def test_sparse_rows():
    rows, y = sparse.csr_array(np.where(X > 0.5, X, 0)), TARGETS["binary"]
    fitted = ensemble.RandomForestClassifier(30, random_state=0)
    fitted.fit(rows[TRAIN], y[TRAIN])
    small = forest.compress(fitted, rows[TRAIN], y[TRAIN], random_state=0)
    assert small.score(rows[TEST], y[TEST]) > fitted.score(rows[TEST], y[TEST]) - 0.02


def test_one_margin_of_votes_without_covers_stays_a_probability(fitted, rows, labels):
    votes = to_ensemble(fitted)
    task = Classification(n_margins=1, classes=votes.task.classes, cut=0.5)
    halves = {"start": 0.0, "offset": 0.0, "divisor": 1.0, "cover": None}
    full = as_forest(
        replace(votes, task=task, values=votes.values[:, 1:] / 20, **halves)
    )
    small = forest.compress(full, rows, labels, ratio=4, random_state=0)
    assert 0 <= small.predict_per_tree(rows).min() < small.predict_per_tree(rows).max()
    assert small.predict_per_tree(rows).max() <= 1
    assert small.score(rows, labels) > 0.9


@settings(max_examples=12)
@given(models_and_rows())
def test_any_model_shrinks_and_answers(case):
    ensemble, X = case
    full = as_forest(replace(ensemble, linear=None))
    if full.n_nodes < 9:
        return
    task = ensemble.task
    y = np.zeros((X.shape[0], len(getattr(task, "classes", range(task.n_margins)))))
    y = y[:, :1] if task.link.name == "MEAN_AND_VARIANCE" else y
    small = forest.compress(full, X, y, ratio=3, random_state=0)
    assert small.n_nodes <= full.n_nodes / 3
    assert np.isfinite(small.predict_per_tree(X)).all()


def test_a_seed_fixes_the_result_and_the_original_stays(fitted, rows, labels, small):
    full = forest.convert(fitted)
    before = contents(full)
    again, other = (
        forest.compress(full, rows, labels, ratio=4, random_state=seed)
        for seed in (0, 1)
    )
    assert contents(again) == contents(small) != contents(other)
    assert contents(full) == before
    assert not hasattr(full, "compression_report_")


def test_validation_rows_serve_the_report_alone(fitted, rows, labels, small):
    new, truth = rows[:200, ::-1], labels[:200]
    judged = forest.compress(
        fitted, rows, labels, ratio=4, validation=(new, truth), random_state=0
    )
    assert_array_equal(judged.predict_proba(rows), small.predict_proba(rows))
    report = judged.compression_report_
    assert "200 validation rows" in str(report)
    assert "may have seen" in str(small.compression_report_)
    for figures, model in ((report.before, fitted), (report.after, judged)):
        chance, is_yes = model.predict_proba(new)[:, 1], truth == "yes"
        assert figures.accuracy == model.score(new, truth)
        assert figures.auc == pytest.approx(metrics.roc_auc_score(is_yes, chance), 1e-3)
        assert figures.brier == pytest.approx(2 * np.mean((chance - is_yes) ** 2))


def test_the_report_is_saved_and_read_without_the_trees(fitted, small, rows, tmp_path):
    report, path = small.compression_report_, tmp_path / "model.forest"
    for model, figures in (
        (forest.convert(fitted), report.before),
        (small, report.after),
    ):
        model.save(path)
        assert (figures.bytes, figures.nodes) == (path.stat().st_size, model.n_nodes)
    loaded = forest.load(path)
    assert loaded.compression_report_ == report
    assert not loaded.is_loaded
    assert_array_equal(loaded.predict_proba(rows), small.predict_proba(rows))
    assert pickle.loads(pickle.dumps(loaded)).compression_report_ == report
    code = """
        import sys, forest
        forest.load(sys.argv[1]).compression_report_
        print({"scipy", "sklearn", "tqdm"} & sys.modules.keys())
    """
    assert run_python(code, path) == "set()"


def test_inspect_shows_the_report(fitted, small, tmp_path):
    def inspect(model, *options):
        model.save(path := tmp_path / "model.forest")
        return CliRunner().invoke(cli.main, ["inspect", str(path), *options]).stdout

    report, full = small.compression_report_, forest.convert(fitted)
    assert str(report) in inspect(small)
    assert json.loads(inspect(small, "--json"))["compression"] == asdict(report)
    assert "compress" not in inspect(full)
    assert json.loads(inspect(full, "--json"))["compression"] is None


def test_covers_count_the_given_rows(fitted, rows, labels):
    small = forest.compress(fitted, rows[:40], labels[:40], ratio=4, random_state=0)
    layout = layout_of(small)
    assert_array_equal(layout.cover[layout.tree_bounds[:-1]], 40)
    leaves = layout.nodes[:, 1] == 0
    mean = layout.cover[leaves] @ layout.values_at(leaves) / 40 / small.n_trees
    assert_allclose(mean, small.predict_proba(rows[:40]).mean(axis=0))


def test_shap_values_add_up_even_in_leaves_that_no_given_row_reached(
    fitted, rows, labels
):
    small = forest.compress(fitted, rows[:5], labels[:5], ratio=4, random_state=0)
    assert (layout_of(small).cover == 0).any()
    totals = small.shap_values(rows).sum(axis=1)
    assert_allclose(totals, small.predict_proba(rows)[:, 1], atol=1e-12)


def test_threads_do_not_change_the_result():
    X, y = load_digits(return_X_y=True)
    fitted = ensemble.RandomForestClassifier(20, random_state=0).fit(X, y)
    results = []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            full = forest.convert(fitted, n_jobs=n_threads)
            results.append(contents(forest.compress(full, X, y, random_state=0)))
    assert results[0] == results[1]


def test_the_extreme_ratios(fitted, rows, labels):
    same = forest.compress(fitted, rows, labels, ratio=1)
    assert_array_equal(same.predict_proba(rows), fitted.predict_proba(rows))
    least = forest.compress(same, rows, labels, ratio=same.n_nodes // 3)
    assert least.n_nodes == 3
    assert_allclose(least.predict_proba(rows).sum(axis=1), 1)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(
    fitted, rows, labels, monkeypatch, is_terminal
):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(compression, "_QUIET_SECONDS", 0)
    forest.compress(fitted, rows, labels)
    assert ("Compressing" in screen.getvalue()) == is_terminal


def test_bad_arguments(fitted, rows, labels):
    bad_cell = np.array(rows)
    bad_cell[321, 2] = np.inf
    for changes, message in [
        ({"y": labels[1:]}, "y has 599 rows, and its X has 600"),
        ({"y": ["maybe"] * 600}, "label 'maybe', which the model does not know"),
        ({"y": None}, "1 or 2 dimensions"),
        ({"y": np.column_stack([labels, labels])}, "outputs, 1, got 2"),
        ({"X": rows[:0], "y": []}, "at least one row"),
        ({"X": bad_cell, "validation": (rows, labels)}, "321"),
        ({"ratio": 0.5}, "ratio of at least 1"),
        ({"ratio": np.nan}, "ratio of at least 1"),
        ({"ratio": "8"}, "ratio of at least 1"),
        ({"ratio": 1e6}, "less than one split"),
        ({"validation": rows}, "a pair"),
        ({"validation": (rows, labels[:5])}, "validation's y has 5 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            forest.compress(fitted, **{"X": rows, "y": labels} | changes)
    with pytest.raises(ValueError, match="missing or infinite"):
        forest.compress(as_forest(stump()), [[0]], [np.nan], ratio=1)


def test_models_that_cannot_be_compressed():
    one_tree_for_each_class = stump(
        task=Classification(n_margins=2, classes=(np.arange(2),)),
        tree_bounds=[0, 3, 6],
        left=[1, LEAF, LEAF] * 2,
        right=[2, LEAF, LEAF] * 2,
        values=[[0.0], [1.0], [1.0], [0.0]],
        first_margin=[0, 1],
    )
    for model, message in [
        (ensemble.IsolationForest(n_estimators=3).fit(X[:, :1]), "IsolationForest"),
        (LGBMRegressor(linear_tree=True, **QUIET).fit(X[:, :1], Y), "linear leaves"),
        (as_forest(one_tree_for_each_class), "adds up probabilities"),
        (as_forest(stump(values=[[0], [np.inf]])), "not finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            forest.compress(model, X[:, :1], TARGETS["binary"], ratio=2)


def test_one_tree_and_sparse_rows_with_less_than_one_entry_each():
    X = sparse.random_array((400, 1), density=0.5, format="csr", random_state=0)
    y = X.toarray()[:, 0]
    full = forest.convert(ensemble.RandomForestRegressor(1, random_state=0).fit(X, y))
    small = forest.compress(full, X, y, ratio=3, random_state=0)
    assert small.n_nodes <= full.n_nodes / 3
    assert small.score(X, y) > 0.99
