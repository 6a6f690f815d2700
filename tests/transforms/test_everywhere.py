"""A Pipeline with functions, mixing steps and other libraries works in every place."""

import json

import category_encoders as ce
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from feature_engine.encoding import RareLabelEncoder
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline

import forest
from forest.cli import main
from tests.inputs.support import FORMS, customers
from tests.support import run_python

pytestmark = pytest.mark.filterwarnings("ignore:Could not infer format")

TRAINING, TARGET = customers()
FRESH = customers(seed=1)[0]


@pytest.fixture(scope="module")
def pipeline():
    mixed = make_pipeline(
        SimpleImputer(), pre.PowerTransformer(), pre.PolynomialFeatures(), PCA(3)
    )
    names = make_pipeline(
        RareLabelEncoder(0.1, 2, missing_values="ignore"), ce.TargetEncoder()
    )
    columns = make_column_transformer(
        (pre.FunctionTransformer(np.log), ["age"]),
        (mixed, ["age", "income"]),
        (MissingIndicator(), ["visits"]),
        (names, ["city"]),
    )
    trees = RandomForestClassifier(5, random_state=0)
    return make_pipeline(columns, trees).fit(TRAINING, TARGET > 11)


@pytest.fixture(scope="module")
def path(pipeline, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.forest"
    forest.convert(pipeline, check=FRESH).save(path)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_table(pipeline, path, form):
    found = forest.load(path).predict_proba(FORMS[form](FRESH))
    assert_allclose(found, pipeline.predict_proba(FRESH), 1e-12)


def test_many_blocks_on_several_threads(pipeline, path):
    many = pd.concat([FRESH] * 200, ignore_index=True)
    model = forest.load(path, n_jobs=2)
    assert_array_equal(model.apply(many), np.tile(model.apply(FRESH), (200, 1)))
    assert model.predict_proba(FRESH[:0]).shape == (0, 2)


def test_the_file_runs_on_numpy_alone(pipeline, path):
    row = FRESH.dropna()[:1]
    printed = run_python(
        "import json, sys, forest\n"
        "print(forest.load(sys.argv[1]).predict_proba(json.loads(sys.argv[2]))[0, 1])\n"
        "assert not {'sklearn', 'scipy', 'pandas'} & set(sys.modules)",
        str(path),
        json.dumps(row.to_dict("records")[0]),
    )
    assert_allclose(float(printed), pipeline.predict_proba(row)[0, 1])


def test_shap_values_are_those_of_raw_columns(pipeline, path):
    values = forest.load(path).shap_values(FRESH)
    assert_allclose(values.sum(axis=1), pipeline.predict_proba(FRESH)[:, 1], atol=1e-9)
    credited = TRAINING.columns[np.abs(values[:, :-1]).any(axis=0)]
    assert list(credited) == ["age", "city", "income", "visits"]


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_a_row_of_a_file_without_a_logarithm_is_set_aside(
    pipeline, path, tmp_path, ending
):
    source, output, bad = (tmp_path / n for n in (f"in.{ending}", "out.csv", "bad.csv"))
    X = FRESH[~FRESH.city.isin(["", "NA"])].reset_index(drop=True)
    spoiled = X.assign(age=X.age.mask(X.index == 3, 0))
    if ending == "jsonl":
        spoiled.to_json(source, orient="records", lines=True)
    else:
        getattr(spoiled, f"to_{ending}")(source, index=False)
    forest.score_file(forest.load(path), source, output, bad_rows=bad)
    expected = pipeline.predict_proba(X.drop(3))[:, 1]
    assert_allclose(pd.read_csv(output).iloc[:, -1], expected, 1e-9)
    assert "outside the range that the Pipeline's steps take" in bad.read_text()


def test_inspect_describes_the_raw_columns(path):
    result = CliRunner().invoke(main, ["inspect", str(path), "--json"])
    columns = json.loads(result.output)["columns"]
    assert {each["name"]: each["categories"] for each in columns if each["needed"]} == {
        "age": None,
        "city": ["Lima", "Oslo", "Pune"],
        "income": None,
        "visits": None,
    }
