import numpy as np
from numpy.testing import assert_array_equal, assert_equal
from sklearn import ensemble

import forest

NAMES = [
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
]


def make_data(n_rows=200, n_columns=5, n_classes=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns)).astype(np.float32)
    score = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=n_rows)
    return X, score.argsort().argsort() * n_classes // n_rows


def fit_both(name, X, y, sample_weight=None, trainer="auto", **parameters):
    parameters = {"n_estimators": 2, "random_state": 0} | parameters
    ours = getattr(forest, name)(trainer=trainer, **parameters)
    theirs = getattr(ensemble, name)(**parameters)
    return ours.fit(X, y, sample_weight), theirs.fit(X, y, sample_weight)


def assert_same_trees(ours, theirs):
    for tree, wanted in zip(ours.estimators_, theirs.estimators_, strict=True):
        assert type(tree) is type(wanted)
        attributes, wanted_attributes = dict(vars(tree)), dict(vars(wanted))
        _, arguments, state = attributes.pop("tree_").__reduce__()
        _, wanted_arguments, wanted_state = wanted_attributes.pop("tree_").__reduce__()
        assert_equal(attributes, wanted_attributes)
        assert_equal(arguments, wanted_arguments)
        nodes, wanted_nodes = state.pop("nodes"), wanted_state.pop("nodes")
        for field in wanted_nodes.dtype.names:
            assert_array_equal(nodes[field], wanted_nodes[field], err_msg=field)
        assert_equal(state, wanted_state)
