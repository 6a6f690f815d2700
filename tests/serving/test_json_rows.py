import asyncio
import json

import catboost
import httpx2
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from starlette.testclient import TestClient

import forest
from forest.serving import json_rows
from forest.serving.app import Service, build_app, with_shortcuts
from forest.serving.quick import QuickScorer
from forest.serving.scoring import ServedModel
from tests.serving.support import (
    FRAME,
    LABELS,
    PREDICT,
    RISK,
    ROWS,
    metric,
    rows_of,
    scored_as_file,
)

CATEGORIES = FRAME.astype({"plan": "category", "region": "category"})
NUMBERS = FRAME[["age", "net income"]]
TEXTS = FRAME.fillna({"plan": "none"})
ODD_CATEGORIES = pd.DataFrame(
    {
        "rate": np.float32([0.1, 0.2, 0.3])[FRAME["age"] % 3],
        "code": 2**60 + FRAME["age"] % 4,
        "day": pd.to_datetime(FRAME["age"] % 5, unit="D").dt.date,
    }
)
SMALL = {"n_estimators": 3, "random_state": 0}


def encoded(frame, **options):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, list(frame)))
    return make_pipeline(columns, ensemble.RandomForestRegressor(**SMALL, **options))


def learned_none():
    frame = FRAME[["plan"]].astype(object).where(FRAME[["plan"]].notna(), None)
    return encoded(frame).fit(frame, RISK), frame


def odd_categories():
    return encoded(ODD_CATEGORIES).fit(ODD_CATEGORIES, RISK), ODD_CATEGORIES


def hashed():
    fitted = catboost.CatBoostClassifier(
        3, cat_features=["plan", "age"], verbose=0, allow_writing_files=False
    )
    frame = TEXTS.drop(columns="region")
    return fitted.fit(frame, LABELS), frame


def fit(estimator, frame, y=LABELS):
    return lambda: (estimator.fit(frame, y), frame)


SOURCES = {
    "histograms": fit(ensemble.HistGradientBoostingClassifier(max_iter=3), CATEGORIES),
    "lightgbm": fit(lightgbm.LGBMClassifier(verbose=-1, **SMALL), CATEGORIES),
    "xgboost": fit(
        xgboost.XGBRegressor(enable_categorical=True, **SMALL),
        CATEGORIES.drop(columns="plan"),
        RISK,
    ),
    "catboost": hashed,
    "two targets": fit(
        ensemble.ExtraTreesClassifier(**SMALL), NUMBERS, np.c_[RISK > 0, RISK > 1]
    ),
    "outliers": fit(ensemble.IsolationForest(**SMALL), NUMBERS.fillna(0)),
    "wrapper": fit(
        CalibratedClassifierCV(ensemble.RandomForestClassifier(**SMALL), cv=2), NUMBERS
    ),
    "learned None": learned_none,
    "odd categories": odd_categories,
}


def post(client, rows, path=PREDICT, **options):
    return client.post(path, content=json.dumps({"rows": rows, **options}, default=str))


def in_requests_of(size, client, rows, path=PREDICT, **options):
    answers = [
        post(client, rows[start : start + size], path, **options).json()
        for start in range(0, len(rows), size)
    ]
    return {name: [v for each in answers for v in each[name]] for name in answers[0]}


def serving(fitted, folder):
    forest.convert(fitted).save(folder / "churn.forest")
    return TestClient(forest.create_app(folder / "churn.forest"))


@pytest.mark.parametrize("size", [1, 7, 120])
def test_nulls_are_imputed_as_the_source_does(client, pipeline, size):
    answer = in_requests_of(size, client, ROWS)
    assert list(answer) == ["prediction", "probability_no", "probability_yes"]
    assert answer["prediction"] == pipeline.predict(FRAME).tolist()
    assert_allclose(answer["probability_yes"], pipeline.predict_proba(FRAME)[:, 1])


@pytest.mark.parametrize("source", SOURCES)
def test_a_row_is_scored_as_in_a_file(source, tmp_path):
    fitted, frame = SOURCES[source]()
    rows = rows_of(frame)[:40]
    if "rate" in frame:
        rows = [row | {"rate": round(row["rate"], 1)} for row in rows]
    if "plan" in frame:
        rows[0]["plan"] = "never seen"
    lists = [list(row.values()) for row in rows]
    with serving(fitted, tmp_path) as client:
        expected = scored_as_file(tmp_path / "churn.forest", rows)
        for size in (1, 7, 40):
            assert in_requests_of(size, client, rows) == expected
            assert in_requests_of(size, client, lists) == expected


