"""Fold the arithmetic before the trees into their splits.

It keeps the order of a column's values. So for every threshold there is one on the raw
value that divides the rows in exactly the same way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from forest._arrays import Array, Floats, bounds_of
from forest.core.ensemble import NO_SET, Ensemble, ValueSets
from forest.errors import UnsupportedModelError
from forest.importers.onnx.tensors import Part


def move_thresholds(ensemble: Ensemble, parts: Sequence[Part]) -> Ensemble:
    """Return an ensemble that takes the parts' slots in place of their values."""
    splits = np.flatnonzero(~ensemble.is_leaf)
    feature, sets = ensemble.feature, ensemble.sets
    filled = np.full(ensemble.n_nodes, np.nan)
    for part, chosen, places in _by_part(parts, feature[splits], ensemble):
        filled[splits[chosen]] = part.evaluate(filled[splits[chosen]], places)
    filled_left = filled <= ensemble.threshold

    if sets is not None and ensemble.value_set is not None:
        # Here each set belongs to one node, and they come in the same order.
        owners = np.flatnonzero(ensemble.value_set != NO_SET)
        owner = np.repeat(owners, np.diff(sets.bounds))
        n_below = np.add.reduceat(
            sets.cuts < filled[owner], sets.bounds[:-1], dtype=int
        )
        filled_left[owners] = n_below % 2 == 0
        cuts = _raw_cuts(sets.cuts, feature[owner], parts, ensemble)
        sets, splits = ValueSets(sets.bounds, cuts), np.setdiff1d(splits, owners)
    threshold = ensemble.threshold.copy()
    threshold[splits] = _raw_cuts(threshold[splits], feature[splits], parts, ensemble)
    return replace(
        ensemble,
        threshold=threshold,
        missing_left=np.where(np.isnan(filled), ensemble.missing_left, filled_left),
        sets=sets,
    )


def _raw_cuts(
    cuts: Floats, features: Array, parts: Sequence[Part], ensemble: Ensemble
) -> Floats:
    raw = cuts.copy()
    for part, chosen, places in _by_part(parts, features, ensemble):
        raw[chosen] = part.raw_cuts(cuts[chosen], places)
    if np.isnan(raw).any():
        raise UnsupportedModelError(
            "An ONNX split has a threshold below every value that the nodes before "
            "it can produce."
        )
    return raw


def _by_part(
    parts: Sequence[Part], features: Array, ensemble: Ensemble
) -> Iterator[tuple[Part, Array, Array]]:
    """Yield each part that changes its slots, its entries of `features`, and where."""
    order = np.argsort(features, kind="stable")
    bounds = bounds_of(np.array([len(part.slots) for part in parts]))
    ends = np.searchsorted(features[order], bounds)
    precision = np.dtype(ensemble.schema.precision)
    for index, part in enumerate(parts):
        chosen = order[ends[index] : ends[index + 1]]
        if len(chosen) and (part.functions or part.dtype != precision):
            yield part, chosen, features[chosen] - bounds[index]
