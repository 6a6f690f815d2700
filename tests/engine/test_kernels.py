from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_array_equal

from forest._runtime.cpu import has_avx2, has_avx512
from forest.core import reference
from forest.core.ensemble import LEAF
from forest.core.schema import Schema
from forest.core.tasks import Regression
from forest.engine.bit_tables import find_tops
from forest.engine.engine import Engine, Output, Route
from forest.engine.layout import CONTROL_SPECIAL, lay_out
from forest.engine.page_tables import find_pages
from forest.engine.planning import plan_bits
from forest.importers.libraries import to_ensemble
from forest.inputs.reading import read_rows
from tests.engine.random_models import grow, models_and_rows
from tests.support import (
    assert_kernels_match_reference,
    every_plan,
    neighbours,
    run_python,
    stump,
)

VIEWS = {
    "rows reversed": lambda X: X[::-1],
    "columns reversed": lambda X: X[:, ::-1],
    "part of wider rows": lambda X: np.hstack([X, X])[:, 1 : X.shape[1] + 1],
    "every other cell": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "part of longer columns": lambda X: np.asfortranarray(X)[1:-2],
    "one row repeated": lambda X: np.broadcast_to(X[0], X.shape),
    "one column repeated": lambda X: np.broadcast_to(X[:, :1], X.shape),
}


def random_forest(random, schema, n_trees, n_splits, width=1):
    trees = [grow(random, n_splits, bushiness=1)] * n_trees
    left, right = np.concatenate(trees, axis=1)
    return stump(
        schema=schema,
        task=Regression(n_margins=width),
        tree_bounds=len(trees[0][0]) * np.arange(n_trees + 1),
        left=left,
        right=right,
        feature=random.integers(schema.n_features, size=len(left)),
        threshold=random.normal(size=len(left)),
        missing_left=random.random(len(left)) < 0.5,
        values=random.normal(size=(np.sum(left == LEAF), width)),
    )


@settings(max_examples=6 * settings().max_examples)
@given(models_and_rows())
def test_every_kernel_matches_the_plain_predictor(case):
    assert_kernels_match_reference(*case)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("view", VIEWS)
def test_views_are_read_in_place(view, dtype, precision):
    random = np.random.default_rng(0)
    ensemble = random_forest(random, Schema(11, precision=precision), 5, 30)
    X = random.normal(size=(77, 11)).astype(dtype)
    X[random.random(X.shape) < 0.1] = np.nan
    X = VIEWS[view](X)
    assert np.shares_memory(read_rows(X, ensemble.schema).block(0, len(X)), X)
    assert_kernels_match_reference(ensemble, X)


@pytest.mark.parametrize("width", [1, 3])
def test_rows_that_are_sorted_for_large_trees_return_to_their_places(width):
    random = np.random.default_rng(width)
    ensemble = random_forest(random, Schema(20), 32, 4500, width)
    engine = Engine(lay_out(ensemble))
    plan = plan_bits(
        engine.layout,
        find_tops(engine.layout),
        sparse=False,
        avx2=has_avx2(),
        avx512=has_avx512(),
    )
    assert plan.min_sorted_rows, "the case must be one that the planner sorts"
    # A stretch of several groups, and then one that is too short to be sorted
    schedule = Route.of(replace(plan, stretch_rows=4608, span_rows=4608)).schedule
    X = random.normal(size=(4608 + 77, 20))
    X[random.random(X.shape) < 0.1] = np.nan
    margins = engine.kernel.score(X, schedule, Output.MARGINS)
    assert_array_equal(margins, reference.margins(ensemble, X))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_over_65536_features_and_children_too_far_for_a_link(precision):
    random = np.random.default_rng(0)
    left, right = grow(random, 70_000, bushiness=1)
    n_features = 70_000
    feature = np.zeros(len(left), int)
    feature[left != LEAF] = random.permutation(n_features)
    ensemble = stump(
        schema=Schema(n_features, precision=precision),
        tree_bounds=[0, len(left)],
        left=left,
        right=right,
        feature=feature,
        threshold=random.normal(size=len(left)),
        values=random.normal(size=(np.sum(left == LEAF), 1)),
    )
    layout = lay_out(ensemble)
    assert len(layout.features) == n_features
    assert (layout.nodes[:, 1] == CONTROL_SPECIAL).any(), "the case must need relays"
    assert_kernels_match_reference(ensemble, random.normal(size=(100, n_features)))


