import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from starlette.testclient import TestClient

import forest
from tests.serving.support import FRAME, LABELS, running_server


@pytest.fixture(scope="session")
def pipeline():
    names = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "net income"]),
        (names, ["plan"]),
        (OneHotEncoder(), ["region"]),
    )
    trees = RandomForestClassifier(5, random_state=0)
    return make_pipeline(columns, trees).fit(FRAME, LABELS)


@pytest.fixture(scope="session")
def model_file(pipeline, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "churn.forest"
    forest.convert(pipeline).save(path)
    return path


@pytest.fixture(scope="session")
def numbers_file(tmp_path_factory):
    """A model whose two columns have no names."""
    path = tmp_path_factory.mktemp("models") / "numbers.forest"
    trees = RandomForestClassifier(5, random_state=0)
    trees.fit(FRAME[["age", "net income"]].to_numpy(), LABELS == "yes")
    forest.convert(trees).save(path)
    return path


@pytest.fixture
def client(model_file, numbers_file):
    with TestClient(forest.create_app([model_file, numbers_file])) as client:
        yield client


@pytest.fixture(scope="session")
def server(model_file, numbers_file, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with running_server(log, model_file, numbers_file) as server:
        yield server
