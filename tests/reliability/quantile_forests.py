"""Small quantile forests, which hold every form of stored leaf targets."""

import quantile_forest
from sklearn.ensemble import RandomForestRegressor, VotingRegressor

import forest
from tests.reliability.originals import FILLED, SCORE, SEVERAL, SMALL


def quantile_forests():
    ours = forest.RandomForestQuantileRegressor
    several = ours(max_samples_leaf=4, default_quantiles=[0.25, 0.75], **SMALL)
    theirs = quantile_forest.ExtraTreesQuantileRegressor(
        max_samples_leaf=None, default_quantiles="mean", **SMALL
    )
    members = [("a", ours(**SMALL)), ("b", RandomForestRegressor(**SMALL))]
    yield ours(**SMALL).fit(FILLED, SCORE)
    yield several.fit(FILLED, SEVERAL)
    yield theirs.fit(FILLED, SCORE)
    yield VotingRegressor(members).fit(FILLED, SCORE)
