import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import forest
from forest.inputs.one_row import OneRowReader
from forest.inputs.records import RecordReader
from forest.model import predictor_of
from tests.inputs.support import FORMS, NAMES, NUMBERS, customers, features_of

X, SCORE = customers(100)


def fit(frame, *imputers):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (make_pipeline(*imputers, OneHotEncoder(handle_unknown="ignore")), NAMES),
        sparse_threshold=0,
    )
    last = RandomForestClassifier(5, random_state=0)
    return make_pipeline(columns, last).fit(frame, np.median(SCORE) < SCORE)


@pytest.fixture(scope="module")
def pipeline():
    return fit(X, SimpleImputer(strategy="most_frequent"))


@pytest.mark.parametrize("form", [form for form in FORMS if form != "dicts"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_one_row_of_a_table_has_the_features_of_the_whole(pipeline, form, dtype):
    model = forest.convert(pipeline)
    table = FORMS[form](X.astype(dict.fromkeys(NUMBERS, dtype)))
    reader = OneRowReader(predictor_of(model).outline.schema)
    blocks = [reader.block(table[row : row + 1]) for row in range(40)]
    assert_array_equal(np.concatenate(blocks), features_of(model, table)[:40])


def test_a_few_dicts_have_the_features_of_the_whole(pipeline):
    model, rows = forest.convert(pipeline), X.to_dict("records")
    reader = RecordReader(predictor_of(model).outline.schema)
    assert_array_equal(reader.block_of_list(rows[:16]), features_of(model, X)[:16])
    for n_rows in (2, 16, 17):
        expected = pipeline.predict_proba(X[:n_rows])
        assert_array_equal(model.predict_proba(rows[:n_rows]), expected)
    for bad, words in [
        (rows[1] | {"age": "4x"}, "row 1, column 'age'"),
        ({}, "got none in row 1"),
        ([], "got list in row 1"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.predict([rows[0], bad])


def test_a_bad_row_gets_the_error_of_a_table(pipeline):
    model, row = forest.convert(pipeline), X[:1].assign(spare=pd.Timestamp(0))
    for make in (pd.DataFrame, pa.table, pl.from_pandas):
        assert_array_equal(model.predict(make(row)), pipeline.predict(X[:1]))
        for bad in ("4x", np.inf, pd.Timestamp(0)):
            with pytest.raises(ValueError, match="row 0, column 'age'"):
                model.predict(make(row.assign(age=bad)))
        with pytest.raises(ValueError, match="lacks 'age'"):
            model.predict(make(row.drop(columns="age")))


def test_no_rows_give_an_empty_result(pipeline):
    for fitted in (pipeline, pipeline[-1]):
        model = forest.convert(fitted)
        assert model.predict([]).shape == (0,)
        assert model.predict_proba([]).shape == (0, 2)
        assert model.apply(()).shape == (0, 5)


@pytest.mark.parametrize("learned", [np.nan, None])
def test_none_can_be_read_as_a_null(learned, tmp_path):
    nulls = pl.from_pandas(X)
    frame = X if learned is not None else nulls
    fitted = fit(frame, SimpleImputer(strategy="constant"))
    expected, rows = fitted.predict_proba(frame), nulls.to_dicts()
    plain = forest.convert(fitted)
    assert (plain.predict_proba(rows) == expected).all() == (learned is None)

    converted = forest.convert(fitted, none_is_missing=True)
    converted.save(tmp_path / "model.forest")
    loaded = forest.load(tmp_path / "model.forest", none_is_missing=True)
    assert not loaded.is_loaded
    objects = pd.DataFrame(rows, dtype=object)
    for model in (converted, loaded, pickle.loads(pickle.dumps(converted))):
        for given in (rows, objects, objects.to_numpy()):
            assert_array_equal(model.predict_proba(given), expected)
        for one in (
            lambda i: rows[i],
            lambda i: [rows[i]],
            lambda i: objects[i : i + 1],
        ):
            results = [model.predict_proba(one(row))[0] for row in range(len(X))]
            assert_array_equal(results, expected)
    again = forest.load(tmp_path / "model.forest")
    assert_array_equal(again.predict_proba(rows), plain.predict_proba(rows))
