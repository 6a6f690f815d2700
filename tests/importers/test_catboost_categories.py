import json
import pickle
from decimal import Decimal
from functools import cache

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor, Pool
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import forest
from forest.core.combinations import Term
from forest.importers.libraries import to_ensemble
from forest.inputs.reading import read_rows
from forest.model import predictor_of
from forest.transforms._transform import hash_of
from tests.importers.support import target
from tests.importers.test_catboost import POLICIES, SMALL, assert_matches
from tests.support import run_python

CATEGORIES = ["city", "shop", "member", "user"]
OPTIONS = SMALL | {"iterations": 25, "depth": 4, "cat_features": CATEGORIES}
# By default, a model of few trees has no combinations.
OPTIONS |= {"max_ctr_complexity": 3, "model_size_reg": 0, "border_count": 16}


def table(seed, n_rows=500, n_users=60):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "city": random.choice(["rome", "oslo", "Zürich", "", "NA"], n_rows),
            "age": random.normal(size=n_rows),
            "shop": random.choice([30, -7, 2**60 + 1, 2, 0], n_rows),
            "member": random.random(n_rows) < 0.5,
            "visits": random.integers(-2, 9, n_rows),
            "user": [f"user {n}" for n in random.integers(n_users, size=n_rows)],
        }
    )
    frame.loc[random.random(n_rows) < 0.1, "age"] = np.nan
    city, shop = frame["city"].str.len(), frame["shop"] % 3
    score = (city % 4 + shop) % 2 * 2.0 + (frame["age"] > 0) * city / 2
    score += frame["member"] * (shop - 1) * 2 + frame["user"].str.len() % 2
    score += frame["age"].isna() * shop + frame["visits"] / 9
    return frame, score.to_numpy() + 0.1 * random.normal(size=n_rows)


X, SCORE = table(0)
ROWS = table(1, 700, n_users=70)[0]
ROWS.loc[::11, "city"], ROWS.loc[::13, "shop"] = "paris", 31


@cache
def regressor():
    return CatBoostRegressor(**OPTIONS).fit(X, SCORE)


def assert_matches_in_every_form(fitted, folder, kinds=("json", "cbm"), rows=ROWS):
    assert_matches(forest.convert(fitted), fitted, rows)
    for kind in kinds:
        fitted.save_model(str(folder / "model"), format=kind)
        assert_matches(forest.load(folder / "model"), fitted, rows)


def statistics_of(fitted, folder):
    fitted.save_model(str(folder / "model"), format="json")
    return json.loads((folder / "model").read_bytes())["features_info"]["ctrs"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("wrapper", "kind", "nan_mode"),
    [
        (CatBoostRegressor, "real", "Max"),
        (CatBoostClassifier, "binary", "Min"),
        (CatBoostClassifier, "classes", "Max"),
    ],
)
def test_tasks_and_growth(policy, wrapper, kind, nan_mode, tmp_path):
    fitted = wrapper(**OPTIONS, grow_policy=policy, nan_mode=nan_mode)
    assert_matches_in_every_form(fitted.fit(X, target(SCORE, kind)), tmp_path)


def test_a_ranker(tmp_path):
    fitted = CatBoostRanker(**OPTIONS)
    fitted.fit(X, target(SCORE, "fraction"), group_id=np.arange(len(X)) // 10)
    assert_matches_in_every_form(fitted, tmp_path)


@pytest.mark.parametrize(
    ("nan_mode", "above"), [("Min", Term.ABOVE), ("Max", Term.ABOVE_OR_MISSING)]
)
def test_combinations_with_numbers_and_one_hot_values(nan_mode, above, tmp_path):
    fitted = CatBoostRegressor(**OPTIONS | {"iterations": 60}, nan_mode=nan_mode)
    [step] = to_ensemble(fitted.fit(X, SCORE)).schema.preprocessing.steps
    kinds = np.concatenate([each.kinds for each in step.combinations])
    assert set(kinds) >= {Term.HASH, Term.EQUAL, above}
    assert any(len(each.categories) > 1 for each in step.combinations)
    borders = np.float32(fitted.get_borders()[1])
    near = [
        borders,
        np.nextafter(borders, np.float32(9)),
        borders.astype(float) + 1e-12,
    ]
    rows = ROWS.assign(
        age=np.resize([*np.concatenate(near), np.nan, np.inf], len(ROWS))
    )
    assert_matches_in_every_form(fitted, tmp_path, rows=rows)


@pytest.mark.parametrize(
    "statistic",
    [
        "Borders:TargetBorderCount=3:Prior=0.3:Prior=-2",
        "Borders:CtrBorderCount=255:Prior=7",
        "Buckets:TargetBorderCount=3:Prior=0.1",
        "BinarizedTargetMeanValue:TargetBorderCount=7:Prior=0.7",
        "Counter:CtrBorderCount=200:Prior=3",
    ],
)
def test_each_kind_of_statistic(statistic, tmp_path):
    fitted = CatBoostRegressor(
        **OPTIONS, simple_ctr=[statistic], combinations_ctr=[statistic]
    ).fit(X, SCORE)
    kinds = {each["ctr_type"] for each in statistics_of(fitted, tmp_path)}
    assert kinds == {statistic.partition(":")[0]}
    assert_matches_in_every_form(fitted, tmp_path)


@pytest.mark.parametrize(
    ("on_cpu", "on_gpu"),
    [("Counter", "FeatureFreq"), ("BinarizedTargetMeanValue", "FloatTargetMeanValue")],
)
def test_the_statistics_that_only_a_gpu_trains(on_cpu, on_gpu, tmp_path):
    fitted = CatBoostRegressor(**OPTIONS, simple_ctr=on_cpu, combinations_ctr=on_cpu)
    fitted.fit(X, SCORE).save_model(str(tmp_path / "json"), format="json")
    document = json.loads((tmp_path / "json").read_text().replace(on_cpu, on_gpu))
    for statistic in document["features_info"]["ctrs"]:
        statistic["prior_denomerator"] = 2.5
    (tmp_path / "json").write_text(json.dumps(document))
    edited = CatBoostRegressor().load_model(str(tmp_path / "json"), "json")
    assert {each["ctr_type"] for each in statistics_of(edited, tmp_path)} == {on_gpu}
    assert_matches_in_every_form(edited, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"one_hot_max_size": 255},
        {"one_hot_max_size": 0},
        {"ctr_leaf_count_limit": 4},
        {"per_feature_ctr": ["0:Buckets:Prior=0.2", "5:Counter:Prior=0"]},
        {"depth": 0},
    ],
    ids=str,
)
def test_other_settings(options, tmp_path):
    fitted = CatBoostRegressor(**OPTIONS | options).fit(X, SCORE)
    assert_matches_in_every_form(fitted, tmp_path)


