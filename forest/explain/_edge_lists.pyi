from forest._arrays import Array, Floats, Ints
from forest.engine.layout import Layout

class EdgeLists:
    def __init__(
        self,
        layout: Layout,
        nonzero: Array,
        rules: Floats,
        rule_of_tree: Ints,
        target_of_column: Ints,
        player_of_column: Ints,
    ) -> None: ...
    def add_row_credits(
        self, keys: Ints, margin: int, credits: Floats, avx2: bool
    ) -> None: ...
