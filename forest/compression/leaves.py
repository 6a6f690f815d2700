"""Find the leaves of an ensemble that rows reach."""

import numpy as np

from forest._arrays import Array, Block, Floats
from forest.compression.sampling import Sampler
from forest.core.ensemble import Ensemble
from forest.engine.engine import Engine, Output
from forest.engine.layout import lay_out


class LeafFinder:
    """Numbers each leaf by its row in the ensemble's `values`."""

    def __init__(self, ensemble: Ensemble) -> None:
        assert ensemble.leaf_id is None, "leaves must be numbered by their places"
        layout = lay_out(ensemble)
        roots = np.repeat(ensemble.tree_bounds[:-1], np.diff(layout.tree_bounds))
        self._numbers = (np.cumsum(ensemble.is_leaf) - 1)[roots + layout.leaf_id]
        self._n_leaves = len(ensemble.values)
        self.engine = Engine(layout)

    def find(self, block: Block) -> Array:
        """Return an array of shape (n_rows, n_trees)."""
        return self._numbers[self.engine.score(block, Output.LEAVES)]

    def count(self, sampler: Sampler) -> Floats:
        """Return the number of the user's rows in each leaf."""
        counts = np.zeros(self._n_leaves)
        for block in sampler.blocks(self.engine.layout.n_trees):
            counts += np.bincount(self.find(block).ravel("K"), minlength=len(counts))
        return counts
