import gzip
import json
import pickle
import zlib

import jsonschema
import pytest
from fastapi import FastAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from starlette.testclient import TestClient

import forest
from forest.serving import bodies, limits
from forest.serving.quick import QuickScorer
from tests.serving.support import PREDICT, ROWS, metric
from tests.support import run_python


def test_it_can_be_mounted_in_another_application(model_file, client):
    outer = FastAPI()
    outer.mount("/scores", forest.create_app({"my model": model_file}))
    mounted, request = TestClient(outer), {"rows": ROWS[:2]}
    answer = mounted.post("/scores/models/my model/predict", json=request).json()
    assert answer == client.post(PREDICT, json=request).json()
    document = mounted.get("/scores/openapi.json").json()
    assert document["servers"] == [{"url": "/scores"}]
    assert "/models/my%20model/predict" in document["paths"]


def test_bad_models_are_refused_at_once(model_file, pipeline, tmp_path):
    contents = bytearray(model_file.read_bytes())
    contents[-100] ^= 1
    (tmp_path / "damaged.forest").write_bytes(contents)
    (tmp_path / "pickled.forest").write_bytes(pickle.dumps(pipeline))
    for models, kind, words in [
        (tmp_path / "damaged.forest", forest.ModelFileError, "damaged.forest is dam"),
        (tmp_path / "pickled.forest", forest.ModelFileError, "pickled.forest"),
        (tmp_path / "absent.forest", FileNotFoundError, "absent.forest"),
        ([model_file, model_file], ValueError, "Two models"),
        ({"a/b": model_file}, ValueError, "URL"),
        ({}, ValueError, "at least one"),
        ({"a": forest.load(model_file)}, TypeError, "Save the model"),
    ]:
        with pytest.raises(kind, match=words):
            forest.create_app(models)


def test_the_name_needs_no_package_until_it_is_called(model_file):
    printed = run_python(
        """
        import sys
        sys.modules.update(starlette=None, mlflow=None)
        from forest import *
        try:
            create_app(sys.argv[1])
        except ImportError as error:
            print(error)
        """,
        model_file,
    )
    assert printed.startswith("Serving needs starlette.")


def test_serving_needs_no_library_for_training(model_file):
    printed = run_python(
        """
        import sys
        absent = "joblib narwhals openpyxl pandas scipy sklearn tqdm"

        class Absent:
            def find_spec(name, path, target=None):
                if name in absent.split():
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, Absent)
        import forest.cli, forest.serving.server
        from starlette.testclient import TestClient

        client = TestClient(forest.create_app(sys.argv[1]))
        request = {"rows": [[40, None, 0, "pro", "EU"]], "reasons": 1}
        print(client.post("/models/churn/predict", json=request).status_code)
        """,
        model_file,
    )
    assert printed == "200"


def test_unknown_routes_get_errors_in_json(client):
    for response, status in [
        (client.get("/"), 404),
        (client.get("/v2/models/other"), 404),
        (client.post("/models/..%2Fchurn.forest/predict"), 404),
        (client.get(PREDICT), 405),
    ]:
        assert (response.status_code, list(response.json())) == (status, ["error"])


def test_our_own_fault_is_logged_and_not_shown(client, monkeypatch, caplog):
    monkeypatch.setattr(QuickScorer, "records", lambda self, rows: 1 / 0)
    response = client.post(PREDICT, json={"rows": ROWS[:1]})
    assert response.status_code == 500
    assert "Zero" not in response.text
    assert "ZeroDivisionError" in caplog.text
    assert metric(client, "forest_requests_total", status="500") == 1


def test_the_openapi_document_describes_real_requests(client):
    document = client.get("/openapi.json").json()
    validate(document)

    def schema_of(part):
        return part["content"]["application/json"]["schema"]

    for path, rows, bad in [
        (PREDICT, ROWS, ROWS[0] | {"region": "Mars"}),
        (PREDICT, ROWS, {"age": 1}),
        ("/models/numbers/predict", [[40, None]], [40]),
    ]:
        route = document["paths"][path]["post"]
        accepts = jsonschema.Draft202012Validator(schema_of(route["requestBody"]))
        for request, status in [
            ({"rows": rows, "reasons": 1}, "200"),
            ({"rows": [bad]}, "4XX"),
        ]:
            assert accepts.is_valid(request) == (status == "200")
            answer = client.post(path, json=request).json()
            jsonschema.validate(answer, schema_of(route["responses"][status]))
    for path, route in document["paths"].items():
        assert "post" in route or client.get(path).is_success


