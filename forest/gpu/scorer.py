"""Score any number of rows on a GPU, from the host's memory or from its own."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from forest._arrays import Array
from forest._runtime import cuda
from forest._runtime.loading import Lazy, import_late
from forest._runtime.threads import count_threads, run_tasks
from forest.engine.layout import Layout
from forest.gpu.methods import GpuMethod, gpu_methods_of
from forest.gpu.records import result_type
from forest.inputs.reading import read_rows
from forest.inputs.rows import Rows
from forest.predict.blocks import cut_rows, naming_cells
from forest.predict.methods import MethodSpec
from forest.predict.scorer import TreeScorer
from forest.transforms.values import REAL_KINDS

if TYPE_CHECKING:
    from forest.gpu.device import DeviceEngine

# A block's input and results. Each thread has two blocks from the host under way.
_HOST_BLOCK_BYTES = 32 << 20
_DEVICE_BLOCK_BYTES = 256 << 20
_MAX_THREADS = 8
# Ctrl-C waits for one launch, and for one run of blocks in each other thread.
_MAX_BLOCK_ROWS = 1 << 22
_MAX_RUN_BLOCKS = 8


class GpuScorer(TreeScorer):
    """A model that predicts on a GPU, to which its first call uploads it."""

    def __init__(self, layout: Layout, gpu: int) -> None:
        super().__init__(layout)
        self._layout, self._gpu = layout, gpu
        self._gpu_methods = gpu_methods_of(layout)
        self._device = Lazy(partial(_upload, layout))

    def score(self, X: Any, method: str | MethodSpec, n_jobs: int | None) -> Array:
        if not isinstance(method, str):  # Only the named methods have GPU kernels.
            return super().score(X, method, n_jobs)
        spec, holder = self._gpu_methods[method], cuda.gpu_of(X)
        if holder is None:
            return self._score_host_rows(X, spec, n_jobs)
        if holder != self._gpu:
            raise ValueError(
                f"X is on cuda:{holder}, but the model is on cuda:{self._gpu}. Move X, "
                f"or load the model with device='cuda:{holder}'."
            )
        with cuda.finishing(self._gpu) as cupy:
            X = cuda.as_cupy(X)
            if self._layout.schema.reads_arrays_as_given and X.dtype.kind in REAL_KINDS:
                return self._score_device_rows(cupy, X, spec)
            # Preprocessing and the matching of categories happen on the host.
            result = self._score_host_rows(X.get(), spec, n_jobs)
            return result if spec.on_device is None else cupy.asarray(result)

    def _score_device_rows(self, cupy: Any, X: Any, spec: GpuMethod) -> Any:
        # An array of the same shape and type, and no memory, gets the host's checks.
        likeness = np.broadcast_to(np.zeros((), X.dtype), X.shape)
        rows = read_rows(likeness, self._layout.schema)
        dtype, device = np.asarray(rows.block(0, 0)).dtype, self._device.get()

        def score_block(start: int, stop: int) -> Any:
            block = X[start:stop].astype(dtype, copy=False)
            with naming_cells(rows, start):
                results = device.score(block, spec.kernel)
            if spec.on_device is None:
                return spec.on_host(results.get())
            return spec.on_device(cupy, results)

        bounds = self._divide(rows, rows.row_bytes, spec, _DEVICE_BLOCK_BYTES)
        if len(bounds) == 2:
            return score_block(*bounds)
        result = self._new_result(rows, spec, cupy if spec.on_device else np)
        for start, stop in pairwise(bounds):
            result[start:stop] = score_block(start, stop)
        return result

    def _score_host_rows(self, X: Any, spec: GpuMethod, n_jobs: int | None) -> Array:
        with cuda.using(self._gpu):
            device = self._device.get()
        rows = read_rows(X, self._layout.schema)
        dense_bytes = 0 if rows.is_sparse else 8 * rows.schema.n_features
        input_bytes = max(rows.row_bytes, dense_bytes)
        blocks = [*pairwise(self._divide(rows, input_bytes, spec, _HOST_BLOCK_BYTES))]
        result = self._new_result(rows, spec, np)

        n_threads = min(count_threads(n_jobs), _MAX_THREADS)
        length = min(max(1, -(-len(blocks) // n_threads)), _MAX_RUN_BLOCKS)
        runs = [blocks[at : at + length] for at in range(0, len(blocks), length)]

        def fill(index: int) -> None:
            with cuda.using(self._gpu):
                _stream_blocks(device, rows, runs[index], spec, result)

        run_tasks(fill, len(runs), n_threads)
        return result

    def _divide(
        self, rows: Rows, input_bytes: int, spec: GpuMethod, block_bytes: int
    ) -> list[int]:
        width, _ = result_type(self._layout, spec.kernel)
        row_bytes = input_bytes + 8 * width + spec.row_bytes
        block_rows = min(max(1, block_bytes // row_bytes), _MAX_BLOCK_ROWS)
        return cut_rows(rows, block_rows)

    def _new_result(self, rows: Rows, spec: GpuMethod, xp: Any) -> Any:
        width, dtype = result_type(self._layout, spec.kernel)
        sample = spec.on_host(np.empty((0, width), dtype))
        return xp.empty((rows.n_rows, *sample.shape[1:]), sample.dtype)


def _upload(layout: Layout) -> "DeviceEngine":
    # That module needs CuPy, but a model can be unpickled or saved without.
    return import_late("forest.gpu.device").DeviceEngine(layout)


def _stream_blocks(
    device: "DeviceEngine",
    rows: Rows,
    blocks: list[tuple[int, int]],
    spec: GpuMethod,
    result: Array,
) -> None:
    """Read and send each block while the GPU works on the one before it."""
    under_way: list[tuple[int, int, Callable[[], Array]]] = []

    def collect_oldest() -> None:
        start, stop, wait = under_way[0]
        with naming_cells(rows, start):
            result[start:stop] = spec.on_host(wait())
        del under_way[0]

    with device.borrow_stream() as one, device.borrow_stream() as other:
        for (start, stop), stream in zip(blocks, cycle([one, other])):
            wait = device.start(rows.block(start, stop), spec.kernel, stream)
            under_way.append((start, stop, wait))
            if len(under_way) == 2:
                collect_oldest()
        collect_oldest()
