"""SHAP values in which an unknown column takes its values from background rows."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from forest._arrays import Array, Floats, Ints
from forest._runtime.cpu import has_avx2
from forest._runtime.loading import Lazy, load_extension
from forest.engine.layout import CONTROL_LEAF
from forest.errors import UnsupportedModelError
from forest.explain.trees import MAX_PATH_FEATURES, Trees, as_lanes

if TYPE_CHECKING:
    from forest.explain._interventional import Hybrids, PatternTables

MAX_DEPTH = 5000  # The walk through hybrids recurses.
MAX_TABLE_BYTES = 256 << 20
# The backgrounds that were used last stay prepared, within both of these.
MAX_KEPT = 16
MAX_KEPT_BYTES = 512 << 20

_MAX_TABLED_PLAYERS = 16  # as in patterns.h
_SET_ROWS = 64  # as in hybrids.h
# Just short of a power of two, at which the players' credits would share cache sets
_TILE_ROWS = 1008
# Up to this many rows are quicker one by one than as a tile.
_FEW_ROWS = 3
# The kernels return after this much, so that Ctrl-C is noticed.
_SETS_AT_ONCE = 16
_LEAVES_AT_ONCE = 32
# Rough cycles for one background row's hybrids, for each step of an ordinary prediction
_HYBRID_COST = 100
# And for making a byte of the tables, which is spread over this many explained rows
_TABLE_BYTE_COST = 16
_USUAL_ROWS = 5000


class Interventional:
    """A `Method` for one background. Any number of threads may share it.

    Attributes
    ----------
    n_bytes : int
        Roughly the memory that it holds.
    """

    def __init__(self, trees: Trees, players: Array, keys: Ints) -> None:
        self._trees, self._n_rows, layout = trees, len(keys), trees.layout
        self.bias = trees.score_of_leaves(_mean_leaves(trees, keys))
        self.n_bytes = keys.nbytes
        native = load_extension("forest.explain._interventional")
        model = layout, trees.nonzero, trees.target_of_column

        leaves = np.flatnonzero(layout.nodes[:, 1] == CONTROL_LEAF)
        counts = players[0, leaves].astype(np.int64)
        hybrid_cost = _HYBRID_COST * len(keys) * layout.survey.mean_steps
        max_tabled = _choose_max_tabled(counts, hybrid_cost)
        is_tabled = counts <= max_tabled
        cost = _table_cost(counts[is_tabled]) + hybrid_cost * np.mean(~is_tabled)
        shares = trees.sum_by_margin(np.ones((layout.n_trees, layout.values.shape[1])))
        self.costs = cost * shares / layout.n_trees

        self._tables: PatternTables | None = None
        if is_tabled.any():
            tabled = leaves[is_tabled]
            self._tables = tables = native.PatternTables(
                *model, players[0], max_tabled, tabled
            )
            for start in range(0, len(keys), _TILE_ROWS):
                tables.count(keys[start : start + _TILE_ROWS].T.copy(), has_avx2())
            for start in range(0, len(tabled), _LEAVES_AT_ONCE):
                tables.tabulate(start, start + _LEAVES_AT_ONCE, has_avx2())
            self.n_bytes += int(np.sum(16 << counts[is_tabled])) + 8 * len(layout.nodes)

        self._hybrids: Hybrids | None = None
        if not is_tabled.all():
            self._hybrids = native.Hybrids(*model, players[1], max_tabled)
            self._sets, self._members = _as_sets(keys)
            self.n_bytes += self._sets.nbytes

    def values(self, keys: Ints, margins: slice) -> Floats:
        trees = self._trees
        divisor, first = trees.divisor[margins], trees.margins[margins.start]
        values = np.zeros((len(keys), len(divisor), trees.n_targets))
        if not values.size:
            return values
        if self._tables is not None and len(keys) <= _FEW_ROWS:
            for row, into in zip(keys, values, strict=True):
                self._tables.add_row_credits(row, first, into)
        elif self._tables is not None:
            for start in range(0, len(keys), _TILE_ROWS):
                tile = keys[start : start + _TILE_ROWS]
                lanes = as_lanes(tile)
                credits = np.zeros((*values.shape[1:], lanes.shape[1]))
                self._tables.add_credits(lanes, first, credits, has_avx2())
                values[start:][:_TILE_ROWS] = credits.transpose(2, 0, 1)[: len(tile)]
        if self._hybrids is not None:
            for start in range(0, len(self._sets), _SETS_AT_ONCE):
                at = slice(start, start + _SETS_AT_ONCE)
                self._hybrids.add_credits(
                    keys, self._sets[at], self._members[at], first, values, has_avx2()
                )
        values /= self._n_rows * divisor[:, np.newaxis]
        return trees.by_column(values)


class _Kept(NamedTuple):
    keys: Ints
    method: Lazy[Interventional]

    @property
    def n_bytes(self) -> int:
        return (
            self.method.value.n_bytes if self.method.value else 0
        ) or self.keys.nbytes


class Backgrounds:
    """Prepares backgrounds for one engine, and keeps the latest.

    A background is known by its keys, not by its identity. So a table that is changed
    in place is prepared again, and an equal copy is not.
    """

    def __init__(self, trees: Trees) -> None:
        self._trees, layout = trees, trees.layout
        if trees.mixing_steps:
            raise UnsupportedModelError(
                "This model has no SHAP values against a background, because its trees "
                "test features that are made from several columns at once, by "
                f"{' and '.join(trees.mixing_steps)}. Leave out the background for "
                "path-dependent values."
            )
        depth = layout.survey.max_steps
        if depth > MAX_DEPTH or min(depth, trees.n_targets) > MAX_PATH_FEATURES:
            raise UnsupportedModelError(
                f"With a background, a model may have a depth of {MAX_DEPTH:,}, or of "
                f"{MAX_PATH_FEATURES:,} if it tests more columns than that. This one "
                f"has a depth of {depth:,}."
            )
        self._players = load_extension("forest.explain._survey").count_players(
            layout, trees.nonzero, trees.target_of_column
        )
        # Replaced whole and so without a lock. A race can only cost a preparation.
        self._kept: list[_Kept] = []

    def prepare(self, keys: Ints) -> Interventional:
        kept = self._kept
        entry = next((each for each in kept if np.array_equal(each.keys, keys)), None)
        if entry is None:
            make = partial(Interventional, self._trees, self._players, keys)
            entry = _Kept(keys, Lazy(make))
        kept = [entry, *(each for each in kept if each is not entry)]
        self._kept = kept[:MAX_KEPT]  # Other threads now wait for this preparation.
        method = entry.method.get()
        sizes = np.cumsum([each.n_bytes for each in kept[:MAX_KEPT]])
        self._kept = kept[: max(int(np.sum(sizes <= MAX_KEPT_BYTES)), 1)]
        return method


def _mean_leaves(trees: Trees, keys: Ints) -> Floats:
    survey = load_extension("forest.explain._survey")
    sums = sum(
        survey.sum_leaves(trees.layout, trees.nonzero, keys[start : start + _TILE_ROWS])
        for start in range(0, len(keys), _TILE_ROWS)
    )
    return trees.sum_by_margin(np.asarray(sums)) / len(keys)


def _table_cost(n_players: Array) -> float:
    """Estimate a row's cycles, with its share of making the tables."""
    making = _TABLE_BYTE_COST * np.sum(16 << n_players) / _USUAL_ROWS
    return float(3 * np.sum(n_players + 2) + making)


