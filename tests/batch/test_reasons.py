import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor

import forest
from tests.batch.support import heed_signals
from tests.support import ROOT


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_reasons_are_those_of_explain(model, people, tmp_path, ending):
    people.assign(
        age=people["age"].astype(object).mask(people.index == 3, "4x")
    ).to_csv(tmp_path / "in.csv", index=False)
    output = tmp_path / f"out.{ending}"
    forest.score_file(
        model, tmp_path / "in.csv", output, reasons=9, bad_rows=tmp_path / "bad.csv"
    )
    if ending == "csv":
        written = pd.read_csv(output, dtype=str, keep_default_na=False)
    else:
        written = pd.read_parquet(output).fillna("")
    expected = model.explain(people.drop(index=3), top=4)
    assert len(written.columns) == 3 + 3 * 4
    for rank in range(4):
        name = f"reason_{rank + 1}"
        assert written[name].tolist() == expected.columns[:, rank].tolist()
        contributions = list(map(float, written[f"{name}_contribution"]))
        assert contributions == expected.contributions[:, rank].tolist()
        assert written[f"{name}_value"].tolist() == [
            "" if pd.isna(cell) else cell if isinstance(cell, str) else f"{cell:g}"
            for cell in expected.values[:, rank]
        ]


def test_a_file_without_rows_still_gets_the_columns(model, people, tmp_path):
    people[:0].to_csv(tmp_path / "in.csv", index=False)
    forest.score_file(model, tmp_path / "in.csv", tmp_path / "out.parquet", reasons=1)
    assert pd.read_parquet(tmp_path / "out.parquet").columns[-3:].tolist() == [
        "reason_1",
        "reason_1_value",
        "reason_1_contribution",
    ]


def test_what_cannot_be_given_is_refused_before_any_output(
    model, people, rows, tmp_path
):
    paths = tmp_path / "in.csv", tmp_path / "out.csv"
    people.rename(columns={"id": "reason_1"}).to_csv(paths[0], index=False)
    for count in (-1, 26, 1.5):
        with pytest.raises(ValueError, match="from 0 to 25 reasons"):
            forest.score_file(model, *paths, reasons=count)
    with pytest.raises(ValueError, match="two columns named 'reason_1'"):
        forest.score_file(model, *paths, reasons=1, keep="reason_1")
    several = ExtraTreesRegressor(1).fit(rows, rows[:, :2])
    with pytest.raises(ValueError, match="one target"):
        forest.score_file(several, *paths, reasons=1)
    assert not paths[1].exists()


def test_ctrl_c_stops_the_command_within_a_piece(tmp_path):
    X = np.random.default_rng(0).normal(size=(20_000, 20))
    fitted = ExtraTreesRegressor(2, max_features=1, random_state=0).fit(X, X[:, 0])
    fitted.estimators_ *= 25  # A piece now takes minutes.
    forest.convert(fitted).save(tmp_path / "slow.forest")
    pd.DataFrame(X).add_prefix("x").to_parquet(tmp_path / "in.parquet")
    command = [sys.executable, "-m", "forest", "predict", "--reasons", "2"]
    command += [tmp_path / "slow.forest", tmp_path / "in.parquet"]
    command += ["-o", tmp_path / "out.csv"]
    with subprocess.Popen(command, cwd=ROOT, preexec_fn=heed_signals) as process:
        try:
            while process.poll() is None and not list(tmp_path.glob(".*.part")):
                time.sleep(0.05)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) in (130, -signal.SIGINT)
        finally:
            process.kill()
    assert {path.name for path in tmp_path.iterdir()} == {"slow.forest", "in.parquet"}
