"""Sorted cuts, arranged so that a search compares a key with eight at a time."""

from typing import NamedTuple

import numpy as np

from forest._arrays import Array, aligned_copy, bounds_of, expand_runs

# Eleven levels of eight reach any number of cuts that an int32 can count.
_SHIFTS = np.arange(30, -1, -3)


class SearchTrees(NamedTuple):
    """The structure of this name in ``_kernels/tables.h``; see ``search.h`` there."""

    levels: Array
    starts: Array
    n_cuts: Array


def search_trees(cuts: Array, cut_bounds: Array) -> SearchTrees:
    """Build a tree for each run of ascending keys. No run may be empty."""
    n_cuts = np.diff(cut_bounds)
    shifts = _SHIFTS[n_cuts.max(initial=0) >> _SHIFTS > 0]
    n_sampled = n_cuts[:, np.newaxis] >> shifts
    sizes = np.where(n_sampled > 0, (n_sampled | 7) + 1, 0)
    tree, level = np.divmod(
        np.repeat(np.arange(sizes.size), sizes.ravel()), len(shifts)
    )
    entry = expand_runs(np.zeros(sizes.size, int), sizes.ravel())[0]
    cut = ((entry + 1) << shifts[level]) - 1
    is_cut = cut < n_cuts[tree]
    levels = np.full(len(cut), np.iinfo(np.int32).max, np.int32)
    levels[is_cut] = cuts[(cut_bounds[tree] + cut)[is_cut]]
    return SearchTrees(aligned_copy(levels), bounds_of(sizes.sum(axis=1)), n_cuts)
