"""Show time and memory at ten times the columns, files, categories and classes."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import joblib
import numpy as np
import openpyxl
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import forest
from benchmarks.processes import Cost, measure
from benchmarks.report import Table, at_least, at_most
from benchmarks.timing import seconds_per_call

# Ten times the job may cost ten times as much, and half as much again for noise.
GROWTH_TARGET = 15

# It runs in a process of its own, and notes its time without that of the imports.
_SCRIPT = """
import contextlib, os, pathlib, sys, time
import forest, forest.batch.api, forest.cli, pyarrow.parquet
os.chdir(sys.argv[1])
{setup}

def score(source, **options):
    return forest.score_file("m.forest", source, "out.parquet", **options)

def refusal(source):
    try:
        score(source)
    except ValueError as error:
        return str(error)

start = time.perf_counter()
{work}
pathlib.Path("seconds").write_text(str(time.perf_counter() - start))
"""


def run() -> None:
    table = Table(
        "Ten times the job: seconds without imports, and the process's peak memory",
        *("what grows", "from", "s", "at ten times, s", "growth", "MB", "at ten times"),
    )
    for name, prepare, size in CASES:
        small, large = _measure(prepare, size), _measure(prepare, 10 * size)
        growth = at_most(large.seconds / small.seconds, GROWTH_TARGET, "x")
        table.add(
            *(name, size, small.seconds, large.seconds, growth),
            *(small.megabytes, large.megabytes),
        )
    _changing_dtypes()


def _measure(prepare: Callable[[Path, int], str], size: int) -> Cost:
    with TemporaryDirectory() as scratch:
        setup, _, work = prepare(Path(scratch), size).rpartition("\n")
        cost = measure("-c", _SCRIPT.format(setup=setup, work=work), scratch)
        return cost._replace(seconds=float(Path(scratch, "seconds").read_text()))


def _numbers(n_rows: int, n_columns: int) -> Any:
    values = np.random.default_rng(0).normal(size=(n_rows, n_columns)).round(2)
    return pd.DataFrame(values).add_prefix("x")


def _save_tree(folder: Path, X: Any, *steps: Any) -> None:
    tree = DecisionTreeRegressor(max_depth=3)
    fitted = make_pipeline(*steps, tree) if steps else tree
    forest.convert(fitted.fit(X, np.arange(len(X)))).save(folder / "m.forest")


def _columns_of(kind: str) -> Callable[[Path, int], str]:
    def prepare(folder: Path, size: int) -> str:
        X = _numbers(100, size)
        _save_tree(folder, X)
        getattr(X, f"to_{kind}")(folder / f"in.{kind}", index=False)
        return f"assert score('in.{kind}', keep_all=True).rows == 100"

    return prepare


def _sparse_json(folder: Path, size: int) -> str:
    _save_tree(folder, _numbers(10, size))
    lines = (json.dumps({f"x{row % size}": 1}) for row in range(30_000))
    (folder / "in.jsonl").write_text("\n".join(lines))
    return "assert score('in.jsonl').rows == 30_000"


def _files_and_categories(folder: Path, n_files: int, n_categories: int) -> str:
    X = pd.DataFrame({"c": [f"name {number}" for number in range(n_categories)]})
    _save_tree(folder, X, OrdinalEncoder())
    (folder / "in").mkdir()
    for number in range(n_files):
        X[:3].to_csv(folder / "in" / f"{number}.csv", index=False)
    return f"assert score('in').rows == {3 * n_files}"


def _declared(command: str) -> Callable[[Path, int], str]:
    def prepare(folder: Path, size: int) -> str:
        _save_tree(folder, np.eye(2, size))
        (folder / "in.csv").write_text("1,2\n" * 100)
        if command == "predict":
            return f"assert 'takes {size:,} columns' in refusal('in.csv')"
        return "forest.cli.main(['inspect', 'm.forest'], standalone_mode=False)"

    return prepare


def _classes(command: str) -> Callable[[Path, int], str]:
    def prepare(folder: Path, size: int) -> str:
        X, y = _numbers(2000, 4), np.arange(2000) % size
        fitted = RandomForestClassifier(4, max_depth=4, random_state=0).fit(X, y)
        forest.convert(fitted).save(folder / "m.forest")
        if command == "predict":
            X.to_parquet(folder / "in.parquet")
            return "assert score('in.parquet').rows == 2000"
        joblib.dump((X, y), folder / "rows")
        return (
            "import joblib, sklearn.metrics; X, y = joblib.load('rows')\n"
            "assert forest.compress(forest.load('m.forest'), X, y, ratio=1).n_trees"
        )

    return prepare


def _workbook(folder: Path, size: int) -> str:
    _save_tree(folder, _numbers(10, 1))
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["x0"])
    for row in range(size):
        sheet.row_dimensions[row + 2].height = 20
        sheet.append([row])
    book.save(folder / "in.xlsx")
    return f"import openpyxl\nassert score('in.xlsx').rows == {size}"


def _too_large(folder: Path, size: int) -> str:
    _save_tree(folder, _numbers(10, 1))
    pd.DataFrame({"x0": np.arange(1, size) * 1e40}).to_parquet(folder / "in.parquet")
    return "assert 'row 1, ' in refusal('in.parquet')"


def _accents(folder: Path, size: int) -> str:
    _save_tree(folder, _numbers(10, 1))
    marks = "\N{COMBINING ACUTE ACCENT}\N{COMBINING GRAVE ACCENT BELOW}" * (size // 2)
    (folder / "in.csv").write_text(f"x0\na{marks}\n", "utf-8")
    return "assert 'is not a number' in refusal('in.csv')"


def _links(folder: Path, size: int) -> str:
    work = _files_and_categories(folder, 1, 3)
    for number in range(size):
        (folder / "in" / f"link{number}").symlink_to(folder / "in")
    return work


CASES: list[tuple[str, Callable[[Path, int], str], int]] = [
    ("columns of Parquet", _columns_of("parquet"), 400),
    ("columns of CSV", _columns_of("csv"), 400),
    ("columns of sparse JSON Lines", _sparse_json, 300),
    ("CSV files", lambda at, n: _files_and_categories(at, n, 20_000), 30),
    ("categories, for 30 files", lambda at, n: _files_and_categories(at, 30, n), 10**4),
    ("declared features, inspect", _declared("inspect"), 100_000),
    ("declared features, a wrong file", _declared("predict"), 100_000),
    ("classes, predict", _classes("predict"), 100),
    ("classes, compress", _classes("compress"), 100),
    ("rows of a workbook", _workbook, 10_000),
    ("values that are too large", _too_large, 3000),
    ("accents in one cell", _accents, 50_000),
    ("links back into a folder", _links, 10),
]


def _changing_dtypes() -> None:
    """Time frames whose columns are int64 or float64 by chance."""
    random = np.random.default_rng(0)
    X = _numbers(2000, 12).assign(c=random.integers(300, size=2000).astype(str))
    columns = make_column_transformer(
        (OneHotEncoder(), ["c"]), remainder=StandardScaler()
    )
    fitted = make_pipeline(
        columns, RandomForestRegressor(10, max_depth=6, random_state=0)
    )
    model = forest.convert(fitted.fit(X, X["x0"]), n_jobs=1)
    frames = [
        X[row : row + 1].astype(
            {f"x{at}": int for at in range(12) if random.random() < 0.5}
        )
        for row in range(300)
    ]
    for frame in frames[:20]:
        np.testing.assert_allclose(model.predict(frame), fitted.predict(frame))
    best = seconds_per_call(
        {"ours": model.predict, "theirs": fitted.predict}, frames, 3
    )
    table = Table(
        "One row whose columns are now whole and now fractional",
        *("scikit-learn, µs", "forest, µs", "speed-up"),
    )
    speed_up = at_least(best["theirs"] / best["ours"], 1)
    table.add(1e6 * best["theirs"], 1e6 * best["ours"], speed_up)
