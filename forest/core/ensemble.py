"""The library-neutral model: validated, immutable, and made of flat arrays.

Importers settle each source's quirks by choosing what to put here, and
`forest.core.reference` defines what the result means.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from forest._arrays import Array, Floats, Ints, read_only
from forest._runtime.loading import cached_property
from forest.core._fields import freeze, freeze_bounds
from forest.core.quantiles import LeafTargets, check_leaf_targets
from forest.core.schema import Schema
from forest.core.tasks import Task
from forest.errors import UnsupportedModelError, require

LEAF = -1
NO_SET = -1
MAX_NODES = 1 << 30


@dataclass(frozen=True, eq=False)
class ValueSets:
    """Sets of numbers, for the splits that one threshold cannot describe.

    Set ``s`` has the ascending cuts ``cuts[bounds[s]:bounds[s + 1]]``, and holds the
    values that lie above an odd number of them. Any union of ranges can be written
    so: categories under each library's rounding of codes, or a test for equality.
    """

    bounds: Ints
    cuts: Floats

    def __post_init__(self) -> None:
        cuts = freeze(self, "cuts", np.float64, (np.size(self.cuts),))
        bounds = freeze_bounds(self, "bounds", len(cuts), least=1)
        descends = cuts[1:] < cuts[:-1]
        descends[bounds[1:-1] - 1] = False
        require(not descends.any(), "the cuts of a set must ascend")
        require(not np.isnan(cuts).any(), "a cut is NaN")

    def __len__(self) -> int:
        return len(self.bounds) - 1


@dataclass(frozen=True, eq=False)
class LinearLeaves:
    """Leaves that give a constant plus a weighted sum of features.

    Leaf ``i`` has the terms from ``bounds[i]`` up to ``bounds[i + 1]``. It gives its
    plain value instead if the feature of one of them is NaN.
    """

    constants: Floats
    bounds: Ints
    features: Ints
    weights: Floats

    def __post_init__(self) -> None:
        n_terms = np.size(self.features)
        freeze(self, "features", np.int32, (n_terms,))
        freeze(self, "weights", np.float64, (n_terms,))
        bounds = freeze_bounds(self, "bounds", n_terms, least=0)
        freeze(self, "constants", np.float64, (len(bounds) - 1,))


@dataclass(frozen=True, eq=False, kw_only=True)
class Ensemble:
    """Decision trees, with the rules for their input and their output.

    A row's margins are ``(start + sum of its leaves) / divisor + offset``, with the
    trees added in order. Wherever an array is expected, a scalar is repeated.

    Attributes
    ----------
    schema : Schema
    task : Task
    source : str
        The library that trained the model, and its version.
    tree_bounds : int32 array of shape (n_trees + 1,)
        Tree ``t`` owns the nodes from ``tree_bounds[t]``, its root, up to
        ``tree_bounds[t + 1]``. Nodes that the root does not lead to are ignored.
    left, right : int32 arrays of shape (n_nodes,)
        The children, counted from the tree's root, or `LEAF`.
    feature : int32 array of shape (n_nodes,)
    threshold : float64 array of shape (n_nodes,)
        A value above it goes right, any other left.
    missing_left : bool array of shape (n_nodes,)
        The way that a missing value takes.
    value_set : int32 array of shape (n_nodes,) or None
        Unless `NO_SET`, the entry of `sets` that replaces the threshold: its values
        go right.
    sets : ValueSets or None
    values : float64 array of shape (n_leaves, width)
        What each leaf adds to the margins, in the order of the nodes.
    first_margin : int32 array of shape (n_trees,)
        The first of the `width` margins that each tree adds to.
    linear : LinearLeaves or None
    start, divisor, offset : float64 arrays of shape (n_margins,)
    cover : float64 array of shape (n_nodes,) or None
        The weight of the training rows that reached each node.
    leaf_id : int32 array of shape (n_nodes,) or None
        The source's number for each leaf, if that is not its place in the tree.
    leaf_targets : LeafTargets or None
        For a quantile forest, whose `values` are then the means of these.
    """

    schema: Schema
    task: Task
    source: str
    tree_bounds: Ints
    left: Ints
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: NDArray[np.bool_]
    values: Floats
    value_set: Ints | None = None
    sets: ValueSets | None = None
    first_margin: Ints | int = 0
    linear: LinearLeaves | None = None
    start: Floats | float = 0.0
    divisor: Floats | float = 1.0
    offset: Floats | float = 0.0
    cover: Floats | None = None
    leaf_id: Ints | None = None
    leaf_targets: LeafTargets | None = None

    def __post_init__(self) -> None:
        n_nodes = np.size(self.left)
        if n_nodes > MAX_NODES:
            raise UnsupportedModelError(
                f"A model may have {MAX_NODES:,} nodes, this one has {n_nodes:,}."
            )
        freeze_bounds(self, "tree_bounds", n_nodes, least=1)
        require(self.n_trees > 0, "it has no trees")
        for name, dtype in _NODE_ARRAYS.items():
            if getattr(self, name) is not None:
                freeze(self, name, dtype, (n_nodes,))
        self._check_shape_of_trees()
        self._check_splits()
        self._check_leaves()
        check_leaf_targets(self.task, self.leaf_targets, n_nodes)

    @property
    def n_trees(self) -> int:
        return len(self.tree_bounds) - 1

    @property
    def n_nodes(self) -> int:
        return len(self.left)

    @cached_property
    def is_leaf(self) -> NDArray[np.bool_]:
        return read_only(self.left == LEAF)

    def _check_shape_of_trees(self) -> None:
        require(
            np.array_equal(self.is_leaf, self.right == LEAF), "a node has one child"
        )
        sizes = np.diff(self.tree_bounds)
        splits = np.flatnonzero(~self.is_leaf)
        n_splits = np.diff(np.searchsorted(splits, self.tree_bounds))
        root, size = np.repeat([self.tree_bounds[:-1], sizes], n_splits, axis=1)
        has_parent = np.zeros(self.n_nodes, dtype=bool)
        for children in (self.left[splits], self.right[splits]):
            require(
                ((children > 0) & (children < size)).all(),
                "a child is a root or lies outside its tree",
            )
            has_parent[root + children] = True
        # With no parent for a root and one for any other node, no cycle is reachable.
        require(has_parent.sum() == 2 * len(splits), "a node has two parents")

    def _check_splits(self) -> None:
        require(
            (self.is_leaf | _within(self.feature, self.schema.n_features)).all(),
            "a split reads a feature that does not exist",
        )
        needs_threshold = ~self.is_leaf
        if self.value_set is not None:
            n_sets = 0 if self.sets is None else len(self.sets)
            has_set = self.value_set != NO_SET
            require(
                (_within(self.value_set, n_sets) & needs_threshold)[has_set].all(),
                "a node refers to a set that it cannot have",
            )
            needs_threshold &= ~has_set
        require(
            not (needs_threshold & np.isnan(self.threshold)).any(), "a threshold is NaN"
        )

    def _check_leaves(self) -> None:
        n_margins = self.task.n_margins
        n_leaves = np.count_nonzero(self.is_leaf)
        require(np.ndim(self.values) == 2, "values must have two dimensions")
        width = np.shape(self.values)[1]
        freeze(self, "values", np.float64, (int(n_leaves), width))
        first = freeze(self, "first_margin", np.int32, (self.n_trees,))
        require(
            width > 0 and _within(first, n_margins - width + 1).all(),
            "a tree adds to a margin that does not exist",
        )
        for name in ("start", "divisor", "offset"):
            freeze(self, name, np.float64, (n_margins,))
        require(np.all(self.divisor), "a divisor is zero")
        if self.linear is not None:
            require(
                width == 1
                and len(self.linear.constants) == n_leaves
                and _within(self.linear.features, self.schema.n_features).all(),
                "the linear leaves do not fit the trees",
            )


_NODE_ARRAYS: dict[str, DTypeLike] = {
    "left": np.int32,
    "right": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_left": np.bool_,
    "value_set": np.int32,
    "cover": np.float64,
    "leaf_id": np.int32,
}


def _within(indices: Array, size: int) -> NDArray[np.bool_]:
    return (indices >= 0) & (indices < size)
