"""The columns of quantiles and intervals, wherever rows are scored."""

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pandas.testing import assert_frame_equal
from sklearn.ensemble import RandomForestRegressor

import forest
from forest.cli import main
from tests.quantiles.support import fit, make_rows

X, Y = make_rows(200)
FRAME = pd.DataFrame(X, columns=list("abc"))
OPTIONS = {"quantiles": [0.9, 0.1], "interval": 0.8}


@pytest.fixture(scope="module")
def model():
    return forest.convert(fit(FRAME, Y))


@pytest.fixture
def folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.forest")
    FRAME.to_parquet("rows.parquet")


def expected_of(model):
    quantiles = model.predict_quantiles(FRAME, OPTIONS["quantiles"])
    columns = [model.predict(FRAME), quantiles, model.predict_interval(FRAME, 0.8)]
    names = "prediction quantile_0.9 quantile_0.1 interval_lower interval_upper"
    return pd.DataFrame(np.column_stack(columns), columns=names.split())


def predict(*arguments):
    paths = ["model.forest", "rows.parquet", "-o", "out.parquet"]
    return CliRunner().invoke(main, ["predict", *paths, *arguments])


@pytest.mark.usefixtures("folder")
def test_every_way_of_scoring_adds_the_columns(model):
    expected = expected_of(model)
    assert not predict("--quantile=0.9", "--quantile=0.1", "--interval=0.8").exit_code
    assert_frame_equal(pd.read_parquet("out.parquet"), expected, check_exact=True)
    forest.score_file(model, "rows.parquet", "again.parquet", **OPTIONS)
    assert_frame_equal(pd.read_parquet("again.parquet"), expected)
    found = forest.score_batches(model, FRAME, **OPTIONS).read_pandas()
    assert_frame_equal(found, expected)
    found = forest.score_batches(model, FRAME[:0], **OPTIONS).read_pandas()
    assert_frame_equal(found, expected[:0])
    lazy = forest.score_dask(model, dask.dataframe.from_pandas(FRAME, 2), **OPTIONS)
    assert_frame_equal(lazy.compute(scheduler="sync"), expected)


@pytest.mark.usefixtures("folder")
def test_a_rerun_with_other_quantiles_does_not_skip_its_parts(model):
    for level in (0.1, 0.2):
        forest.score_file(model, "rows.parquet", "parts/", quantiles=level)
    assert list(pd.read_parquet("parts")) == ["prediction", "quantile_0.2"]


def test_several_outputs_and_default_quantiles_are_named_apart():
    fitted = fit(FRAME, np.column_stack([Y, -Y]), default_quantiles=[0.25, 0.75])
    found = forest.score_batches(
        fitted, FRAME, quantiles=0.9, interval=0.8
    ).read_pandas()
    for output in (0, 1):
        stems = (
            "prediction_0.25 prediction_0.75 quantile_0.9 interval_lower interval_upper"
        )
        columns = found[[f"{stem}_{output}" for stem in stems.split()]]
        parts = (
            fitted.predict(FRAME, [0.25, 0.75, 0.9]),
            fitted.predict_interval(FRAME, 0.8),
        )
        assert (columns == np.concatenate(parts, axis=2)[:, output]).all(axis=None)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--quantile=90"], "from 0 to 1, got 90.0"),
        (["--quantile=0.5", "--quantile=.50"], "each given once"),
        (["--interval=1"], "coverage above 0 and below 1"),
        (["--interval=0.9999"], "too high"),
    ],
)
def test_bad_options_are_wrong_arguments(arguments, words):
    result = predict(*arguments)
    assert result.exit_code == 2
    assert words in result.output


def test_another_kind_of_model_is_refused():
    with pytest.raises(ValueError, match="need a quantile forest"):
        forest.score_batches(
            RandomForestRegressor(2).fit(FRAME, Y), FRAME, interval=0.9
        )