def test_ordinary_rows_take_the_fast_path(model_file, numbers_file):
    for path, rows in [
        (model_file, [*ROWS[:9], ROWS[0] | {"plan": "never seen"}]),
        (model_file, [list(ROWS[1].values())]),
        (numbers_file, [[40, 1.5], [40, None]]),
    ]:
        served = ServedModel("m", forest.load(path, none_is_missing=True), len)
        assert json_rows.respond(served, json.dumps({"rows": rows}).encode(), {}, True)


def post_at_once(service, rows):
    transport = httpx2.ASGITransport(with_shortcuts(build_app(service), service))

    async def ask():
        async with httpx2.AsyncClient(transport=transport, base_url="http://x") as many:
            return await asyncio.gather(*(post(many, [row]) for row in rows))

    return asyncio.run(ask())


def test_a_fault_fails_no_other_request_of_its_batch(model_file, monkeypatch):
    records, sizes = QuickScorer.records, []

    def failing(self, rows):
        sizes.append(len(rows))
        return 1 / 0 if ROWS[2] in rows else records(self, rows)

    monkeypatch.setattr(QuickScorer, "records", failing)
    responses = post_at_once(Service({"churn": model_file}), ROWS[:4])
    assert [each.status_code for each in responses] == [200, 200, 500, 200]
    assert sizes[0] == 4


def test_gathered_requests_each_get_their_own_answer(model_file, client):
    service = Service({"churn": model_file})
    rows = [*ROWS[:20], ROWS[0] | {"age": "40"}, *ROWS[20:40]]
    rows[1] = rows[18] = rows[1] | {"plan": "never seen"}
    for row, response in zip(rows, post_at_once(service, rows), strict=True):
        assert response.json() == post(client, [row]).json()
    assert b'{column="plan",model="churn"} 2.0' in service.metrics.as_text()


def test_a_model_without_names_takes_values_in_order(client, numbers_file):
    rows = rows_of(NUMBERS)
    expected, path = scored_as_file(numbers_file, rows), "/models/numbers/predict"
    for size in (3, 120):
        assert in_requests_of(size, client, rows, path) == expected
        lists = [list(row.values()) for row in rows]
        assert in_requests_of(size, client, lists, path) == expected
    for row in ([1], {"a": 1}, [1, "2"], [1, 10**400]):
        assert post(client, [row], path).status_code == 422


@pytest.mark.parametrize("options", [{"reasons": 2}, {"reasons": 3, "direction": "up"}])
def test_reasons_are_those_of_a_file(client, model_file, options):
    expected = scored_as_file(model_file, ROWS[:9], **options)
    assert in_requests_of(3, client, ROWS[:9], **options) == expected


def test_quantiles_and_intervals_are_those_of_a_file(tmp_path):
    fitted = forest.RandomForestQuantileRegressor(20, random_state=0).fit(NUMBERS, RISK)
    options = {"quantiles": [0, 0.5, 0.9], "interval": 0.8}
    with serving(fitted, tmp_path) as client:
        expected = scored_as_file(tmp_path / "churn.forest", ROWS[:40], **options)
        assert {"quantile_0.9", "interval_upper"} < expected.keys()
        for size in (1, 40):
            assert in_requests_of(size, client, ROWS[:40], **options) == expected
        for bad in ({"quantiles": [2]}, {"interval": 0.9999}, {"reasons": 1}):
            assert post(client, ROWS[:1], **bad).status_code == 400


def test_a_base_margin_comes_from_a_column(tmp_path):
    fitted = xgboost.XGBRegressor(objective="count:poisson", **SMALL)
    fitted.fit(NUMBERS, abs(RISK), base_margin=RISK / 9)
    rows = rows_of(NUMBERS.assign(exposure=RISK / 9))
    with serving(fitted, tmp_path) as client:
        answer = post(client, rows[:5], base_margin="exposure").json()
        assert post(client, rows[:5], base_margin="other").json()["column"] == "other"
    expected = fitted.predict(NUMBERS, base_margin=RISK / 9)[:5]
    assert_allclose(answer["prediction"], expected, 1e-5)


