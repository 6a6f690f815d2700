"""One engine's trees, as every kind of SHAP value sees them."""

from typing import Protocol

import numpy as np

from forest._arrays import Array, Floats, Ints, expand_runs, round_up
from forest._runtime.loading import load_extension
from forest.engine.engine import Engine
from forest.errors import UnsupportedModelError
from forest.transforms.credit import FeatureSources
from forest.transforms.program import feature_sources

MAX_PATH_FEATURES = 2000
LANES = 4  # The kernels take rows, and read points, in multiples of this.


class Method(Protocol):
    """A way to work out the SHAP values of one engine's explained margins.

    Attributes
    ----------
    bias : float64 array of shape (n_margins,)
    costs : float64 array of shape (n_margins,)
        The rough number of cycles that a row takes.
    """

    bias: Floats
    costs: Floats

    def values(self, keys: Ints, margins: slice) -> Floats:
        """Return an array of shape (rows, margins, tested columns)."""


class Trees:
    """What links an engine's nodes to the user's columns and to the explained score.

    The kernels credit *targets*: first the tested columns, and then each feature that
    is shared among several of them.

    Attributes
    ----------
    engine : Engine
    layout : Layout
    nonzero : uint8 array
        For each node, the values that some leaf below it holds.
    margins : int array
        Those that are explained.
    divisor : float64 array
        What turns a sum of leaves into each of those.
    columns : int array
        The user's columns that reach the trees.
    tested : int array
        Those of them that some split reads. Any other has no effect.
    target_of_column : int32 array
        The target of each of the engine's key columns.
    player_of_column : int32 array
        For each key column, the first of those that count as the same feature, as
        CatBoost's statistics of the same categories do.
    n_targets : int
    mixing_steps : list of str
        Those that make some tested feature from several of the user's columns.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.layout = engine, engine.layout
        layout = engine.layout
        if layout.linear is not None:
            raise UnsupportedModelError(
                f"This model from {layout.source} has no SHAP values: it has linear "
                "leaves."
            )
        self.nonzero = load_extension("forest.explain._survey").mark_nonzero(layout)
        self.margins = layout.task.explained_margins
        self.divisor = layout.divisor[self.margins]
        if layout.task.explains_mean_leaf:
            self.divisor = np.full(1, float(layout.n_trees))

        sources = feature_sources(layout.schema)
        self.columns = np.unique(sources.columns)
        _, first, player = np.unique(sources.players[layout.features], True, True)
        leading = layout.features[first]
        self.tested, targets, self._shares = _find_targets(sources, leading)
        self.target_of_column = np.insert(targets[player], 0, 0).astype(np.int32)
        self.player_of_column = np.insert(first[player] + 1, 0, 0).astype(np.int32)
        self.n_targets = len(self.tested) + len(self._shares)
        mixed = sources.mixed_by.keys() & set(layout.features.tolist())
        self.mixing_steps = sorted({sources.mixed_by[feature] for feature in mixed})

    def by_column(self, credits: Floats) -> Floats:
        """Turn a last axis of targets into one of tested columns."""
        if not len(self._shares):
            return credits
        own, shared = np.split(credits, [len(self.tested)], axis=-1)
        # Unlike a matrix product, this sums in one order for any number of rows.
        spread: Floats = np.einsum("...t,tc->...c", shared.copy(), self._shares)
        return own + spread

    def sum_by_margin(self, by_tree: Array) -> Floats:
        """Sum an array of shape (trees, width) into each explained margin."""
        layout = self.layout
        margins = layout.first_margin[:, np.newaxis] + np.arange(by_tree.shape[1])
        sums = np.bincount(margins.ravel(), by_tree.ravel(), layout.task.n_margins)
        return sums[self.margins].astype(np.float64)

    def score_of_leaves(self, sums: Floats) -> Floats:
        """Return the explained score, given each explained margin's sum of leaves."""
        if self.layout.task.explains_mean_leaf:
            return sums / self.divisor
        start, offset = self.layout.start, self.layout.offset
        return (start[self.margins] + sums) / self.divisor + offset[self.margins]


def as_lanes(keys: Ints) -> Ints:
    """Transpose a tile. Spare lanes repeat the last row, and so lead nowhere new."""
    lanes = np.arange(round_up(len(keys), LANES))
    return np.ascontiguousarray(keys.take(lanes, axis=0, mode="clip").T)


def _find_targets(
    sources: FeatureSources, features: Ints
) -> tuple[Array, Array, Floats]:
    """Return the tested columns, each feature's target, and the shared ones' shares."""
    sizes = np.diff(sources.bounds)[features]
    entries, bounds = expand_runs(sources.bounds[features], sizes)
    tested, places = np.unique(sources.columns[entries], return_inverse=True)
    is_shared = sizes != 1
    targets = len(tested) + np.cumsum(is_shared) - 1
    targets[~is_shared] = places[bounds[:-1][~is_shared]]
    owners = np.repeat(targets - len(tested), sizes)
    shares, of_shared = np.zeros((is_shared.sum(), len(tested))), owners >= 0
    shares[owners[of_shared], places[of_shared]] = sources.shares[entries[of_shared]]
    return tested, targets, shares
