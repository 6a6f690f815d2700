# Order entries by their keys, and merge two tensors in that order.

cdef enum Operation:
    ADD, MAXIMUM, MINIMUM

cdef struct Findings:
    bint is_inside
    bint is_increasing

cdef struct Entries:
    const int64_t* keys
    const int64_t* indices
    const void* values
    Py_ssize_t count

cdef struct Union:
    Operation operation
    Entries a
    Entries b
    Py_ssize_t rank
    const void* thresh  # of the values' type, and not negative
    # The result
    int64_t* indices
    Py_ssize_t count


cdef inline Findings find_keys(
    const uint64_t* indices, const uint64_t* sizes, Py_ssize_t rank, Py_ssize_t count,
    int64_t* keys,
) noexcept nogil:
    cdef:
        Py_ssize_t i, axis
        uint64_t key, index  # Unsigned, so that a negative index is too large.
        int64_t previous = -1
        bint is_inside = True, is_increasing = True
    for i in range(count):
        key = 0
        for axis in range(rank):
            index = indices[i * rank + axis]
            is_inside &= index < sizes[axis]
            key = key * sizes[axis] + index
        is_increasing &= <int64_t>key > previous
        keys[i] = previous = <int64_t>key
    return Findings(is_inside, is_increasing)


cdef inline Number combine(Operation operation, Number x, Number y) noexcept nogil:
    if Number is complex64 or Number is complex128:
        return x + y
    else:
        if operation == MAXIMUM:
            return x if (x > y) | (x != x) else y
        if operation == MINIMUM:
            return x if (x < y) | (x != x) else y
        if Number is int32_t or Number is int64_t:
            return <Number>(<uint64_t>x + <uint64_t>y)  # wraps, as in NumPy
        else:
            return x + y


cdef inline bint is_below(Number value, Number thresh) noexcept nogil:
    if Number is complex64:
        return hypotf(value.real, value.imag) < thresh.real
    elif Number is complex128:
        return hypot(value.real, value.imag) < thresh.real
    else:
        return (-thresh < value) & (value < thresh)


cdef inline const void* pick(
    const void* first, const void* second, bint takes_first
) noexcept nogil:
    # By masks, as a branch on two interleaved tensors is mispredicted half the time.
    cdef size_t mask = -<size_t>takes_first
    return <const void*>((<size_t>first & mask) | (<size_t>second & ~mask))


cdef void merge_entries(Union* job, Number* values) noexcept nogil:
    cdef:
        Entries a = job.a, b = job.b
        const Number* a_values = <const Number*>a.values
        const Number* b_values = <const Number*>b.values
        Number value, zero = 0, thresh = (<const Number*>job.thresh)[0]
        Operation operation = job.operation
        int64_t* indices = job.indices
        const void* index
        Py_ssize_t i = 0, j = 0, count = 0, rank = job.rank
        bint takes_a, is_kept
    while True:
        if a.keys[i] != b.keys[j]:
            takes_a = a.keys[i] < b.keys[j]
            index = pick(a.indices + i * rank, b.indices + j * rank, takes_a)
            value = (<const Number*>pick(a_values + i, b_values + j, takes_a))[0]
            if operation != ADD:
                value = combine(operation, value, zero)
            is_kept = True
            i += takes_a
            j += not takes_a
        elif i < a.count:
            index = a.indices + i * rank
            value = combine(operation, a_values[i], b_values[j])
            is_kept = not is_below(value, thresh)
            i += 1
            j += 1
        else:
            break
        if rank == 2:
            memcpy(indices + count * 2, index, 2 * sizeof(int64_t))
        else:
            memcpy(indices + count * rank, index, rank * sizeof(int64_t))
        values[count] = value
        count += is_kept
    job.count = count
