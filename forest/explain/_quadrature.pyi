from forest._arrays import Floats, Ints
from forest.engine.layout import Layout

class Trees:
    def __init__(self, layout: Layout) -> None: ...
    def survey(self) -> tuple[Ints, Floats, Floats]: ...
    def add_credits(
        self,
        keys: Ints,
        rules: Floats,
        rule_of_tree: Ints,
        target_of_column: Ints,
        margin: int,
        credits: Floats,
        avx2: bool,
    ) -> None: ...
