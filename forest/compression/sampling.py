"""Draw the rows on which a small model learns to imitate a large one."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from forest._arrays import Array, Block
from forest.inputs.rows import Rows

_SWAPPED_SHARE = 0.15
_MAX_BATCH_ENTRIES = 1 << 22


class Sampler:
    """The trees' features for the user's rows, and perturbed copies of them.

    A perturbed row has some features from another row. That suits numbers, categories
    and missing values alike, and no tree has seen the result.
    """

    def __init__(self, rows: Rows, random: np.random.Generator) -> None:
        self.n_rows, self._random = rows.n_rows, random
        block = rows.block(0, rows.n_rows)
        if isinstance(block, tuple):
            self._matrix = sparse.csr_array(
                block, (rows.n_rows, rows.schema.n_features)
            )
            self._row_entries = len(block[0]) // rows.n_rows
        else:
            self._matrix, self._row_entries = block, rows.schema.n_features

    def fitting(self, n_rows: int, results_per_row: int) -> int:
        """Lower a number of rows until they and their results take little memory."""
        most = _MAX_BATCH_ENTRIES // max(1, self._row_entries + results_per_row)
        return max(1, min(n_rows, most))

    def blocks(self, results_per_row: int) -> Iterator[Block]:
        """Yield all rows as they are."""
        size = self.fitting(self.n_rows, results_per_row)
        for start in range(0, self.n_rows, size):
            rows = self._matrix[start : start + size]
            yield _as_block(rows) if sparse.issparse(rows) else rows

    def draw(self, n_rows: int, perturbed_share: float) -> Block:
        """Draw rows with replacement, and perturb a share of them."""
        own, other = self._random.integers(self.n_rows, size=(2, n_rows))
        n_plain = round(n_rows * (1 - perturbed_share))
        other[:n_plain] = own[:n_plain]
        if sparse.issparse(self._matrix):
            return self._mix_sparse(own, other)
        first, second = self._matrix[own], self._matrix[other]
        is_swapped = self._random.random(first.shape, np.float32) < _SWAPPED_SHARE
        return np.where(is_swapped, second, first)

    def _mix_sparse(self, own: Array, other: Array) -> Block:
        # All rows swap the same columns, so that the work follows the stored entries.
        first, second = self._matrix[own].tocoo(), self._matrix[other].tocoo()
        stored, places = np.unique(
            np.append(first.col, second.col), return_inverse=True
        )
        is_swapped = (self._random.random(len(stored)) < _SWAPPED_SHARE)[places]
        is_taken = is_swapped == (np.arange(len(places)) >= first.nnz)
        data, rows, columns = (
            np.append(getattr(first, part), getattr(second, part))[is_taken]
            for part in ("data", "row", "col")
        )
        return _as_block(sparse.csr_array((data, (rows, columns)), first.shape))


def _as_block(csr: sparse.csr_array) -> Block:
    csr.sort_indices()  # Some releases of SciPy leave new rows unsorted.
    return csr.data, csr.indices.astype(np.int32), csr.indptr.astype(np.int32)
