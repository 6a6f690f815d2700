"""Work that must not grow faster than the job. The benchmarks time it."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.batch.io import text_values
from forest.batch.io.finding import find_inputs
from forest.batch.io.reading import read_all
from forest.batch.options import Options
from forest.batch.pieces import PIECE_CELLS
from forest.batch.results import Results
from forest.batch.scoring import PieceScorer
from forest.cli import main
from forest.inputs import description
from forest.inputs.names import fold
from forest.model import predictor_of
from forest.transforms.program import Program
from tests.batch.support import assert_holds, write


@pytest.fixture
def calls(monkeypatch):
    """Count the calls of a method."""

    def watch(owner, name):
        original, seen = getattr(owner, name), []

        def counted(*arguments, **options):
            seen.append(None)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)
        return seen

    return watch


def test_files_share_the_tables_of_categories(model, people, calls):
    built = calls(text_values._Spellings, "__init__")
    forest.score_file(model, [write(people[:2], "a.csv")] * 5, "out.csv")
    assert len(built) == 2


def test_a_piece_is_bounded_by_its_cells():
    X = pd.DataFrame(np.eye(2, 300)).add_prefix("x")
    model = forest.convert(DecisionTreeRegressor().fit(X, [0, 1]))
    Path("in.jsonl").write_text(json.dumps(dict.fromkeys(X, 1)) + "\n{}" * 14_000)
    needs = PieceScorer(model, Options()).needs
    pieces = read_all(find_inputs("in.jsonl", None), needs, Options())
    assert PIECE_CELLS / 2 < 300 * len(next(pieces)().places) <= PIECE_CELLS


def test_the_first_of_many_bad_values_is_found_quickly(calls):
    fitted = DecisionTreeRegressor().fit(pd.DataFrame({"a": [0], "b": [0]}), [0])
    rows = np.arange(5000.0)
    frame = pd.DataFrame(
        {"a": (rows > 900) * rows * 1e39, "b": (rows > 6) * rows * 1e39}
    )
    passes = calls(Results, "outputs")
    with pytest.raises(ValueError, match=r"row 8, column 'b': .* too large"):
        forest.score_file(fitted, write(frame, "in.parquet"), "out.csv")
    assert len(passes) < 30


def test_long_texts_are_folded_as_short_ones():
    text = "Crème brûlée " * 500
    assert fold(unicodedata.normalize("NFD", text)) == text.casefold().strip()


def test_many_columns_are_described_on_demand(
    model, model_file, people, expected, monkeypatch
):
    schema = predictor_of(model).outline.schema
    each = description.describe_columns(schema)
    monkeypatch.setattr(description, "_MANY", 1)
    assert tuple(description.describe_columns(schema)) == each
    forest.score_file(model, write(people, "in.csv"), "out.csv", keep="id")
    assert_holds("out.csv", expected)


def test_a_million_declared_features(calls):
    fitted = DecisionTreeRegressor(max_features=1).fit(np.eye(2, 10**6), [0, 0])
    forest.convert(fitted).save("m.forest")
    described = calls(description.InputColumn, "__init__")
    Path("in.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="it takes 1,000,000 columns in order"):
        forest.score_file("m.forest", "in.csv", "out.csv")
    shown = CliRunner().invoke(main, ["inspect", "m.forest"]).stdout
    assert shown.endswith("and 990,000 more, which --json lists\n")
    assert len(described) < 11_000


@pytest.mark.parametrize(
    ("steps", "most_programs"),
    [
        (
            [
                SimpleImputer(),
                StandardScaler(),
                HistGradientBoostingRegressor(max_iter=3),
            ],
            1,
        ),
        # LightGBM rounds an array of integers to float32.
        (
            [
                SimpleImputer(strategy="most_frequent"),
                LGBMRegressor(
                    n_estimators=3,
                    verbose=-1,
                    n_jobs=1,
                    min_child_samples=1,
                    min_data_in_bin=1,
                ),
            ],
            2,
        ),
    ],
)
def test_columns_that_are_now_whole_and_now_fractional(steps, most_programs, calls):
    X = pd.DataFrame(2.0**24 + np.arange(160).reshape(40, 4) % 7).add_prefix("x")
    fitted = make_pipeline(*steps).fit(X, X.sum(axis=1))
    model = forest.convert(fitted)
    compiled = calls(Program, "__init__")
    for mixture in range(16):
        frame = X.astype({f"x{at}": "int64" for at in range(4) if mixture >> at & 1})
        np.testing.assert_allclose(model.predict(frame), fitted.predict(frame), 1e-12)
    assert len(compiled) <= most_programs
