"""Wide steps that follow one another run on whole matrices, and keep them sparse."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import VarianceThreshold
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

import forest
from forest.inputs.reading import read_rows
from forest.model import predictor_of
from tests.inputs.support import assert_same_features, features_of

RANDOM = np.random.default_rng(0)
Y = RANDOM.normal(size=900)
DENSE = RANDOM.normal(size=(len(Y), 70))
CSR = sparse.csr_array(np.where(DENSE > 1.6, DENSE, 0)[:, :30])
CSR.data[::7] = 0  # XGBoost tells a stored zero from an absent entry.
FRAME = pd.DataFrame(RANDOM.integers(14, size=(len(Y), 3)), columns=list("abc"))
FRAME["amount"] = RANDOM.integers(-2, 3, len(Y)) / 3
ENCODER = make_column_transformer(
    (pre.OneHotEncoder(), list("abc")), remainder="passthrough"
)
TREE = DecisionTreeRegressor(max_depth=6, random_state=0)
XGBOOST = xgboost.XGBRegressor(n_estimators=3, n_jobs=1)
SVD = TruncatedSVD(3, random_state=0)


def fit(X, *steps):
    pipeline = clone(make_pipeline(*steps)).fit(X, Y)
    return pipeline, forest.convert(pipeline)


def rows_of(model, X):
    return read_rows(X, predictor_of(model).outline.schema)


@pytest.mark.parametrize(
    ("steps", "stays_sparse"),
    [
        ([pre.Normalizer()], True),
        ([pre.Normalizer("l1"), pre.FunctionTransformer(np.log1p)], True),
        ([pre.PolynomialFeatures()], True),
        ([pre.PolynomialFeatures((2, 2), interaction_only=True)], True),
        ([pre.PolynomialFeatures(include_bias=False), pre.Normalizer("max")], True),
        ([pre.PolynomialFeatures(), SVD], False),
        ([pre.Normalizer(), VarianceThreshold(0.02)], False),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    ("given", "last"),
    [("frame", XGBOOST), ("float32", TREE), ("float64", XGBOOST)],
    ids=["frame", "float32", "float64"],
)
def test_sparse_rows(steps, stays_sparse, last, given):
    X, ahead = (FRAME, [ENCODER]) if given == "frame" else (CSR.astype(given), [])
    pipeline, model = fit(X, *ahead, *steps, last)
    skips_absent = last is XGBOOST and SVD not in steps
    assert_same_features(model, pipeline, X, absent=np.nan if skips_absent else 0)
    # An absent entry of our own blocks is missing only if that holds for dense input.
    if given != "float64":
        assert rows_of(model, X).is_sparse == stays_sparse
    assert_allclose(model.predict(X), pipeline.predict(X), atol=1e-6)
    assert_array_equal(model.predict(X[3:4]), model.predict(X)[3:4])
    assert model.predict(X[:0]).shape == (0,)


def test_products_of_three_stored_entries():
    pipeline, model = fit(CSR[:, :12], pre.PolynomialFeatures(3), TREE)
    assert_same_features(model, pipeline, CSR[:, :12])


def test_the_memory_for_a_sparse_row_does_not_grow_with_its_width():
    X = sparse.hstack([CSR, sparse.csr_array((len(Y), 2000))], format="csr")
    for step in (SVD, pre.Normalizer()):
        assert rows_of(fit(X, step, TREE)[1], X).row_bytes < 1000


@pytest.mark.parametrize(
    "steps",
    [
        [PCA(5)],
        [pre.StandardScaler(), PCA(40), pre.Normalizer("max")],
        [pre.Normalizer(), VarianceThreshold(0.0051)],
    ],
    ids=repr,
)
def test_dense_rows_are_left_as_they_are_and_give_the_same_one_by_one(steps):
    pipeline, model = fit(DENSE, pre.FunctionTransformer(np.abs), *steps, TREE)
    X = DENSE.copy()
    ours = features_of(model, X)
    assert_array_equal(X, DENSE)
    assert_allclose(ours, pipeline[:-1].transform(X), atol=1e-12)
    assert_array_equal(features_of(model, X[777:778]), ours[777:778])
    row = dict(enumerate(X[777].tolist()))
    assert model.predict(row) == pipeline.predict(X[777:778])


@pytest.mark.parametrize(
    ("X", "steps", "value"),
    [
        (DENSE, [PCA(3)], np.nan),
        (DENSE, [pre.StandardScaler(), PCA(3)], np.inf),
        (np.abs(DENSE), [pre.Normalizer(), pre.FunctionTransformer(np.log)], 0),
        (CSR, [SVD], np.nan),
        (CSR, [pre.PolynomialFeatures()], 1e25),
    ],
    ids=["missing", "scaled", "after a stage", "sparse", "sparse product"],
)
def test_a_bad_cell_is_named(X, steps, value):
    model = fit(X, *steps, TREE)[1]
    X = X.tolil() if sparse.issparse(X) else X.copy()
    X[811, 23] = value
    with pytest.raises(ValueError, match="in row 811, column 23"):
        model.predict(X)
