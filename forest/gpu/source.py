"""The text of the kernels, which is the same for every model."""

from enum import Enum
from importlib.resources import files

_FILES = ("records.cu", "keys.cu", "walk.cu", "results.cu", "launch.cu")
# A fused multiply-add would round a linear leaf differently from the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")


class Kernel(Enum):
    """The kernels, each named after what it gives for a row."""

    MARGINS = "margins"
    RESPONSES = "responses"
    LEAF_IDS = "leaf_ids"
    TREE_VALUES = "tree_values"


def read_source() -> str:
    """Join the files, so that CuPy's cache notices a change in any of them."""
    folder = files("forest.gpu") / "kernels"
    return "".join(
        f'#line 1 "{name}"\n{(folder / name).read_text("utf-8")}' for name in _FILES
    )
