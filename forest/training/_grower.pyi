from collections.abc import Callable

from forest._arrays import Array, Floats
from forest.training.growing import MemoryPlan
from forest.training.recipe import Recipe

MAX_ROWS: int

class Columns:
    def __init__(self, X: Array, tolerance: float, is_ranked: bool) -> None: ...
    @property
    def bytes_per_row(self) -> int: ...
    def encode(self, start: int, stop: int) -> None: ...

class Grower:
    def __init__(
        self,
        columns: Columns,
        recipe: Recipe,
        memory: MemoryPlan,
        check: Callable[[], None],
        uses_avx2: bool,
    ) -> None: ...
    def grow(self, weights: Floats, seed: int) -> tuple[int, Array, Floats]: ...
