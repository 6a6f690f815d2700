"""CatBoost models with categories in explanations, Pipelines and files."""

import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, Pool
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, OrdinalEncoder, StandardScaler

import forest
from tests.importers.support import target
from tests.importers.test_catboost_categories import (
    CATEGORIES,
    OPTIONS,
    ROWS,
    SCORE,
    X,
    regressor,
)


@pytest.mark.parametrize(
    ("wrapper", "kind", "options"),
    [
        (CatBoostRegressor, "real", {"iterations": 40}),
        (CatBoostClassifier, "binary", {"one_hot_max_size": 5}),
        (CatBoostClassifier, "classes", {}),
    ],
)
def test_shap_values_are_catboosts_own(wrapper, kind, options):
    fitted = wrapper(**OPTIONS | options).fit(X, target(SCORE, kind))
    model, rows = forest.convert(fitted), ROWS[:150]
    pool = Pool(rows, cat_features=CATEGORIES)
    expected = fitted.get_feature_importance(pool, type="ShapValues", thread_count=1)
    assert_allclose(model.shap_values(rows), expected, 0, 1e-9)
    assert_allclose(model.shap_values(rows.iloc[0].to_dict()), expected[:1], 0, 1e-9)


def test_shap_values_against_a_background_are_catboosts_own():
    rows, background = ROWS[:20], X[:30]
    pool, reference = (Pool(x, SCORE[: len(x)], CATEGORIES) for x in (rows, background))
    expected = regressor().get_feature_importance(
        pool, "ShapValues", thread_count=1, reference_data=reference
    )
    values = forest.convert(regressor()).shap_values(rows, background=background)
    assert_allclose(values, expected, 0, 1e-9)


def test_interactions():
    model, rows = forest.convert(regressor()), ROWS[:8]
    pairs = model.shap_interaction_values(rows)
    assert_allclose(pairs.sum(axis=2), model.shap_values(rows), 0, 1e-9)
    expected = regressor().get_feature_importance(
        Pool(rows, cat_features=CATEGORIES), "ShapInteractionValues", thread_count=1
    )
    # Between two categories CatBoost's own do not add up to its SHAP values.
    assert_allclose(pairs[:, [1, 4], :-1], expected[:, [1, 4], :-1], 0, 1e-9)


def with_gaps(frame):
    return frame.assign(city=frame["city"].mask(frame["visits"] == 3))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize(
    "for_city",
    [
        SimpleImputer(strategy="constant", fill_value="unknown"),
        SimpleImputer(strategy="most_frequent"),
        make_pipeline(
            SimpleImputer(strategy="most_frequent"),
            SimpleImputer(missing_values="NA", strategy="constant", fill_value="rome"),
        ),
        OrdinalEncoder(
            dtype=int,
            handle_unknown="use_encoded_value",
            unknown_value=-1,
            encoded_missing_value=-2,
        ),
    ],
)
def test_the_last_step_of_a_pipeline(for_city, output):
    columns = make_column_transformer(
        (for_city, ["city"]),
        ("passthrough", ["user", "shop"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "visits"]),
    ).set_output(transform=output)
    last = CatBoostClassifier(**OPTIONS | {"cat_features": [0, 1, 2]})
    fitted = make_pipeline(columns, last).fit(with_gaps(X), target(SCORE, "binary"))
    rows = with_gaps(ROWS)
    model, expected = forest.convert(fitted, check=rows), fitted.predict_proba(rows)
    assert_allclose(model.predict_proba(rows), expected, 0, 1e-12)
    one_by_one = [model.predict_proba(row)[0] for row in rows[:40].to_dict("records")]
    assert_allclose(one_by_one, expected[:40], 0, 1e-12)

    pool = Pool(columns.transform(rows[:40]), cat_features=[0, 1, 2])
    theirs = last.get_feature_importance(pool, type="ShapValues", thread_count=1)
    assert_allclose(
        model.shap_values(rows[:40])[:, [0, 5, 2, 1, 4, 6]], theirs, 0, 1e-9
    )


def test_a_category_that_a_pipeline_computes():
    columns = make_column_transformer(
        (Binarizer(threshold=3), ["visits"]), ("passthrough", ["city"])
    ).set_output(transform="pandas")
    last = CatBoostRegressor(**OPTIONS | {"cat_features": [0, 1]})
    fitted = make_pipeline(columns, last).fit(X, SCORE + 3 * (X["visits"] > 3))
    model = forest.convert(fitted, check=ROWS)
    assert_allclose(model.predict(ROWS.iloc[1].to_dict()), fitted.predict(ROWS[1:2]))
