"""Record small models of the installed LightGBM, with its results, beside this file.

Run it with each release whose files or predictions differ from its neighbours', and
give the release as the argument: the earliest do not know their own number.
"""

import json
import sys
import zlib
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np

RELEASE = [int(part) for part in sys.argv[1].split(".")]
RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.normal(size=400).round(1), RANDOM.integers(6, size=400)])
X[:40, 0], X[40:80, 0] = 0, np.nan
Y = np.nan_to_num(X[:, 0], nan=3) - 2 * (X[:, 0] == 0) + 2 * np.isin(X[:, 1], [0, 4])
TINY = [sign * size for sign in (1, -1) for size in (1e-36, 1e-25, 1e-17, 1e-12)]
ROWS = [[x, 2] for x in (np.nan, 0, *TINY, -1.23, -0.31, 0.42, 1.77)]
ROWS += [[0.42, code] for code in (np.nan, -1, -0.5, 0, 0.5, 1, 4, 4.9, 5, 99)]
CALLS = {"predict": {}, "raw": {"raw_score": True}, "one round": {"num_iteration": 1}}


def cases():
    """Give the name of each case, its parameters and its labels."""
    yield "regression", {"objective": "regression"}, Y
    yield "binary", {"objective": "binary", "sigmoid": 0.7}, Y > 1
    yield "poisson", {"objective": "poisson"}, np.exp(Y / 3)
    classes = np.digitize(Y, [0, 2])
    yield "multiclass", {"objective": "multiclass", "num_class": 3}, classes
    if RELEASE >= [2, 0, 5]:
        yield "zero", {"objective": "regression", "zero_as_missing": True}, Y
        forest = {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7}
        forest["feature_fraction"] = 0.9
        yield "forest", forest | {"objective": "binary"}, Y > 1
        for name in ("xentropy", "xentlambda"):
            yield name, {"objective": name}, 1 / (1 + np.exp(-Y))


def record(params, y):
    small = {"num_leaves": 6, "min_data_in_leaf": 5, "num_threads": 1, "verbose": -1}
    rows = lightgbm.Dataset(X, y.astype(float))
    booster = lightgbm.train(small | params, rows, 2, categorical_feature=[1])
    with TemporaryDirectory() as folder:
        booster.save_model(f"{folder}/model")
        content = Path(folder, "model").read_bytes()
    return {
        "file": b64encode(zlib.compress(content)).decode(),
        **{
            name: booster.predict(np.array(ROWS), **how).round(10).tolist()
            for name, how in CALLS.items()
        },
    }


if __name__ == "__main__":
    records = {name: record(params, y) for name, params, y in cases()}
    path = Path(__file__).with_name(f"lightgbm-{sys.argv[1]}.json")
    path.write_text(json.dumps({"rows": ROWS, "cases": records}) + "\n")
