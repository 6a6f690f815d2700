import json

import numpy as np
import pytest
import tritonclient.http as triton
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from starlette.testclient import TestClient
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import forest
from tests.serving.support import FRAME, PREDICT, ROWS

COMPLETE = FRAME.fillna({"plan": "pro"})
NUMBERS = FRAME[["age", "net income"]].to_numpy()


@pytest.fixture
def remote(server):
    address = f"127.0.0.1:{server.port}"
    with triton.InferenceServerClient(address, network_timeout=240) as client:
        yield client


def tensor(name, array, binary=True):
    made = triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array, binary_data=binary)
    return made


def test_health_and_metadata(remote):
    assert remote.is_server_live()
    assert remote.is_server_ready()
    assert remote.is_model_ready("churn")
    assert not remote.is_model_ready("other")
    assert remote.get_server_metadata() == {
        "name": "forest",
        "version": forest.__version__,
        "extensions": ["binary_tensor_data"],
    }

    def listed(model, side):
        return [list(each.values()) for each in remote.get_model_metadata(model)[side]]

    assert listed("churn", "inputs") == [
        ["age", "FP64", [-1]],
        ["net income", "FP64", [-1]],
        ["plan", "BYTES", [-1]],
        ["region", "BYTES", [-1]],
    ]
    assert listed("numbers", "inputs") == [["input", "FP64", [-1, 2]]]
    assert listed("numbers", "outputs") == [
        ["prediction", "BOOL", [-1]],
        ["probability_False", "FP64", [-1]],
        ["probability_True", "FP64", [-1]],
    ]
    with pytest.raises(InferenceServerException, match="no model 'other'"):
        remote.get_model_metadata("other")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("shape", [(1,), (9, 1), (120,)])
def test_a_tensor_for_each_column(remote, pipeline, binary, shape):
    frame = COMPLETE[: shape[0]]
    inputs = [
        tensor(name, frame[name].to_numpy().reshape(shape), binary)
        for name in reversed(frame.columns)
    ]
    outputs = [
        triton.InferRequestedOutput("probability_yes", binary),
        triton.InferRequestedOutput("prediction", not binary),
    ]
    result = remote.infer("churn", inputs, outputs=outputs, request_id="7")
    assert result.get_response()["id"] == "7"
    assert result.as_numpy("probability_no") is None
    expected = pipeline.predict_proba(frame)[:, 1]
    assert_allclose(result.as_numpy("probability_yes"), expected)
    labels = result.as_numpy("prediction").astype(str)
    assert_array_equal(labels, pipeline.predict(frame))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "uint64", "bool"])
def test_one_matrix(remote, numbers_file, binary, dtype):
    model = forest.load(numbers_file)
    X = NUMBERS if "float" in dtype else abs(np.nan_to_num(NUMBERS))
    for rows in (X[:0].astype(dtype), X[:3].astype(dtype), X.astype(dtype)):
        result = remote.infer("numbers", [tensor("any name", rows, binary)])
        if len(rows):
            assert_array_equal(result.as_numpy("prediction"), model.predict(rows))
            expected = model.predict_proba(rows)[:, 1]
            assert_array_equal(result.as_numpy("probability_True"), expected)


def test_parameters_compression_and_errors(remote, server):
    frame = COMPLETE[:3]
    inputs = [tensor(name, frame[name].to_numpy()) for name in frame]
    result = remote.infer(
        "churn", inputs, parameters={"reasons": 1}, request_compression_algorithm="gzip"
    )
    request = {"rows": [row | {"plan": row["plan"] or "pro"} for row in ROWS[:3]]}
    expected = server.client.post(PREDICT, json=request | {"reasons": 1}).json()
    assert result.as_numpy("reason_1").astype(str).tolist() == expected["reason_1"]
    name = "reason_1_contribution"
    assert result.as_numpy(name).tolist() == expected[name]
    inputs[-1] = tensor("region", np.array(["EU", "EU", "Mars"], object))
    with pytest.raises(InferenceServerException, match="Row 2, column 'region'"):
        remote.infer("churn", inputs)


