"""Let similar leaves share one row of values, which a file stores only once."""

import numpy as np
from scipy import sparse

from forest._arrays import Array, Floats

# With fewer rows than this for each class, too much quality would be lost.
_MIN_ROWS_PER_MARGIN = 8
_MAX_ROWS = 4096
_SAMPLES_PER_ROW = 16
_N_ROUNDS = 3
_GRID_STEPS = 8
_BLOCK_ROWS = 256


def share_values(
    values: Floats, max_bytes: float, random: np.random.Generator
) -> Floats:
    """Replace the rows by means of similar ones, if they take more than `max_bytes`.

    This is k-means. scikit-learn's sums in an order that depends on its threads, so a
    seed would not fix its result.
    """
    least = _MIN_ROWS_PER_MARGIN * values.shape[1]
    n_shared = max(int(max_bytes / values[0].nbytes), least)
    if len(values) <= n_shared or values.shape[1] <= 2:
        return values
    n_shared = min(n_shared, max(_MAX_ROWS, least))
    sample = values[random.permutation(len(values))[: _SAMPLES_PER_ROW * n_shared]]
    # Start from different cells of a grid, or nearly pure leaves take most centres.
    cells = np.round(sample * (_GRID_STEPS / (np.ptp(sample) or 1)))
    firsts = np.unique(cells @ random.random(cells.shape[1]), return_index=True)[1]
    is_repeat = ~np.isin(np.arange(len(sample)), firsts)
    centres = sample[np.argsort(is_repeat, kind="stable")[:n_shared]]
    for _ in range(_N_ROUNDS):
        centres = _means(sample, _nearest(sample, centres))[0]
    centres, groups = _means(values, _nearest(values, centres))
    return centres[groups]


def _nearest(values: Floats, centres: Floats) -> Array:
    # Centred, and so exact enough in float32
    origin = centres.mean(axis=0)
    points, centres = ((each - origin).astype(np.float32) for each in (values, centres))
    half_norms = np.square(centres).sum(axis=1) / 2
    blocks = np.split(points, range(_BLOCK_ROWS, len(points), _BLOCK_ROWS))
    return np.concatenate([(b @ centres.T - half_norms).argmax(axis=1) for b in blocks])


def _means(values: Floats, labels: Array) -> tuple[Floats, Array]:
    """Return the mean of each group that has members, and each row's group."""
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return members @ values / sizes[:, None], groups