def _choose_max_tabled(n_players: Array, hybrid_cost: float) -> int:
    """Return the most players of a leaf that gets tables, or -1 if none does.

    The rows to be explained have no say, so their values cannot depend on the batch.
    """
    n_leaves = np.bincount(n_players)[: _MAX_TABLED_PLAYERS + 1]
    n_bytes = np.cumsum(n_leaves * (16 << np.arange(len(n_leaves))))
    most = int(np.count_nonzero(n_bytes <= MAX_TABLE_BYTES)) - 1
    tabled = n_players[n_players <= most]
    # Tables for a minority of the leaves would take much memory and save little.
    is_worthwhile = 2 * len(tabled) > len(n_players)
    return most if is_worthwhile and _table_cost(tabled) < hybrid_cost else -1


def _as_sets(keys: Ints) -> tuple[Ints, Array]:
    """Return keys of shape (sets, columns, 64), and each set's rows as bits."""
    n_spare = -len(keys) % _SET_ROWS
    sets = np.pad(keys, [(0, n_spare), (0, 0)]).reshape(-1, _SET_ROWS, keys.shape[1])
    members = np.full(len(sets), 2**_SET_ROWS - 1, np.uint64)
    members[-1] >>= np.uint64(n_spare)
    return sets.swapaxes(1, 2).copy(), members