@pytest.mark.parametrize("n_rows", [1, 20, 120])
def test_a_pipeline_computes_float32_as_its_source_does(tmp_path, n_rows):
    # The spread is near float32's precision, so its rounding decides many splits.
    X = (1e6 + np.nan_to_num(NUMBERS) / 100).astype(np.float32)
    trees = ExtraTreesRegressor(9, random_state=0)
    fitted = make_pipeline(StandardScaler(), trees).fit(X, NUMBERS[:, 0])
    assert (fitted.predict(X) != fitted.predict(X.astype(float))).any()
    X[3, 0] = np.nan
    forest.convert(fitted).save(tmp_path / "m.forest")
    answers = []
    with TestClient(forest.create_app(tmp_path / "m.forest")) as client:
        for rows in np.split(X, len(X) // n_rows):
            given = {"name": "x", "shape": rows.shape, "datatype": "FP32"}
            body = json.dumps({"inputs": [given | {"data": rows.tolist()}]})
            response = client.post("/v2/models/m/infer", content=body).json()
            answers += response["outputs"][0]["data"]
    assert_allclose(answers, fitted.predict(X), 1e-9)


def test_null_is_missing_in_a_tensor_of_any_type(client):
    types = {"age": "INT64", "net income": "FP64", "plan": "BYTES", "region": "BYTES"}
    for rows in (ROWS[:3], ROWS):
        rows = [rows[0] | {"age": None}, *rows[1:]]
        inputs = [
            {"name": name, "shape": [len(rows)], "datatype": datatype}
            | {"data": [row[name] for row in rows]}
            for name, datatype in types.items()
        ]
        response = client.post("/v2/models/churn/infer", json={"inputs": inputs}).json()
        answer = {output["name"]: output["data"] for output in response["outputs"]}
        assert answer == client.post(PREDICT, json={"rows": rows}).json()


def sized(n_bytes, **changes):
    return {"data": None, "parameters": {"binary_data_size": n_bytes}, **changes}


@pytest.mark.parametrize(
    ("changes", "binary", "status", "words"),
    [
        ({"shape": [1, 2, 1]}, b"", 400, "expected the shape"),
        ({"shape": [-1, 2]}, b"", 400, "expected the shape"),
        ({"shape": [2, 2]}, b"", 400, "has 4 values, but its data 2"),
        ({"shape": [10**6, 2]}, b"", 413, "100,000 rows"),
        ({"shape": [1, 3], "data": [1, 2, 3]}, b"", 422, "expected 2 values"),
        ({"datatype": "BF16"}, b"", 400, "'BF16'"),
        ({"datatype": "INT32", "data": [1, 2.5]}, b"", 400, "2.5 in row 0"),
        ({"datatype": "BYTES", "data": ["1", "2"]}, b"", 422, "text, not a number"),
        ({"data": [1, 1e300]}, b"", 422, "Row 0, column '2'"),
        ({}, b"more", 400, "the last 4 bytes"),
        (sized(16), bytes(8), 400, "8 bytes of binary data are left"),
        (sized(8), bytes(8), 400, "takes 16 bytes"),
        (sized(16, data=[1, 2]), bytes(16), 400, "got both"),
        (sized(8, datatype="BYTES"), bytes(4) + b"\xff" * 4, 400, "not 2 texts"),
        (sized(5, datatype="BYTES"), b"\1\0\0\0\xff", 400, "not UTF-8"),
    ],
)
def test_a_malformed_tensor_gets_a_message(client, changes, binary, status, words):
    given = {"name": "x", "shape": [1, 2], "datatype": "FP64", "data": [1, 2]}
    text = json.dumps({"inputs": [given | changes]}).encode()
    response = client.post(
        "/v2/models/numbers/infer",
        content=text + binary,
        headers={"Inference-Header-Content-Length": str(len(text))},
    )
    assert response.status_code == status
    assert words in response.json()["error"]
