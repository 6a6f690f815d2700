"""Random ensembles that use everything `Ensemble` can express."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from forest.core.ensemble import LEAF, NO_SET, Ensemble, LinearLeaves, ValueSets
from forest.core.schema import Schema
from forest.core.tasks import Classification, Link, Regression
from tests.support import neighbours

EDGES = [0.0, -0.0, np.inf, -np.inf, 1e-45, -1e-45, 1e-300, 3.4028235e38, 1e39, -1e300]


def grow(random, n_splits, bushiness):
    """Return the children of a random tree, numbered in no useful order."""
    n_nodes = 2 * n_splits + 1
    left, right = np.full((2, n_nodes + 1), LEAF)  # one more, which nothing leads to
    names = np.append(0, 1 + random.permutation(n_nodes))
    leaves = [0]
    for split in range(n_splits):
        at = random.integers(len(leaves)) if random.random() < bushiness else -1
        node = leaves.pop(at)
        left[node], right[node] = children = names[2 * split + 1 : 2 * split + 3]
        leaves.extend(random.permutation(children))
    return left, right


@st.composite
def models_and_rows(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))

    def pick(*choices):
        return choices[random.integers(len(choices))]

    n_features = pick(1, 3, 9, 40)
    marks = np.concatenate([EDGES, random.normal(size=pick(3, 700)), np.arange(4)])
    ranges = np.full((n_features, 2), np.nan)
    ranges[::2] = pick([0, 0], [-1e-35, 1e-35], [1, 2])
    schema = Schema(
        n_features,
        precision=pick("float32", "float64"),
        absent_entry=pick("zero", "missing"),
        stored_nan=pick("missing", "highest"),
        missing_ranges=pick(None, None, ranges),
    )

    largest = pick(1, 8, 8, 64, 65, 128, 129, 256, 257, 900)
    sizes = [*random.integers(largest, size=pick(0, 2, 8, 140 if largest < 9 else 4))]
    trees = [grow(random, size, pick(0.1, 1)) for size in [*sizes, largest - 1]]
    left, right = np.concatenate(trees, axis=1)
    n_nodes, n_trees = len(left), len(trees)

    cuts = [np.sort(random.choice(marks, pick(1, 2, 5, 20))) for _ in range(6)]
    has_set = (random.random(n_nodes) < pick(0, 0, 0.4)) & (left != LEAF)

    width, n_groups = pick(1, 1, 2, 3, 11), pick(1, 1, 3)
    n_margins = width * n_groups
    values = random.normal(size=(np.sum(left == LEAF), width))
    values *= random.random(values.shape) < pick(1, 0.15)
    task = Regression(n_margins=n_margins, link=pick(*Link), scale=pick(1, -0.3))
    if random.random() < 0.3:
        is_binary = n_margins == 1
        task = Classification(
            n_margins=n_margins,
            link=Link.SIGMOID if is_binary else Link.SOFTMAX,
            classes=(np.arange(2),) if is_binary else (np.arange(width),) * n_groups,
            cut=0.0 if is_binary else None,
        )
    first_margin = random.integers(n_margins - width + 1, size=n_trees)

    linear = None
    if width == 1 and random.random() < 0.3:
        bounds = np.cumsum([0, *random.integers(4, size=len(values))])
        linear = LinearLeaves(
            random.normal(size=len(values)),
            bounds,
            random.integers(n_features, size=bounds[-1]),
            random.normal(size=bounds[-1]),
        )

    ensemble = Ensemble(
        schema=schema,
        task=task,
        source="test",
        tree_bounds=np.cumsum([0] + [len(tree[0]) for tree in trees]),
        left=left,
        right=right,
        feature=random.integers(n_features, size=n_nodes),
        threshold=random.choice(marks, n_nodes),
        missing_left=random.random(n_nodes) < 0.5,
        value_set=np.where(has_set, random.integers(6, size=n_nodes), NO_SET),
        sets=ValueSets(np.cumsum([0, *map(len, cuts)]), np.concatenate(cuts)),
        values=values,
        linear=linear,
        first_margin=pick(first_margin, first_margin // width * width),
        start=random.normal(size=n_margins),
        divisor=pick(1, n_trees),
        offset=pick(0, 0.25),
        cover=pick(None, random.random(n_nodes), np.zeros(n_nodes)),
        leaf_id=pick(None, random.permutation(n_nodes)),
    )

    pool = np.concatenate(
        [neighbours(marks, kind) for kind in (np.float32, np.float64)]
    )
    if linear is not None:
        pool = pool[np.abs(pool) < 9]
    X = random.choice(pool, (pick(1, 7, 130, 513, 1100), n_features))
    X[random.random(X.shape) < pick(0, 0.2)] = np.nan
    with np.errstate(over="ignore"):
        X = X.astype(pick(np.float32, np.float64), order=pick("C", "F"))
    if random.random() < 0.35:
        stored = np.nonzero(random.random(X.shape) < pick(0.05, 0.6))
        X = sparse.csr_array((X[stored], stored), shape=X.shape)
    return ensemble, X
