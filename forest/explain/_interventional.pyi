from forest._arrays import Array, Floats, Ints
from forest.engine.layout import Layout

class PatternTables:
    def __init__(
        self,
        layout: Layout,
        nonzero: Array,
        player_of_column: Ints,
        fewest_players: Array,
        max_players: int,
        leaves: Array,
    ) -> None: ...
    def count(self, keys: Ints, avx2: bool) -> None: ...
    def tabulate(self, start: int, stop: int, avx2: bool) -> None: ...
    def add_credits(
        self, keys: Ints, margin: int, credits: Floats, avx2: bool
    ) -> None: ...
    def add_row_credits(self, keys: Ints, margin: int, credits: Floats) -> None: ...

class Hybrids:
    def __init__(
        self,
        layout: Layout,
        nonzero: Array,
        player_of_column: Ints,
        most_players: Array,
        max_tabled_players: int,
    ) -> None: ...
    def add_credits(
        self,
        keys: Ints,
        background: Ints,
        members: Array,
        margin: int,
        credits: Floats,
        avx2: bool,
    ) -> None: ...
