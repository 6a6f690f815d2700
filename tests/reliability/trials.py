"""Use a spoilt file as a user would. Anything but a clean refusal is raised."""

import os
import pickle
import traceback
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal
from scipy import sparse

import forest
from forest.serving import inference_protocol, json_rows
from forest.serving.bodies import dump
from forest.serving.limits import RequestError
from forest.serving.scoring import ServedModel
from tests.reliability.mutators import END_OF_JSON

METHODS = ["predict_proba", "decision_function", "score_samples", "predict_per_tree"]
N_ROWS = 520  # More than the bit kernel takes at once
MAX_COLUMNS = 1000


def sample_frame():
    random = np.random.default_rng(0)
    age = np.where(random.random(N_ROWS) < 0.1, np.nan, random.normal(size=N_ROWS))
    city = pd.Categorical(random.choice(["bern", "oslo", "rome", None], N_ROWS))
    visits = random.integers(-1, 3, N_ROWS)
    return pd.DataFrame({"age": age, "visits": visits, "city": city})


def try_model(path, random):
    """Tell whether the file holds a model, having called every method if it does."""
    try:
        model = forest.load(path, n_jobs=1)
        contents = pickle.dumps(model)  # This reads the trees too.
    except (forest.ModelFileError, forest.UnsupportedModelError) as error:
        _raise_hidden_memory_error(error)
        return False
    repr(model), getattr(model, "classes_", None)
    str(getattr(model, "compression_report_", None))
    if model.n_features_in_ > MAX_COLUMNS:
        return True
    if random.random() < 0.1:
        model = pickle.loads(contents)
    inputs = _inputs(model.n_features_in_)
    for many, few in random.sample(inputs, len(inputs)):
        with _refusing_cleanly():
            model.predict(many)
            _use(model, many, few, random)
            break
    return True


def try_rows(path, models, random):
    """Tell whether the file could be scored."""
    with _refusing_cleanly():
        forest.score_file(
            random.choice(models),
            path,
            os.devnull,
            keep=random.choice([None, "id", ["id", "age"]]),
            bad_rows=random.choice([None, os.devnull, os.devnull]),
            output_format=random.choice(["csv", "jsonl", "parquet"]),
        )
        return True
    return False


def try_request(path, models, random):
    """Tell whether the body was answered. Any other error would be a status of 500."""
    served, body = _served(random.choice(models)), path.read_bytes()
    respond, headers = json_rows.respond, {}
    if path.suffix == ".tensor-request":
        text, _, binary = body.partition(END_OF_JSON)
        respond, body = inference_protocol.respond, text + binary
        headers = {b"inference-header-content-length": b"%d" % len(text)}
    try:
        quick = respond(served, body, headers, True)
    except RequestError as error:
        dump(error.details)
        return False
    try:
        general = respond(served, body, headers, False)
    except RequestError as error:
        dump(error.details)
        general = None
    assert quick is None or quick == general
    return general is not None


@cache
def _served(model):
    return ServedModel("m", forest.convert(model, none_is_missing=True), len)


def _use(model, many, few, random):
    # Few rows take another kernel, so this shows tables that the two read differently.
    leaves = model.apply(few)
    assert_array_equal(leaves, model.apply(many)[: len(leaves)])
    methods = [name for name in METHODS if hasattr(model, name)] or ["predict"]
    getattr(model, random.choice(methods))(many)
    if hasattr(model, "predict_quantiles"):
        model.predict_quantiles(many, [0, random.random(), 1])
        with _refusing_cleanly():
            model.predict_interval(few, random.random())
    if not hasattr(model, "shap_values"):
        return
    with _refusing_cleanly():
        model.shap_values(few)
        repr(model.explain(few, output=random.choice([None, 0])))


@cache
def _inputs(n_columns):
    """Rows in each form, with the first few of them."""
    random, frame = np.random.default_rng(0), sample_frame()
    whole = random.integers(3, size=(N_ROWS, n_columns))
    odd = random.choice([0, 1, 2, -0.3, 0.7, 1e30, np.nan], whole.shape)
    matrices = [whole, odd, whole.astype(np.float32), sparse.csr_array(whole)]
    return [
        *((X, X[:3]) for X in [*matrices, frame]),
        (frame[:20].to_dict("records"), frame.iloc[0].to_dict()),
    ]


@contextmanager
def _refusing_cleanly():
    """Drop a ValueError that the package worded itself, as NumPy's are not."""
    try:
        yield
    except ValueError as error:
        _raise_hidden_memory_error(error)
        origin = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = Path(origin.filename).resolve().is_relative_to(forest.__path__[0])
        if not (is_ours and origin.line.startswith("raise")):
            raise


def _raise_hidden_memory_error(error):
    while error is not None:
        if isinstance(error, MemoryError):
            raise error
        error = error.__context__
