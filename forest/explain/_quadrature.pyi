from forest._arrays import Floats, Ints
from forest.engine.layout import Layout

class Trees:
    def __init__(self, layout: Layout) -> None: ...
    def survey(self) -> tuple[Ints, Floats]: ...
    def add_credits(
        self,
        keys: Ints,
        rules: Floats,
        rule_of_tree: Ints,
        output_of_margin: Ints,
        target_of_column: Ints,
        credits: Floats,
        avx2: bool,
    ) -> None: ...
