"""--base-margin, and base_margin= of the functions that score files and streams."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from click.testing import CliRunner
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.cli import main
from tests.importers.support import assert_close, numbers, target

ROWS, SCORE = numbers(0, 60, nan=False)
X = pd.DataFrame(ROWS.round(2), columns=[*"abcde"])
Y = target(SCORE, "positive")
OFFSETS = np.linspace(-2, 2, len(X)).round(3)
TABLE = X.assign(exposure=OFFSETS)[["a", "exposure", *"bcde"]]
SMALL = {"n_estimators": 3, "max_depth": 2, "n_jobs": 1}
WRITERS = {
    "csv": lambda path: TABLE.to_csv(path, index=False, sep=";", decimal=","),
    "parquet": TABLE.to_parquet,
    "jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "xlsx": lambda path: TABLE.to_excel(path, index=False),
}


@pytest.fixture(scope="module", params=["named", "unnamed"])
def fitted(request):
    rows = X if request.param == "named" else X.to_numpy()
    return xgboost.XGBRegressor(objective="count:poisson", **SMALL).fit(rows, Y)


def assert_predicts(scores, fitted, offsets=OFFSETS):
    theirs = fitted.predict(X, base_margin=offsets, validate_features=False)
    assert_close(np.asarray(scores["prediction"]), theirs, 1e-5)


@pytest.mark.parametrize("keep", [[], ["exposure"]])
@pytest.mark.parametrize("ending", WRITERS)
def test_every_format(fitted, ending, keep, tmp_path):
    rows, output = tmp_path / f"rows.{ending}", tmp_path / "scores.parquet"
    WRITERS[ending](rows)
    forest.score_file(fitted, rows, output, base_margin="exposure", keep=keep)
    scores = pd.read_parquet(output)
    assert list(scores) == [*keep, "prediction"]
    assert_predicts(scores, fitted)


def test_streams_and_frames(fitted):
    for source in (TABLE, pa.table(TABLE)):
        batches = forest.score_batches(fitted, source, base_margin="exposure")
        assert_predicts(batches.read_all(), fitted)
    scores = forest.score_dask(fitted, dd.from_pandas(TABLE, 2), base_margin="exposure")
    assert_predicts(scores.compute(scheduler="sync"), fitted)


def test_a_feature_may_be_the_offset():
    fitted = xgboost.XGBRegressor(**SMALL).fit(X, Y)
    scores = forest.score_batches(fitted, pa.table(X), base_margin="a").read_all()
    assert_predicts(scores, fitted, X["a"].to_numpy())


def test_a_row_without_an_offset_is_bad(fitted, tmp_path):
    rows, output, bad = (tmp_path / f"{name}.csv" for name in ("rows", "out", "bad"))
    spoilt = TABLE[:2].assign(exposure=[None, "long"])
    pd.concat([TABLE[:9], spoilt, TABLE[9:]]).to_csv(rows, index=False)
    with pytest.raises(ValueError, match=r"line 11.*exposure.*base margin is missing"):
        forest.score_file(fitted, rows, output, base_margin="exposure")
    forest.score_file(fitted, rows, output, base_margin="exposure", bad_rows=bad)
    assert pd.read_csv(bad)["column"].tolist() == ["exposure"] * 2
    assert_predicts(pd.read_csv(output), fitted)


def test_the_command_takes_a_column_for_each_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = xgboost.XGBClassifier(**SMALL).fit(X, target(SCORE, "classes"))
    fitted.save_model("model.json")
    TABLE.assign(zero=0).to_csv("rows.csv", index=False)

    def run(*names, more=()):
        options = [f"--base-margin={name}" for name in names]
        start = ["predict", "model.json", "rows.csv", "-o", "out.csv"]
        return CliRunner().invoke(main, [*start, *options, *more]).exit_code

    assert run("zero", "exposure", "zero") == 0
    offsets, scores = np.outer(OFFSETS, [0, 1, 0]), pd.read_csv("out.csv").to_numpy()
    assert_close(scores[:, 0], fitted.predict(X, base_margin=offsets), 0)
    assert_close(scores[:, 1:], fitted.predict_proba(X, base_margin=offsets), 1e-5)
    assert run("zero") == run("zero", "zero", "zero", more=["--reasons=1"]) == 2
    assert run("zero", "zero", "absent") == 3


def test_a_model_without_a_margin():
    tree = DecisionTreeRegressor(max_depth=1).fit(X, Y)
    with pytest.raises(ValueError, match="works only with boosted models"):
        forest.score_batches(tree, TABLE, base_margin="exposure")
