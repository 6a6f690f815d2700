from functools import cache

import numpy as np
from numpy.testing import assert_array_equal

from forest import ops
from tests.ops.support import assert_identical, random_sparse


@cache
def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(
        levenshtein(a[1:], b) + 1,
        levenshtein(a, b[1:]) + 1,
        levenshtein(a[1:], b[1:]) + (a[0] != b[0]),
    )


def sequence_at(tensor, cell):
    return tuple(tensor.values[(tensor.indices[:, :-1] == cell).all(axis=1)].tolist())


def test_distances_follow_the_recursive_definition(run_every_way):
    rng = np.random.default_rng(0)
    hypothesis = random_sparse(rng, (9, 7, 20), 400, "int32")
    truth = random_sparse(rng, (8, 8, 2**62), 400, "int32")
    hypothesis.values %= 3
    truth.values %= 3
    pairs = [
        (sequence_at(hypothesis, cell), sequence_at(truth, cell))
        for cell in np.ndindex(9, 8)
    ]
    edits = np.float32([levenshtein(*pair) for pair in pairs]).reshape(9, 8)
    results = run_every_way(lambda: ops.edit_distance(hypothesis, truth, False))
    assert_identical([edits, *results])

    lengths = np.float32([len(true) for _, true in pairs]).reshape(9, 8)
    with np.errstate(all="ignore"):
        expected = np.where(edits == 0, 0, edits / lengths)
    assert_array_equal(ops.edit_distance(hypothesis, truth), expected, strict=True)
