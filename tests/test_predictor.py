"""The interface behind `Forest`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, VotingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest
from forest.model import predictor_of

TABLE = pd.DataFrame({"city": ["a", "b"] * 10, "x": np.arange(20.0), "y": 1.0})
LABELS = np.array(["no", "yes"]).repeat(10)


def boosted():
    return GradientBoostingClassifier(n_estimators=2)


def pipeline(scaled="passthrough"):
    columns = make_column_transformer((OneHotEncoder(), ["city"]), remainder=scaled)
    return make_pipeline(columns, boosted())


def places(model, X):
    return [(e.row, e.column) for e in predictor_of(model).bad_cells(X)]


@pytest.mark.parametrize(
    "estimator",
    [
        pipeline(),
        VotingClassifier([("a", pipeline()), ("b", pipeline(StandardScaler()))]),
    ],
)
def test_every_bad_cell_of_a_table_is_found(estimator):
    model, rows = forest.convert(estimator.fit(TABLE, LABELS)), TABLE.to_dict("records")
    assert places(model, rows) == []
    rows[2] |= {"city": "c", "y": np.inf}
    rows[9]["x"] = np.nan
    rows[11]["y"] = np.inf
    expected = [(2, "city"), (2, "y"), (9, "x"), (11, "y")]
    for X in (rows, pd.DataFrame(rows), pa.Table.from_pylist(rows)):
        assert places(model, X) == expected
    rows[10]["x"] = "ten"
    assert places(model, rows) == sorted([*expected, (10, "x")])
    with pytest.raises(ValueError, match="row 10") as caught:
        model.predict(rows)
    assert str(predictor_of(model).bad_cells(rows)[3]) == str(caught.value)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame])
def test_every_bad_cell_of_a_matrix_is_found(form):
    X = TABLE[["x", "y"]].to_numpy(copy=True)
    model = forest.convert(boosted().fit(X, LABELS))
    X[3], X[7, 1] = [np.nan, 1e300], np.nan
    assert places(model, form(X)) == [(3, 0), (3, 1), (7, 1)]


def test_one_pass_gives_every_output():
    fitted = pipeline().fit(TABLE, LABELS)
    model = forest.convert(fitted)
    columns = predictor_of(model).outline.task.output_columns
    choices, *probabilities = predictor_of(model).outputs(TABLE, 1)
    assert [each.name for each in columns] == [
        "prediction",
        "probability_no",
        "probability_yes",
    ]
    assert_array_equal(columns[0].labels[choices], fitted.predict(TABLE))
    assert_array_equal(np.transpose(probabilities), model.predict_proba(TABLE))


def test_no_other_module_touches_a_private_member_of_forest(fitted):
    members = [*vars(forest.Forest), *vars(forest.convert(fitted))]
    private = "|".join(name for name in members if re.match("_[a-z]", name))
    for path in Path(forest.__path__[0]).rglob("*.py"):
        if path != Path(forest.model.__file__):
            assert not re.findall(
                rf"(?<!self)\.({private})\b", path.read_text("utf-8")
            ), path
