"""On a real cluster of two worker processes, which listen on loopback alone."""

import os
import signal
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import Client, LocalCluster, WorkerPlugin
from pandas.testing import assert_frame_equal
from sklearn.base import clone

import forest
from forest.cli import main
from tests.batch.support import read, write


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard it has health pages, by default on a fixed port.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Watch(WorkerPlugin):
    """Counts the models that a worker unpickles, and notes the threads asked for."""

    def setup(self, worker):
        from forest.model import Forest
        from forest.predict.scorer import TreeScorer

        worker.arrivals, worker.n_jobs = 0, set()
        self.originals = unpickle, score = Forest.__setstate__, TreeScorer.score

        def counted(model, state):
            worker.arrivals += 1
            unpickle(model, state)

        def noted(scorer, X, method, n_jobs):
            worker.n_jobs.add(n_jobs)
            return score(scorer, X, method, n_jobs)

        Forest.__setstate__, TreeScorer.score = counted, noted

    def teardown(self, worker):
        from forest.model import Forest
        from forest.predict.scorer import TreeScorer

        Forest.__setstate__, TreeScorer.score = self.originals


@pytest.fixture
def watched(client):
    client.register_plugin(Watch(), "watch")
    yield
    seen = client.run(lambda dask_worker: (dask_worker.arrivals, dask_worker.n_jobs))
    client.unregister_worker_plugin("watch")
    assert max(arrivals for arrivals, _ in seen.values()) == 1
    assert set().union(*(n_jobs for _, n_jobs in seen.values())) == {1}


class DieOnce(WorkerPlugin):
    """Kills the worker that is first to finish a second part, before it is in place."""

    def __init__(self, marker):
        self.marker = marker

    def setup(self, worker):
        from forest.batch.io import writers

        flush, calls = writers._flush, []

        def flush_or_die(file):
            flush(file)
            calls.append(file)
            if len(calls) == 2:
                die_once(self.marker)

        writers._flush = flush_or_die


def die_once(marker):
    try:
        os.mkdir(marker)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def days(people):
    os.mkdir("days")
    for day in range(12):
        write(people[25 * day : 25 * (day + 1)], f"days/day-{day}.csv")


def predict(client, model_file, *more):
    arguments = ["predict", str(model_file), "days", "-o", "out", "--keep", "id", *more]
    arguments += ["--scheduler", client.scheduler.address]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def assert_complete(expected):
    assert Path("out/_SUCCESS").exists()
    assert not list(Path("out").glob(".*"))
    assert_frame_equal(pd.read_parquet("out"), expected, check_exact=True)


