import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor

import forest


@pytest.fixture
def dense(rows):
    return np.where(np.abs(rows) > 0.7, rows * 3, 0)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, bool])
def test_every_format(fitted, dense, kind, form, dtype):
    dense = dense.astype(dtype)
    answer = forest.convert(fitted).predict_proba(kind(dense).asformat(form))
    assert_array_equal(answer, fitted.predict_proba(dense))


def test_unsorted_and_repeated_entries_add_up_and_stay_as_they_were(fitted):
    X = sparse.csr_array(([1.0, -2, -3, 0.5], [2, 0, 2, 1], [0, 3, 3, 4]), (3, 5))
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    before = pickle.dumps(X)
    answer = forest.convert(fitted).predict_proba(X)
    assert pickle.dumps(X) == before
    assert_array_equal(answer, fitted.predict_proba(X.toarray()))


def test_many_blocks_on_many_threads(fitted, dense):
    X = sparse.csr_array(np.tile(dense, (500, 1)))
    answer = forest.convert(fitted, n_jobs=3).apply(X)
    assert_array_equal(answer, np.tile(fitted.apply(dense), (500, 1)))


def set_item(name, index, value):
    return lambda X: getattr(X, name).__setitem__(index, value)


def shorten(name):
    return lambda X: setattr(X, name, getattr(X, name)[:-1])


@pytest.mark.parametrize(
    ("form", "spoil"),
    [
        *(
            (form, spoil)
            for form in ("csr", "csc", "bsr")
            for spoil in (
                set_item("indices", 3, 10**6),
                set_item("indices", 3, -1),
                set_item("indptr", 0, 1),
                set_item("indptr", 1, 10**6),
                set_item("indptr", -1, 10**6),
                shorten("indptr"),
                shorten("data"),
                lambda X: setattr(X, "indices", X.indices.astype(float)),
            )
        ),
        ("coo", set_item("row", 0, 10**6)),
        ("coo", set_item("col", 0, -1)),
        ("coo", shorten("data")),
        ("lil", lambda X: X.data[0].extend([1.0] * 99)),
        ("lil", lambda X: (X.rows[0].append(99), X.data[0].append(1.0))),
    ],
)
def test_malformed_matrices(fitted, dense, form, spoil):
    X = sparse.csr_array(dense).asformat(form)
    spoil(X)
    with pytest.raises(ValueError, match=r"malformed: expected .*, got"):
        forest.convert(fitted).predict(X)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "NaN in row 1, column 3: .* in a sparse matrix"),
        (np.inf, "inf in row 1, column 3"),
        (1j, "real numbers, got a sparse matrix of complex"),
    ],
)
def test_refused_values(fitted, value, message):
    X = sparse.csr_array(([1, value], ([0, 1], [0, 3])), (2, 5))
    with pytest.raises(ValueError, match=message):
        forest.convert(fitted).predict(X)


def test_a_source_that_takes_no_sparse_input(dense):
    boosted = HistGradientBoostingRegressor(max_iter=1).fit(dense, dense[:, 0])
    with pytest.raises(ValueError, match="Expected dense input"):
        forest.convert(boosted).predict(sparse.csr_array(dense))