@pytest.mark.parametrize(
    ("start", "repeated", "count", "words"),
    [
        (b"", b" ", limits.MAX_BODY_BYTES + 1, "33,554,432 bytes"),
        (b'{"rows": [', b"{},", limits.MAX_ROWS + 1, "100,000 rows"),
        (b'{"rows": ', b"[", limits.MAX_NESTING, "64 levels"),
        (b'{"rows": [[', b"[],", limits.MAX_CONTAINERS, "1,000,000 JSON"),
    ],
)
def test_a_limit_is_met_before_the_rest_is_parsed(
    client, start, repeated, count, words
):
    body = start + repeated * count + b"not JSON"
    compressed = {"content-encoding": "gzip"}
    for response in (
        client.post(PREDICT, content=body),
        client.post(PREDICT, content=iter([body])),
        client.post(PREDICT, content=gzip.compress(body, 1), headers=compressed),
    ):
        assert response.status_code == 413
        assert words in response.json()["error"]


def test_requests_at_the_limits_are_answered(client, monkeypatch):
    path, rows = "/models/numbers/predict", [[1, 2]] * limits.MAX_ROWS
    assert len(client.post(path, json={"rows": rows}).json()["prediction"]) == len(rows)
    deep = json.loads("[" * 61 + "]" * 61)
    assert client.post(PREDICT, json={"rows": [ROWS[0] | {"spare": deep}]}).is_success
    monkeypatch.setattr(limits, "MAX_CELLS", 500)
    assert client.post(path, json={"rows": rows[:100]}).is_success
    assert client.post(path, json={"rows": rows[:101]}).status_code == 413


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text('"\\[]{}a', max_size=30), st.integers(1, 9))
def test_brackets_in_text_do_not_count_as_nesting(text, bytes_at_once):
    def nested(depth):
        return {text: [text, json.loads("[" * (depth - 2) + "]" * (depth - 2))]}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "_BYTES_AT_ONCE", bytes_at_once)
        patch.setattr(bodies, "MAX_NESTING", 5)
        assert bodies.parse_object(json.dumps(nested(5)).encode()) == nested(5)
        with pytest.raises(limits.RequestError, match="nesting"):
            bodies.parse_object(json.dumps(nested(6)).encode())


def test_a_large_compressed_body_is_answered(client):
    body = json.dumps({"rows": ROWS[:1]}).encode()
    padded, headers = gzip.compress(body + b" " * 2**21), {"content-encoding": "gzip"}
    response = client.post(PREDICT, content=padded, headers=headers)
    assert response.json() == client.post(PREDICT, content=body).json()
    assert client.post(PREDICT, content=padded[:-1], headers=headers).status_code == 400


def test_the_counts_of_failures_begin_at_zero(client):
    response = client.get("/metrics")
    assert "version=0.0.4" in response.headers["content-type"]
    assert {
        'forest_model_reloads_total{model="churn",outcome="failed"} 0.0',
        'forest_requests_total{model="churn",status="500"} 0.0',
        'forest_unseen_categories_total{column="plan",model="churn"} 0.0',
    } <= set(response.text.splitlines())


def test_compressed_bodies(client):
    body = json.dumps({"rows": ROWS[:1]}).encode()
    for encoding, content, status in [
        ("identity", body, 200),
        ("GZIP", gzip.compress(body), 200),
        ("deflate", zlib.compress(body), 200),
        ("gzip", gzip.compress(body)[:-1], 400),
        ("gzip", body, 400),
        ("br", body, 415),
    ]:
        headers = {"content-encoding": encoding}
        response = client.post(PREDICT, content=content, headers=headers)
        assert response.status_code == status
