"""Find CuPy and a GPU, or say what is missing."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from forest._runtime.loading import import_late
from forest.errors import DeviceError

HOW_TO_INSTALL = (
    'Install it with `python -m pip install "cupy-cuda13x[ctk]>=14"`. If your driver '
    'or GPU is too old for CUDA 13, install "cupy-cuda12x[ctk]>=14" instead.'
)
# DLPack's numbers for a GPU's own memory and for managed memory
_DLPACK_CUDA_TYPES = (2, 13)
# The same in CUDA's runtime and in its driver
_STATUS_OUT_OF_MEMORY = 2


def parse_device(device: str) -> int | None:
    """Return the number of the GPU that is named, or None for the CPU."""
    pattern = r"cpu|cuda(?::([0-9]{1,9}))?"
    match = re.fullmatch(pattern, device.lower()) if isinstance(device, str) else None
    if match is None:
        raise ValueError(
            f"device must be 'cpu', 'cuda' or 'cuda:N' for GPU N, got {device!r}."
        )
    return None if match[0] == "cpu" else int(match[1] or 0)


def find_device(device: str) -> int | None:
    """Do as `parse_device`, and make sure that the GPU is there."""
    gpu = parse_device(device)
    if gpu is not None:
        _check_gpu(gpu)
    return gpu


def gpu_of(array: Any) -> int | None:
    """Return the number of the GPU that holds an array, or None for anything else."""
    if not hasattr(type(array), "__dlpack_device__"):
        return None
    kind, number = array.__dlpack_device__()
    return number if kind in _DLPACK_CUDA_TYPES else None


def as_cupy(array: Any) -> Any:
    """View a device array. The current stream waits for the work that is making it."""
    cupy = _import_cupy()
    return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)


@contextmanager
def using(gpu: int) -> Iterator[Any]:
    """Make a GPU this thread's current one, and yield CuPy."""
    _check_gpu(gpu)
    cupy = _import_cupy()
    try:
        with cupy.cuda.Device(gpu):
            yield cupy
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise MemoryError(
            f"There is too little free memory for cuda:{gpu} ({error}). Nothing is "
            "lost: free some and call again, or pass fewer rows or a NumPy array, "
            "which is sent in blocks."
        ) from error


@contextmanager
def finishing(gpu: int) -> Iterator[Any]:
    """Do as `using`, and wait at the end for the work queued on the current stream.

    The caller's own library may then reuse the input and read the result on any stream.
    """
    with using(gpu) as cupy:
        try:
            yield cupy
        finally:
            cupy.cuda.get_current_stream().synchronize()


def is_out_of_memory(error: Exception) -> bool:
    return (
        isinstance(error, _import_cupy().cuda.memory.OutOfMemoryError)
        or getattr(error, "status", None) == _STATUS_OUT_OF_MEMORY
    )


def _import_cupy() -> Any:
    try:
        return import_late("cupy")
    except ImportError as error:
        raise ImportError(
            f"Scoring on a GPU needs CuPy ({error}). {HOW_TO_INSTALL}", name="cupy"
        ) from error


def _check_gpu(gpu: int) -> None:
    count, process = _start_cuda(_import_cupy().cuda.runtime)
    if process != os.getpid():
        raise DeviceError(
            "CUDA cannot be used in a process that was forked after a GPU was asked "
            "for. Load the model after the fork, or start processes with 'spawn'."
        )
    if gpu >= count:
        raise DeviceError(
            f"There is no GPU cuda:{gpu}. CUDA sees {count}, numbered from 0."
        )


@cache
def _start_cuda(runtime: Any) -> tuple[int, int]:
    """Return the number of GPUs, and the process that they belong to."""
    try:
        return runtime.getDeviceCount(), os.getpid()
    except runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"No NVIDIA GPU can be used ({error}). Install NVIDIA's driver, so that "
            "`nvidia-smi` lists one and a CUDA version as new as CuPy's, and check "
            "CUDA_VISIBLE_DEVICES; or use the CPU."
        ) from error
