"""The models that are timed, and the rows that they are timed on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn import ensemble
from sklearn.datasets import make_classification

import forest

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".benchmarks" / f"scikit-learn-{sklearn.__version__}"
TIMED_ROWS = 50_000
CHECKED_ROWS = 2000


@dataclass(frozen=True)
class Workload:
    name: str
    model: Any
    rows: Any

    @property
    def method(self) -> str:
        return "predict_proba" if hasattr(self.model, "classes_") else "predict"

    @property
    def checked_rows(self) -> Any:
        return self.rows[:CHECKED_ROWS]

    @cached_property
    def n_nodes(self) -> int:
        return forest.convert(self.model).n_nodes


def real_table(name: str) -> tuple[Any, Any, int]:
    """Return X, y and the number of rows to train on: 70%, and at most 100,000."""
    frame = pd.read_parquet(ROOT / "data" / f"{name}.parquet")
    frame = frame.sample(frac=1, random_state=0)
    y = frame.pop("target").to_numpy()
    for column in frame.select_dtypes(exclude="number"):
        frame[column] = pd.Categorical(frame[column]).codes
    X = np.ascontiguousarray(frame.to_numpy(np.float32, na_value=np.nan))
    return X, y, min(100_000, int(0.7 * len(X)))


def real_data(name: str) -> tuple[Any, Any, Any]:
    """Return the training rows and targets, and timed rows drawn from the rest."""
    X, y, n_train = real_table(name)
    drawn = np.random.default_rng(0).integers(n_train, len(X), TIMED_ROWS)
    return X[:n_train], y[:n_train], X[drawn]


def continuous_data(n_features: int, n_train: int) -> tuple[Any, Any, Any]:
    """Synthetic data in which nearly every threshold is distinct."""
    X, y = make_classification(
        n_train + TIMED_ROWS, n_features, n_informative=20, random_state=0
    )
    X = X.astype(np.float32)
    return X[:n_train], y[:n_train], X[n_train:]


def word_counts(n_words: int = 50_000, n_train: int = 10_000) -> tuple[Any, Any, Any]:
    """Synthetic documents of 80 words, drawn with the skew of real text."""
    random = np.random.default_rng(0)
    n_rows, length = n_train + TIMED_ROWS, 80
    frequency = 1 / (np.arange(n_words) + 10)
    words = random.choice(
        n_words, n_rows * length, p=random.permutation(frequency / frequency.sum())
    )
    documents = np.repeat(np.arange(n_rows), length)
    X = sparse.csr_matrix(
        (np.ones(len(words), np.float32), (documents, words)), (n_rows, n_words)
    )
    tone = X @ random.normal(size=n_words)
    return X[:n_train], (tone > np.median(tone))[:n_train], X[n_train:]


_FOREST = ensemble.RandomForestClassifier
_RECIPES: dict[str, tuple[Callable[[], tuple[Any, Any, Any]], Callable[..., Any]]] = {
    "rf-flights": (partial(real_data, "flights"), _FOREST),
    "rf-diamonds": (partial(real_data, "diamonds"), ensemble.RandomForestRegressor),
    "rf-letter": (partial(real_data, "letter"), _FOREST),
    "rf8-flights": (partial(real_data, "flights"), partial(_FOREST, max_depth=8)),
    "rf-wide": (partial(continuous_data, 1000, 10_000), _FOREST),
    "rf-sparse": (word_counts, _FOREST),
    "rf-adult": (partial(real_data, "adult"), _FOREST),
    "et-continuous": (
        partial(continuous_data, 50, 30_000),
        ensemble.ExtraTreesClassifier,
    ),
    "hgb-flights": (
        partial(real_data, "flights"),
        partial(
            ensemble.HistGradientBoostingClassifier,
            max_iter=500,
            max_leaf_nodes=63,
            learning_rate=0.05,
            early_stopping=False,
        ),
    ),
}
NAMES = tuple(_RECIPES)


def load(name: str) -> Workload:
    """Train a workload's model, or fetch it from the cache."""
    make_data, make_model = _RECIPES[name]
    X, y, rows = make_data()
    path = CACHE / f"{name}.joblib"
    if not path.exists():
        with joblib.parallel_config("threading", n_jobs=-1):
            model = make_model(random_state=0).fit(X, y)
        CACHE.mkdir(parents=True, exist_ok=True)
        joblib.dump(model, path.with_suffix(".part"))
        path.with_suffix(".part").replace(path)
    return Workload(name, joblib.load(path), rows)
