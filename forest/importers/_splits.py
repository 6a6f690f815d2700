"""Rewrite the tests that libraries put in their nodes as those of an `Ensemble`."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from forest._arrays import Array, Floats
from forest.core.ensemble import LEAF, NO_SET, ValueSets
from forest.errors import UnsupportedModelError, require


class Test(IntEnum):
    """What a node asks of a value: about its threshold, or about its set."""

    AT_MOST = 0
    BELOW = 1
    NOT_IN = 2
    ABOVE = 3
    AT_LEAST = 4
    IN = 5


class Cuts(NamedTuple):
    """The sets of some nodes, as in `ValueSets`. Each node's cuts ascend."""

    node: Array
    value: Floats


def category_cuts(node: Array, code: Array, *, toward_zero: bool = False) -> Cuts:
    """Make sets of the numbers whose whole part is one of a node's codes.

    With `toward_zero`, the numbers between -1 and 0 belong to code 0.
    """
    require(
        not len(code) or 0 <= code.min() <= code.max() < 1 << 32,
        "a category's code is out of range",
    )
    # One spare bit keeps a run of codes from reaching into the next node.
    pairs = np.sort(node.astype(np.int64) << 33 | code.astype(np.int64), kind="stable")
    first = pairs[np.diff(pairs, prepend=-2) > 1]
    last = pairs[np.diff(pairs, append=pairs[-1:] + 2) > 1]
    ends = np.column_stack([first, last + 1]).ravel()
    edges = ends & (1 << 33) - 1
    cuts = just_below(edges)
    if toward_zero:
        cuts[edges == 0] = -1
    return Cuts(ends >> 33, cuts)


def value_cuts(node: Array, value: Floats) -> Cuts:
    """Make sets of exactly the values that are listed for each node."""
    if not (value > -np.inf).all():
        raise UnsupportedModelError("A split tests for equality with NaN or -inf.")
    node, value = np.unique(np.column_stack([node, value]), axis=0).T
    cuts = np.column_stack([just_below(value), value]).ravel()
    return Cuts(np.repeat(node.astype(np.int64), 2), cuts)


def just_below(values: ArrayLike) -> Floats:
    with np.errstate(under="ignore"):
        return np.nextafter(np.asarray(values, np.float64), -np.inf)


def settle_splits(
    test: Array | Test,
    threshold: Array,
    *,
    if_true: Array,
    if_false: Array,
    missing_is_true: Array,
    cuts: Sequence[Cuts] = (),
) -> dict[str, Any]:
    """Return the fields of an `Ensemble` that say which way each value goes.

    A leaf has `LEAF` for both children. A node that tests a set and has no cuts has
    the empty set.
    """
    test = np.broadcast_to(test, if_true.shape)
    is_strict = (test == Test.BELOW) | (test == Test.AT_LEAST)
    # Nothing lies below -inf, which only the opposite test against +inf can say.
    is_never_below = is_strict & (threshold == -np.inf)
    threshold = np.where(is_strict, just_below(threshold), threshold)
    threshold[is_never_below] = np.inf
    true_is_left = (test < Test.ABOVE) ^ is_never_below
    fields = {
        "left": np.where(true_is_left, if_true, if_false),
        "right": np.where(true_is_left, if_false, if_true),
        "missing_left": true_is_left == missing_is_true.astype(bool),
        "threshold": threshold,
    }
    has_set = ((test == Test.IN) | (test == Test.NOT_IN)) & (if_true != LEAF)
    return fields | _number_sets(has_set, cuts) if has_set.any() else fields


def _number_sets(has_set: Array, cuts: Sequence[Cuts]) -> dict[str, Any]:
    is_empty = has_set.copy()
    for part in cuts:
        is_empty[part.node] = False
    empty = Cuts(np.flatnonzero(is_empty), np.full(is_empty.sum(), np.inf))
    node, value = map(np.concatenate, zip(*cuts, empty, strict=True))
    order = np.argsort(node, kind="stable")
    order = order[has_set[node[order]]]
    starts = np.searchsorted(node[order], np.flatnonzero(has_set))
    return {
        "value_set": np.where(has_set, np.cumsum(has_set) - 1, NO_SET),
        "sets": ValueSets(np.append(starts, len(order)), value[order]),
    }
