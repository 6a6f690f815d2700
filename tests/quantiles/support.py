import numpy as np

import forest

LEVELS = [0.0, 0.025, 0.1, 0.25, 1 / 3, 0.5, 0.9, 0.975, 1.0]


def make_rows(n_rows, seed=0, n_outputs=1):
    """Targets with ties, whose spread grows with the second feature."""
    random = np.random.default_rng(seed)
    X = random.uniform(size=(n_rows, 3))
    noise = random.normal(size=(n_rows, n_outputs))
    y = (10 * X[:, :1] + (0.2 + 3 * X[:, 1:2]) * noise).round(2)
    return X, y[:, 0] if n_outputs == 1 else y


def fit(X, y, **parameters):
    parameters = {"n_estimators": 12, "random_state": 0} | parameters
    return forest.RandomForestQuantileRegressor(**parameters).fit(X, y)


def plain_quantiles(fitted, X, y, rows, levels):
    """Meinshausen's definition, for a forest that keeps all targets."""
    trained = np.column_stack([tree.apply(X) for tree in fitted.estimators_])
    reached = np.column_stack([tree.apply(rows) for tree in fitted.estimators_])
    bags = list(enumerate(fitted.estimators_samples_))
    pools = (
        np.concatenate([y[bag[trained[bag, tree] == row[tree]]] for tree, bag in bags])
        for row in reached
    )
    return np.array([np.quantile(pool, levels, axis=0).T for pool in pools])
