"""Wrappers and ensembles of models, against the real estimators."""

import copy
import io
import pickle
import textwrap
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import ensemble, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import RFE, RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import forest
from forest.core.composition import MAX_NESTING
from forest.errors import BadValueError
from forest.inputs.joint import sharing_of
from forest.inputs.pandas_frames import PandasTable
from forest.model import predictor_of
from tests.support import run_python

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 4))
UNSEEN = RANDOM.normal(size=(150, 4))
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + RANDOM.normal(size=len(X)) / 2
AMOUNT = np.exp(SIGNAL / 2)
TWO = np.where(SIGNAL > 0.3, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(SIGNAL, [-0.6, 0.6])]
LABELS = np.column_stack([SIGNAL > 0, X[:, 1] > 0, X[:, 3] > 1]).astype(int)
METHODS = ("predict", "predict_proba", "decision_function")
CALIBRATIONS = ["sigmoid", "isotonic"]
if "temperature" in CalibratedClassifierCV.__doc__:
    CALIBRATIONS.append("temperature")


def as_table(values):
    table = pd.DataFrame(values, columns=["a", "b b", "c", "d"])
    table["city"] = np.array(["Oslo", "Lima", "Pune"])[np.digitize(table.d, [-1, 0])]
    table.loc[table.c > 1.2, "a"] = np.nan
    return table


TABLE, UNSEEN_TABLE = as_table(X), as_table(UNSEEN)


def rf(regression=False):
    kind = (
        ensemble.RandomForestRegressor if regression else forest.RandomForestClassifier
    )
    return kind(4, max_depth=4, random_state=0)


def hgb(regression=False):
    if regression:
        return ensemble.HistGradientBoostingRegressor(max_iter=4)
    return ensemble.HistGradientBoostingClassifier(max_iter=4)


def lgb(regression=False):
    kind = LGBMRegressor if regression else LGBMClassifier
    return kind(n_estimators=4, verbose=-1, n_jobs=1)


def xgb(regression=False):
    return (XGBRegressor if regression else XGBClassifier)(n_estimators=4, n_jobs=1)


def cat(regression=False):
    kind = CatBoostRegressor if regression else CatBoostClassifier
    return kind(
        iterations=4, depth=3, verbose=0, allow_writing_files=False, thread_count=1
    )


def line(regression=False):
    return linear_model.Ridge() if regression else linear_model.LogisticRegression()


def named(*members):
    return [(f"m{index}", member) for index, member in enumerate(members)]


def encoder(scaler=None):
    numbers = make_pipeline(SimpleImputer(), scaler or preprocessing.StandardScaler())
    return make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["city"]),
        (numbers, ["a", "b b", "c"]),
    )


