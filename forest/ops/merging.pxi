# Order entries by their keys, and merge two tensors in that order.

cdef enum Operation:
    ADD, MAXIMUM, MINIMUM

cdef enum:
    # A merge makes keys just before it needs them, so that they never leave the cache.
    BLOCK = 256

cdef struct KeyStream:
    const uint64_t* indices  # Unsigned, so that a negative index is too large.
    const uint64_t* sizes
    Py_ssize_t rank
    Py_ssize_t count
    Py_ssize_t n_read
    int64_t previous
    bint is_inside
    bint is_increasing

cdef struct Operand:
    KeyStream stream
    # Those of the entries from `first`, and after the last entry two above all others
    int64_t keys[BLOCK + 2]
    Py_ssize_t first
    const int64_t* indices
    const void* values

cdef struct Union:
    Operation operation
    Operand a
    Operand b
    Py_ssize_t rank
    const void* thresh  # of the values' type, and not negative
    # The result
    int64_t* indices
    Py_ssize_t count


cdef void read_keys(KeyStream* stream, Py_ssize_t count, int64_t* keys) noexcept nogil:
    """Write the row-major offsets of the next entries, while they are in range."""
    if stream.rank == 2:  # The usual case gets a tighter loop.
        read_keys_of_rank(stream, 2, count, keys)
    else:
        read_keys_of_rank(stream, stream.rank, count, keys)


cdef inline void read_keys_of_rank(
    KeyStream* stream, Py_ssize_t rank, Py_ssize_t count, int64_t* keys
) noexcept nogil:
    cdef:
        const uint64_t* indices = stream.indices + stream.n_read * rank
        const uint64_t* sizes = stream.sizes
        uint64_t key, index
        int64_t previous = stream.previous
        Py_ssize_t i, axis
    for i in range(count):
        key = 0
        for axis in range(rank):
            index = indices[i * rank + axis]
            if index >= sizes[axis]:
                stream.is_inside = False
                return
            key = key * sizes[axis] + index
        if <int64_t>key <= previous:
            stream.is_increasing = False
        keys[i] = previous = <int64_t>key
    stream.n_read += count
    stream.previous = previous


cdef bint refill(Operand* operand, Py_ssize_t n_used) noexcept nogil:
    """Replace the used keys. Tell whether all so far are in range and increase."""
    cdef:
        KeyStream* stream = &operand.stream
        Py_ssize_t n_kept = stream.n_read - operand.first - n_used
        Py_ssize_t n_new = min(BLOCK - n_kept, stream.count - stream.n_read)
    memmove(operand.keys, operand.keys + n_used, n_kept * sizeof(int64_t))
    read_keys(stream, n_new, operand.keys + n_kept)
    operand.keys[n_kept + n_new] = operand.keys[n_kept + n_new + 1] = INT64_MAX
    operand.first += n_used
    return stream.is_inside and stream.is_increasing


cdef inline Number combine(Operation operation, Number x, Number y) noexcept nogil:
    if Number is complex64 or Number is complex128:
        return x + y
    elif Number is int32_t or Number is int64_t:
        if operation == ADD:
            return <Number>(<uint64_t>x + <uint64_t>y)  # wraps, as in NumPy
        return max(x, y) if operation == MAXIMUM else min(x, y)
    else:
        if operation == ADD or (x != x) | (y != y):
            return x + y
        return max(x, y) if operation == MAXIMUM else min(x, y)


cdef inline bint is_below(Number value, Number thresh) noexcept nogil:
    if Number is complex64:
        return hypotf(value.real, value.imag) < thresh.real
    elif Number is complex128:
        return hypot(value.real, value.imag) < thresh.real
    elif Number is float or Number is double:
        return fabs(value) < thresh
    else:
        # As one comparison, because the sign cannot be predicted
        return thresh and <uint64_t>value + thresh - 1 < 2 * <uint64_t>thresh - 1


cdef inline int64_t pick(int64_t first, int64_t second, int64_t mask) noexcept nogil:
    # By a mask, as a branch on two interleaved tensors is mispredicted half the time.
    return second ^ ((first ^ second) & mask)


