from forest._arrays import Array, Block
from forest.engine.layout import Layout
from forest.engine.planning import Plan

class Schedule:
    def __init__(self, plan: Plan) -> None: ...

class Kernel:
    def __init__(
        self, layout: Layout, few_rows_schedule: Schedule, few_rows: int
    ) -> None: ...
    def score(
        self, X: Block, schedule: Schedule, output: int, flat: bool = False
    ) -> Array: ...
    def score_few(
        self, X: object, output: int, flat: bool, schedule: Schedule | None = None
    ) -> Array | None: ...
    def responses(self, margins: Array) -> Array: ...
