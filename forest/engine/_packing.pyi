from forest._arrays import Array, Floats, Ints

def number_distinct_rows(rows: Array) -> tuple[Ints, Ints]: ...
def pack_trees(
    tree_bounds: Ints,
    left: Ints,
    right: Ints,
    thresholds: Ints,
    controls: Ints,
    cover: Floats | None,
    jump_shift: int,
) -> tuple[Ints, Ints, Ints]: ...
def survey_trees(
    table: Ints,
    tree_bounds: Ints,
    cover: Array | None,
    starts_a_set: Array,
    jump_shift: int,
    n_columns: int,
    n_values: int,
) -> tuple[Ints, Floats]: ...
def choose_tops(
    table: Ints,
    tree_bounds: Ints,
    cover: Array | None,
    jump_shift: int,
    max_splits: int,
) -> tuple[Array, Ints, Ints, float]: ...
