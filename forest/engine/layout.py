"""The tables that the kernels walk, and how an `Ensemble` becomes them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from forest._arrays import Array, Floats, Ints, expand_runs
from forest.core.ensemble import NO_SET, Ensemble, LinearLeaves
from forest.core.outline import Outline
from forest.core.quantiles import LeafTargets, check_leaf_targets
from forest.core.schema import Schema
from forest.core.tasks import Task
from forest.engine import native
from forest.engine.search_trees import SearchTrees, search_trees
from forest.engine.validation import MAX_COLUMNS, check_tables, mark_set_starts
from forest.errors import UnsupportedModelError
from forest.reports import CompressionReport

# The fields of a node's control, as in _kernels/tables.h
CONTROL_MISSING_LEFT = 1
CONTROL_SPECIAL = 2
CONTROL_COLUMN_SHIFT = 2
CONTROL_LEAF = 0
CONTROL_RELAY = CONTROL_SPECIAL


class Survey(NamedTuple):
    """How far the walks through a model's trees go."""

    max_steps_by_tree: Ints
    max_steps: int
    mean_steps: float  # of a typical row, in all trees together


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """A model in the form that the engine runs.

    Attributes
    ----------
    schema, task, source, first_margin, start, divisor, offset
        As in `Ensemble`.
    n_nodes : int
        The source's count, which leaves out relays.
    nodes : int32 array of shape (n_packed, 2)
        Each node's threshold and control, as described in ``_kernels/tables.h``.
    tree_bounds : int32 array of shape (n_trees + 1,)
    features : int32 array of shape (n_columns,)
        The features that some split reads, ascending: key columns 1, 2 and so on.
    cuts, cut_bounds : float64 and int32 arrays
        For a float64 model, the ascending thresholds of each column. Else empty.
    set_cuts : int32 array
        For each set, its number of cuts and then their keys.
    values : float64 array of shape (n_values, width)
        The distinct values of the leaves, or those of every leaf if they are linear.
    leaf_id, cover : arrays of shape (n_packed,)
        Each in the smallest type that loses nothing. `cover` may be None.
    linear : LinearLeaves or None
        One for each row of `values`.
    leaf_targets : LeafTargets or None
        Of a quantile forest, in the order of `nodes`.
    compression : CompressionReport or None
        Present if `forest.compress` made the model.
    """

    schema: Schema
    task: Task
    source: str
    n_nodes: int
    nodes: Ints
    tree_bounds: Ints
    features: Ints
    cuts: Floats
    cut_bounds: Ints
    set_cuts: Ints
    values: Floats
    first_margin: Ints
    start: Floats
    divisor: Floats
    offset: Floats
    leaf_id: Array
    cover: Array | None
    linear: LinearLeaves | None = None
    leaf_targets: LeafTargets | None = None
    compression: CompressionReport | None = None
    survey: Survey = field(init=False)

    def __post_init__(self) -> None:
        check_tables(self)
        check_leaf_targets(self.task, self.leaf_targets, len(self.nodes))
        longest, mean = native.packing.survey_trees(
            self.nodes,
            self.tree_bounds,
            self.cover,
            mark_set_starts(self.set_cuts),
            self.jump_shift,
            len(self.features),
            len(self.values),
        )
        survey = Survey(longest, int(longest.max()), float(mean.sum()))
        object.__setattr__(self, "survey", survey)

    @property
    def n_trees(self) -> int:
        return len(self.tree_bounds) - 1

    @property
    def outline(self) -> Outline:
        return Outline(
            schema=self.schema,
            task=self.task,
            source=self.source,
            n_trees=self.n_trees,
            n_nodes=self.n_nodes,
            compression=self.compression,
        )

    @property
    def jump_shift(self) -> int:
        return _jump_shift(len(self.features))

    def float32_cuts(self) -> SearchTrees:
        """Arrange a float64 model's cuts to be searched for float32 keys."""
        return search_trees(_float32_keys(self.cuts), self.cut_bounds)

    def values_at(self, leaves: Array) -> Floats:
        """Return the values of leaf nodes, with one more axis."""
        return self.values[self.nodes[leaves, 0]]


