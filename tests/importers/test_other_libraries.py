"""Steps from category_encoders and feature-engine."""

import category_encoders as ce
import lightgbm
import numpy as np
import pandas as pd
import pytest
from feature_engine import discretisation, encoding, imputation, outliers
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import forest
from tests.importers.test_transformers import TARGET, TRAINING, UNSEEN, converted
from tests.inputs.support import FORMS, NUMBERS, assert_same_features

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
)

LABELS = (np.median(TARGET) < TARGET).astype(int)
COLUMNS = [*NUMBERS, "city", "plan"]
TEXT = ["city", "plan"]
TREE = DecisionTreeClassifier(max_depth=5, random_state=0)
FILL_TEXT = imputation.CategoricalImputer(variables=TEXT)
FILL_NUMBERS = imputation.MeanMedianImputer(variables=NUMBERS)
CODES = encoding.OrdinalEncoder("arbitrary", variables=TEXT, unseen="encode")


def fit(*steps, X=TRAINING[COLUMNS], last=TREE):
    return clone(make_pipeline(*steps, last)).fit(X, LABELS)


def assert_same(pipeline, X=UNSEEN[COLUMNS]):
    model = converted(pipeline)
    assert_same_features(model, pipeline, X)
    expected = pipeline.predict_proba(X)
    for form in ("arrow", "pandas categories", "dicts"):
        assert_array_equal(model.predict_proba(FORMS[form](X)), expected)
    rows = X[:20].to_dict("records")
    assert_array_equal([model.predict_proba(row)[0] for row in rows], expected[:20])
    return model


@pytest.mark.parametrize(
    "name", sorted(set(ce.__all__) - {"HashingEncoder", "MultiHotEncoder"})
)
def test_every_encoder_of_category_encoders(name):
    columns = ["city"] if name == "GLMMEncoder" else [*TEXT, "visits"]  # It is slow.
    encoder = getattr(ce, name)(cols=columns)
    X = TRAINING[COLUMNS] if name != "GLMMEncoder" else TRAINING[[*NUMBERS, "city"]]
    assert_same(fit(encoder, X=X), UNSEEN[X.columns])