def fit(estimator, rows, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return estimator.fit(rows, y)


def assert_converts(fitted, rows=UNSEEN, tolerance=1e-9):
    """Compare each method in a batch, for one row, and after saving."""
    file = io.BytesIO()
    forest.convert(fitted, check=rows).save(file)
    model = forest.load(file.getvalue())
    one = rows.iloc[0].to_dict() if hasattr(rows, "iloc") else rows[:1]
    assert hasattr(model, "predict_proba") == hasattr(fitted, "predict_proba")
    for method in METHODS:
        if not hasattr(fitted, method):
            continue
        expected, found = getattr(fitted, method)(rows), getattr(model, method)(rows)
        alone = getattr(model, method)(one)
        if isinstance(expected, list):
            expected, found, alone = map(np.hstack, (expected, found, alone))
        assert found.shape == expected.shape
        assert_array_equal(alone, found[:1])
        if method == "predict" and hasattr(model, "classes_"):
            assert_array_equal(found, expected, strict=True)
        else:
            assert_allclose(found, expected, tolerance, tolerance)
    assert model.apply(rows).shape == (rows.shape[0], model.n_trees)
    return model


@pytest.mark.parametrize("method", CALIBRATIONS)
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(("inner", "folds"), [(rf, True), (hgb, False), (lgb, True)])
def test_calibration(method, y, inner, folds):
    wrapper = CalibratedClassifierCV(inner(), method=method, cv=2, ensemble=folds)
    assert_converts(fit(wrapper, X, y))


@pytest.mark.parametrize("method", CALIBRATIONS)
def test_calibration_of_frozen_models_and_of_a_forest_itself(method):
    booster = fit(xgb(), X, TWO == "yes")
    wrapper = CalibratedClassifierCV(FrozenEstimator(booster), method=method)
    assert_converts(fit(wrapper, X, TWO == "yes"), tolerance=1e-4)
    converted = forest.convert(fit(make_pipeline(encoder(), rf()), TABLE, TWO))
    wrapper = CalibratedClassifierCV(FrozenEstimator(converted), method=method)
    assert_converts(fit(wrapper, TABLE, TWO), UNSEEN_TABLE)
    assert forest.convert(converted) is converted


@pytest.mark.parametrize("method", sorted(set(CALIBRATIONS) - {"isotonic"}))
def test_calibration_of_probabilities_in_float32(method):
    fitted = CalibratedClassifierCV(xgb(), method=method, cv=2)
    assert_converts(fit(fitted, X, LABELS[:, 0]), tolerance=1e-5)


def test_a_fold_may_lack_a_class():
    y = np.where(np.arange(len(X)) < 5, "rare", THREE)
    folds = [(np.arange(5, 240), np.arange(120)), (np.arange(120), np.arange(240))]
    assert_converts(fit(CalibratedClassifierCV(rf(), cv=folds), X, y))


@pytest.mark.parametrize("positive", [None, "no", "yes"])
@pytest.mark.parametrize(
    ("inner", "method", "threshold"),
    [(rf, "auto", 0.25), (rf, "auto", "auto"), (hgb, "decision_function", 0.1)],
)
def test_a_fixed_threshold(inner, method, threshold, positive):
    wrapper = FixedThresholdClassifier(
        inner(), threshold=threshold, pos_label=positive, response_method=method
    )
    assert_converts(fit(wrapper, X, TWO))


def test_a_score_equal_to_the_threshold_is_positive():
    voters = ensemble.RandomForestClassifier(4, random_state=0)
    fitted = fit(FixedThresholdClassifier(voters, threshold=0.25), X, TWO)
    assert (fitted.predict_proba(UNSEEN)[:, 1] == 0.25).any()
    assert_converts(fitted)


def test_a_tuned_threshold_around_calibration_around_a_pipeline():
    inner = CalibratedClassifierCV(make_pipeline(encoder(), rf()), cv=2)
    fitted = fit(TunedThresholdClassifierCV(inner, cv=2), TABLE, TWO)
    model = assert_converts(fitted, UNSEEN_TABLE)
    polars = pl.DataFrame(UNSEEN_TABLE.to_dict("list"))
    for rows in (polars, polars.to_arrow(), UNSEEN_TABLE.to_dict("records")):
        assert_array_equal(model.predict(rows), fitted.predict(UNSEEN_TABLE))
    assert model.predict(UNSEEN_TABLE[:0]).shape == (0,)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"func": np.log1p, "inverse_func": np.expm1},
        {"func": np.sqrt, "inverse_func": np.square},
        {"func": np.log10, "inverse_func": special.exp10},
        {"transformer": preprocessing.StandardScaler()},
        {"transformer": preprocessing.MinMaxScaler((1, 3))},
        {"transformer": preprocessing.RobustScaler(with_centering=False)},
        {"transformer": preprocessing.PowerTransformer()},
        {"transformer": preprocessing.PowerTransformer("box-cox")},
        {"transformer": preprocessing.QuantileTransformer(n_quantiles=20)},
        {
            "transformer": make_pipeline(
                preprocessing.MaxAbsScaler(),
                preprocessing.QuantileTransformer(
                    n_quantiles=20, output_distribution="normal"
                ),
            )
        },
    ],
)
@pytest.mark.parametrize("shape", [(-1,), (-1, 1), (-1, 2)])
def test_a_transformed_target(options, shape):
    y = np.column_stack([AMOUNT, 1 / AMOUNT]) if 2 in shape else AMOUNT.reshape(shape)
    inner = DecisionTreeRegressor(random_state=0)
    assert_converts(fit(TransformedTargetRegressor(inner, **options), X, y))


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("weights", [None, [2, 1, 5, 1, 0.5]])
def test_voting(voting, y, weights):
    members = named(rf(), hgb(), "drop", lgb(), line())
    wrapper = ensemble.VotingClassifier(members, voting=voting, weights=weights)
    assert_converts(fit(wrapper, X, y))


