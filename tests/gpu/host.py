"""The kernels' own source, compiled for the host by way of host.cpp."""

import ctypes
import os
import shlex
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from forest.gpu.records import (
    NONE_REFUSED,
    PackedModel,
    check_refusal,
    pack_job,
    result_type,
)
from forest.gpu.shared_tops import copy_tops
from forest.gpu.source import read_source


@cache
def compiled():
    with TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(read_source(), "utf-8")
        library = Path(folder, "kernels.so")
        command = [
            *shlex.split(os.environ.get("CXX", "c++")),
            *("-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC"),
            *("-I", folder, "-o", library, Path(__file__).with_name("host.cpp")),
        ]
        subprocess.run(command, check=True)
        loaded = ctypes.CDLL(str(library))
    loaded.launch.restype = ctypes.c_char_p
    return loaded


def address_of(array):
    return array.ctypes.data


class HostEngine:
    """Scores as `DeviceEngine` does, with the host's memory for the GPU's."""

    def __init__(self, layout, **sizes):
        self.layout = layout
        self.model = PackedModel(
            layout, copy_tops(layout, **sizes), np.copy, address_of
        )

    def score(self, block, kernel):
        n_rows = len(block[2]) - 1 if isinstance(block, tuple) else len(block)
        width, dtype = result_type(self.layout, kernel)
        room = np.full((n_rows + 1, width), -7, dtype)
        results, first_refused = room[:-1], np.full(1, NONE_REFUSED, np.uint64)
        model, job = self.model, pack_job(block, results, first_refused, address_of)
        fault = compiled().launch(
            getattr(compiled(), kernel.value),
            *(-(-n_rows // model.tile_rows), model.tile_rows, model.shared_bytes),
            *(model.record.ctypes, model.record.nbytes, job.ctypes, job.nbytes),
        )
        assert fault is None, fault
        assert (room[-1] == -7).all(), "a thread wrote past the last row"
        check_refusal(first_refused, block, self.layout.schema.n_features)
        return results
