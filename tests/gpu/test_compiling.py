import re
import sys

import pytest

from forest.gpu.source import OPTIONS, Kernel, read_source


@pytest.mark.skipif(sys.platform == "darwin", reason="NVRTC is not made for macOS")
def test_the_kernels_compile_for_an_h100():
    from cuda.bindings import nvrtc

    # CuPy adds the first of these itself.
    more = ["-ftz=true", "-arch=sm_90", "--ptxas-options=-v", "--no-cache"]
    options = [option.encode() for option in (*OPTIONS, *more)]
    _, program = nvrtc.nvrtcCreateProgram(read_source().encode(), b"all.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    buffer = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, buffer)
    nvrtc.nvrtcDestroyProgram(program)

    log = buffer.decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    assert "warning" not in log
    names = re.findall(r"entry function '(\w+)' for 'sm_90'", log)
    assert sorted(names) == sorted(kernel.value for kernel in Kernel)
    # Any more would be a record that each thread copies to slow memory.
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) < 64, log