def test_members_of_every_library_each_with_its_own_preprocessing():
    members = named(
        make_pipeline(encoder(), xgb(True)),
        make_pipeline(encoder(preprocessing.MinMaxScaler()), cat(True)),
        make_pipeline(encoder(), lgb(True)),
        make_pipeline(encoder(), linear_model.PoissonRegressor()),
    )
    fitted = fit(ensemble.VotingRegressor(members), TABLE, AMOUNT)
    assert_converts(fitted, UNSEEN_TABLE, tolerance=1e-5)


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("y", [TWO, THREE, AMOUNT], ids=["two", "three", "amount"])
@pytest.mark.parametrize("final", ["default", "trees", "pipeline"])
def test_stacking(y, final, passthrough):
    is_amount = y is AMOUNT
    last = {
        "default": None,
        "trees": rf(is_amount),
        "pipeline": make_pipeline(preprocessing.StandardScaler(), line(is_amount)),
    }[final]
    kind = ensemble.StackingRegressor if is_amount else ensemble.StackingClassifier
    third = line(True) if is_amount else linear_model.RidgeClassifier()
    members = named(rf(is_amount), lgb(is_amount), "drop", third)
    assert_converts(fit(kind(members, last, cv=2, passthrough=passthrough), X, y))


def test_stacking_on_labels_on_sparse_rows_and_behind_a_pipeline():
    members = named(rf(), lgb())
    labels = ensemble.StackingClassifier(members, cv=2, stack_method="predict")
    assert_converts(fit(labels, X, THREE))
    stack = ensemble.StackingClassifier(members, cv=2, passthrough=True)
    assert_converts(fit(make_pipeline(encoder(), stack), TABLE, TWO), UNSEEN_TABLE)
    thin, unseen = (sparse.csr_matrix(each.clip(0)) for each in (X, UNSEEN))
    assert_converts(fit(stack, thin, TWO), unseen)


@pytest.mark.parametrize(
    "member",
    [
        linear_model.SGDClassifier("log_loss", random_state=0),
        linear_model.LogisticRegressionCV(Cs=2, cv=2),
        linear_model.Perceptron(),
        LinearSVC(),
        linear_model.Lasso(0.01),
        linear_model.SGDRegressor(random_state=0),
        linear_model.BayesianRidge(),
        linear_model.HuberRegressor(),
        linear_model.TweedieRegressor(power=1.5),
    ],
    ids=lambda member: type(member).__name__,
)
def test_linear_members(member):
    if type(member).__name__.endswith(("Regressor", "Lasso", "Ridge")):
        assert_converts(
            fit(ensemble.VotingRegressor(named(rf(True), member)), X, AMOUNT)
        )
        return
    for y in (TWO, THREE):
        assert_converts(
            fit(ensemble.StackingClassifier(named(rf(), member), cv=2), X, y)
        )


def test_one_member_for_each_target():
    both = np.column_stack([AMOUNT, SIGNAL])
    assert_converts(fit(MultiOutputRegressor(lgb(True)), X, both))
    assert_converts(fit(MultiOutputRegressor(rf(True)), X, both[:, :1]))
    assert_converts(fit(MultiOutputClassifier(hgb()), X, np.column_stack([TWO, THREE])))


