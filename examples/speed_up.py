"""Train and run a forest with scikit-learn and with forest, and compare the two."""

from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from timeit import repeat
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.model_selection import train_test_split

import forest


def seconds_to_fit(estimator: Any, X: Any, y: Any) -> float:
    start = perf_counter()
    estimator.fit(X, y)
    return perf_counter() - start


def seconds_per_call(predict: Callable[[Any], Any], batches: list[Any]) -> float:
    runs = repeat(lambda: list(map(predict, batches)), number=1, repeat=5)
    return min(runs) / len(batches)


data = pd.read_parquet(Path(__file__).parent.parent / "data" / "letter.parquet")
y = data.pop("target").to_numpy()
X_train, X, y_train, _ = train_test_split(
    data.to_numpy(np.float32), y, test_size=0.3, random_state=0
)

print(f"Training a random forest on {len(X_train):,} images of letters...")
fitted = ensemble.RandomForestClassifier(random_state=0)
drop_in = forest.RandomForestClassifier(random_state=0)
theirs, ours = (seconds_to_fit(each, X_train, y_train) for each in (fitted, drop_in))
for tree, wanted in zip(drop_in.estimators_, fitted.estimators_, strict=True):
    np.testing.assert_equal(tree.tree_.__getstate__(), wanted.tree_.__getstate__())
print(f"All {len(fitted)} trees are identical to scikit-learn's.")
print(
    f"Training, one thread: scikit-learn {theirs:.2f} s, forest {ours:.2f} s, "
    f"speed-up {theirs / ours:.1f}x"
)

model = forest.convert(fitted, n_jobs=1)
print(model)

np.testing.assert_array_equal(model.apply(X), fitted.apply(X))
np.testing.assert_array_equal(model.predict(X), fitted.predict(X))
np.testing.assert_allclose(model.predict_proba(X), fitted.predict_proba(X), rtol=1e-9)
print(f"Leaves, labels and probabilities agree on all {len(X):,} unseen rows.")

for name, batches in {f"{len(X):,} rows": [X], "one row": np.split(X[:50], 50)}.items():
    theirs = seconds_per_call(fitted.predict_proba, batches)
    ours = seconds_per_call(model.predict_proba, batches)
    print(
        f"Predicting {name}, one thread: scikit-learn {theirs * 1e3:.1f} ms, "
        f"forest {ours * 1e3:.3f} ms, speed-up {theirs / ours:,.1f}x"
    )
