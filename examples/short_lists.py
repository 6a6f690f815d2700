"""Give each row a short list of candidates, by sparsemax on a forest's leaves."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import OneHotEncoder

import forest

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "letter.parquet")
labels = data.pop("target").to_numpy(str)
X_train, X, y_train, y = train_test_split(data, labels, test_size=0.3, random_state=0)

# Large leaves, because pure ones would make every training row look certain.
trees = RandomForestClassifier(30, min_samples_leaf=10, random_state=0)
model = forest.convert(trees.fit(X_train, y_train))
leaves = OneHotEncoder(handle_unknown="ignore")
linear = forest.SparsemaxClassifier(l2=1e-3, tol=1e-3, random_state=0)
linear.fit(leaves.fit_transform(model.apply(X_train)), y_train)

is_truth = y[:, None] == linear.classes_
for name, probabilities in {
    "The forest": np.asarray(model.predict_proba(X)),
    "Sparsemax on its leaves": linear.predict_proba(leaves.transform(model.apply(X))),
}.items():
    is_candidate = probabilities > 0
    print(
        f"{name}: {is_candidate.sum(axis=1).mean():.1f} candidates of "
        f"{len(linear.classes_)}, which hold the truth for "
        f"{is_candidate[is_truth].mean():.1%} of unseen rows."
    )
