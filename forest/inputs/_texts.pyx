"""Number the distinct texts of an Arrow column, if there are few.

Categories are mostly short. Their first and last eight bytes then say all, so a hash
of those alone is several times quicker than Arrow's, which reads any text whole.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np

ctypedef fused offset:
    int32_t
    int64_t

cdef enum:
    SLOT_BITS = 10
    N_SLOTS = 1024
    MOST_TEXTS = 256
    MOST_PROBES = 8

cdef uint64_t SPREAD = 0x9E3779B9_7F4A7C15
# The eight bytes from place 8 - n on keep the first n bytes of a word.
cdef uint8_t[16] MASKS
memset(MASKS, 255, 8)


cdef struct Text:
    uint64_t head
    uint64_t tail
    Py_ssize_t start
    Py_ssize_t size


cdef inline Text text_at(
    const uint8_t* data, Py_ssize_t n_bytes, Py_ssize_t start, Py_ssize_t size
) noexcept nogil:
    cdef:
        Text text = Text(0, 0, start, size)
        uint64_t mask = 0
    if n_bytes - start < 8:
        memcpy(&text.head, data + start, size)
        return text
    memcpy(&text.head, data + start, 8)
    memcpy(&mask, &MASKS[8 - min(size, 8)], 8)
    text.head &= mask
    # A short text reads its own start again, since a branch would be mispredicted.
    memcpy(&text.tail, data + start + max(size - 8, 0), 8)
    text.tail &= -<uint64_t>(size > 8)
    return text


cdef inline bint are_equal(const uint8_t* data, Text one, Text other) noexcept nogil:
    if one.head != other.head or one.tail != other.tail or one.size != other.size:
        return False
    return one.size <= 16 or not memcmp(data + one.start, data + other.start, one.size)


cdef Py_ssize_t number_rows(
    const offset[::1] bounds, const uint8_t[::1] data, Py_ssize_t[::1] numbers,
    Text* texts,
) noexcept nogil:
    """Return how many texts are distinct, or -1 to give up."""
    cdef:
        int32_t[N_SLOTS] slots
        Py_ssize_t row, slot, probe, count = 0
        Text text
        uint64_t mixed
    memset(slots, -1, sizeof(slots))
    for row in range(numbers.shape[0]):
        if not 0 <= bounds[row] <= bounds[row + 1] <= data.shape[0]:
            return -1
        text = text_at(
            &data[0], data.shape[0], bounds[row], bounds[row + 1] - bounds[row]
        )
        mixed = (text.head * SPREAD + text.tail) * SPREAD
        for probe in range(MOST_PROBES):
            slot = ((mixed >> (64 - SLOT_BITS)) + probe) % N_SLOTS
            if slots[slot] < 0:
                if count == MOST_TEXTS:
                    return -1
                slots[slot], texts[count] = count, text
                count += 1
            if are_equal(&data[0], texts[slots[slot]], text):
                break
        else:
            return -1
        numbers[row] = slots[slot]
    return count


def number_texts(bounds not None, const uint8_t[::1] data not None):
    """Return the distinct texts as bytes and each row's place among them, or None.

    `bounds` and `data` are the offsets and the bytes of an array of strings.
    """
    cdef:
        Py_ssize_t[::1] numbers = np.empty(len(bounds) - 1, np.intp)
        const int32_t[::1] narrow
        const int64_t[::1] wide
        Text[MOST_TEXTS] texts
        Py_ssize_t at, count
    if bounds.dtype == np.int32:
        narrow = bounds
        with nogil:
            count = number_rows(narrow, data, numbers, texts)
    else:
        wide = bounds
        with nogil:
            count = number_rows(wide, data, numbers, texts)
    if count < 0:
        return None
    distinct = []
    for at in range(count):
        distinct.append((&data[0] + texts[at].start)[:texts[at].size])
    return distinct, numbers.base
