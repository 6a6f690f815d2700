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
def are_plain_and_apart(groups: list[list[Array]]) -> bool: ...
def step_each(
    rule: str,
    state: list[list[Array]],
    grads: list[Array],
    scalars: Array,
    avx2: bool,
    most: int,
) -> list[int]: ...
