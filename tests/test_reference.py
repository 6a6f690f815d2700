"""Worked cases: each rule of each source library can be said with an `Ensemble`."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from forest.core import reference
from forest.core.ensemble import NO_SET, LinearLeaves, ValueSets
from forest.core.schema import Schema
from forest.core.tasks import Classification, Link, Regression
from tests.support import assert_kernels_match_reference, stump

NAN, INF = np.nan, np.inf


def in_set(low, high):
    cuts = np.sort([*below(low), *high])
    return {"value_set": [0, NO_SET, NO_SET], "sets": ValueSets([0, len(cuts)], cuts)}


def below(value):
    return np.nextafter(value, -INF)


RULES = {
    "at most": ({"threshold": 2}, [2, below(2.0), -INF], [2.000001, INF, NAN]),
    "less than": ({"threshold": below(2.0)}, [below(2.0)], [2]),
    "signed zeros": ({"threshold": -0.0}, [0.0, -0.0], [5e-324]),
    "missing against the rest": ({"threshold": INF}, [INF, 0], [NAN]),
    "missing goes left": ({"missing_left": True}, [NAN, 0], [1]),
    "rounded to float32 first": (
        {"schema": Schema(1), "threshold": 1 + 1e-9},
        [1 + 5e-8],
        [1 + 7e-8],
    ),
    "zero is missing": (
        {"schema": Schema(1, missing_ranges=[[-1e-35, 1e-35]]), "threshold": 5},
        [-1, 1e-30],
        [0, 1e-36, NAN, 6],
    ),
    "equal to": (in_set([0.5], [0.5]), [below(0.5), 0.6], [0.5]),
    "codes cut toward zero": (
        in_set([-below(1.0), 4], [below(1.0), below(5.0)]),
        [-1, 1, 5, INF],
        [-0.5, 0, 4.9],
    ),
    "no negative codes": (in_set([0], [below(1.0)]), [-0.5, 1e30], [-0.0, 0.9]),
}


@pytest.mark.parametrize(("changes", "lefts", "rights"), RULES.values(), ids=RULES)
def test_rules_for_splits(changes, lefts, rights):
    ensemble, X = stump(**changes), np.array([*lefts, *rights], float)[:, np.newaxis]
    assert_array_equal(
        reference.margins(ensemble, X)[:, 0], [0] * len(lefts) + [1] * len(rights)
    )
    assert_kernels_match_reference(ensemble, X)


@pytest.mark.parametrize(
    ("rules", "missing_left", "expected"),
    [
        ({}, False, [0, 0, 1]),
        ({"absent_entry": "missing"}, False, [1, 0, 1]),
        ({}, True, [0, 0, 0]),
        ({"stored_nan": "highest"}, True, [0, 0, 1]),
    ],
)
def test_absent_entry_stored_zero_and_stored_nan(rules, missing_left, expected):
    ensemble = stump(
        schema=Schema(1, **rules), threshold=INF, missing_left=missing_left
    )
    X = sparse.csr_array(([0, NAN], [0, 0], [0, 0, 1, 2]), shape=(3, 1))
    assert_array_equal(reference.margins(ensemble, X)[:, 0], expected)
    assert_kernels_match_reference(ensemble, X)


def test_the_start_is_averaged_and_the_offset_is_not():
    ensemble = stump(start=5, divisor=4, offset=10)
    assert reference.margins(ensemble, [[1]]) == 11.5


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        (Link.IDENTITY, [-2, 4]),
        (Link.SIGMOID, [1 / (1 + math.e**2), 1 / (1 + math.e**-4)]),
        (Link.SOFTMAX, [1 / (1 + math.e**6), 1 / (1 + math.e**-6)]),
        (Link.EXP, [math.e**-2, math.e**4]),
        (Link.SOFTPLUS, [math.log(1 + math.e**-2), math.log(1 + math.e**4)]),
        (Link.SIGNED_SQUARE, [-4, 16]),
        (Link.STEP, [0, 1]),
        (Link.MEAN_AND_VARIANCE, [-2, math.e**8]),
        (Link.CAPPED_EXP, [math.e**-2, math.e**4]),
        (Link.SOFTPLUS_GAPS, [-2, -2 + 1e-6 + math.log(1 + math.e**4)]),
    ],
)
def test_links(link, expected):
    task = Regression(n_margins=2, link=link, scale=2)
    ensemble = stump(task=task, values=[[0, 0], [-1, 2]])
    assert_allclose(reference.responses(ensemble, [[1]]), [expected], rtol=1e-12)


def test_the_sorted_link():
    task = Regression(n_margins=3, link=Link.SORTED)
    ensemble = stump(task=task, values=[[0, 0, 0], [2, -1, 1]])
    assert reference.responses(ensemble, [[1]]).tolist() == [[-1, 1, 2]]


def test_several_binary_targets_have_a_probability_each():
    classes = (np.array(["a", "b"]), np.array(["y", "x"]))
    task = Classification(n_margins=2, classes=classes, cut=0.5)
    margins = np.array([[0.5, 0.6], [0.7, 0.0]])
    assert task.labels(margins).tolist() == [["a", "x"], ["b", "y"]]
    assert task.by_target(margins) is margins


def test_linear_leaves_fall_back_on_their_value_for_nan():
    ensemble = stump(
        schema=Schema(2), linear=LinearLeaves([7, 10], [0, 0, 2], [0, 1], [2, 3])
    )
    X = [[-1, NAN], [1, 2], [1, NAN]]
    assert_array_equal(reference.margins(ensemble, X)[:, 0], [7, 18, 1])
