"""Frames whose columns are now whole and now fractional share their programs."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import forest
from forest.transforms import program

RANDOM = np.random.default_rng(0)
# Large enough for float32 to round them, as LightGBM does with an array of integers
TRAINING = pd.DataFrame(2**26 + RANDOM.integers(40, size=(300, 10))).add_prefix("x")
TARGET = (TRAINING % 2).sum(axis=1) + TRAINING.x0 - 2**26


def on_two_columns(step):
    return make_column_transformer((step, ["x0", "x1"]), remainder="passthrough")


@pytest.mark.parametrize(
    ("step", "most"),
    [
        (StandardScaler(), 1),
        (on_two_columns(FunctionTransformer(np.log1p)), 1),
        (on_two_columns("passthrough"), 2),
        (SimpleImputer(strategy="most_frequent"), 2),
        (on_two_columns(FunctionTransformer(np.reciprocal)), 5),
    ],
    ids=["scaled", "log", "passed on", "imputed", "reciprocal"],
)
def test_few_programs_give_the_sources_predictions(step, most, monkeypatch):
    last = lightgbm.LGBMRegressor(n_estimators=5, n_jobs=1, verbose=-1)
    pipeline = make_pipeline(step, last).fit(TRAINING.astype(float), TARGET)
    model, compiled = forest.convert(pipeline), []
    compile_program = program.Program.__init__

    def count(self, schema, signature):
        if "*" not in signature.dtypes:
            compiled.append(signature)
        compile_program(self, schema, signature)

    monkeypatch.setattr(program.Program, "__init__", count)
    random = np.random.default_rng(1)
    for share in [0, 1, *[0.5] * 20]:
        fractional = TRAINING.columns[random.random(10) < share]
        X = TRAINING[:50].astype(dict.fromkeys(fractional, float))
        assert_allclose(model.predict(X), pipeline.predict(X), 1e-12)
    assert 1 <= len(compiled) <= most
