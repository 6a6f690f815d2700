import numpy as np
import pytest

from forest import UnsupportedModelError
from forest.core.ensemble import LEAF, LinearLeaves, ValueSets
from forest.core.schema import MAX_FEATURES, Schema
from tests.support import stump


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"left": [3, LEAF, LEAF]}, "outside its tree"),
        ({"left": [0, LEAF, LEAF]}, "is a root"),
        ({"left": [2, LEAF, LEAF]}, "two parents"),
        ({"left": [1, 1, LEAF], "right": [2, 2, LEAF]}, "two parents"),
        ({"right": [LEAF] * 3}, "one child"),
        ({"left": [2**32 + 1, LEAF, LEAF]}, "32-bit"),
        ({"feature": 1}, "feature that does not exist"),
        ({"feature": -1}, "feature that does not exist"),
        ({"threshold": np.nan}, "NaN"),
        ({"threshold": [0, 0]}, "threshold has shape"),
        ({"tree_bounds": [0, 2]}, "tree_bounds"),
        ({"tree_bounds": [0, 0, 3]}, "tree_bounds"),
        ({"values": [[0.0]]}, "values has shape"),
        ({"values": np.zeros((2, 2))}, "margin that does not exist"),
        ({"first_margin": 1}, "margin that does not exist"),
        ({"divisor": 0}, "divisor"),
        ({"value_set": [0, -1, -1]}, "set"),
        ({"linear": LinearLeaves([0, 0], [0, 1, 1], [1], [1])}, "linear"),
    ],
)
def test_malformed_models_are_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        stump(**changes)


@pytest.mark.parametrize(
    ("bounds", "cuts"), [([0, 2], [2, 1]), ([0, 1], [np.nan]), ([0, 0, 1], [1])]
)
def test_malformed_sets_are_refused(bounds, cuts):
    with pytest.raises(ValueError, match="malformed"):
        ValueSets(bounds, cuts)


def test_too_many_features_are_refused():
    with pytest.raises(UnsupportedModelError, match="134,217,728"):
        Schema(MAX_FEATURES + 1)


def test_it_cannot_be_changed():
    ensemble = stump()
    with pytest.raises(ValueError, match="read-only"):
        ensemble.threshold[0] = 1
    with pytest.raises(AttributeError):
        ensemble.start = 1
