"""Switch a grid search to forest's estimator, by changing one import."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import GridSearchCV, train_test_split

from forest import RandomForestClassifier  # in place of sklearn.ensemble's

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "letter.parquet")
y = data.pop("target")
X_train, X_test, y_train, y_test = train_test_split(data, y, random_state=0)

search = GridSearchCV(
    RandomForestClassifier(n_estimators=20, random_state=0),
    {"max_depth": [8, None], "max_features": [2, 4]},
    cv=3,
    n_jobs=2,
).fit(X_train, y_train)

print("Best parameters:", search.best_params_)
print(f"Accuracy on unseen rows: {search.score(X_test, y_test):.1%}")
print("The engine:", search.best_estimator_.forest_)
