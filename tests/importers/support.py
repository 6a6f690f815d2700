"""Training data and comparisons that the tests of every importer share."""

import json
import zlib
from base64 import b64decode
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from forest.core.ensemble import NO_SET
from forest.importers.libraries import to_ensemble
from tests.support import neighbours

SEEDS = st.integers(0, 2**31 - 1)
ODD_VALUES = [
    *(np.nan, 0.0, -0.0, 1e-36, -1e-36, 1e-30, -0.5, -1.0, 0.5, 4.9, -999.0),
    *(2.0**24, 2.0**31, 2.0**32 + 1, 3e38, -3e38, np.inf, -np.inf),
]


def numbers(seed, n_rows=300, *, nan=True, n_levels=0):
    """Five columns and a score. With `n_levels`, the last column holds codes."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5)) * [1, 1, 1, 1e6, 1]
    X[:, 1] = X[:, 1].round()
    X[random.random(n_rows) < 0.3, 2] = 0
    score = X[:, 0] + X[:, 1] * X[:, 3] / 2e6 + (X[:, 2] == 0)
    if n_levels:
        X[:, 4] = random.integers(n_levels, size=n_rows)
        score += random.normal(size=n_levels)[X[:, 4].astype(int)]
    if nan:
        X[:, ::2][random.random((n_rows, 3)) < 0.1] = np.nan
        score += np.isnan(X[:, 0])
    return X, score + 0.3 * random.normal(size=n_rows)


def target(score, kind):
    """Turn a score into what an objective learns."""
    rank = score.argsort().argsort() / len(score)
    return {
        "real": score,
        "positive": np.exp(score / 3),
        "fraction": rank,
        "binary": (rank > 0.6).astype(int),
        "classes": (3 * rank).astype(int),
        "reals": np.column_stack([score, rank, -(score**2)]),
        "labels": np.column_stack([rank > 0.3, rank > 0.7, rank % 0.4 > 0.2]) * 1,
    }[kind]


def table(seed=0, n_rows=400):
    """A frame with text, integer and ordered categories, and a score."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(size=n_rows),
            "city": pd.Categorical(
                random.choice(["rome", "oslo", "bern", None], n_rows)
            ),
            "visits": random.integers(-2, 9, n_rows),
            "shop": pd.Categorical(random.choice([30, -7, 1000, 2], n_rows)),
            "size": pd.Categorical(
                random.choice(["S", "M", "L"], n_rows), ["S", "M", "L"], ordered=True
            ),
        }
    )
    score = frame["age"] + 2 * (frame["city"] == "oslo") + frame["city"].isna()
    score += 2 * (frame["shop"] == -7) + frame["size"].cat.codes + frame["visits"] / 4
    return frame, score.to_numpy()


def recoded(frame):
    """The same values under other codes."""
    frame = frame.copy()
    for name, column in frame.select_dtypes("category").items():
        frame[name] = column.cat.reorder_categories(list(column.cat.categories)[::-1])
    return frame


def hard_rows(fitted, X, odd=ODD_VALUES):
    """The rows, and copies with odd values and values at the model's thresholds."""
    ensemble, random = to_ensemble(fitted), np.random.default_rng(0)
    rows = np.tile(X, (3, 1))
    dtype = np.dtype(ensemble.schema.precision).type
    is_plain = ~ensemble.is_leaf
    if ensemble.value_set is not None:
        is_plain &= ensemble.value_set == NO_SET
    for feature, column in enumerate(rows[len(X) :].T):
        thresholds = ensemble.threshold[is_plain & (ensemble.feature == feature)]
        near = neighbours(thresholds[np.isfinite(thresholds)], dtype)
        for share, values in ((0.5, near[np.isfinite(near)]), (0.2, odd)):
            chosen = np.flatnonzero(random.random(len(column)) < share)
            if len(values):
                column[chosen] = random.choice(values, len(chosen))
    return rows


def assert_close(ours, theirs, tolerance):
    assert ours.shape == np.shape(theirs)
    assert_allclose(ours, theirs, tolerance, tolerance)


def response(model, X):
    """What a bare booster predicts: values, or all but a lone complement."""
    if not hasattr(model, "predict_proba"):
        return model.predict(X)
    probabilities = model.predict_proba(X)
    is_binary = probabilities.shape[1] == 2 and model.decision_function(X).ndim == 1
    return probabilities[:, 1] if is_binary else probabilities


def recorded_cases(release):
    """Read what a script in releases/ recorded, such as "xgboost-1.6.2"."""
    path = Path(__file__).with_name("releases") / f"{release}.json"
    return json.loads(path.read_text())


def unpacked(text):
    return zlib.decompress(b64decode(text))