cdef inline const void* pick_address(
    const void* first, const void* second, int64_t mask
) noexcept nogil:
    return <const void*><size_t>pick(<size_t>first, <size_t>second, mask)


cdef void merge_entries(Union* job, Number* values) noexcept nogil:
    """Leave a count of -1 if an operand is out of range or not canonical."""
    cdef Py_ssize_t used[2]
    used[0] = used[1] = job.count = 0
    while refill(&job.a, used[0]) and refill(&job.b, used[1]):
        if job.a.keys[0] == job.b.keys[0] == INT64_MAX:
            return
        if merge_twins(job, values, used):
            continue
        if job.rank == 2 and job.operation == ADD:
            merge_block(job, values, 2, ADD, used)
        else:
            merge_block(job, values, job.rank, job.operation, used)
    job.count = -1


cdef inline bint merge_twins(
    Union* job, Number* values, Py_ssize_t* used
) noexcept nogil:
    """Take a whole block of each operand, if they are at the same places."""
    cdef:
        const Number* a_values = <const Number*>job.a.values + job.a.first
        const Number* b_values = <const Number*>job.b.values + job.b.first
        Number* out = values + job.count
        Operation operation = job.operation
        Py_ssize_t i, rank = job.rank
    if (
        (<const Number*>job.thresh)[0] != 0
        or job.a.stream.n_read - job.a.first < BLOCK
        or job.b.stream.n_read - job.b.first < BLOCK
        or memcmp(job.a.keys, job.b.keys, BLOCK * sizeof(int64_t))
    ):
        return False
    for i in range(BLOCK):
        out[i] = combine(operation, a_values[i], b_values[i])
    memcpy(
        job.indices + job.count * rank, job.a.indices + job.a.first * rank,
        BLOCK * rank * sizeof(int64_t),
    )
    used[0] = used[1] = BLOCK
    job.count += BLOCK
    return True


cdef inline void merge_block(
    Union* job, Number* values, Py_ssize_t rank, Operation operation, Py_ssize_t* used
) noexcept nogil:
    """Take up to BLOCK steps, which cannot pass the keys of either operand."""
    cdef:
        const int64_t* a_indices = job.a.indices + job.a.first * rank
        const int64_t* b_indices = job.b.indices + job.b.first * rank
        const Number* a_values = <const Number*>job.a.values + job.a.first
        const Number* b_values = <const Number*>job.b.values + job.b.first
        Number value, zero = 0, thresh = (<const Number*>job.thresh)[0]
        int64_t* indices = job.indices + job.count * rank
        Number* out = values + job.count
        const void* index
        Py_ssize_t _, i = 0, j = 0
        int64_t takes_a, a_key = job.a.keys[0], b_key = job.b.keys[0]
    for _ in range(BLOCK):
        if a_key != b_key:
            takes_a = (a_key - b_key) >> 63
            # The next keys are read ahead, so that no comparison waits for a load.
            a_key = pick(job.a.keys[i + 1], a_key, takes_a)
            b_key = pick(b_key, job.b.keys[j + 1], takes_a)
            index = pick_address(a_indices + i * rank, b_indices + j * rank, takes_a)
            value = (<Number*>pick_address(a_values + i, b_values + j, takes_a))[0]
            if operation != ADD:
                value = combine(operation, value, zero)
            i, j = i - takes_a, j + 1 + takes_a
        elif a_key != INT64_MAX:
            index = a_indices + i * rank
            value = combine(operation, a_values[i], b_values[j])
            i, j = i + 1, j + 1
            a_key, b_key = job.a.keys[i], job.b.keys[j]
            if is_below(value, thresh):
                continue
        else:
            break
        prefetch(<const int64_t*>index + 2 * BLOCK * rank)  # for a later refill
        memcpy(indices, index, rank * sizeof(int64_t))
        out[0] = value
        indices, out = indices + rank, out + 1
    job.count, used[0], used[1] = out - values, i, j
