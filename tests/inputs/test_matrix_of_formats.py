"""The matrix of `test_matrix`, for the sources that the extra `formats` brings."""

import numpy as np
import onnxruntime
import pytest
import treelite
from sklearn.ensemble import RandomForestRegressor

from tests.inputs.matrix import Y, assert_matrix_holds, write_files
from tests.onnx_export import to_onnx
from tests.ydf_release import import_ydf

ERRORS = [
    # It takes only arrays, which may have held the codes of a category column.
    r"treelite: integer category: .*: Expected numbers .* got a category column",
    # YDF learns a column of objects as text, and JSON Lines must then hold text.
    r"ydf: .*: jsonl: .*(7|True) is not text",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("matrix"))


def as_floats(X):
    return np.asarray(X, np.float32)


def fit_forest(X):
    return RandomForestRegressor(2, bootstrap=False, random_state=0).fit(
        as_floats(X), Y
    )


def fit_onnx(X):
    graph = to_onnx(fit_forest(X), as_floats(X))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return graph, lambda X: session.run(None, {"X": as_floats(X)})[0].ravel()


def fit_treelite(X):
    model = treelite.sklearn.import_model(fit_forest(X))
    return model, lambda X: treelite.gtil.predict(
        model, as_floats(X), nthread=1
    ).ravel()


def fit_ydf(X):
    ydf = import_ydf()
    learner = ydf.CartLearner(
        label="y",
        task=ydf.Task.REGRESSION,
        min_examples=1,
        min_vocab_frequency=1,
        validation_ratio=0.0,
        num_threads=1,
    )
    model = learner.train(X.assign(y=Y), verbose=0)
    return model, model.predict


@pytest.mark.parametrize("fit", [fit_onnx, fit_treelite, fit_ydf])
def test_the_same_rows_in_any_form_get_the_prediction_of_the_source(fit, files):
    assert_matrix_holds(fit.__name__.removeprefix("fit_"), fit, files, ERRORS)