def lay_out(ensemble: Ensemble) -> Layout:
    """Turn thresholds into keys and pack the trees."""
    splits = np.flatnonzero(~ensemble.is_leaf)
    features, columns = _number_columns(ensemble.feature[splits], ensemble.schema)
    tests = _encode_tests(ensemble, splits, columns, len(features))
    if ensemble.linear is None:
        value_rows, distinct = native.packing.number_distinct_rows(
            ensemble.values.view(np.uint64)
        )
    else:
        value_rows = distinct = np.arange(len(ensemble.values), dtype=np.int32)

    thresholds, controls = np.zeros((2, ensemble.n_nodes), np.int32)
    thresholds[splits], controls[splits] = tests.thresholds, tests.controls
    thresholds[np.flatnonzero(ensemble.is_leaf)] = value_rows
    nodes, origins, tree_bounds = native.packing.pack_trees(
        ensemble.tree_bounds,
        ensemble.left,
        ensemble.right,
        thresholds,
        controls,
        ensemble.cover,
        _jump_shift(len(features)),
    )
    if ensemble.leaf_id is None:
        leaf_id = origins - np.repeat(ensemble.tree_bounds[:-1], np.diff(tree_bounds))
    else:
        leaf_id = ensemble.leaf_id[origins]
    cover = ensemble.cover
    if cover is not None:
        cover = _narrowed(cover, np.float32)[origins]
    leaf_targets = ensemble.leaf_targets
    if leaf_targets is not None:
        leaf_targets = leaf_targets.reordered(origins, nodes[:, 1] == CONTROL_LEAF)

    return Layout(
        schema=ensemble.schema,
        task=ensemble.task,
        source=ensemble.source,
        n_nodes=ensemble.n_nodes,
        nodes=nodes,
        tree_bounds=tree_bounds,
        features=features,
        cuts=tests.cuts,
        cut_bounds=tests.cut_bounds,
        set_cuts=tests.set_cuts,
        values=ensemble.values[distinct],
        first_margin=np.asarray(ensemble.first_margin),
        start=np.asarray(ensemble.start),
        divisor=np.asarray(ensemble.divisor),
        offset=np.asarray(ensemble.offset),
        leaf_id=_narrowed(leaf_id, np.uint8, np.uint16),
        cover=cover,
        linear=ensemble.linear,
        leaf_targets=leaf_targets,
    )


class _Tests(NamedTuple):
    thresholds: Array
    controls: Array
    cuts: Floats
    cut_bounds: Ints
    set_cuts: Ints


def _jump_shift(n_columns: int) -> int:
    return CONTROL_COLUMN_SHIFT + n_columns.bit_length()


def _number_columns(feature: Ints, schema: Schema) -> tuple[Ints, Ints]:
    """Return the features in use, and the key column of each of those given."""
    column_of = np.zeros(schema.n_features, np.int32)
    column_of[feature] = 1
    used = np.flatnonzero(column_of).astype(np.int32)
    if len(used) > MAX_COLUMNS:
        raise UnsupportedModelError(
            f"A model may split on {MAX_COLUMNS:,} features, "
            f"this one splits on {len(used):,}."
        )
    column_of[used] = np.arange(1, len(used) + 1)
    return used, column_of[feature]


def _encode_tests(
    ensemble: Ensemble, splits: Array, columns: Ints, n_columns: int
) -> _Tests:
    """Give each split its threshold and control word, less the jump to its children."""
    missing_left = ensemble.missing_left[splits]
    controls = columns << CONTROL_COLUMN_SHIFT | missing_left
    has_set = np.zeros(len(splits), dtype=bool)
    set_values, set_bounds = np.empty(0), np.zeros(1, np.intp)
    if ensemble.value_set is not None and ensemble.sets is not None:
        has_set = ensemble.value_set[splits] != NO_SET
        chosen = ensemble.value_set[splits[has_set]]
        bounds = ensemble.sets.bounds
        where, set_bounds = expand_runs(bounds[chosen], np.diff(bounds)[chosen])
        set_values = ensemble.sets.cuts[where]
    set_sizes = np.diff(set_bounds)

    values = np.append(ensemble.threshold[splits[~has_set]], set_values)
    if ensemble.schema.precision == "float32":
        keys, cuts, cut_bounds = _float32_keys(values), np.empty(0), np.empty(0, int)
    else:
        owners = np.append(columns[~has_set], np.repeat(columns[has_set], set_sizes))
        keys, cuts, cut_bounds = _rank_keys(values, owners, n_columns)
    plain_keys, set_keys = np.split(keys, [len(keys) - len(set_values)])

    thresholds = np.empty(len(splits), np.int32)
    thresholds[~has_set] = plain_keys + missing_left[~has_set]
    thresholds[has_set] = set_bounds[:-1] + np.arange(len(set_sizes))
    controls[has_set] |= CONTROL_SPECIAL
    set_cuts = np.insert(set_keys, set_bounds[:-1], set_sizes).astype(np.int32)
    return _Tests(thresholds, controls, cuts, cut_bounds.astype(np.int32), set_cuts)


def _float32_keys(thresholds: Floats) -> Array:
    """Return the key of the largest float32 that is not above each threshold."""
    with np.errstate(over="ignore", under="ignore"):
        nearest = thresholds.astype(np.float32)
    bits = nearest.view(np.int32)
    keys = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    return np.subtract(keys, nearest > thresholds)


def _rank_keys(
    thresholds: Floats, columns: Array, n_columns: int
) -> tuple[Array, Floats, Array]:
    """Return each threshold's rank in its column, and every column's thresholds."""
    distinct, order = np.unique(thresholds, return_inverse=True)
    pairs, ranks = np.unique(
        columns.astype(np.int64) << 32 | order, return_inverse=True
    )
    bounds = np.searchsorted(pairs >> 32, np.arange(1, n_columns + 2))
    return ranks - bounds[columns - 1], distinct[pairs & 0xFFFFFFFF], bounds


def _narrowed(array: Array, *dtypes: type) -> Array:
    """Convert to the first of the types that holds every value, if any does."""
    with np.errstate(all="ignore"):
        for dtype in dtypes:
            narrow: Array = array.astype(dtype)
            if (narrow == array).all():
                return narrow
    return array
