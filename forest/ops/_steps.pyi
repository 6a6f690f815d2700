from collections.abc import Sequence

from forest._arrays import Array

def step(
    rule: str,
    state: Sequence[Array],
    grad: Array,
    scalars: Array,
    rows: Array | None,
    avx2: bool,
    start: int,
    stop: int,
) -> None: ...