@pytest.mark.usefixtures("watched")
def test_score_dask_gives_the_columns_of_score_file(client, model, people, expected):
    frame = dd.from_pandas(people.set_axis(people.index // 2), npartitions=12)
    frame = frame.map_partitions(lambda part: part[part.index >= 20])  # Some are empty.
    scores = forest.score_dask(model, frame, keep=["id"])
    computed = client.compute(scores).result()
    assert scores.dtypes.to_dict() == computed.dtypes.to_dict()
    assert_frame_equal(
        computed,
        expected.set_axis(people.index // 2)[40:],
        check_dtype=False,
        check_exact=True,
    )


def test_score_dask_is_lazy_but_checks_columns_at_once(model, people):
    frame = dd.from_pandas(people.assign(age="4x"), npartitions=1)
    scores = forest.score_dask(model, frame)
    with pytest.raises(ValueError, match="index 0, column 'age': '4x' is not a number"):
        scores.compute(scheduler="sync")
    with pytest.raises(ValueError, match="there is no column 'age'"):
        forest.score_dask(model, frame.drop(columns="age"))
    with pytest.raises(ValueError, match="Expected a Dask DataFrame"):
        forest.score_dask(model, people)


def test_score_dask_gives_reasons_and_sets_bad_rows_aside(client, model, people):
    spoiled = people.astype({"age": object}).set_axis(people.index // 2)
    spoiled.iloc[[3, 4, 250], 1] = ["4x", "4x", "old"]
    options = {"keep_all": True, "reasons": 2}
    forest.score_file(model, people.drop([3, 4, 250]), "good.parquet", **options)
    for n_partitions in (5, 3):
        with dask.config.set({"dataframe.convert-string": False}):
            frame = dd.from_pandas(spoiled, npartitions=n_partitions)
        scores = forest.score_dask(model, frame, bad_rows="bad", **options)
        computed = client.compute(scores).result()
    assert scores.dtypes.to_dict() == computed.dtypes.to_dict()
    assert computed.index.equals(spoiled.index.delete([3, 4, 250]))
    assert_frame_equal(
        computed.reset_index(drop=True), read("good.parquet"), check_dtype=False
    )
    bad = pd.concat(map(read, sorted(Path("bad").glob("part-*"))))
    assert bad[["id", "file", "line", "reason"]].values.tolist() == [
        ["0000003", "partition 0", 4, "'4x' is not a number"],
        ["0000004", "partition 0", 5, "'4x' is not a number"],
        ["0000250", "partition 2", 51, "'old' is not a number"],
    ]


def test_partitions_on_a_cluster(client, model_file, people, expected):
    people.to_parquet("days", partition_cols=["region"])
    assert predict(client, model_file, "--keep", "region").exit_code == 0
    out = pd.read_parquet("out").sort_values("id", ignore_index=True)
    assert out.pop("region").tolist() == people["region"].tolist()
    assert_frame_equal(out, expected, check_exact=True)


@pytest.mark.usefixtures("days", "watched")
def test_a_part_for_each_file(client, model_file, expected):
    result = predict(client, model_file)
    assert result.stderr == "Scored 300 rows of 12 files; 0 bad rows.\n"
    assert len(list(Path("out").glob("part-*.parquet"))) == 12
    assert_complete(expected)


@pytest.mark.usefixtures("days")
def test_a_rerun_skips_only_what_is_still_right(
    client, model_file, churn, people, expected
):
    predict(client, model_file)
    untouched = Path("out/part-00000.parquet").stat().st_ino
    assert "300 rows of 12 files (12 finished" in predict(client, model_file).stderr

    # The same size and time, but other contents
    changed, before = Path("days/day-1.csv"), os.stat("days/day-1.csv")
    changed.write_text(changed.read_text().replace("0000025", "x000025"))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("out/part-00002.parquet").write_bytes(b"damaged")
    Path("out/part-00003.parquet").unlink()
    Path("out/_receipts/part-00004.parquet.json").write_text("[")
    Path("days/day-11.csv").unlink()
    assert "(7 finished earlier)" in predict(client, model_file).stderr
    assert_complete(expected[:275].replace({"0000025": "x000025"}))
    assert Path("out/part-00000.parquet").stat().st_ino == untouched

    assert "finished" not in predict(client, model_file, "--keep", "age").stderr
    X = people.drop(columns="id").astype({"region": "category", "plan": "category"})
    forest.convert(clone(churn).fit(X, X["age"] > 50)).save("other.forest")
    assert "finished" not in predict(client, "other.forest", "--keep", "age").stderr


@pytest.mark.usefixtures("days")
def test_bad_rows_on_a_cluster(client, model_file, expected):
    predict(client, model_file)
    with open("days/day-3.csv", "a") as file:
        file.write("x,4x,1,EU,pro\n")
    result = predict(client, model_file)
    assert result.exit_code == 3
    assert result.stderr.endswith(
        "day-3.csv, line 27, column 'age': '4x' is not a number\n"
    )
    assert not Path("out/_SUCCESS").exists()
    assert "1 bad row." in predict(client, model_file, "--bad-rows", "bad").stderr
    assert read("bad/part-00003.csv")["line"].tolist() == [27]
    assert_complete(expected)


@pytest.mark.usefixtures("days")
def test_parts_of_another_program_are_left_alone(client, model_file):
    os.mkdir("out")
    Path("out/part-00099.parquet").write_text("theirs")
    result = predict(client, model_file)
    assert (result.exit_code, os.listdir("out")) == (2, ["part-00099.parquet"])


@pytest.mark.usefixtures("days")
def test_workers_must_have_the_same_release(client, model_file, monkeypatch):
    monkeypatch.setattr(forest, "__version__", "99.0")
    result = predict(client, model_file)
    assert (result.exit_code, os.listdir()) == (6, ["days"])
    assert result.stderr.endswith("Install forest 99.0 there.\n")


@pytest.mark.usefixtures("days")
def test_an_address_that_dask_cannot_use(model_file):
    arguments = ["predict", str(model_file), "days", "-o", "out", "--scheduler=no://"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code, os.listdir()) == (6, ["days"])
    assert result.stderr.startswith("No Dask scheduler answers at no://")


@pytest.mark.usefixtures("days")
@pytest.mark.slow
def test_a_worker_dies_while_it_writes(client, model_file, expected, tmp_path):
    client.register_plugin(DieOnce(tmp_path / "died"), "die")
    result = predict(client, model_file)
    client.unregister_worker_plugin("die")
    assert (tmp_path / "died").exists()
    assert result.stderr.startswith("Scored 300 rows of 12 files")
    assert_complete(expected)


@pytest.mark.slow
def test_a_worker_dies_amid_a_frame(client, model, people, expected, tmp_path):
    def perhaps_die(part):
        if "0000150" in part["id"].tolist():
            die_once(tmp_path / "died")
        return part

    frame = dd.from_pandas(people, npartitions=12)
    frame = frame.map_partitions(perhaps_die, meta=frame._meta)
    computed = client.compute(forest.score_dask(model, frame, keep="id")).result()
    assert (tmp_path / "died").exists()
    assert_frame_equal(computed, expected, check_dtype=False, check_exact=True)
