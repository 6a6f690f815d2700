from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble

import forest
from forest.core.schema import Categories, Schema
from forest.inputs.reading import read_rows


def unaligned(X):
    shifted = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    shifted[:] = X
    return shifted


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1],
    "broadcast": lambda X: np.broadcast_to(X[0], X.shape),
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "lists": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "decimals": lambda X: np.vectorize(Decimal)(X),
    "fractions": lambda X: np.vectorize(Fraction)(X),
} | {
    kind: lambda X, kind=kind: np.abs(X).astype(kind)
    for kind in ("bool", "int8", "uint64", "float16", "float32", "longdouble")
}


@pytest.fixture(scope="module")
def model(fitted):
    return forest.convert(fitted)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("n_rows", [1, 600])
def test_any_layout_and_real_type(model, fitted, rows, form, n_rows):
    X = form(rows[:n_rows])
    before = np.array(X)
    assert_array_equal(model.predict_proba(X), fitted.predict_proba(before))
    assert_array_equal(X, before)


@pytest.mark.parametrize("null", [None, pd.NA])
def test_nulls_are_missing(model, fitted, null):
    expected = fitted.predict_proba([[np.nan, 1, 2, 3, 4]])
    assert_array_equal(model.predict_proba([[null, 1, 2, 3, 4]]), expected)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((2, 4)), "Expected X with 5 features .* got 4"),
        (np.zeros((2, 6)), "Expected X with 5 features .* got 6"),
        (np.zeros(5), r"2 dimensions, .* got 1: shape \(5,\). For a single row"),
        (np.zeros((1, 5, 1)), "2 dimensions, .* got 3"),
        (3.0, "2 dimensions, .* got 0"),
        (None, "got NoneType"),
        ([[0] * 5, [0] * 4], "rows of equal length"),
        ([[0, 0, "1.5", 0, 0]], "got the text '1.5' in row 0, column 2"),
        (np.full((2, 5), "1"), "got the text '1' in row 0, column 0"),
        (np.full((2, 5), b"1", dtype=object), "got the text b'1'"),
        (np.zeros((2, 5), complex), "got the complex number 0j"),
        ([[0, 0, 0, None, 1j]], "got the complex number 1j in row 0, column 4"),
        (np.zeros((2, 5), "datetime64[D]"), "Expected a real number, got .*1970"),
        (np.zeros((2, 5), "timedelta64[s]"), "Expected a real number"),
        ([[0, 0, 0, 0, {}]], "Expected a real number, got {}"),
        ([[0, 10**400, 0, 0, 0]], "fits float64, .* row 0, column 1"),
        (np.array([[0, 0, 0, -np.inf, 0]]), "got -inf in row 0, column 3"),
        (np.array([[0, 1e39, 0, 0, 0]]), r"fit float32, got 1e\+39 in row 0, column 1"),
    ],
)
def test_bad_input_is_named_and_the_model_stays_usable(model, fitted, rows, X, message):
    for method in (model.predict, model.predict_proba, model.apply):
        with pytest.raises(ValueError, match=message):
            method(X)
    assert_array_equal(model.predict(rows), fitted.predict(rows))


@pytest.mark.parametrize("form", ["lists", "fortran", "strided", "big-endian"])
def test_the_first_refused_value_is_reported(rows, form):
    # No split reads the last column, which scikit-learn checks all the same.
    X = np.tile(rows * [1, 1, 1, 1, 0], (100, 1))
    boosted = ensemble.GradientBoostingRegressor(n_estimators=30)
    model = forest.convert(boosted.fit(X[:600], rows[:, 0]), n_jobs=4)
    X[[40_000, 59_000], [4, 0]] = np.nan
    with pytest.raises(ValueError, match="got NaN in row 40000, column 4"):
        model.predict(FORMS[form](X))


def test_no_rows(model):
    X = np.empty((0, 5))
    assert model.predict(X).shape == (0,)
    assert model.predict_proba(X.astype(int)).shape == (0, 2)
    assert model.predict_per_tree(X).shape == (0, 20, 2)


def test_integer_arrays_can_be_rounded_to_float32():
    schema = Schema(1, precision="float64", integer_arrays_as_float32=True)
    X = np.array([[2**24 + 1]])
    assert read_rows(X, schema).block(0, 1).item() == 2**24
    assert read_rows(pd.DataFrame(X), schema).block(0, 1).item() == 2**24 + 1


def test_rules_for_category_names():
    def codes(cells, **rules):
        categories = Categories(np.array(["a", "b", ""]), [2, 1, np.nan], **rules)
        X = np.array(cells, dtype=object)[:, np.newaxis]
        return read_rows(X, Schema(1, categories={0: categories})).block(0, len(X)).T[0]

    assert_array_equal(codes(["b", "", "z", None], unseen=0), [1, np.nan, 0, np.nan])
    assert_array_equal(codes([7], arrays_hold_codes=True), [7])
    with pytest.raises(ValueError, match="known category, got the text 'z' in row 2"):
        codes(["a", np.nan, "z"], unseen=None)
    with pytest.raises(ValueError, match=r"a category, got \{\} in row 1"):
        codes(["a", {}])
