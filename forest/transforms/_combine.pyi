from collections.abc import Mapping, Sequence

from forest._arrays import Array, Block
from forest.core.combinations import Combine
from forest.transforms.combining import Index, Table

class Combiner:
    def __init__(
        self,
        step: Combine,
        tables: Sequence[Table],
        codes: Mapping[int, Index],
        avx2: bool,
    ) -> None: ...
    def __call__(self, block: Block) -> Array: ...
