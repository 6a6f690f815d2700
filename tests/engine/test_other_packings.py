"""The format allows orders of nodes, and relays, that our own packer never writes."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from forest.core import reference
from forest.engine.engine import Engine, Output, Route
from forest.engine.layout import CONTROL_LEAF, CONTROL_RELAY, lay_out
from forest.inputs.reading import read_rows
from tests.engine.random_models import models_and_rows
from tests.support import every_plan


def repack(layout, random, relay_chance):
    """Open the nodes in random order, and put chains of relays before some."""
    shift = layout.jump_shift
    origins, nodes, bounds = [], {}, [0]
    for root in layout.tree_bounds[:-1].tolist():
        waiting = [len(origins)]
        origins.append(root)
        while waiting:
            at = waiting.pop(random.integers(len(waiting)))
            origin, end = origins[at], len(origins)
            threshold, control = layout.nodes[origin].tolist()
            if random.random() < relay_chance:
                nodes[at] = end - at, CONTROL_RELAY
                origins.append(origin)
            elif control == CONTROL_LEAF:
                nodes[at] = threshold, control
            else:
                jump, test = divmod(control, 1 << shift)
                nodes[at] = threshold, (end - at) << shift | test
                origins += [origin + jump, origin + jump + 1]
            waiting += range(end, len(origins))
        bounds.append(len(origins))
    return replace(
        layout,
        nodes=np.array([nodes[at] for at in sorted(nodes)], np.int32),
        tree_bounds=np.array(bounds, np.int32),
        leaf_id=layout.leaf_id[origins],
        cover=None if layout.cover is None else layout.cover[origins],
    )


@given(models_and_rows(), st.integers(0, 999), st.sampled_from([0, 0.4]))
def test_every_kernel_takes_any_valid_order_of_nodes(case, seed, relay_chance):
    ensemble, X = case
    layout = repack(lay_out(ensemble), np.random.default_rng(seed), relay_chance)
    kernel = Engine(layout).kernel
    block = read_rows(X, ensemble.schema).block(0, X.shape[0])
    leaf_ids, margins = reference.leaf_ids(ensemble, X), reference.margins(ensemble, X)
    for plan in every_plan(layout, sparse.issparse(X)):
        schedule = Route.of(plan).schedule
        leaves = kernel.score(block, schedule, Output.LEAVES)
        assert_array_equal(layout.leaf_id[leaves], leaf_ids)
        assert_array_equal(kernel.score(block, schedule, Output.MARGINS), margins)
