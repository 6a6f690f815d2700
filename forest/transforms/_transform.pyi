from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from forest._arrays import Array, Block, Floats
from forest.core.combinations import KnownHashes
from forest.transforms.operations import Operation
from forest.transforms.stages import Mixer
from forest.transforms.values import Vocabulary

REFUSED: int

def hash_of(cell: object) -> float: ...
def read_hashes(cells: list[Any]) -> Floats: ...
def read_numbers(cells: list[Any]) -> Floats: ...
def read_codes(cells: list[Any], vocabulary: Vocabulary) -> Floats: ...

class Operations:
    def __init__(self, reads: Iterable[Iterable[Operation]]) -> None: ...
    def run(self, reads: Floats) -> tuple[int, int, int] | None: ...

class Assembly:
    def __init__(
        self,
        outlets: list[tuple[int, int, int, int]],
        row_bounds: ArrayLike,
        features: ArrayLike,
        values: ArrayLike,
        background: ArrayLike,
        max_entries: int,
        is_sparse: bool,
    ) -> None: ...

class Mixing:
    def __init__(
        self,
        assembly: Assembly,
        mixer: Mixer,
        outputs: ArrayLike,
        operations: Operations,
    ) -> None: ...

class Runner:
    def __init__(
        self,
        operations: Operations,
        stages: tuple[Mixing, ...],
        assembly: Assembly | None,
        tile_rows: int,
    ) -> None: ...
    def run(self, reads: Floats) -> Block: ...
    def read_record(
        self,
        record: dict[Any, Any],
        keys: tuple[Any, ...],
        vocabularies: tuple[Vocabulary | KnownHashes | None, ...],
    ) -> Array | None: ...
