"""A model on a GPU: upload it, launch its kernels, and move blocks there and back.

Every call here is made within `cuda.using`, with the model's GPU as the current one.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda.compiler import CompileException

from forest._arrays import Array, Block
from forest._runtime.cuda import HOW_TO_INSTALL, is_out_of_memory
from forest.engine.layout import Layout
from forest.errors import DeviceError
from forest.gpu.records import (
    NONE_REFUSED,
    PackedModel,
    check_refusal,
    pack_job,
    result_type,
)
from forest.gpu.shared_tops import copy_tops
from forest.gpu.source import OPTIONS, Kernel, read_source

# CuPy pools memory by stream, so streams are used again, by any model on their GPU.
_idle_streams: dict[int, deque[Any]] = {}


class DeviceEngine:
    """A layout on a GPU, ready to score. Any number of threads may share it."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._kernels = _compile()
        self._model = PackedModel(layout, copy_tops(layout), _upload_table, _address_of)

    def score(self, block: Any, kernel: Kernel) -> Any:
        """Score a matrix that is on the GPU, on the current stream."""
        results, first_refused = self._launch(block, len(block), kernel)
        check_refusal(first_refused.get(), block, self._layout.schema.n_features)
        return results

    def start(self, block: Block, kernel: Kernel, stream: Any) -> Callable[[], Array]:
        """Queue the scoring of a block that is on the host, and return at once.

        Returns
        -------
        callable
            Waits for the results and returns them. It holds the memory that the GPU
            writes to, so it must be kept until the stream is idle.
        """
        with _as_current(stream):
            if isinstance(block, tuple):
                n_rows, there = len(block[2]) - 1, tuple(map(cupy.asarray, block))
            else:
                order = "F" if abs(block.strides[0]) < abs(block.strides[1]) else "C"
                # CuPy copies it to pinned memory, and holds that until the GPU has it.
                n_rows, there = len(block), cupy.asarray(block, order=order)
            # The pool gives these arrays' memory only to later work on this stream.
            outputs = self._launch(there, n_rows, kernel)
            results, first_refused = pinned = [
                cupyx.empty_pinned(each.shape, each.dtype) for each in outputs
            ]
            for output, copy in zip(outputs, pinned, strict=True):
                output.get(out=copy, blocking=False)

        def wait() -> Array:
            stream.synchronize()
            check_refusal(first_refused, block, self._layout.schema.n_features)
            return results

        return wait

    @contextmanager
    def borrow_stream(self) -> Iterator[Any]:
        """Lend a stream that no other thread is using, and wait for it at the end."""
        idle = _idle_streams.setdefault(cupy.cuda.runtime.getDevice(), deque())
        try:
            stream = idle.pop()
        except IndexError:
            stream = cupy.cuda.Stream(non_blocking=True)
        try:
            yield stream
        finally:
            stream.synchronize()
            idle.append(stream)

    def _launch(self, block: Any, n_rows: int, kernel: Kernel) -> tuple[Any, Any]:
        model = self._model
        width, dtype = result_type(self._layout, kernel)
        results = cupy.empty((n_rows, width), dtype)
        first_refused = cupy.full(1, NONE_REFUSED, np.uint64)
        if n_rows:
            self._kernels[kernel](
                (-(-n_rows // model.tile_rows),),
                (model.tile_rows,),
                (model.record, pack_job(block, results, first_refused, _address_of)),
                shared_mem=model.shared_bytes,
            )
        return results, first_refused


@contextmanager
def _as_current(stream: Any) -> Iterator[None]:
    # Leaving `with stream` would also undo a caller's `Stream.use()`.
    previous = cupy.cuda.get_current_stream()
    stream.use()
    try:
        yield
    finally:
        previous.use()


def _compile() -> dict[Kernel, Any]:
    """CuPy keeps the compiled module for each GPU, in memory and on disk."""
    module = cupy.RawModule(code=read_source(), options=OPTIONS)
    try:
        return {kernel: module.get_function(kernel.value) for kernel in Kernel}
    except (CompileException, ImportError, OSError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise DeviceError(
            f"CuPy could not compile the kernels ({str(error).strip()}). It needs "
            f"NVRTC and the headers of a CUDA that supports this GPU. {HOW_TO_INSTALL}"
        ) from error


def _upload_table(table: Array) -> Any:
    # Not asarray, which would leave pinned memory of the model's size in CuPy's pool.
    there = cupy.empty(table.shape, table.dtype)
    there.set(table)
    # The table may be freed next, and any stream may read the copy.
    cupy.cuda.get_current_stream().synchronize()
    return there


def _address_of(array: Any) -> int:
    return array.data.ptr
