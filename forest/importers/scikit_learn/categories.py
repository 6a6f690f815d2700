"""Read the categories of scikit-learn's models, and the splits that sort them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.core.ensemble import ValueSets
from forest.core.schema import Categories
from forest.errors import UnsupportedModelError

# Splits on categories times the categories of the column that has most
MAX_CHOICES = 1 << 27
_BY_HASH = 2  # A tree's split_kind, where 1 is by bit set


def encoded_categories(encoder: Any, is_categorical: Array) -> dict[int, Categories]:
    """Return what an OrdinalEncoder makes of each of the marked columns."""
    categories = {}
    columns = np.flatnonzero(is_categorical).tolist()
    for column, names in zip(columns, encoder.categories_, strict=True):
        knows_nan = bool(len(names) and names[-1] != names[-1])
        if knows_nan:
            names = names[:-1]
        categories[column] = Categories(
            names.copy(),
            np.arange(len(names), dtype=float),
            allows_infinity=False,
            knows_nan_and_none=knows_nan and None in names.tolist(),
        )
    return categories


def sets_of_predictors(predictors: Sequence[Any]) -> ValueSets:
    """Return the codes that go left at each split on categories of a boosted model."""
    bitsets = []
    for predictor in predictors:
        splits = predictor.nodes[predictor.nodes["is_leaf"] == 0]
        chosen = splits["bitset_idx"][splits["is_categorical"] != 0]
        bitsets.append(predictor.raw_left_cat_bitsets[chosen])
    return _sets_of([_unpack(np.concatenate(bitsets))])


def sets_of_trees(trees: Sequence[Any]) -> tuple[Array, ValueSets]:
    """Mark the nodes that split on categories, and give the codes that go left."""
    has_set = np.concatenate([each.split_kind > 0 for each in trees])
    n_codes = max(int(trees[0]._n_categories.max()), 1)
    if (n_sets := int(has_set.sum())) * n_codes > MAX_CHOICES:
        raise UnsupportedModelError(
            "The number of categorical splits times the number of categories in a "
            f"column may be at most {MAX_CHOICES:,}. This model has {n_sets:,} such "
            f"splits and {n_codes:,} categories."
        )
    return has_set, _sets_of(_codes_going_left(each, n_codes) for each in trees)


def _codes_going_left(tree: Any, n_codes: int) -> Array:
    nodes = np.flatnonzero(tree.split_kind > 0)
    words, codes = tree._left_cat_bitset[nodes], np.arange(n_codes, dtype=np.uint32)
    # A random split keeps only a seed, which it mixes with the code.
    mixed = words[:, :1] ^ codes
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        mixed = (mixed ^ mixed >> shift) * np.uint32(factor)
    goes_left = np.where(
        tree.split_kind[nodes, np.newaxis] == _BY_HASH,
        (mixed ^ mixed >> 16) & 1 == 1,
        _unpack(words)[:, codes % 256],
    )
    return goes_left & (codes < tree._n_categories[tree.feature[nodes], np.newaxis])


def _unpack(words: Array) -> Array:
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.unpackbits(octets, axis=1, bitorder="little").view(bool)


def _sets_of(tables: Iterable[Array]) -> ValueSets:
    """Make a set from each row of tables that have a flag for each code."""
    sizes, cuts = [np.zeros(1, int)], []
    for listed in tables:
        # Codes are whole numbers, so each change of side needs just one cut. A last
        # one, above every code, keeps a set of no categories from having no cuts.
        changes = np.diff(listed, axis=1, prepend=False, append=False)
        changes[:, -1] = True
        sizes.append(changes.sum(axis=1))
        cuts.append(np.nonzero(changes)[1] - 0.5)
    bounds = np.cumsum(np.concatenate(sizes), dtype=np.int32)
    return ValueSets(bounds, np.concatenate(cuts))
