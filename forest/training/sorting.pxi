# Sort items, each of which has a key in its upper half and a position in its lower.
# Uses: state.

cdef enum:
    MAX_DIGIT_BITS = 11
    MAX_SPREAD_OF_FEW = (1 << 25) - 1


cdef inline uint64_t make_item(uint32_t key, Py_ssize_t position) noexcept nogil:
    return <uint64_t>key << 32 | <uint64_t>position


cdef inline uint32_t key_of(uint64_t item) noexcept nogil:
    return <uint32_t>(item >> 32)


cdef inline uint32_t position_of(uint64_t item) noexcept nogil:
    return <uint32_t>item


cdef inline int bit_length(uint64_t number) noexcept nogil:
    # The exponent of a double, which is exact below 2**53
    cdef double real = <double>(<int64_t>number | 1)
    cdef uint64_t bits = 0
    memcpy(&bits, &real, 8)
    return <int>(bits >> 52) - 1022


cdef inline uint64_t* sort_keys(
    State* state, const uint32_t* keys, Py_ssize_t n, KeyRange used
) noexcept nogil:
    """Return the keys as items in order."""
    cdef uint64_t* items = state.items[0]
    cdef Py_ssize_t i
    if n <= FEW_ROWS and used.highest - used.lowest < MAX_SPREAD_OF_FEW:
        sort_few(state.uses_avx2, keys, n, used.lowest, items)
        return items
    for i in range(n):
        items[i] = make_item(keys[i], i)
    return radix_sort(items, state.items[1], n, used.lowest, used.highest)


cdef inline uint64_t* radix_sort(
    uint64_t* items, uint64_t* spare, Py_ssize_t n, uint32_t lowest, uint32_t highest
) noexcept nogil:
    cdef uint32_t starts[1 << MAX_DIGIT_BITS]
    cdef int n_bits = bit_length(highest - lowest)
    cdef int widest = min(bit_length(n) + 1, <int>MAX_DIGIT_BITS)
    cdef int n_passes = (n_bits + widest - 1) // widest
    cdef int digit_bits = (n_bits + n_passes - 1) // n_passes
    cdef uint64_t base = make_item(lowest, 0)
    cdef size_t mask = (<size_t>1 << digit_bits) - 1, digit
    cdef int shift = 32
    cdef uint32_t start, count
    cdef size_t batch[4]
    cdef Py_ssize_t i, lane, whole = n & ~3
    while shift < 32 + n_bits:
        memset(starts, 0, (mask + 1) * sizeof(uint32_t))
        for i in range(0, whole, 4):
            for lane in range(4):
                batch[lane] = (items[i + lane] - base) >> shift & mask
            for lane in range(4):
                starts[batch[lane]] += 1
        for i in range(whole, n):
            starts[(items[i] - base) >> shift & mask] += 1
        start = 0
        for digit in range(mask + 1):
            count = starts[digit]
            starts[digit] = start
            start += count
        for i in range(0, whole, 4):
            for lane in range(4):
                batch[lane] = (items[i + lane] - base) >> shift & mask
            for lane in range(4):
                digit, batch[lane] = batch[lane], starts[batch[lane]]
                starts[digit] += 1
            for lane in range(4):
                spare[batch[lane]] = items[i + lane]
        for i in range(whole, n):
            digit = (items[i] - base) >> shift & mask
            spare[starts[digit]] = items[i]
            starts[digit] += 1
        items, spare = spare, items
        shift += digit_bits
    return items