@pytest.mark.parametrize("inner", [rf, hgb, lambda: rf(True)])
@pytest.mark.parametrize(
    "y",
    [TWO, THREE, LABELS, LABELS * [1, 0, 1]],
    ids=["two", "three", "labels", "constant"],
)
def test_one_against_the_rest(inner, y):
    assert_converts(fit(OneVsRestClassifier(inner()), X, y))


@pytest.mark.parametrize("y", [TWO, THREE, AMOUNT], ids=["two", "three", "amount"])
def test_adaboost(y):
    kind = ensemble.AdaBoostRegressor if y is AMOUNT else ensemble.AdaBoostClassifier
    assert_converts(fit(kind(n_estimators=12, random_state=0), X, y))


def test_feature_elimination_as_the_last_step():
    assert_converts(fit(RFE(rf(), n_features_to_select=2), X, THREE))
    pipeline = make_pipeline(encoder(), RFECV(rf(True), cv=2))
    assert_converts(fit(pipeline, TABLE, AMOUNT), UNSEEN_TABLE)


def random_model(random, depth, regression):
    """Nest wrappers around trees. Every classifier that it makes has probabilities."""
    if not depth:
        return random.choice([rf, hgb, lgb])(regression)

    def inner():
        return random_model(random, random.integers(depth), regression)

    makers = [
        lambda: make_pipeline(preprocessing.StandardScaler(), inner()),
        lambda: GridSearchCV(inner(), {}, cv=2),
    ]
    if regression:
        makers += [
            lambda: TransformedTargetRegressor(
                inner(), func=np.arcsinh, inverse_func=np.sinh
            ),
            lambda: ensemble.VotingRegressor(named(inner(), line(True), inner())),
            lambda: ensemble.StackingRegressor(
                named(inner(), inner()), line(True), cv=2
            ),
        ]
    else:
        makers += [
            lambda: CalibratedClassifierCV(
                inner(), method=random.choice(CALIBRATIONS), cv=2
            ),
            lambda: FixedThresholdClassifier(inner(), threshold=0.4),
            lambda: OneVsRestClassifier(inner()),
            lambda: ensemble.VotingClassifier(named(inner(), inner()), voting="soft"),
            lambda: ensemble.StackingClassifier(named(inner(), line()), inner(), cv=2),
        ]
    return random.choice(makers)()


@pytest.mark.parametrize("seed", range(24))
def test_random_nestings(seed):
    random, regression = np.random.default_rng(seed), seed % 3 == 0
    estimator, y = random_model(random, 3, regression), AMOUNT if regression else TWO
    assert_converts(fit(make_pipeline(encoder(), estimator), TABLE, y), UNSEEN_TABLE)


def test_many_rows_on_threads_give_what_few_do(monkeypatch):
    members = named(make_pipeline(encoder(), rf()), make_pipeline(encoder(), line()))
    fitted = fit(ensemble.StackingClassifier(members, cv=2), TABLE, THREE)
    monkeypatch.setattr("forest.predict.scorer._BLOCK_BYTES", 3000)
    monkeypatch.setattr("forest.predict.scorer._MIN_THREAD_COST", 10)
    found = forest.convert(fitted, n_jobs=3).predict_proba(UNSEEN_TABLE)
    assert_allclose(found, fitted.predict_proba(UNSEEN_TABLE), 1e-12)


def test_the_table_is_read_once_and_shared_steps_run_once(monkeypatch):
    voters = ensemble.VotingRegressor(named(rf(True), xgb(True), lgb(True), line(True)))
    model = forest.convert(fit(make_pipeline(encoder(), voters), TABLE, AMOUNT))
    assert len(sharing_of(predictor_of(model).outline.schema).schemas) == 1

    folds = CalibratedClassifierCV(make_pipeline(encoder(), rf()), cv=3)
    model, places, cells = forest.convert(fit(folds, TABLE, TWO)), [], PandasTable.cells
    monkeypatch.setattr(
        PandasTable,
        "cells",
        lambda t, at, rows: places.append(at) or cells(t, at, rows),
    )
    model.predict(UNSEEN_TABLE)
    assert places == [TABLE.columns.get_loc("city")]


