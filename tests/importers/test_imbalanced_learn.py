"""imbalanced-learn's Pipeline."""

import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.fixes import parse_version

import forest
from tests.importers.test_transformers import TARGET, TRAINING, UNSEEN
from tests.importers.test_unsupported import COLUMNS, TREE, assert_advice_runs
from tests.inputs.support import NAMES, NUMBERS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

if parse_version(sklearn.__version__) >= parse_version("1.10"):
    pytest.skip("imbalanced-learn needs an older release.", allow_module_level=True)

from imblearn.over_sampling import SMOTE, RandomOverSampler  # noqa: E402
from imblearn.pipeline import make_pipeline as make_sampling_pipeline  # noqa: E402


def test_samplers_do_nothing_at_prediction():
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), NAMES), (SimpleImputer(), NUMBERS)
    )
    steps = RandomOverSampler(), columns, StandardScaler(with_mean=False), SMOTE(), TREE
    pipeline = clone(make_sampling_pipeline(*steps)).fit(TRAINING, TARGET > 11)
    model = forest.convert(pipeline, check=UNSEEN)
    assert list(model.feature_names_in_) == list(TRAINING)
    assert_array_equal(model.predict_proba(UNSEEN), pipeline.predict_proba(UNSEEN))


def test_the_advice_for_an_unsupported_step_leaves_out_the_samplers():
    steps = RandomOverSampler(), COLUMNS, RandomOverSampler(), TREE
    assert_advice_runs(make_sampling_pipeline(*steps))
