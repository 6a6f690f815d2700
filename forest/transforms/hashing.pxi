# The 32-bit hash that stands for a category whose name the model does not keep.
# Uses: NONE_BITS, REFUSED_BITS and from_bits of _transform.pyx
#
# It is the lower half, as a signed number, of CityHash64 version 1.0 (by Geoff Pike and
# Jyrki Alakuijala) of the category's text in UTF-8. Later versions give other values.

from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.math cimport NAN, fabs, floor
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from forest.transforms.values import as_hashed_text

cdef uint64_t K0 = 0xC3A5C85C97CB3127, K1 = 0xB492B66FBE98F273
cdef uint64_t K2 = 0x9AE16A3B2F90404F, K3 = 0xC949D7C7509E6557
cdef uint64_t FOLD = 0x9DDFEA08EB382D69


cdef struct Words:
    uint64_t low
    uint64_t high


cdef inline uint64_t half_at(const uint8_t* at) noexcept nogil:
    return at[0] | <uint64_t>at[1] << 8 | <uint64_t>at[2] << 16 | <uint64_t>at[3] << 24


cdef inline uint64_t word_at(const uint8_t* at) noexcept nogil:
    return half_at(at) | half_at(at + 4) << 32


cdef inline uint64_t turn(uint64_t word, int bits) noexcept nogil:
    """Rotate to the right by from 1 to 63 bits."""
    return word >> bits | word << (64 - bits)


cdef inline uint64_t smear(uint64_t word) noexcept nogil:
    return word ^ word >> 47


cdef inline uint64_t fold_words(uint64_t one, uint64_t other) noexcept nogil:
    return smear((other ^ smear((one ^ other) * FOLD)) * FOLD) * FOLD


cdef inline Words stir(
    const uint8_t* at, uint64_t first, uint64_t second
) noexcept nogil:
    """Mix 32 bytes into two seeds."""
    cdef:
        uint64_t begun = first + word_at(at), last = word_at(at + 24)
        uint64_t total = begun + word_at(at + 8) + word_at(at + 16)
    second = turn(second + begun + last, 21)
    return Words(total + last, second + turn(total, 44) + begun)


cdef inline Words sweep(
    const uint8_t* at, uint64_t seed, uint64_t extra, uint64_t tail
) noexcept nogil:
    """Mix the 16 bytes that follow the word at `at` into three seeds."""
    cdef:
        uint64_t middle = seed + word_at(at + 8), total = middle + word_at(at + 16)
        uint64_t turned = turn(seed + extra, 52) + turn(seed, 37) + turn(middle, 7)
    return Words(total + tail, turned + turn(total, 31))


cdef uint64_t hash_up_to_32(const uint8_t* text, uint64_t size) noexcept nogil:
    cdef:
        const uint8_t* end = text + size
        uint64_t first, second, last
    if size > 16:
        first, second = word_at(text) * K1, word_at(text + 8)
        last = word_at(end - 8) * K2
        return fold_words(
            turn(first - second, 43) + turn(last, 30) + word_at(end - 16) * K0,
            first + turn(second ^ K3, 20) - last + size,
        )
    if size > 8:
        last = word_at(end - 8)
        return fold_words(word_at(text), turn(last + size, size)) ^ last
    if size >= 4:
        return fold_words(size + (half_at(text) << 3), half_at(end - 4))
    if size == 0:
        return K2
    first, last = text[0] + 256 * text[size // 2], size + 4 * text[size - 1]
    return smear(first * K2 ^ last * K3) * K2


cdef uint64_t hash_up_to_64(const uint8_t* text, uint64_t size) noexcept nogil:
    cdef:
        const uint8_t* end = text + size
        uint64_t seed = word_at(text) + (size + word_at(end - 16)) * K0
        Words front = sweep(text, seed, word_at(text + 24), word_at(text + 24))
        uint64_t back_seed = word_at(text + 16) + word_at(end - 32)
        Words back = sweep(end - 32, back_seed, word_at(end - 8), word_at(end - 8))
        uint64_t both = (front.low + back.high) * K2 + (back.low + front.high) * K0
    return smear(smear(both) * K0 + front.high) * K2


cdef uint64_t hash_long(const uint8_t* text, uint64_t size) noexcept nogil:
    """Start from the last 64 bytes, and then take 64 at a time from the front."""
    cdef:
        const uint8_t* end = text + size
        uint64_t y = word_at(end - 16) ^ K1
        Words v = stir(end - 64, size, y), w = stir(end - 32, size * K1, K0)
        uint64_t z = (word_at(end - 56) ^ K0) + smear(v.high) * K1
        uint64_t x = turn(z + word_at(text), 39) * K1
    y = turn(y, 33) * K1
    for _ in range((size - 1) // 64):
        x = turn(x + y + v.low + word_at(text + 16), 37) * K1 ^ w.high
        y = turn(y + v.high + word_at(text + 48), 42) * K1 ^ v.low
        z = turn(z ^ w.low, 33)
        v = stir(text, v.high * K1, x + w.low)
        w = stir(text + 32, z + w.high, y)
        x, z = z, x
        text += 64
    return fold_words(
        fold_words(v.low, w.low) + smear(y) * K1 + z, fold_words(v.high, w.high) + x
    )


cdef inline int32_t hash_bytes(const char* text, Py_ssize_t size) noexcept nogil:
    if size <= 32:
        return <int32_t>hash_up_to_32(<const uint8_t*>text, size)
    if size <= 64:
        return <int32_t>hash_up_to_64(<const uint8_t*>text, size)
    return <int32_t>hash_long(<const uint8_t*>text, size)


cdef inline int32_t hash_integer(int64_t number) noexcept nogil:
    """Hash the decimal digits of a number."""
    cdef:
        char text[20]
        uint64_t rest = -<uint64_t>number if number < 0 else number
        int start = 20
    while rest or start == 20:
        start -= 1
        text[start], rest = c"0" + rest % 10, rest // 10
    if number < 0:
        start -= 1
        text[start] = c"-"
    return hash_bytes(text + start, 20 - start)


cdef inline double hash_whole(double x) noexcept nogil:
    """Hash an integer that a step has computed. Any other number gives NaN."""
    if x == floor(x) and fabs(x) < 2.0**53:
        return hash_integer(<int64_t>x)
    return NAN


cpdef double hash_of(cell) except? -1:
    """Return a cell's hash, NaN if it is missing, and `REFUSED` if it has none."""
    cdef:
        Py_ssize_t size = 0
        const char* text
    if cell is None:
        return from_bits(NONE_BITS)
    try:
        if type(cell) is str:
            text = PyUnicode_AsUTF8AndSize(cell, &size)
            return hash_bytes(text, size)
        if type(cell) is int:
            return hash_integer(cell)
    except (OverflowError, UnicodeEncodeError):
        pass
    spelled = as_hashed_text(cell)
    if spelled is not None:
        return hash_bytes(spelled, len(spelled))
    number = as_number(cell)
    return NAN if number != number else from_bits(REFUSED_BITS)


def read_hashes(list cells not None):
    """Return `hash_of` each cell. Each distinct text is hashed once."""
    cdef:
        Py_ssize_t i
        dict known = {}
        PyObject* found
        double[::1] hashes = np.empty(len(cells))
    for i, cell in enumerate(cells[:hashes.shape[0]]):
        if type(cell) is not str:
            hashes[i] = hash_of(cell)
            continue
        found = PyDict_GetItemWithError(known, cell)
        if found:
            hashes[i] = <object>found
        else:
            hashes[i] = known[cell] = hash_of(cell)
    return hashes.base
