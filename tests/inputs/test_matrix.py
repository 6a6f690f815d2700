"""Every source, fitted on every kind of column in every container that it takes.

Each model is then given the same rows in every other container and file format. The
result must be the source's prediction, or one of the errors that are listed here.
"""

from copy import deepcopy
from functools import partial

import catboost
import lightgbm
import pytest
import xgboost
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeRegressor

import forest
from tests.inputs.matrix import Y, assert_matrix_holds, write_files


def piped(*steps, **options):
    columns = make_column_transformer((make_pipeline(*steps), ["c"]), **options)
    return make_pipeline(columns, DecisionTreeRegressor(random_state=0))


HISTOGRAM = partial(
    ensemble.HistGradientBoostingRegressor, max_iter=2, min_samples_leaf=1
)
CATBOOST = partial(
    catboost.CatBoostRegressor,
    iterations=2,
    verbose=0,
    allow_writing_files=False,
    thread_count=1,
)
CONSTANT = partial(SimpleImputer, strategy="constant")
SOURCES = {
    "forest": ensemble.RandomForestRegressor(2, bootstrap=False, random_state=0),
    "histogram": HISTOGRAM(),
    "histogram on categories": HISTOGRAM(categorical_features=["c"]),
    "one-hot": piped(OneHotEncoder()),
    "ordinal": piped(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    ),
    "target": piped(TargetEncoder(target_type="continuous", cv=2)),
    "imputed": piped(SimpleImputer(strategy="most_frequent"), OrdinalEncoder()),
    "imputed None": piped(CONSTANT(missing_values=None), OrdinalEncoder()),
    "imputed to a frame": piped(
        CONSTANT().set_output(transform="pandas"), OrdinalEncoder()
    ),
    "scaled": make_pipeline(
        StandardScaler(), xgboost.XGBRegressor(n_estimators=2, n_jobs=1)
    ),
    "xgboost": xgboost.XGBRegressor(n_estimators=2, enable_categorical=True, n_jobs=1),
    "lightgbm": lightgbm.LGBMRegressor(
        n_estimators=2, min_child_samples=1, min_data_per_group=1, verbose=-1, n_jobs=1
    ),
    "catboost": CATBOOST(),
    "catboost on categories": CATBOOST(cat_features=("c",)),
}
if "categorical_features" in ensemble.RandomForestRegressor().get_params():
    SOURCES["categorical tree"] = DecisionTreeRegressor(categorical_features=["c"])
    SOURCES["categorical drop-in"] = forest.RandomForestRegressor(
        2, bootstrap=False, categorical_features=["c"]
    )

ERRORS = [
    # To these libraries an array holds the codes of categories.
    r"(xgboost|lightgbm): text category.*: masked array: Expected a real number",
    # Polars has no categories of numbers, so the model has not recorded any.
    r"xgboost: integer category: polars: .*: Expected numbers .* got a category column",
    # Up to 3.3 XGBoost loses the last names of a pandas column with non-ASCII ones.
    r"xgboost: text category: pandas: .*'Bern'",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("matrix"))


@pytest.mark.parametrize("source", SOURCES)
def test_the_same_rows_in_any_form_get_the_prediction_of_the_source(source, files):
    def fit(X):
        fitted = deepcopy(SOURCES[source]).fit(X, Y)
        return fitted, fitted.predict

    assert_matrix_holds(source, fit, files, ERRORS)
