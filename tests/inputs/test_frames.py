import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble

import forest
from forest.inputs.arrow import cells_of
from tests.support import assert_same_answers


@pytest.fixture(scope="module")
def frame(rows):
    frame = pd.DataFrame(rows * 3, columns=list("abcde"))
    return frame.astype({"b": "int64", "c": "float32"}).assign(d=rows[:, 3] > 0)


@pytest.fixture(scope="module")
def named(frame, rows):
    return ensemble.RandomForestRegressor(10, random_state=0).fit(frame, rows.sum(1))


def test_mixed_nullable_and_categorical_columns(named, frame):
    model = forest.convert(named)
    nullable = frame.convert_dtypes().mask(np.eye(*frame.shape, dtype=bool))
    for X in (frame, nullable, frame.astype({"b": "category", "e": object})):
        assert_same_answers(model, named, X)


def test_columns_are_matched_by_name(named, frame):
    model = forest.convert(named, n_jobs=3)
    frame = pd.concat([frame] * 100)
    expected = named.predict(frame)
    assert list(model.feature_names_in_) == list("abcde")
    assert_array_equal(model.predict(frame[list("edcba")].assign(id="x")), expected)
    assert_array_equal(model.predict(frame.set_axis(range(5), axis=1)), expected)
    assert_array_equal(model.predict(frame.to_numpy(float)), expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda X: X.drop(columns="c"),
            "Expected the 5 columns .* of 4 that lacks 'c'",
        ),
        (lambda X: X[list("abcdea")], "repeats 'a'"),
        (lambda X: X.assign(e="1"), "the text '1' in row 0, column 'e'"),
        (lambda X: X.assign(e=1j), "complex number 1j in row 0, column 'e'"),
        (lambda X: X.assign(e=pd.Timestamp(0)), "real number, .* column 'e'"),
        (lambda X: X.assign(a=np.inf), "inf in row 0, column 'a'"),
        (lambda X: X["a"], "2 dimensions"),
    ],
)
def test_bad_frames(named, frame, spoil, message):
    with pytest.raises(ValueError, match=message):
        forest.convert(named).predict(spoil(frame))


def test_names_and_codes_are_not_mistaken_for_each_other():
    X = pd.DataFrame({"name": ["x", "y"] * 30, "code": [1, 2, 3] * 20})
    fitted = ensemble.HistGradientBoostingRegressor(categorical_features=[0, 1])
    model = forest.convert(fitted.fit(X, np.arange(60) % 6))
    with pytest.raises(ValueError, match="such as 'x', got 0 in row 0, column 'name'"):
        model.predict(X.assign(name=0))
    with pytest.raises(ValueError, match="the text '1' in row 0, column 'code'"):
        model.predict(X.astype(str))


@pytest.mark.parametrize("n_distinct", [1, 40, 200, 700])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()], ids=str)
def test_long_columns_of_text_are_read_cell_for_cell(kind, n_distinct):
    random = np.random.default_rng(n_distinct)
    # Texts that differ only in their length, their last byte or their middle
    names = ["", None, "a", "a\0", "Köln", "12345678", "123456789", "x" * 16, "x" * 17]
    names += [f"12345678{middle}12345678" for middle in "abc"]
    names += map(str, range(n_distinct))
    texts = [names[at] for at in random.integers(n_distinct, size=2000)]
    for part in (slice(None), slice(13, 1500)):
        cells = cells_of(pa.chunked_array([pa.array(texts, kind)])[part])
        assert cells.spread(np.array(cells.values, object)).tolist() == texts[part]
