"""CatBoost models with categories in explanations, Pipelines and files."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor, Pool
from feature_engine.encoding import RareLabelEncoder
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, OrdinalEncoder, StandardScaler

import forest
from forest.importers.catboost import features
from tests.explain.definition import mean_of_hybrids, shapley_values
from tests.importers.support import target
from tests.importers.test_catboost_categories import (
    CATEGORIES,
    OPTIONS,
    ROWS,
    SCORE,
    X,
    regressor,
)
from tests.support import run_python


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


def test_without_combinations_each_column_is_one_player_against_a_background():
    fitted = CatBoostRegressor(**OPTIONS | {"max_ctr_complexity": 1}).fit(X, SCORE)
    rows, background = ROWS[:2].to_numpy(object), ROWS[2:7].to_numpy(object)
    worth = partial(mean_of_hybrids, fitted.predict, rows, background)
    values = forest.convert(fitted).shap_values(rows, background=background)
    assert_allclose(values, shapley_values(worth, rows.shape[1])[:, 0], atol=1e-12)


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


def test_categories_that_a_pipeline_renames():
    rare = RareLabelEncoder(0.018, n_categories=2, variables=["user"])
    fitted = make_pipeline(rare, CatBoostRegressor(**OPTIONS)).fit(X, SCORE)
    assert {"Rare"} < set(rare.transform(ROWS)["user"])
    model = forest.convert(fitted, check=ROWS)
    assert_allclose(model.predict(ROWS.iloc[1].to_dict()), fitted.predict(ROWS[1:2]))


def test_a_category_that_a_pipeline_computes():
    columns = make_column_transformer(
        (Binarizer(threshold=3), ["visits"]), ("passthrough", ["city"])
    ).set_output(transform="pandas")
    last = CatBoostRegressor(**OPTIONS | {"cat_features": [0, 1]})
    fitted = make_pipeline(columns, last).fit(X, SCORE + 3 * (X["visits"] > 3))
    model = forest.convert(fitted, check=ROWS)
    assert_allclose(model.predict(ROWS.iloc[1].to_dict()), fitted.predict(ROWS[1:2]))


def score(fitted, source, **options):
    target = source.with_name("scored.parquet")
    summary = forest.score_file(forest.convert(fitted), source, target, **options)
    return pd.read_parquet(target)["prediction"].to_numpy(), summary


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "arrow", "xlsx"])
def test_scoring_a_file(suffix, tmp_path):
    path, rows = tmp_path / f"rows.{suffix}", ROWS[:200].round(6)
    if suffix == "xlsx":  # whose numbers are floats
        rows = rows[rows["shop"] < 2**53]
    {
        "csv": lambda: rows.to_csv(path, index=False),
        "jsonl": lambda: rows.to_json(path, orient="records", lines=True),
        "parquet": lambda: rows.astype({"city": "category"}).to_parquet(path),
        "arrow": lambda: rows.to_feather(path),
        "xlsx": lambda: rows.to_excel(path, index=False),
    }[suffix]()
    predictions, summary = score(regressor(), path, reasons=1)
    assert_allclose(predictions, regressor().predict(rows), 0, 1e-12)
    assert not summary.matched_categories
    assert summary.unseen["city"] == (rows["city"] == "paris").sum()
    assert summary.unseen["shop"] == (rows["shop"] == 31).sum()


def test_a_file_as_people_type_it(tmp_path):
    lines = ["city,age,shop,member,visits,user", " ROME,1,030,TRUE,2,User 7"]
    lines += ["Oslo ,1,-7.0,false,2,user 3", "NA,1,+2,1,2,user 4", "bern,1,,0,2,user 4"]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    meant = [["rome", 1, 30, True, 2, "user 7"], ["oslo", 1, -7, False, 2, "user 3"]]
    meant += [["NA", 1, 2, True, 2, "user 4"]]
    predictions, summary = score(
        regressor(), tmp_path / "rows.csv", bad_rows=tmp_path / "bad.csv"
    )
    assert_allclose(predictions, regressor().predict(meant), 0, 1e-12)
    assert summary.bad_cells == {"shop": 1}


@pytest.mark.parametrize("one_hot_max_size", [0, 9])
def test_spellings_that_are_categories_of_their_own(one_hot_max_size, tmp_path):
    names = np.resize(["7", "007", "male", "Male", "True", "1", "?"], len(X))
    rows = pd.DataFrame({"name": names, "age": X["age"].round(3)})
    options = {"cat_features": ["name"], "one_hot_max_size": one_hot_max_size}
    fitted = CatBoostRegressor(**OPTIONS | options | {"iterations": 3, "depth": 2})
    fitted.fit(rows, 3.0 * (names == "male") + 2 * (names == "007") + (names == "True"))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert_allclose(score(fitted, tmp_path / "rows.csv")[0], fitted.predict(rows))


def test_a_column_of_floats_is_refused(tmp_path):
    ROWS.astype({"shop": float}).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ValueError, match="is not text or an integer"):
        score(regressor(), tmp_path / "rows.parquet")


def test_what_is_said_of_the_columns():
    fitted = CatBoostRegressor(**OPTIONS, ignored_features=["user"]).fit(X, SCORE)
    columns = {
        each["name"]: each for each in forest.convert(fitted).describe()["columns"]
    }
    facts = ("type", "categories", "needed", "allows_missing")
    assert [columns["shop"][fact] for fact in facts] == ["category", None, True, False]
    assert [columns["age"][fact] for fact in facts] == ["number", None, True, True]
    assert not columns["user"]["needed"]


def test_the_check_probes_the_borders_of_numbers(monkeypatch):
    read = features._borders

    def misread(feature):
        is_age = feature.get("feature_id") == "age"
        return np.nextafter(read(feature), np.float32(9)) if is_age else read(feature)

    monkeypatch.setattr(features, "_borders", misread)
    with pytest.raises(forest.UnsupportedModelError, match="column 'age' set to"):
        forest.convert(regressor(), check=ROWS)


def test_converting_a_pickle_with_a_check(tmp_path):
    fitted = CatBoostRegressor(**OPTIONS, ignored_features=["user"]).fit(X, SCORE)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(fitted))
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    run_python(
        "from forest.cli import main; main()",
        *("convert", tmp_path / "model.pkl", "-o", tmp_path / "model.forest"),
        *("--allow-pickle", "--check", tmp_path / "rows.csv"),
    )
    predictions = forest.load(tmp_path / "model.forest").predict(ROWS)
    assert_allclose(predictions, fitted.predict(ROWS), 0, 1e-12)
