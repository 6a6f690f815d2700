from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

from forest.core import reference
from forest.engine import layout as layouts
from forest.engine.layout import lay_out
from forest.engine.unpacking import unpack
from tests.engine.random_models import models_and_rows
from tests.support import stump


@given(models_and_rows())
def test_unpacked_models_answer_the_same(case):
    ensemble, X = case
    ensemble = replace(ensemble, linear=None)
    unpacked = unpack(lay_out(ensemble))
    assert_array_equal(reference.leaf_ids(unpacked, X), reference.leaf_ids(ensemble, X))
    assert_array_equal(reference.margins(unpacked, X), reference.margins(ensemble, X))


def test_relays_are_left_out(fitted, rows, monkeypatch):
    from forest.importers.libraries import to_ensemble

    monkeypatch.setattr(layouts, "_jump_shift", lambda n_columns: 28)
    ensemble = to_ensemble(fitted)
    layout = lay_out(ensemble)
    assert len(layout.nodes) > ensemble.n_nodes
    unpacked = unpack(layout)
    assert_array_equal(unpacked.tree_bounds, ensemble.tree_bounds)
    assert_array_equal(reference.leaf_ids(unpacked, rows), fitted.apply(rows))
    assert_array_equal(np.sort(unpacked.cover), np.sort(ensemble.cover))


@pytest.mark.parametrize("key", [-1, 1])
def test_a_key_that_is_the_rank_of_no_cut_is_refused(key):
    layout = lay_out(stump())
    nodes = layout.nodes.copy()
    nodes[0, 0] = key
    with pytest.raises(ValueError, match="rank of no cut"):
        unpack(replace(layout, nodes=nodes))