@pytest.mark.parametrize("depth", [1, 3, 8, 9])
@pytest.mark.parametrize("is_spoilt", [False, True])
def test_symmetric_trees(depth, is_spoilt):
    random = np.random.default_rng(depth)
    number = np.arange(1, 2 << depth)
    level = np.log2(number).astype(int)
    missing_left = level % 2 == 0
    missing_left[2] ^= is_spoilt
    ensemble = stump(
        schema=Schema(9),
        tree_bounds=[0, len(number)],
        left=np.where(level < depth, 2 * number - 1, LEAF),
        right=np.where(level < depth, 2 * number, LEAF),
        feature=level % 9,
        threshold=level / 20,
        missing_left=missing_left,
        values=random.normal(size=(1 << depth, 1)),
    )
    expected = 0 if is_spoilt and depth > 1 else min(depth, 8)
    assert find_tops(lay_out(ensemble)).n_levels.tolist() == [expected]
    X = random.choice([-1, 0.1, 1, np.nan], (600, 9))
    assert_kernels_match_reference(ensemble, X)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("n_features", "n_margins"),
    [(1, 1), (12, 1), (22, 1), (30, 3), (45, 1), (64, 3), (80, 1)],
)
def test_many_small_trees_with_more_cuts_than_a_byte_can_rank(
    precision, n_features, n_margins
):
    random = np.random.default_rng(0)
    sizes = [0, 127, 63, 0, 31, 31, *random.integers(64, size=60), *[1] * 64, 0]
    trees = [grow(random, size, bushiness=i % 2) for i, size in enumerate(sizes)]
    left, right = np.concatenate(trees, axis=1)
    thresholds = random.normal(size=len(left)).astype(np.float32)
    ensemble = stump(
        schema=Schema(n_features, precision=precision),
        task=Regression(n_margins=n_margins),
        tree_bounds=np.cumsum([0] + [len(tree[0]) for tree in trees]),
        left=left,
        right=right,
        feature=random.integers(n_features, size=len(left)),
        threshold=thresholds,
        missing_left=random.random(len(left)) < 0.5,
        values=random.normal(size=(np.sum(left == LEAF), 1)),
        first_margin=random.integers(n_margins, size=len(trees)),
    )
    assert (find_pages(lay_out(ensemble)) is None) == (n_features > 64)
    X = random.choice([*thresholds, *[np.nan] * 99, np.inf, -np.inf], (300, n_features))
    assert_kernels_match_reference(ensemble, X)


@pytest.mark.parametrize("n_cuts", [1, 7, 8, 9, 63, 64, 65, 511, 512, 513, 4096])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_searches_among_cuts_that_one_float32_stands_for(n_cuts, precision):
    random = np.random.default_rng(n_cuts)
    thresholds = 1 + np.cumsum(random.choice([1e-12, 1e-7, 0.5], n_cuts))
    ensemble = stump(
        schema=Schema(9, precision=precision),
        tree_bounds=3 * np.arange(n_cuts + 1),
        left=[1, LEAF, LEAF] * n_cuts,
        right=[2, LEAF, LEAF] * n_cuts,
        feature=np.full(3 * n_cuts, 8),
        threshold=np.repeat(thresholds, 3),
        values=random.normal(size=(2 * n_cuts, 1)),
    )
    X = random.choice(neighbours(thresholds, np.float64), (100, 9))
    X[:3, 8] = -np.inf, np.inf, np.nan
    for dtype in (np.float32, np.float64):
        assert_kernels_match_reference(ensemble, X.astype(dtype))


