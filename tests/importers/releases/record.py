"""Record small models of the installed XGBoost, with its answers, beside this file.

Run it in an environment with each release whose answers differ from its neighbours'.
"""

import json
import zlib
from base64 import b64encode
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xgboost

RELEASE = [int(part) for part in xgboost.__version__.split(".")[:3]]
FILE = "model.ubj" if RELEASE >= [1, 6] else "model.json"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 1)).round(2)
Y = X[:, 0] + RANDOM.normal(size=len(X))
ROWS = [[np.nan], [-999], [-1.5], [-0.4], [0.1], [0.7], [2]]


def fit(X, y, **params):
    small = {"n_estimators": 2, "max_depth": 2, "tree_method": "hist", "n_jobs": 1}
    return xgboost.XGBRegressor(**small | params).fit(X, y)


def as_frame(names, categories):
    return pd.DataFrame({"c": pd.Categorical(names, categories)})


def early_cases():
    """Before 1.6, wrappers encode labels, and files do not count parallel trees."""
    yield "raw", fit(X, Y > 0, objective="binary:logitraw", base_score=0.25), ROWS
    yield "poisson", fit(X, Y**2, objective="count:poisson", base_score=0.25), ROWS
    yield "pruned", fit(X, Y, tree_method="exact", gamma=9, max_depth=4), ROWS
    small = {"max_depth": 1, "num_parallel_tree": 2, "learning_rate": 1, "n_jobs": 1}
    for name, cuts in (("two labels", [0]), ("three labels", [-1, 1])):
        y = np.array(["low", "mid", "high"])[np.digitize(Y, cuts)]
        stopping = {"eval_set": [(X, y[::-1])], "early_stopping_rounds": 1}
        yield name, xgboost.XGBClassifier(**small).fit(X, y, **stopping), ROWS


def cases():
    """Give the name of each case, its fitted model, and its rows."""
    rare = {"objective": "reg:logistic", "base_score": 1e-8, "n_estimators": 1}
    if RELEASE >= [1, 1]:
        yield "rare start", fit(X, Y > 0, **rare), ROWS
    yield "dart", fit(X, Y, booster="dart", rate_drop=1), ROWS
    if RELEASE < [2]:
        yield "missing", fit(np.where(Y[:, None] > 1, -999, X), Y, missing=-999), ROWS
    if RELEASE < [1, 6]:
        yield from early_cases()
        return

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


def packed(content):
    return b64encode(zlib.compress(content)).decode()


def record(fitted, rows):
    with TemporaryDirectory() as folder:
        fitted.save_model(str(Path(folder, FILE)))
        content = Path(folder, FILE).read_bytes()
    binary = {}
    if RELEASE < [1, 6] and fitted.booster == "dart":
        binary["binary file"] = packed(fitted.get_booster().save_raw())
    is_frame = isinstance(rows, pd.DataFrame)
    given = rows if is_frame else np.array(rows)
    predict = partial(fitted.predict, given, validate_features=False)
    return binary | {
        "file": packed(content),
        "names" if is_frame else "rows": rows["c"].tolist() if is_frame else rows,
        "decision_function": predict(output_margin=True).tolist(),
        "predict": predict().tolist(),
    }


if __name__ == "__main__":
    records = {name: record(fitted, rows) for name, fitted, rows in cases()}
    path = Path(__file__).with_name(f"xgboost-{'.'.join(map(str, RELEASE))}.json")
    path.write_text(json.dumps(records) + "\n")
