import json

import lightgbm
import mlflow
import numpy as np
import pytest
from mlflow.pyfunc import scoring_server
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from starlette.testclient import TestClient

import forest
from tests.serving.support import FRAME, LABELS, RISK, ROWS
from tests.support import run_python


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


def test_a_logged_model_is_registered_and_loaded(store, pipeline, tmp_path):
    with mlflow.start_run() as run:
        info = forest.mlflow.log_model(
            pipeline,
            name="churn",
            input_example=FRAME[:3],
            registered_model_name="churn",
            metadata={"team": "risk"},
        )
        older = forest.mlflow.log_model(pipeline, artifact_path="older")
    assert older.name == "older"
    expected = pipeline.predict(FRAME)
    for uri in (info.model_uri, "models:/churn/1", f"runs:/{run.info.run_id}/churn"):
        assert_array_equal(forest.mlflow.load_model(uri).predict(FRAME), expected)
    pyfunc = mlflow.pyfunc.load_model(info.model_uri)
    assert_array_equal(pyfunc.predict(FRAME), expected)
    assert isinstance(pyfunc.get_raw_model(), forest.Forest)
    assert pyfunc.metadata.metadata == {"team": "risk"}
    assert info.signature.inputs.input_names() == [
        "age",
        "net income",
        "plan",
        "region",
    ]
    assert info.signature.inputs.input_dict()["net income"].type.name == "double"
    (stored,) = tmp_path.glob(f"**/{info.model_id}/**/model.forest")
    assert {path.suffix for path in stored.parent.iterdir()} == {
        *("", ".forest", ".json", ".txt", ".yaml")
    }


@pytest.mark.parametrize("example", [None, FRAME[:3], ROWS[0]])
def test_mlflows_server_imputes_nulls(pipeline, tmp_path, example):
    forest.mlflow.save_model(
        pipeline, tmp_path, input_example=example, pyfunc_predict_fn="predict_proba"
    )
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path))
    expected = pipeline.predict_proba(FRAME)
    assert_allclose(pyfunc.predict(FRAME), expected)
    client = TestClient(scoring_server.init(pyfunc))
    for rows in (slice(None), slice(1, 2), slice(2, 3)):
        response = client.post("/invocations", json={"dataframe_records": ROWS[rows]})
        assert_allclose(response.json()["predictions"], expected[rows])


@pytest.mark.parametrize("has_example", [False, True])
def test_the_signature_takes_the_training_frame(tmp_path, has_example):
    frame = FRAME.astype({"plan": "category", "region": "category", "spare": bool})
    fitted = HistGradientBoostingClassifier(max_iter=3).fit(frame, LABELS)
    example = frame[:3] if has_example else None
    forest.mlflow.save_model(fitted, tmp_path, input_example=example)
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path))
    assert_array_equal(pyfunc.predict(frame), fitted.predict(frame))
    with pytest.raises(mlflow.MlflowException, match="missing inputs"):
        pyfunc.predict(frame.drop(columns="age"))


def test_lightgbm_takes_its_training_frame(tmp_path):
    # A name has a space, the categories are not their codes, and the index descends.
    stores = (3 - FRAME["age"] % 3).astype("category")
    frame = FRAME[["age", "net income"]].assign(store=stores)[::-1]
    fitted = lightgbm.LGBMRegressor(n_estimators=3, min_child_samples=2, verbose=-1)
    fitted.fit(frame, frame["age"] % 3)
    forest.mlflow.save_model(fitted, tmp_path, input_example=frame[:3])
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path))
    assert_allclose(pyfunc.predict(frame), fitted.predict(frame))


def test_the_leftovers_of_a_build_do_not_send_pip_to_an_index(
    pipeline, tmp_path, monkeypatch
):
    installed = tmp_path / "site" / "forest_inference-1.dist-info"
    for folder in (installed, tmp_path / "clone" / "forest_inference.egg-info"):
        folder.mkdir(parents=True)
        (folder / "PKG-INFO").write_text("Name: forest-inference\nVersion: 1\n")
        monkeypatch.syspath_prepend(folder.parent)
    (installed / "INSTALLER").write_text("pip\n")
    (installed / "direct_url.json").write_text(json.dumps({"url": "file:///clone"}))
    forest.mlflow.save_model(pipeline, tmp_path / "model")
    requirements = (tmp_path / "model" / "requirements.txt").read_text()
    assert "forest-inference @ file:///clone" in requirements.splitlines()


def test_a_model_without_names_takes_a_matrix(tmp_path):
    X, y = FRAME[["age", "net income"]].to_numpy(), np.c_[RISK > 0, RISK > 1]
    fitted = RandomForestClassifier(3, random_state=0).fit(X, y)
    forest.mlflow.save_model(fitted, tmp_path, pyfunc_predict_fn="predict_proba")
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path))
    assert_allclose(pyfunc.predict(X), np.hstack(fitted.predict_proba(X)))
    assert pyfunc.metadata.signature.outputs.inputs[0].shape == (-1, 4)
    requirements = mlflow.pyfunc.get_model_dependencies(str(tmp_path))
    assert "forest-inference @ file:" in (tmp_path / requirements).read_text()


def test_a_quantile_forest_can_serve_its_intervals(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(2, 60, 1))
    fitted = forest.RandomForestQuantileRegressor(10, random_state=0).fit(X, y[:, 0])
    forest.mlflow.save_model(fitted, tmp_path, pyfunc_predict_fn="predict_interval")
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path))
    assert_allclose(pyfunc.predict(X), fitted.predict_interval(X))
    assert pyfunc.metadata.signature.outputs.inputs[0].shape == (-1, 2)


def test_mistakes_leave_nothing_behind(pipeline, tmp_path):
    for options, words in [
        ({"pyfunc_predict_fn": "save"}, "predict, predict_proba"),
        ({"input_example": FRAME[["age"]]}, "lacks 'net income'"),
    ]:
        with pytest.raises(ValueError, match=words):
            forest.mlflow.save_model(pipeline, tmp_path / "model", **options)
    assert not list(tmp_path.iterdir())
    mlflow.models.Model().add_flavor("other").save(str(tmp_path / "MLmodel"))
    with pytest.raises(FileExistsError):
        forest.mlflow.save_model(pipeline, tmp_path)
    with pytest.raises(forest.ModelFileError, match="only other"):
        forest.mlflow.load_model(tmp_path)


def test_the_module_neither_loads_mlflow_nor_hides_it():
    printed = run_python(
        """
        import sys
        mlflow = "the user's"
        from forest import *
        import forest
        save_model = forest.mlflow.save_model
        print(mlflow, "mlflow" in sys.modules)
        sys.modules["mlflow"] = None
        try:
            save_model(None, "nowhere")
        except ImportError as error:
            print(error)
        """
    )
    assert printed.startswith("the user's False\nforest.mlflow needs MLflow")
