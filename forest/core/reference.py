"""The plain NumPy predictor that defines what an `Ensemble` means.

It is slow and obvious on purpose: every kernel is tested against it. `X` is an array
of numbers or a SciPy sparse matrix, with categories already turned into codes.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forest._arrays import Array, Floats
from forest.core.ensemble import NO_SET, Ensemble, LinearLeaves
from forest.core.schema import Schema
from forest.core.tasks import Link


def leaves(ensemble: Ensemble, X: Any) -> Array:
    """Return the node that each row reaches in each tree, shape (rows, trees)."""
    values, missing = _read(ensemble.schema, X)
    roots = ensemble.tree_bounds[:-1]
    nodes = np.tile(roots, (len(values), 1))
    while True:
        row, tree = np.nonzero(~ensemble.is_leaf[nodes])
        if not len(row):
            return nodes
        node = nodes[row, tree]
        cell = row, ensemble.feature[node]
        goes_right = np.where(
            missing[cell],
            ~ensemble.missing_left[node],
            _goes_right(ensemble, node, values[cell]),
        )
        child = np.where(goes_right, ensemble.right[node], ensemble.left[node])
        nodes[row, tree] = roots[tree] + child


def leaf_ids(ensemble: Ensemble, X: Any) -> Array:
    """Return the leaves in the source's numbering, shape (rows, trees)."""
    nodes = leaves(ensemble, X)
    if ensemble.leaf_id is None:
        return np.subtract(nodes, ensemble.tree_bounds[:-1])
    return ensemble.leaf_id[nodes]


def leaf_values(ensemble: Ensemble, X: Any) -> Floats:
    """Return what each tree gives each row, shape (rows, trees, width)."""
    leaf = (np.cumsum(ensemble.is_leaf) - 1)[leaves(ensemble, X)]
    given: Floats = ensemble.values[leaf]
    if ensemble.linear is not None:
        _apply_linear(ensemble.linear, _read(ensemble.schema, X)[0], leaf, given)
    return given


def margins(ensemble: Ensemble, X: Any) -> Floats:
    """Return the margins, shape (rows, n_margins)."""
    given = leaf_values(ensemble, X)
    sums = np.tile(ensemble.start, (len(given), 1))
    for tree, first in enumerate(np.asarray(ensemble.first_margin)):
        sums[:, first : first + given.shape[2]] += given[:, tree]
    return sums / ensemble.divisor + ensemble.offset


def responses(ensemble: Ensemble, X: Any) -> Floats:
    """Return the predicted values or probabilities, shape (rows, responses)."""
    task = ensemble.task
    scaled = task.scale * margins(ensemble, X)
    with np.errstate(over="ignore"):
        linked = np.hstack(
            [_LINKS[task.link](scaled[:, a:b]) for a, b in pairwise(task.target_bounds)]
        )
    return np.hstack([1 - linked, linked]) if task.adds_complement else linked


def _read(schema: Schema, X: Any) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the values that the splits compare, and which of them are missing."""
    is_sparse = hasattr(X, "toarray")
    with np.errstate(over="ignore"):
        dense = X.toarray() if is_sparse else np.asarray(X)
        values = dense.astype(schema.precision).astype(np.float64)
    missing = np.isnan(values)
    if is_sparse and schema.stored_nan == "highest":
        missing[:] = False
    if is_sparse and schema.absent_entry == "missing":
        stored = X.tocoo()
        absent = np.ones_like(missing)
        absent[stored.row, stored.col] = False
        missing |= absent
    if schema.missing_ranges is not None:
        low, high = schema.missing_ranges.T
        missing |= (low <= values) & (values <= high)
    return values, missing


def _goes_right(ensemble: Ensemble, node: Array, value: Floats) -> NDArray[np.bool_]:
    # Negated, so that a NaN that is not missing counts as above everything.
    goes_right = ~(value <= ensemble.threshold[node])
    if ensemble.value_set is not None and ensemble.sets is not None:
        bounds = ensemble.sets.bounds
        for index in np.setdiff1d(ensemble.value_set[node], [NO_SET]):
            here = ensemble.value_set[node] == index
            cuts = ensemble.sets.cuts[bounds[index] : bounds[index + 1]]
            goes_right[here] = np.searchsorted(cuts, value[here]) % 2 == 1
    return goes_right


def _apply_linear(linear: LinearLeaves, X: Floats, leaf: Array, given: Floats) -> None:
    for (row, tree), index in np.ndenumerate(leaf):
        terms = slice(linear.bounds[index], linear.bounds[index + 1])
        inputs = X[row, linear.features[terms]]
        if not np.isnan(inputs).any():
            addends = [linear.constants[index], *linear.weights[terms] * inputs]
            given[row, tree] = np.cumsum(addends)[-1]  # in order, unlike sum


def _softmax(margins: Floats) -> Array:
    powers = np.exp(margins - margins.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


_LINKS: dict[Link, Callable[[Floats], Array]] = {
    Link.IDENTITY: lambda m: m,
    Link.SIGMOID: lambda m: 1 / (1 + np.exp(-m)),
    Link.SOFTMAX: _softmax,
    Link.EXP: np.exp,
    Link.CAPPED_EXP: lambda m: np.exp(m.clip(-19, 19)),
    Link.SOFTPLUS: lambda m: np.logaddexp(0, m),
    Link.SIGNED_SQUARE: lambda m: m * np.abs(m),
    Link.STEP: lambda m: (m > 0).astype(np.float64),
    Link.MEAN_AND_VARIANCE: lambda m: np.hstack([m[:, :1], np.exp(2 * m[:, 1:])]),
    Link.SORTED: np.sort,
    Link.SOFTPLUS_GAPS: lambda m: np.cumsum(
        np.hstack([m[:, :1], 1e-6 + np.logaddexp(0, m[:, 1:])]), axis=1
    ),
}
