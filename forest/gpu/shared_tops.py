"""Copy the first levels of each tree into a table that shared memory takes in parts."""

from typing import NamedTuple

import numpy as np

from forest._arrays import Array, Ints
from forest.engine.layout import CONTROL_LEAF, CONTROL_RELAY, Layout

TOP_NODES = 511
STAGE_NODES = 2048


class SharedMemoryTops(NamedTuple):
    """Small trees whole, and the tops of the others, each breadth first.

    Attributes
    ----------
    nodes : int32 array of shape (n_nodes, 2)
        As in `Layout`, except that a relay's threshold is the place in the layout's
        nodes from which the walk goes on.
    origins : int array of shape (n_nodes,)
        The node of the layout that each stands for.
    bounds : int array of shape (n_trees + 1,)
    stage_bounds : int array of shape (n_stages + 1,)
        Runs of trees whose tops fit in shared memory together.
    """

    nodes: Ints
    origins: Array
    bounds: Array
    stage_bounds: Array

    @property
    def stage_room(self) -> int:
        """The nodes of the largest stage."""
        return int(np.diff(self.bounds[self.stage_bounds]).max())


def copy_tops(
    layout: Layout, top_nodes: int = TOP_NODES, stage_nodes: int = STAGE_NODES
) -> SharedMemoryTops:
    shift = layout.jump_shift
    # Within a top, the distance to any node's children must fit its control.
    origins, trees, is_opened = _choose(layout, min(top_nodes, 1 << (32 - shift)))
    bounds = np.searchsorted(trees, np.arange(layout.n_trees + 1))

    thresholds, controls = layout.nodes[origins].astype(np.int64).T
    # Children follow in the order of their parents, after the root of each tree so far.
    left_child = 2 * (np.cumsum(is_opened) - 1) + trees + 1
    jumps = left_child - np.arange(len(origins))
    is_exit = ~is_opened & (controls != CONTROL_LEAF)
    controls[is_opened] = (controls & ((1 << shift) - 1) | jumps << shift)[is_opened]
    thresholds[is_exit], controls[is_exit] = origins[is_exit], CONTROL_RELAY
    nodes = np.column_stack([thresholds, controls]).astype(np.int32)
    return SharedMemoryTops(nodes, origins, bounds, _divide(bounds, stage_nodes))


def _choose(layout: Layout, most: int) -> tuple[Array, Array, Array]:
    """Return the nodes of the tops, their trees, and whose children are there too."""
    nodes, trees = layout.tree_bounds[:-1], np.arange(layout.n_trees)
    pairs_left = np.full(layout.n_trees, (most - 1) // 2)
    levels = []
    while len(nodes):
        controls = layout.nodes[nodes, 1].view(np.uint32)
        is_split = (controls != CONTROL_LEAF) & (controls != CONTROL_RELAY)
        earlier = np.cumsum(is_split) - is_split
        earlier_in_tree = earlier - earlier[np.searchsorted(trees, trees)]
        is_opened = is_split & (earlier_in_tree < pairs_left[trees])
        levels.append((nodes, trees, is_opened))

        np.subtract.at(pairs_left, trees[is_opened], 1)
        left = nodes[is_opened] + (controls[is_opened] >> layout.jump_shift)
        nodes = np.column_stack([left, left + 1]).ravel()
        trees = trees[is_opened].repeat(2)
    nodes, trees, is_opened = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(trees, kind="stable")
    return nodes[order], trees[order], is_opened[order]


def _divide(bounds: Array, stage_nodes: int) -> Array:
    firsts = [0]
    while firsts[-1] < len(bounds) - 1:
        end = bounds[firsts[-1]] + stage_nodes
        firsts.append(int(np.searchsorted(bounds, end, "right")) - 1)
    return np.array(firsts)
