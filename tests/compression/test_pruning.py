from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from forest.compression.pruning import keep_trees, prune
from forest.core import reference
from forest.core.ensemble import LEAF
from forest.engine.layout import lay_out
from forest.engine.unpacking import unpack
from forest.importers.libraries import to_ensemble
from tests.engine.random_models import models_and_rows
from tests.support import stump


def test_a_weak_split_stays_for_the_strong_one_below_it():
    # The first tree's root changes no mean; the second tree's changes it by 1.
    two_trees = stump(
        tree_bounds=[0, 5, 8],
        left=[1, LEAF, 3, LEAF, LEAF, 1, LEAF, LEAF],
        right=[2, LEAF, 4, LEAF, LEAF, 2, LEAF, LEAF],
        threshold=[0, 0, 1, 0, 0, 0, 0, 0],
        values=[[0.0], [-9.0], [9.0], [1.0], [2.0]],
    )
    pruned = prune(two_trees, np.array([1.0, 1, 1, 3, 1]), max_nodes=7)
    assert (pruned.n_trees, pruned.n_nodes) == (1, 5)
    margins = reference.margins(pruned, [[-1], [0.5], [2]])
    assert_allclose(margins[:, 0], np.array([0, -9, 9]) + 1.25)


@pytest.mark.parametrize("max_nodes", [3, 4, 50, 999])
def test_pruning_keeps_the_mean_and_fills_the_budget(fitted, max_nodes):
    def mean(ensemble):
        weighted = ensemble.cover[ensemble.is_leaf] @ ensemble.values
        return ensemble.start + weighted / ensemble.cover[0]

    ensemble = to_ensemble(fitted)
    pruned = prune(ensemble, ensemble.cover[ensemble.is_leaf], max_nodes)
    assert max_nodes - 2 <= pruned.n_nodes <= max_nodes
    assert_allclose(mean(pruned), mean(ensemble))


@given(models_and_rows())
def test_with_room_for_everything_no_answer_changes(case):
    ensemble, X = case
    ensemble = unpack(lay_out(replace(ensemble, linear=None)))
    pruned = prune(ensemble, np.ones(len(ensemble.values)), ensemble.n_nodes)
    expected = reference.margins(ensemble, X)
    assert_allclose(reference.margins(pruned, X), expected, atol=1e-12)


def test_kept_trees_are_unchanged(fitted, rows):
    ensemble, is_chosen = to_ensemble(fitted), np.arange(20) % 3 == 1
    assert_array_equal(
        reference.leaf_values(keep_trees(ensemble, is_chosen), rows),
        reference.leaf_values(ensemble, rows)[:, is_chosen],
    )
