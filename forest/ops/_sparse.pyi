from forest._arrays import Array

def write_keys(indices: Array, shape: Array, keys: Array) -> tuple[bool, bool]: ...
def locate(keys: Array, among: Array, places: Array) -> None: ...
def merge(
    operation: str,
    a: tuple[Array, Array, Array],
    b: tuple[Array, Array, Array],
    shape: Array,
    thresh: Array,
    indices: Array,
    values: Array,
) -> int: ...
def rows_never_fall(indices: Array, axis: int) -> bool: ...
def multiply(
    indices: Array, axis: int, values: Array, right: Array, out: Array, avx2: bool
) -> bool: ...
def sample_product(
    indices: Array, axis: int, left: Array, right: Array, out: Array, avx2: bool
) -> bool: ...
def compress_rows(
    indices: Array, n_columns: int, bounds: Array, columns: Array
) -> bool: ...
def multiply_sorted(
    indices: Array, values: Array, right: Array, out: Array
) -> bool: ...
def multiply_plain_csr(
    indptr: object,
    indices: object,
    values: object,
    shape: object,
    x: object,
    avx2: bool,
) -> Array | None: ...
def multiply_compressed(
    bounds: Array,
    indices: Array,
    values: Array,
    runs_are_rows: bool,
    has_own_indices: bool,
    right: Array,
    out: Array,
    avx2: bool,
) -> bool: ...
