from forest._arrays import Array

def distances(
    first: Array, first_bounds: Array, second: Array, second_bounds: Array, out: Array
) -> None: ...