@pytest.mark.parametrize(
    ("node", "field", "value"),
    [
        (0, 1, 5 << 3 | 4),  # children beyond the tree
        (0, 1, 4),  # its own child
        (0, 1, 1 << 3),  # the constant column
        (0, 1, 1 << 3 | 4 | CONTROL_SPECIAL),  # a set that is not there
        (0, 1, 0),  # a root that leaves two orphans
        (1, 1, CONTROL_SPECIAL),  # a relay to itself
        (2, 0, 2),  # a value that is not there
        (2, 0, -1),
        (0, 0, 2**31 - 1),  # a threshold that is no number's key
    ],
)
def test_tables_that_are_unsafe_to_walk_are_refused(node, field, value):
    layout = lay_out(stump())
    nodes = layout.nodes.copy()
    nodes[node, field] = value
    with pytest.raises(ValueError, match="malformed"):
        Engine(replace(layout, nodes=nodes))


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([1], [0, 1]), ([-1], [0, 1]), ([0], [0, 2]), ([0], [0, 9, 1]), ([0], [])],
)
def test_the_kernel_checks_sparse_blocks_itself(indices, indptr):
    block = np.ones(1), np.array(indices, np.int32), np.array(indptr, np.int32)
    with pytest.raises(ValueError, match="must be CSR"):
        Engine(lay_out(stump())).score(block, Output.MARGINS)


def test_batches_get_the_bit_kernel_and_few_rows_another(fitted):
    engine = Engine(lay_out(to_ensemble(fitted)))
    assert engine.route(1, sparse=False).plan.tops is None
    assert engine.route(5000, sparse=False).plan.tops is not None


def test_a_tile_has_room_for_many_full_ladders_with_missing_values(monkeypatch):
    monkeypatch.setenv(
        "PYTHONMALLOC", "debug"
    )  # It aborts on a write past the scratch.
    code = """
        import numpy as np
        from forest.engine.layout import lay_out
        from forest.core.schema import Schema
        from forest.predict.scorer import TreeScorer
        from tests.support import stump

        n_features, n_trees = 1003, 5000
        scorer = TreeScorer(lay_out(stump(
            schema=Schema(n_features),
            tree_bounds=3 * np.arange(n_trees + 1),
            left=[1, -1, -1] * n_trees,
            right=[2, -1, -1] * n_trees,
            feature=np.repeat(np.arange(n_trees) % n_features, 3),
            values=[[0.0], [1.0]] * n_trees,
        )))
        X = np.random.default_rng(0).choice([0, 1, np.nan], (1024, n_features))
        expected = (X != 0)[:, np.arange(n_trees) % n_features].sum(axis=1)
        print(scorer.engine.route(len(X), sparse=False).plan.tops is not None)
        print((scorer.score(X, "predict", 1) == expected).all())
    """
    assert run_python(code).split() == ["True", "True"]


@pytest.mark.parametrize(
    ("kernel", "can_run"),
    [("portable", lambda: True), ("AVX2", has_avx2), ("AVX-512", has_avx512)],
)
def test_the_kernels_of_each_instruction_set_are_among_those_tested(kernel, can_run):
    """The other tests leave out what this processor lacks, and this one shows it."""
    if not can_run():
        pytest.skip(f"This processor cannot run the {kernel} kernels.")
    plans = list(every_plan(lay_out(stump()), is_sparse=False))
    names = ["AVX-512" if p.avx512 else "AVX2" if p.avx2 else "portable" for p in plans]
    assert kernel in names
    assert any(plan.pages for plan in plans) == has_avx2()
    assert_kernels_match_reference(stump(), np.linspace(-1, 1, 600)[:, np.newaxis])
