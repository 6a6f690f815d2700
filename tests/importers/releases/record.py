"""Record small models of the installed XGBoost, with its answers, beside this file.

Run it in an environment with each release whose answers differ from its neighbours'.
"""

import json
import zlib
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xgboost

RELEASE = [int(part) for part in xgboost.__version__.split(".")]
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 1)).round(2)
Y = X[:, 0] + RANDOM.normal(size=len(X))
ROWS = [[np.nan], [-999], [-1.5], [-0.4], [0.1], [0.7], [2]]


def fit(X, y, **params):
    small = {"n_estimators": 2, "max_depth": 2, "tree_method": "hist", "n_jobs": 1}
    return xgboost.XGBRegressor(**small | params).fit(X, y)


def as_frame(names, categories):
    return pd.DataFrame({"c": pd.Categorical(names, categories)})


def cases():
    """Give the name of each case, its fitted model, and its rows."""
    rare = {"objective": "reg:logistic", "base_score": 1e-8, "n_estimators": 1}
    yield "rare start", fit(X, Y > 0, **rare), ROWS
    yield "dart", fit(X, Y, booster="dart", rate_drop=1), ROWS
    if RELEASE < [2]:
        yield "missing", fit(np.where(Y[:, None] > 1, -999, X), Y, missing=-999), ROWS

    codes = np.arange(400) % 41
    frame = as_frame(np.where(codes < 40, codes, None), range(40))
    sets = {"enable_categorical": True, "max_cat_to_onehot": 99}
    odd = [-1, -0.5, 0, 3, 3.9, 31, 31.5, 32, 35, 63, 64, 2**24, np.nan]
    y = np.isin(codes, [3, 35, 40])
    yield "codes", fit(frame, y, **sets), [[code] for code in odd]

    named = {"text": ["Köln", "a", "日本"]} if RELEASE >= [3, 1] else {}
    if RELEASE >= [3, 4]:
        named["unsigned"] = np.array([1, 2**31 + 5, 7], np.uint32)
    for kind, names in named.items():
        frame = as_frame(np.tile(names, 20), names)
        yield kind, fit(frame, np.arange(60) % 3, **sets), frame[:3]
    if RELEASE >= [3, 3]:
        for kind in ("quantile", "expectile"):
            alphas = {f"{kind}_alpha": np.array([0.45, 0.5, 0.55])}
            yield kind, fit(X, Y, objective=f"reg:{kind}error", **alphas), ROWS


def record(fitted, rows):
    with TemporaryDirectory() as folder:
        fitted.save_model(Path(folder, "model.ubj"))
        content = Path(folder, "model.ubj").read_bytes()
    is_frame = isinstance(rows, pd.DataFrame)
    given = {"X": rows if is_frame else np.array(rows), "validate_features": False}
    return {
        "file": b64encode(zlib.compress(content)).decode(),
        "names" if is_frame else "rows": rows["c"].tolist() if is_frame else rows,
        "decision_function": fitted.predict(**given, output_margin=True).tolist(),
        "predict": fitted.predict(**given).tolist(),
    }


if __name__ == "__main__":
    records = {name: record(fitted, rows) for name, fitted, rows in cases()}
    path = Path(__file__).with_name(f"xgboost-{xgboost.__version__}.json")
    path.write_text(json.dumps(records) + "\n")
