"""`load(rounds=)` stops a saved booster early."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from click.testing import CliRunner

import forest
from forest.cli import main
from tests.importers.support import (
    assert_close,
    numbers,
    recorded_cases,
    response,
    table,
    target,
    unpacked,
)

X, SCORE = numbers(0)
Y = target(SCORE, "classes")


def stopped_early(path, **params):
    params |= {"objective": "multi:softprob", "num_class": 3, "eta": 1, "nthread": 1}
    rows, held = xgboost.DMatrix(X[:200], Y[:200]), xgboost.DMatrix(X[200:], Y[200:])
    stopping = {"evals": [(held, "held")], "early_stopping_rounds": 3}
    booster = xgboost.train(params, rows, 30, verbose_eval=False, **stopping)
    booster.save_model(path)
    return booster


@pytest.mark.parametrize("ending", ["json", "ubj"])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"booster": "dart", "rate_drop": 0.1},
        {"num_parallel_tree": 2},
        {"multi_strategy": "multi_output_tree"},
    ],
)
def test_xgboost(params, ending, tmp_path):
    path = tmp_path / f"model.{ending}"
    booster = stopped_early(path, **params)
    n_saved = booster.num_boosted_rounds()
    assert booster.best_iteration + 1 < n_saved
    for rounds, end in [("best", booster.best_iteration + 1), (2, 2), (None, n_saved)]:
        theirs = booster.inplace_predict(X, iteration_range=(0, end))
        assert_close(forest.load(path, rounds=rounds).predict_proba(X), theirs, 1e-5)


@pytest.mark.parametrize("release", ["1.0.2", "1.5.2"])
@pytest.mark.parametrize(("case", "n_trees"), [("two labels", 2), ("three labels", 6)])
def test_early_xgboost_files_do_not_count_their_trees(release, case, n_trees, tmp_path):
    content = unpacked(recorded_cases(f"xgboost-{release}")[case]["file"])
    (tmp_path / "model").write_bytes(content)
    assert forest.load(tmp_path / "model", rounds=2).n_trees == 2 * n_trees


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "multiclass", "num_class": 3},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
        {"linear_tree": True},
    ],
)
def test_lightgbm(params, tmp_path):
    booster = lightgbm.train(params | {"verbose": -1}, lightgbm.Dataset(X, Y), 5)
    booster.save_model(tmp_path / "model")
    for rounds, end in [(np.int64(2), 2), ("best", 5)]:
        model = forest.load(tmp_path / "model", rounds=rounds)
        assert_close(response(model, X), booster.predict(X, num_iteration=end), 1e-9)


@pytest.mark.parametrize("kind", ["json", "cbm"])
@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_catboost(policy, kind, tmp_path):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    fitted = catboost.CatBoostRegressor(
        12, 1, depth=3, grow_policy=policy, use_best_model=False, **quiet
    ).fit(X[:100], SCORE[:100], eval_set=(X[100:], SCORE[100:] / 2))
    fitted.save_model(str(tmp_path / "model"), format=kind)
    assert fitted.best_iteration_ + 1 < 12
    for rounds, end in [(3, 3), ("best", fitted.best_iteration_ + 1)]:
        model = forest.load(tmp_path / "model", rounds=rounds)
        assert_close(model.predict(X), fitted.predict(X, ntree_end=end), 1e-9)


def test_catboost_that_has_dropped_the_later_rounds_itself(tmp_path):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    frame, y = table()
    frame = frame[["age", "city"]].astype({"city": object}).fillna("none")
    fitted = catboost.CatBoostRegressor(12, 1, depth=3, cat_features=["city"], **quiet)
    fitted.fit(frame[:30], y[:30], eval_set=(frame[30:], y[30:]))
    fitted.save_model(str(tmp_path / "model"))
    assert 1 < fitted.tree_count_ < 12
    for rounds, end in [(1, 1), ("best", 0)]:
        model = forest.load((tmp_path / "model").read_bytes(), rounds=rounds)
        assert_close(model.predict(frame), fitted.predict(frame, ntree_end=end), 1e-9)


def test_rounds_that_cannot_be_had(tmp_path):
    path = tmp_path / "model.json"
    xgboost.train({"nthread": 1}, xgboost.DMatrix(X, SCORE), 3).save_model(path)
    forest.load(path).save(tmp_path / "model.forest")
    for source, rounds, message in [
        (path, 4, "at most 3 rounds"),
        (path, "best", "records no best round"),
        *[(path, bad, "a positive integer or 'best'") for bad in (0, 1.5, "2", True)],
        (tmp_path / "model.forest", 2, "only in a file of XGBoost"),
    ]:
        with pytest.raises(ValueError, match=message) as raised:
            forest.load(source, rounds=rounds)
        assert "damaged" not in str(raised.value)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stopped_early("model.json")
    pd.DataFrame(X, columns=[*"abcde"]).to_parquet("rows.parquet")

    def run(arguments):
        return CliRunner().invoke(main, arguments.split()).exit_code

    assert run("convert model.json -o model.forest --rounds 2") == 0
    assert forest.load("model.forest").n_trees == 6
    assert run("predict model.json rows.parquet -o out.parquet --rounds best") == 0
    ours = pd.read_parquet("out.parquet").filter(like="probability").to_numpy()
    assert_close(ours, forest.load("model.json", rounds="best").predict_proba(X), 0)
    for rounds in ("0", "many", "99"):
        assert run(f"inspect model.json --rounds {rounds}") == 2
