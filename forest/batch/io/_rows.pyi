from forest._arrays import Array

def find_rows(
    text: bytes,
    separator: int,
    max_rows: int,
    max_row_bytes: int,
    is_final: bool,
    min_empty_cells: int,
) -> tuple[Array, int, int]: ...