@pytest.mark.parametrize("passthrough", [False, True])
def test_a_value_that_any_member_refuses_is_named(passthrough):
    members = named(hgb()) if passthrough else named(hgb(), line())
    stack = ensemble.StackingClassifier(members, cv=2, passthrough=passthrough)
    model, rows = forest.convert(fit(stack, X, TWO)), UNSEEN.copy()
    rows[7, 2] = np.nan
    for given in (rows, rows[:8], pd.DataFrame(rows)):
        with pytest.raises(BadValueError, match="NaN in row 7, column 2"):
            model.predict(given)


def test_methods_without_a_meaning_are_absent():
    hard = ensemble.VotingClassifier(named(rf(), hgb()))
    model = forest.convert(fit(hard, X, TWO))
    for name in ("predict_proba", "decision_function", "shap_values", "explain"):
        assert not hasattr(model, name)
    assert not hasattr(model, "predict_per_tree")  # The leaves differ in width.
    mean = fit(ensemble.VotingRegressor(named(rf(True), lgb(True))), X, AMOUNT)
    parts = [forest.convert(each).predict_per_tree(UNSEEN) for each in mean.estimators_]
    assert_array_equal(forest.convert(mean).predict_per_tree(UNSEEN), np.hstack(parts))


def test_what_needs_one_model_of_trees_names_the_wrapper():
    model = forest.convert(fit(CalibratedClassifierCV(hgb(), cv=2), X, TWO))
    for attempt in (
        lambda: forest.compress(model, X, TWO),
        lambda: predictor_of(model).on_gpu(0),
        lambda: model.predict(X, base_margin=np.zeros(len(X))),
    ):
        with pytest.raises(ValueError, match="CalibratedClassifierCV"):
            attempt()


def test_one_error_lists_every_unsupported_part():
    spline = make_pipeline(preprocessing.SplineTransformer(), rf())
    members = [("near", KNeighborsClassifier()), ("curved", spline), ("good", rf())]
    stack = ensemble.StackingClassifier(members, SVC(), cv=2)
    with pytest.raises(forest.UnsupportedModelError) as caught:
        forest.convert(fit(CalibratedClassifierCV(stack, cv=2), X, TWO))
    assert str(caught.value).startswith("3 parts")
    for part in ("near' (KNeighbors", "curved__splinetransformer'", "final_estimator'"):
        assert f"'estimator__{part}" in str(caught.value)


def test_a_users_own_function_and_a_model_without_trees_are_refused():
    own = TransformedTargetRegressor(
        rf(True), func=np.log, inverse_func=lambda y: np.e**y
    )
    with pytest.raises(forest.UnsupportedModelError, match=r"transformer.*Python code"):
        forest.convert(fit(own, X, AMOUNT))
    with pytest.raises(forest.UnsupportedModelError, match="no trees"):
        forest.convert(fit(CalibratedClassifierCV(line(), cv=2), X, TWO))


def curved(last):
    return make_pipeline(preprocessing.SplineTransformer(), last)


@pytest.mark.parametrize(
    ("model", "n_converted"),
    [
        (ensemble.StackingClassifier(named(KNeighborsClassifier(), rf(), line())), 1),
        (ensemble.StackingClassifier(named(KNeighborsClassifier()), xgb(), cv=2), 1),
        (FixedThresholdClassifier(CalibratedClassifierCV(curved(rf()), cv=2)), 2),
        (GridSearchCV(OneVsRestClassifier(curved(hgb())), {}, cv=2), 1),
        (curved(ensemble.VotingClassifier(named(SVC(), curved(xgb()), lgb()))), 2),
        (
            TransformedTargetRegressor(
                rf(True), func=lambda y: y / 2, inverse_func=lambda y: 2 * y
            ),
            1,
        ),
    ],
    ids=["member", "final", "calibrated", "search", "nested", "target"],
)
def test_the_advice_for_a_wrapper_runs_and_changes_no_prediction(model, n_converted):
    model = fit(model, X, LABELS[:, 0])
    expected, names = model.predict(UNSEEN), {"model": model, "X": UNSEEN}
    with pytest.raises(forest.UnsupportedModelError) as caught:
        forest.convert(model)
    code = textwrap.dedent(str(caught.value).split("as `X`:")[1])
    exec(code, {"forest": forest}, names)
    assert code.count("forest.convert") == n_converted
    assert_allclose(names["predictions"], expected)


