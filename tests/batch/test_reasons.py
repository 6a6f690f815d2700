import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from sklearn.ensemble import ExtraTreesRegressor

import forest
from forest.batch import background
from forest.cli import main
from tests.batch.support import heed_signals, write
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


GROUPS = {"age": "person", "region": "person", "plan": None}


def assert_holds_reasons(written, expected):
    assert np.isnan(expected.contributions).any(), "some places must be empty"
    for rank in range(2):
        name = f"reason_{rank + 1}"
        cells = written[[name, f"{name}_value"]].astype(object)
        names, values = cells.where(cells.notna(), None).to_numpy().T
        assert names.tolist() == expected.columns[:, rank].tolist()
        np.testing.assert_array_equal(
            written[f"{name}_contribution"], expected.contributions[:, rank]
        )
        is_group = names == "person"
        assert list(map(json.loads, values[is_group])) == list(
            expected.values[is_group, rank]
        )


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl", "xlsx"])
def test_the_command_takes_a_background_a_direction_and_groups(
    model, model_file, people, ending
):
    command = [
        "predict",
        str(model_file),
        write(people[:60], "in.csv"),
        "-o",
        "out.parquet",
    ]
    command += ["--reasons", "3", "--direction", "down"]
    command += ["--background", write(people[100:], f"accepted.{ending}")]
    command += ["--group", "age=person", "--group", "region=person", "--group", "plan="]
    assert CliRunner().invoke(main, command).exit_code == 0
    expected = model.explain(
        people[:60], direction="down", background=people[100:], groups=GROUPS
    )
    assert_holds_reasons(pd.read_parquet("out.parquet"), expected)
    table = pq.read_table("out.parquet")
    assert table["reason_2_contribution"].null_count == table["reason_2"].null_count


def test_streams_and_dask_frames_take_a_background_in_memory(model, people):
    options = {"direction": "up", "background": people[100:], "groups": GROUPS}
    expected = model.explain(people, **options)
    reader = forest.score_batches(model, people, reasons=2, **options)
    assert_holds_reasons(reader.read_pandas(), expected)
    lazy = forest.score_dask(model, dd.from_pandas(people, 2), reasons=2, **options)
    assert_holds_reasons(lazy.compute(scheduler="synchronous"), expected)


def test_a_finished_part_is_scored_again_only_for_another_background(model, people):
    def run(rows):
        write(rows, "accepted.csv")
        forest.score_file(model, "in.csv", "out/", reasons=1, background="accepted.csv")
        [part] = Path("out").glob("*.parquet")
        return part.stat().st_ino, pd.read_parquet(part)[
            "reason_1_contribution"
        ].tolist()

    write(people[:9], "in.csv")
    first = run(people[100:])
    assert run(people[100:]) == first
    expected = model.explain(people[:9], background=people[200:]).contributions[:, 0]
    assert run(people[200:])[1] == expected.tolist() != first[1]


def test_nameless_columns_are_grouped_by_position(fitted, rows):
    forest.convert(fitted).save("model.forest")
    np.savetxt("in.csv", rows[:9], delimiter=",")
    command = "predict model.forest in.csv -o out.csv --no-header --background in.csv"
    groups = [f"--group={column}=" for column in range(4)]
    assert (
        CliRunner().invoke(main, [*command.split(), "--reasons=2", *groups]).exit_code
        == 0
    )
    assert pd.read_csv("out.csv")["reason_1"].tolist() == [4] * 9


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--direction up", 2, "as in --reasons 3"),
        ("--background in.csv", 2, "as in --reasons 3"),
        ("--reasons 1 --group age", 2, "Expected COLUMN=REASON"),
        ("--reasons 1 --group age=a --group age=b", 2, "'age' is given twice"),
        ("--reasons 1 --group aeg=a", 2, "'aeg', which the model lacks"),
        ("--reasons 1 --background empty.csv", 3, "background.*empty.csv has no rows"),
        ("--reasons 1 --background narrow.csv", 3, "background.*narrow.csv.*age"),
        ("--reasons 1 --background bad.csv", 3, "background.*bad.csv.*4x"),
        ("--reasons 1 --background long.csv", 3, "background.*over 20 rows"),
        ("--reasons 1 --background absent.csv", 5, "absent.csv"),
        ("--reasons 1 --background long.csv -o long.csv", 2, "long.csv"),
    ],
)
def test_a_bad_option_for_reasons_is_named(
    model_file, people, monkeypatch, options, code, message
):
    monkeypatch.setattr(background, "MAX_BACKGROUND_ROWS", 20)
    write(people[:0], "empty.csv")
    write(people[:5].drop(columns="age"), "narrow.csv")
    write(people[:5].assign(age="4x"), "bad.csv")
    write(people[:21], "long.csv")
    command = ["predict", str(model_file), write(people[:5], "in.csv"), "-o", "out.csv"]
    result = CliRunner().invoke(main, command + options.split())
    assert result.exit_code == code
    assert re.search(message, result.stderr)
    assert not Path("out.csv").exists()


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


def test_unseen_categories_in_a_background_give_a_warning(model, people):
    usual = write(people[:5].assign(plan="gold"), "usual.csv")
    with pytest.warns(UserWarning, match="has not seen: 5 in 'plan'"):
        forest.score_batches(model, people[:2], reasons=1, background=usual)