@pytest.mark.parametrize("columns", [["city"], CATEGORIES])
@pytest.mark.parametrize("depth", [0, 2])
def test_categories_alone(columns, depth, tmp_path):
    fitted = CatBoostRegressor(**OPTIONS | {"cat_features": columns, "depth": depth})
    fitted.fit(X[columns], SCORE)
    assert_matches_in_every_form(fitted, tmp_path, rows=ROWS[columns])


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"loss_function": "MultiRMSE"}, "reals"),
        ({"simple_ctr": ["Borders", "Borders:TargetBorderCount=4"]}, "real"),
    ],
)
def test_counts_that_json_loses(options, kind, tmp_path):
    fitted = CatBoostRegressor(**OPTIONS | options).fit(X, target(SCORE, kind))
    assert_matches_in_every_form(fitted, tmp_path, ["cbm"])
    fitted.save_model(str(tmp_path / "model"), format="json")
    with pytest.raises(forest.UnsupportedModelError, match=r"Save it as \.cbm"):
        forest.load(tmp_path / "model")


def test_a_model_without_its_counts_is_refused():
    fitted = CatBoostRegressor(**OPTIONS, final_ctr_computation_mode="Skip")
    with pytest.raises(forest.UnsupportedModelError, match="without the counts"):
        forest.convert(fitted.fit(X, SCORE))


def test_a_sum_of_models(tmp_path):
    parts = [regressor(), CatBoostRegressor(**OPTIONS).fit(*table(2))]
    assert_matches_in_every_form(catboost.sum_models(parts, [1, 2]), tmp_path)
    with pytest.raises(forest.UnsupportedModelError, match="CatBoost cannot save"):
        forest.convert(catboost.sum_models(parts, [1, 2], "KeepAllTables"))


def test_the_hash_of_texts_of_every_length(tmp_path):
    random = np.random.default_rng(0)
    texts = ["".join(random.choice([*"az09 ~"], size)) for size in range(200)]
    texts += ["é" * size for size in range(1, 40)] + ["a\0b", "\U0001f332" * 300]
    y, pool = random.normal(size=len(texts)), [[text] for text in texts]
    fitted = CatBoostRegressor(**SMALL, cat_features=[0]).fit(pool * 9, np.tile(y, 9))
    model = forest.convert(fitted)
    assert_matches(model, fitted, pool)
    fitted.save_model(str(tmp_path / "m"), "json", pool=Pool(pool, cat_features=[0]))
    pairs = json.loads((tmp_path / "m").read_bytes())["features_info"]
    theirs = {each["value"]: each["hash"] for each in pairs["cat_features_hash"]}
    assert theirs == {text: hash_of(text) % 2**32 for text in texts}


def test_every_kind_of_input():
    fitted = regressor()
    model, expected = forest.convert(fitted), fitted.predict(ROWS)
    text = ROWS.astype({"shop": str, "member": int}).astype({"member": str})
    for rows in [
        ROWS.iloc[:, ::-1],
        ROWS.astype(object),
        ROWS.astype(dict.fromkeys(CATEGORIES, "category")),
        ROWS.convert_dtypes(),
        ROWS.convert_dtypes(dtype_backend="pyarrow"),
        ROWS.assign(city=[city.encode() for city in ROWS["city"]]),
        ROWS.assign(shop=list(map(Decimal, ROWS["shop"].tolist()))),
        text,
        ROWS.to_numpy(object),
        ROWS.to_numpy(object).tolist(),
        ROWS.to_dict("records"),
        pa.table(ROWS),
        pl.from_pandas(ROWS),
    ]:
        assert_allclose(model.predict(rows), expected, 1e-12, 1e-12)
    for rows in (ROWS, text):
        one_by_one = [model.predict(row)[0] for row in rows[:50].to_dict("records")]
        assert_array_equal(one_by_one, model.predict(ROWS[:50]))
    assert model.predict(ROWS[:0]).shape == (0,)