def test_no_advice_would_change_the_score_that_is_calibrated():
    """A Forest of XGBoost has a decision_function, which the source has not."""
    fitted = fit(CalibratedClassifierCV(curved(xgb()), cv=2), X, LABELS[:, 0])
    with pytest.raises(forest.UnsupportedModelError, match="Spline") as caught:
        forest.convert(fitted)
    assert "forest.convert" not in str(caught.value)


def test_the_check_allows_for_a_linear_member_in_float32():
    voters = ensemble.VotingRegressor(named(rf(True), line(True)))
    assert_converts(fit(voters, X.astype("f"), AMOUNT), UNSEEN.astype("f"), 1e-5)


def test_a_sparse_passthrough_that_could_never_predict_does_not_convert():
    stack = ensemble.StackingClassifier(named(rf()), xgb(), cv=2, passthrough=True)
    fitted = fit(make_pipeline(preprocessing.OneHotEncoder(), stack), X.round(), TWO)
    with pytest.raises(forest.UnsupportedModelError, match="sparse_output=False"):
        forest.convert(fitted)


def test_the_score_of_several_targets_counts_rows_that_are_all_right():
    y = np.column_stack([TWO, THREE])
    fitted = fit(MultiOutputClassifier(rf()), X, y)
    assert 0 < forest.convert(fitted).score(X, y) == fitted.score(X, y) < 1


def test_nesting_has_a_limit():
    template = fit(TransformedTargetRegressor(rf(True)), X, AMOUNT)

    def wrapped(inner):
        outer = copy.copy(template)
        outer.regressor_ = inner
        return outer

    nested = template.regressor_
    for _ in range(MAX_NESTING):
        nested = wrapped(nested)
    assert_allclose(forest.convert(nested).predict(X), nested.predict(X))
    with pytest.raises(forest.UnsupportedModelError, match="nested 32 deep"):
        forest.convert(wrapped(nested))


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_files_are_scored_and_the_model_runs_on_numpy_alone(tmp_path, voting):
    voters = ensemble.VotingClassifier(named(rf(), lgb(), line()), voting=voting)
    fitted = fit(make_pipeline(encoder(), voters), TABLE, THREE)
    model = pickle.loads(pickle.dumps(forest.convert(fitted)))
    model.save(tmp_path / "model.forest")
    UNSEEN_TABLE.to_csv(tmp_path / "rows.csv", index=False)
    forest.score_file(model, tmp_path / "rows.csv", tmp_path / "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert_array_equal(scores.pop("prediction"), fitted.predict(UNSEEN_TABLE))
    if voting == "soft":
        assert_allclose(scores, fitted.predict_proba(UNSEEN_TABLE), 1e-9)
    assert scores.shape[1] == (3 if voting == "soft" else 0)
    assert model.describe()["wrappers"] == ["VotingClassifier"]

    code = """
        import sys, forest
        row = {"a": 0.5, "b b": 1.0, "c": 2.0, "city": "Oslo"}
        print(forest.load(sys.argv[1]).predict(row)[0])
        assert not {"sklearn", "scipy", "pandas", "lightgbm"} & set(sys.modules)
    """
    row = pd.DataFrame([{"a": 0.5, "b b": 1.0, "c": 2.0, "d": 0.0, "city": "Oslo"}])
    assert run_python(code, tmp_path / "model.forest") == fitted.predict(row)[0]