@pytest.mark.parametrize(
    "encoder",
    [
        ce.OneHotEncoder(handle_unknown="indicator", handle_missing="indicator"),
        ce.OneHotEncoder(use_cat_names=True, drop_invariant=True, return_df=False),
        ce.TargetEncoder(handle_unknown="return_nan", handle_missing="return_nan"),
        ce.CountEncoder(min_group_size=30, normalize=True),
        ce.OrdinalEncoder(
            mapping=[
                {"col": "city", "mapping": {"Lima": 3, "Oslo": 0, None: 7}},
                {"col": "plan", "mapping": {"basic": 1, "plus": 2}},
            ]
        ),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
def test_options_of_category_encoders(encoder):
    pipeline = fit(encoder)
    model = assert_same(pipeline)
    X = UNSEEN[COLUMNS].astype({"city": object})
    X.loc[::3, "city"] = None
    assert_same_features(model, pipeline, X)


def test_an_encoder_behind_an_imputer_that_gives_an_array():
    text = make_pipeline(SimpleImputer(strategy="most_frequent"), ce.TargetEncoder())
    assert_same(fit(make_column_transformer((text, TEXT), remainder="passthrough")))
    assert_same(
        fit(text[1], X=TRAINING[TEXT].to_numpy()), UNSEEN[TEXT].set_axis([0, 1], axis=1)
    )


@pytest.mark.parametrize(
    ("steps", "cell", "message"),
    [
        ([ce.TargetEncoder(handle_unknown="error")], "Graz", "a known category"),
        ([ce.WOEEncoder(handle_missing="error")], np.nan, "a value"),
        ([ce.WOEEncoder(handle_missing="error")], None, "a value"),
        ([encoding.OrdinalEncoder(unseen="raise")], "Graz", "a known category"),
        ([encoding.OneHotEncoder()], np.nan, "a value"),
        ([encoding.RareLabelEncoder(n_categories=2), CODES], np.nan, "a value"),
    ],
)
def test_a_cell_that_the_encoder_refuses_is_named(steps, cell, message):
    X = TRAINING[COLUMNS].fillna({"city": "Lima"}).astype({"city": object})
    pipeline = fit(*steps, X=X)
    model = assert_same(pipeline, X)
    X.loc[5, "city"] = cell
    with pytest.raises(ValueError, match=r"null|NaN|Unexpected"):
        pipeline.predict(X)
    with pytest.raises(
        ValueError, match=f"Expected {message}, .* row 5, column 'city'"
    ):
        model.predict(X)


@pytest.mark.parametrize(
    "steps",
    [
        [encoding.OneHotEncoder(top_categories=2)],
        [encoding.OneHotEncoder(drop_last=True)],
        [encoding.CountFrequencyEncoder("frequency")],
        [encoding.MeanEncoder(unseen="encode", smoothing="auto")],
        [encoding.RareLabelEncoder(0.1, 2), encoding.WoEEncoder()],
        [encoding.RareLabelEncoder(0.1, 2), ce.BinaryEncoder()],
        [
            encoding.DecisionTreeEncoder(
                regression=False, cv=2, param_grid={"max_depth": [2]}
            )
        ],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_encoders_of_feature_engine(steps):
    assert_same(fit(FILL_TEXT, *steps))


def test_rare_labels_can_be_imputed_and_then_encoded_by_any_library():
    rare = encoding.RareLabelEncoder(0.1, 2, missing_values="ignore")
    columns = make_column_transformer((OneHotEncoder(), TEXT), remainder="passthrough")
    assert_same(fit(rare, imputation.AddMissingIndicator(), FILL_TEXT, columns))


def test_rare_labels_reach_the_categories_of_a_booster():
    as_categories = dict.fromkeys(TEXT, "category")
    last = lightgbm.LGBMClassifier(
        n_estimators=5, n_jobs=1, verbose=-1, min_data_per_group=5, cat_smooth=1
    )
    steps = FILL_TEXT, encoding.RareLabelEncoder(0.1, 2)
    pipeline = fit(*steps, X=TRAINING[COLUMNS].astype(as_categories), last=last)
    X = UNSEEN[COLUMNS].astype(as_categories)
    assert_allclose(converted(pipeline).predict_proba(X), pipeline.predict_proba(X))


@pytest.mark.parametrize(
    "step",
    [
        imputation.MeanMedianImputer("mean"),
        imputation.ArbitraryNumberImputer(imputer_dict={"income": -0.1, "visits": 99}),
        imputation.EndTailImputer(),
        imputation.AddMissingIndicator(),
        imputation.CategoricalImputer(
            fill_value=-1, variables=["visits"], ignore_format=True
        ),
        outliers.Winsorizer(tail="both", fold=1, missing_values="ignore"),
        outliers.Winsorizer("iqr", "both", 0.5, True, missing_values="ignore"),
        outliers.Winsorizer("quantiles", "left", 0.2, True, missing_values="ignore"),
        outliers.ArbitraryOutlierCapper({"age": 50.5}, {"age": 30}),
    ],
    ids=lambda step: type(step).__name__,
)
def test_imputers_and_cappers_of_feature_engine(step):
    pipeline = fit(step, X=TRAINING[NUMBERS])
    model = assert_same(pipeline, UNSEEN[NUMBERS])
    narrow = UNSEEN[NUMBERS].astype("float32")
    assert_array_equal(model.predict_proba(narrow), pipeline.predict_proba(narrow))


TREES = {"regression": False, "cv": 2, "param_grid": {"max_depth": [3]}}


@pytest.mark.parametrize(
    "steps",
    [
        [discretisation.EqualFrequencyDiscretiser(q=5)],
        [
            discretisation.EqualWidthDiscretiser(return_object=True),
            encoding.MeanEncoder(),
        ],
        [
            discretisation.GeometricWidthDiscretiser(return_boundaries=True),
            ce.CountEncoder(),
        ],
        [discretisation.ArbitraryDiscretiser({"age": [20, 30, 45.5, 70]})],
        [discretisation.DecisionTreeDiscretiser(precision=3, **TREES)],
        [discretisation.DecisionTreeDiscretiser(bin_output="bin_number", **TREES)],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_discretisers_of_feature_engine_at_their_edges(steps):
    X = UNSEEN[NUMBERS].astype(float)
    pipeline = fit(FILL_NUMBERS, *steps, X=TRAINING[NUMBERS])
    rows = [X]
    for name, binner in pipeline[1].binner_dict_.items():
        if hasattr(binner, "best_estimator_"):
            binner = binner.best_estimator_.tree_.threshold
        edges = np.array(binner)[np.isfinite(binner)]
        for dtype in (np.float32, np.float64):
            for side in (-np.inf, np.inf, edges):
                near = np.nextafter(edges.astype(dtype), np.asarray(side, dtype))
                rows.append(X[: len(near)].assign(**{name: near.astype(float)}))
    assert_same(pipeline, pd.concat(rows, ignore_index=True))


def test_a_value_outside_strict_bins_is_refused():
    step = discretisation.ArbitraryDiscretiser({"age": [0, 30, 90]}, errors="raise")
    model = assert_same(fit(step, X=TRAINING[NUMBERS]), UNSEEN[NUMBERS])
    for age in (-1, 90.5):
        with pytest.raises(ValueError, match=f"got {age} in row 0, column 'age'"):
            model.predict({"age": age, "income": 1, "visits": 1})


class Lowering(ce.OrdinalEncoder):
    def transform(self, X, **options):
        return super().transform(X.assign(city=X.city.str.lower()), **options)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            ce.HashingEncoder(max_process=1),
            r"\(HashingEncoder, from category_encoders\)",
        ),
        (encoding.StringSimilarityEncoder(), "from feature-engine"),
        (Lowering(), r"replaces OrdinalEncoder\.transform"),
        (ce.OrdinalEncoder(handle_unknown=lambda cell, table: 0), "is a function"),
    ],
)
def test_steps_that_are_not_tables_are_refused(step, message):
    with pytest.raises(forest.UnsupportedModelError, match=message):
        forest.convert(fit(step))