def test_arrays_of_integers():
    codes = np.random.default_rng(0).integers(-2, 4, (300, 4))
    fitted = CatBoostRegressor(**OPTIONS | {"cat_features": [1, 3]})
    fitted.fit(codes, codes[:, 0] * (codes[:, 1] % 2) + (codes[:, 3] == 0))
    model = forest.convert(fitted, check=codes)
    for rows in (codes + 1, codes.astype(np.int8), codes > 0, sparse.csr_matrix(codes)):
        assert_matches(model, fitted, rows)
    with pytest.raises(ValueError, match="text or an integer"):
        model.predict(codes.astype(float))


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        *[(cell, "no missing values") for cell in (None, np.nan, pd.NA)],
        *[(cell, "text or an integer") for cell in (2.0, np.float32(2), 0.5, np.inf)],
        *[(cell, "text or an integer") for cell in ("\ud800", 2**64, {1}, 10**5000)],
        (Decimal("2.5"), "text or an integer"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_cells_that_catboost_refuses(cell, words):
    model, records = forest.convert(regressor()), ROWS[:3].to_dict("records")
    records[2]["shop"] = cell
    with pytest.raises(ValueError, match="row 2, column 'shop'") as raised:
        model.predict(records)
    assert words in str(raised.value)
    with pytest.raises(ValueError, match="row 0, column 'shop'"):
        model.predict(records[2])


def test_ignored_columns_are_not_read(tmp_path):
    wide = X.assign(note=X["user"] + " says so")
    ignored = ["user", "visits", "note"]
    fitted = CatBoostRegressor(
        **OPTIONS, text_features=["note"], ignored_features=ignored
    ).fit(wide, SCORE)
    model, rows = forest.convert(fitted, check=wide), ROWS.assign(note="new")
    assert_matches_in_every_form(fitted, tmp_path, ["cbm"], rows)
    for others in (rows.drop(columns=ignored), rows.assign(user=None, visits="x")):
        assert_array_equal(model.predict(others), model.predict(rows))

    fitted = CatBoostRegressor(**OPTIONS, ignored_features=CATEGORIES).fit(X, SCORE)
    assert_matches_in_every_form(fitted, tmp_path)
    fitted = CatBoostRegressor(**OPTIONS, ignored_features=["city"]).fit(X, SCORE)
    fitted.drop_unused_features()
    pool = Pool(X, cat_features=CATEGORIES)
    assert_array_equal(forest.convert(fitted).apply(X), fitted.calc_leaf_indexes(pool))


def test_the_other_methods():
    fitted = regressor()
    model, rows = forest.convert(fitted, check=ROWS), ROWS[:40]
    bias = fitted.get_scale_and_bias()[1]
    assert_allclose(
        model.predict_per_tree(rows).sum(axis=1) + bias, model.predict(rows)
    )
    assert model.score(X, SCORE) == pytest.approx(fitted.score(X, SCORE))
    assert list(model.feature_names_in_) == list(X)

    values, reasons = model.shap_values(rows)[:, :-1], model.explain(rows, top=1)
    strongest = abs(values).argmax(axis=1)
    assert_array_equal(reasons.columns[:, 0], X.columns[strongest])
    cells = rows.to_numpy(object)[np.arange(len(rows)), strongest]
    assert list(map(str, reasons.values[:, 0])) == list(map(str, cells))
    assert_allclose(model.shap_explanation(rows).values, values)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_files_need_numpy_alone(tmp_path):
    regressor().save_model(str(tmp_path / "model.cbm"))
    forest.convert(regressor()).save(tmp_path / "model.forest")
    printed = run_python(
        """
        import json, sys
        sys.modules.update(dict.fromkeys("catboost sklearn scipy pandas".split()))
        import forest
        for path in sys.argv[2:]:
            print(forest.load(path).predict(json.loads(sys.argv[1]))[0])
        """,
        ROWS[1:2].to_json(orient="records", double_precision=15),
        *(tmp_path / f"model.{kind}" for kind in ("cbm", "forest")),
    )
    assert_allclose(
        np.array(printed.split(), float), [regressor().predict(ROWS)[1]] * 2
    )


def test_many_rows_are_read_at_once_and_scored_in_parts():
    fitted = CatBoostRegressor(**OPTIONS | {"iterations": 80}).fit(X, SCORE)
    model, rows = forest.convert(fitted), pd.concat([ROWS] * 4, ignore_index=True)
    assert read_rows(rows, predictor_of(model).outline.schema).read_bytes
    assert_matches(model, fitted, rows.astype({"city": "category"}))
    rows.loc[2000, "city"] = None
    with pytest.raises(ValueError, match="row 2000, column 'city'"):
        model.predict(rows)
