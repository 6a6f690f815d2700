"""Give each diamond a range of prices, check the ranges, and draw them."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

import forest

data = pd.read_parquet(Path(__file__).parent.parent / "data" / "diamonds.parquet")
X_train, X, y_train, y = train_test_split(
    data[["carat"]], data["target"], train_size=20_000, random_state=0
)
model = forest.RandomForestQuantileRegressor(min_samples_leaf=50, random_state=0)
model.fit(X_train, y_train)

carats = pd.DataFrame({"carat": np.linspace(0.25, 2.25, 200)})
shown = X[X["carat"].between(0.25, 2.25)].sample(2000, random_state=0)
figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
for coverage, color in [(0.95, "#d6e6f4"), (0.8, "#a6c8e6"), (0.5, "#6aa3d3")]:
    low, high = model.predict_interval(X, coverage).T
    print(
        f"The {coverage:.0%} range holds {y.between(low, high).mean():.1%} of prices."
    )
    ends = model.predict_interval(carats, coverage).T
    axes.fill_between(
        carats["carat"], *ends, color=color, label=f"{coverage:.0%} range"
    )

axes.plot(carats["carat"], model.predict(carats), color="#12436d", label="median")
axes.scatter(shown["carat"], y[shown.index], 2, "#444444", label="unseen diamonds")
axes.set(xlabel="weight in carats", ylabel="price in US dollars")
axes.legend(loc="upper left")
figure.savefig("price-ranges.png", dpi=90)
plt.close(figure)
