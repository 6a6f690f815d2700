"""Give prediction intervals to a model that is not a quantile forest, with MAPIE."""

from pathlib import Path

import pandas as pd
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

import forest

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "diamonds.parquet")
# MAPIE tries the model on a row of zeros, so every column must take numbers.
data = pd.get_dummies(data)
prices = data.pop("target")
X_train, X_rest, y_train, y_rest = train_test_split(
    data, prices, test_size=0.4, random_state=0
)
# A boosted model has no out-of-bag rows, so some rows are held out for calibration.
X_held, X, y_held, y = train_test_split(X_rest, y_rest, test_size=0.5, random_state=0)

fitted = HistGradientBoostingRegressor(random_state=0).fit(X_train, y_train)
model = forest.convert(fitted)

conformal = SplitConformalRegressor(model, confidence_level=0.9, prefit=True)
conformal.conformalize(X_held, y_held)
_, intervals = conformal.predict_interval(X)
low, high = intervals[:, :, 0].T
print(f"The 90% range holds {y.between(low, high).mean():.1%} of prices.")