def test_no_rows_give_empty_columns(client):
    names = ["prediction", "probability_no", "probability_yes"]
    assert post(client, []).json() == {name: [] for name in names}


def test_rows_as_clients_write_them(client):
    rows = [ROWS[0], ROWS[1] | {"net income": None}]
    expected = post(client, rows).json()
    without_key = {key: v for key, v in ROWS[1].items() if key != "net income"}
    for second in (ROWS[1] | {"net income": np.nan}, without_key):
        assert post(client, [ROWS[0], second]).json() == expected
    reordered = [{"notes": [{"a": "]"}], **dict(reversed(r.items()))} for r in rows]
    assert post(client, reordered, reasons=None).json() == expected
    text = json.dumps({"rows": rows}, indent=2, ensure_ascii=False)
    assert client.post(PREDICT, content=text.encode("utf-8-sig")).json() == expected


@pytest.mark.parametrize("n_before", [0, 3, 50])
@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("age", "40", "is text, not a number"),
        ("age", [40], "is not a number"),
        ("age", np.inf, "infinite"),
        ("plan", 3, "is not text"),
        ("region", "Mars", "'Mars' is not a known category"),
        ("region", None, "missing"),
    ],
)
def test_a_bad_row_is_named(client, n_before, column, value, words):
    response = post(client, [*ROWS[:n_before], ROWS[0] | {column: value}, ROWS[1]])
    assert response.status_code == 422
    error = response.json()
    assert (error["row"], error["column"]) == (n_before, column)
    assert words in error["error"]


def test_a_column_that_no_row_has_is_an_error(client):
    row = {key.title() if key == "age" else key: v for key, v in ROWS[0].items()}
    error = post(client, [row, row]).json()
    assert error["column"] == "age"
    assert "is 'Age' meant to be 'age'?" in error["error"]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"rows": [', 400, "not valid JSON"),
        ('{"rows": []}'.encode("utf-16"), 400, "UTF-8"),
        (b"[]", 400, "JSON object"),
        (b'{"instances": []}', 400, "list of rows"),
        (b'{"rows": {"age": 1}}', 400, "list of rows"),
        (b'{"rows": [{}, 1]}', 422, "Row 1: expected an object"),
        (b'{"rows": [[1, 2]]}', 422, "expected 5 values"),
        (b'{"rows": [], "reason": 1}', 400, "no option 'reason'"),
        (b'{"rows": [], "reasons": true}', 400, "whole number"),
        (b'{"rows": [], "reasons": 99}', 400, "reasons, got 99"),
        (b'{"rows": [], "reasons": 1, "direction": "left"}', 400, "'left'"),
        (b'{"rows": [], "quantiles": [0.5]}', 400, "quantile forest"),
        (b'{"rows": [], "interval": "0.9"}', 400, "a coverage"),
        (b'{"rows": [], "base_margin": "age"}', 400, "base_margin"),
        (b'{"rows": [], "background": "/data.csv"}', 400, "no option 'background'"),
    ],
)
def test_a_malformed_request_gets_a_message(client, body, status, words):
    response = client.post(PREDICT, content=body)
    assert response.status_code == status
    assert words in response.json()["error"]
    assert "--" not in response.text


def test_an_infinite_prediction_is_not_a_null(tmp_path):
    fitted = ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=1)
    fitted.fit(NUMBERS, abs(RISK))._baseline_prediction[:] = 1000
    with serving(fitted, tmp_path) as client:
        for n_rows in (1, 40):
            assert post(client, ROWS[:n_rows]).json()["prediction"] == [np.inf] * n_rows


def test_metrics_count_requests_and_unseen_categories(client):
    new = ROWS[0] | {"plan": "never seen"}
    for rows in ([new], [new, *ROWS, new], [new, new | {"region": "Mars"}]):
        post(client, rows)
    assert post(client, [new], "/models/secret/predict").status_code == 404
    assert metric(client, "forest_requests_total", model="churn", status="200") == 2
    assert metric(client, "forest_requests_total", model="churn", status="422") == 1
    assert metric(client, "forest_request_duration_seconds_count", model="churn") == 3
    assert metric(client, "forest_unseen_categories_total", column="plan") == 3
    assert metric(client, "forest_unseen_categories_total") == 3
    assert "secret" not in client.get("/metrics").text
