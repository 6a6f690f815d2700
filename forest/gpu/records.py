"""Pack the records of records.cu. Nothing here needs a device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from forest._arrays import Array
from forest.engine.layout import CONTROL_COLUMN_SHIFT, Layout
from forest.errors import RefusedValueError
from forest.gpu.shared_tops import STAGE_NODES, SharedMemoryTops
from forest.gpu.source import Kernel

NONE_REFUSED = np.iinfo(np.int64).max
TILE_ROWS = (256, 128, 64)
_NODE_BYTES, _KEY_BYTES = 8, 4
# Every GPU gives a block of threads 48 KiB without being asked.
_TILE_BYTES = (48 << 10) - STAGE_NODES * _NODE_BYTES

AddressOf = Callable[[Any], int]


class PackedModel:
    """A model's tables where the kernels can read them, and the record of them all.

    Parameters
    ----------
    place : callable
        Takes a contiguous NumPy array, and returns the array that the kernels read.
    address_of : callable
        Gives the address of such an array's first element.

    Attributes
    ----------
    record : structured array of shape (1,)
    tile_rows : int
        The threads of a block, each of which has one row.
    shared_bytes : int
    """

    def __init__(
        self,
        layout: Layout,
        tops: SharedMemoryTops,
        place: Callable[[Array], Any],
        address_of: AddressOf,
    ) -> None:
        self._tables: list[Any] = []

        def table(values: Any, dtype: type) -> int:
            if values is None or not len(values):
                return 0
            self._tables.append(place(np.ascontiguousarray(values, dtype)))
            return address_of(self._tables[-1])

        key_bytes = _KEY_BYTES * len(layout.features)
        fitting = [rows for rows in TILE_ROWS if rows * key_bytes <= _TILE_BYTES]
        self.tile_rows = max(fitting or TILE_ROWS)
        self.shared_bytes = tops.stage_room * _NODE_BYTES
        self.shared_bytes += self.tile_rows * key_bytes if fitting else 0

        schema, task, linear = layout.schema, layout.task, layout.linear
        self.record = _record(
            n_features=schema.n_features,
            n_columns=len(layout.features),
            features=table(layout.features, np.int32),
            is_float64=schema.precision == "float64",
            cut_bounds=table(layout.cut_bounds, np.int32),
            cuts=table(layout.cuts, np.float64),
            missing_ranges=table(schema.missing_ranges, np.float64),
            refuses_nan=not schema.allows_nan,
            refuses_stored_nan=schema.stored_nan == "refused",
            refuses_infinity=not schema.allows_infinity,
            stored_nan_is_highest=schema.stored_nan == "highest",
            absent_is_missing=schema.absent_entry == "missing",
            has_tile=bool(fitting),
            nodes=table(layout.nodes, np.int32),
            leaf_ids=table(layout.leaf_id, np.int32),
            set_cuts=table(layout.set_cuts, np.int32),
            column_mask=(1 << layout.jump_shift) - (1 << CONTROL_COLUMN_SHIFT),
            jump_shift=layout.jump_shift,
            top_nodes=table(tops.nodes, np.int32),
            top_leaf_ids=table(layout.leaf_id[tops.origins], np.int32),
            top_bounds=table(tops.bounds, np.int32),
            stage_bounds=table(tops.stage_bounds, np.int32),
            n_stages=len(tops.stage_bounds) - 1,
            stage_room=tops.stage_room,
            values=table(layout.values, np.float64),
            width=layout.values.shape[1],
            first_margin=table(layout.first_margin, np.int32),
            linear_constants=table(linear and linear.constants, np.float64),
            linear_bounds=table(linear and linear.bounds, np.int32),
            linear_features=table(linear and linear.features, np.int32),
            linear_weights=table(linear and linear.weights, np.float64),
            n_margins=task.n_margins,
            has_one_plain_sum=task.n_margins == 1 and linear is None,
            start=table(layout.start, np.float64),
            divisor=table(layout.divisor, np.float64),
            offset=table(layout.offset, np.float64),
            link=int(task.link),
            scale=float(task.scale),
            n_targets=len(task.target_bounds) - 1,
            target_bounds=table(task.target_bounds, np.int32),
            adds_complement=task.adds_complement,
        )


def pack_job(
    block: Any, results: Any, first_refused: Any, address_of: AddressOf
) -> Array:
    """Describe a launch, whose arrays must stay alive until it has run.

    `block` is a matrix of floats with any strides, or the data, indices and indptr of
    CSR rows. `results` is a C-ordered matrix, and `first_refused` one uint64.
    """
    is_sparse = isinstance(block, tuple)
    data = block[0] if is_sparse else block
    return _record(
        n_rows=len(results),
        data=address_of(data),
        item_bytes=data.itemsize,
        row_stride=0 if is_sparse else data.strides[0],
        feature_stride=0 if is_sparse else data.strides[1],
        indices=address_of(block[1]) if is_sparse else 0,
        indptr=address_of(block[2]) if is_sparse else 0,
        results=address_of(results),
        result_stride=results.shape[1] * results.itemsize,
        first_refused=address_of(first_refused),
    )


def result_type(layout: Layout, kernel: Kernel) -> tuple[int, type]:
    """Return how many numbers a kernel writes for each row, and their type."""
    task = layout.task
    return {
        Kernel.MARGINS: (task.n_margins, np.float64),
        Kernel.RESPONSES: (task.n_margins + task.adds_complement, np.float64),
        Kernel.LEAF_IDS: (layout.n_trees, np.int64),
        Kernel.TREE_VALUES: (layout.n_trees * layout.values.shape[1], np.float64),
    }[kernel]


def check_refusal(first_refused: Array, block: Any, n_features: int) -> None:
    """Raise for the cell of the block that a kernel has refused, if there is one."""
    if first_refused[0] == NONE_REFUSED:
        return
    row, cell = divmod(int(first_refused[0]), n_features)
    if not isinstance(block, tuple):
        raise RefusedValueError(row, cell, float(block[row, cell]))
    data, indices, indptr = block
    entry = indptr[row] + cell
    raise RefusedValueError(row, int(indices[entry]), float(data[entry]))


def _record(**fields: float) -> Array:
    """Make what CuPy passes to a kernel by value: an array of one structure."""
    types = [(name, "f8" if type(x) is float else "i8") for name, x in fields.items()]
    return np.array([tuple(fields.values())], types)
