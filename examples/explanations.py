"""Give the reasons for a Pipeline's predictions, and draw them with shap."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import shap
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import forest

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "adult.parquet")
y = data.pop("target")
X_train, X, y_train, _ = train_test_split(data, y, test_size=500, random_state=0)

encode = make_column_transformer(
    (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        make_column_selector(dtype_exclude="number"),
    ),
    remainder="passthrough",
)
trees = RandomForestClassifier(30, min_samples_leaf=10, random_state=0)
model = forest.convert(make_pipeline(encode, trees).fit(X_train, y_train))

print(model.explain(X[:2]))

explanation = model.shap_explanation(X)
shap.plots.waterfall(explanation[0], show=False)
plt.savefig("waterfall.png", dpi=70, bbox_inches="tight")
plt.close()
shap.plots.beeswarm(explanation, show=False)
plt.savefig("summary.png", dpi=70, bbox_inches="tight")
plt.close()
