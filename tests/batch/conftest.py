import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import forest
from forest.batch import required_columns
from forest.batch.io import input_files
from forest.batch.io.readers import delimited


@pytest.fixture(scope="session")
def people():
    """Rows with an id, numbers, categories (one named NA), and gaps."""
    random = np.random.default_rng(0)
    n_rows = 300
    frame = pd.DataFrame(
        {
            "id": [f"{number:07}" for number in range(n_rows)],
            "age": random.integers(18, 90, n_rows),
            "net income": random.normal(40, 20, n_rows).round(2),
            "region": random.choice(["EU", "NA", "South Asia"], n_rows),
            "plan": random.choice(["basic", "Café", "pro"], n_rows),
        }
    )
    frame.loc[5::17, "net income"] = np.nan
    frame.loc[7::19, "plan"] = None
    return frame


@pytest.fixture(scope="session")
def churn(people):
    X = people.drop(columns="id").astype({"region": "category", "plan": "category"})
    risk = X["age"] / 30 - X["net income"].fillna(90) / 25 + (X["region"] == "NA")
    risk += X["plan"].isna() * 2 - (X["plan"] == "Café")
    labels = np.where(risk > risk.median(), "leaves", "stays")
    fitted = HistGradientBoostingClassifier(max_iter=20, min_samples_leaf=3)
    return fitted.fit(X, labels)


@pytest.fixture(scope="session")
def model(churn):
    return forest.convert(churn, n_jobs=2)


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "churn.forest"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def expected(people, churn, model):
    X = people.drop(columns="id")
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities, churn.predict_proba(X), rtol=1e-9)
    return people[["id"]].assign(
        prediction=churn.predict(X),
        probability_leaves=probabilities[:, 0],
        probability_stays=probabilities[:, 1],
    )


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_pieces(monkeypatch):
    """Make a few hundred rows span many pieces, cut in the middle of anything."""
    for module in (input_files, delimited):
        monkeypatch.setattr(module, "PIECE_BYTES", 1013)
    monkeypatch.setattr(required_columns, "PIECE_ROWS", 41)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 500)
