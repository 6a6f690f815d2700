"""The columns of a quantile forest, on a real cluster."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import forest

pytestmark = pytest.mark.spark


def test_quantiles_and_an_interval_are_added(spark):
    X = pd.DataFrame({"x": np.arange(100.0)})
    fitted = forest.RandomForestQuantileRegressor(20, random_state=0).fit(X, X["x"] % 7)
    frame = spark.createDataFrame(X)
    scored = forest.score_spark(fitted, frame, keep="x", quantiles=0.9, interval=0.8)
    found = scored.toPandas().sort_values("x")
    assert_array_equal(found["quantile_0.9"], fitted.predict(X, 0.9))
    ends = found[["interval_lower", "interval_upper"]]
    assert_array_equal(ends, fitted.predict_interval(X, 0.8))
