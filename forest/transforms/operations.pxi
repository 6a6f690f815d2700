# The operations on one column of doubles.
# Uses: hash_whole of hashing.pxi;
# NONE_BITS, bits_of and the CODE_ constants of _transform.pyx

cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.math cimport INFINITY, NAN, floor, isinf
from libc.stdint cimport INT32_MAX, int32_t, uint16_t, uint64_t
from libc.string cimport memset

from forest.transforms.floats cimport is_absent, rounded

# As in forest.transforms.operations
cdef enum:
    ADD, MULTIPLY, DIVIDE, CLIP, ROUND, EXCEED, FILL, FLAG, COUNT, FIND
    MARK_ABSENT, MULTIPLY_STORED, ABSENT_AS_NAN, WRAP, REPLACE_INFINITY
    CALL, BOX_COX, RANK, NORMAL_QUANTILE, BY_SIGN, IF_STORED, HASH
    REFUSE_NAN, REFUSE_INFINITY, REFUSE_OUTSIDE, REFUSE_CODES

cdef enum:
    GAP_MARKER, GAP_NAN, GAP_NONE, GAP_ANY

cdef enum:
    TILE_ROWS = 1024  # which go through all of a read's operations in the first cache
    MEMO_BITS = 11

cdef uint64_t MEMO_SPREAD = 0x9E3779B9_7F4A7C15

# Added to the bits of NaN, or of 2**65 and more, the second carries into the sign.
cdef uint64_t ALL_BUT_SIGN = 0x7FFFFFFF_FFFFFFFF, UP_TO_SIGN = 0x3C000000_00000000


# The inner loop of one of NumPy's ufuncs
ctypedef void (*Loop)(char**, cnp.npy_intp*, cnp.npy_intp*, void*) noexcept nogil


cdef struct Operation:
    int32_t kind
    int32_t size
    int32_t gap
    int32_t fault
    double constant
    double low
    double high
    double marker
    double fill
    const double* table
    Py_ssize_t table_size
    Loop loop
    void* loop_data
    bint is_binary
    # The operations of its two branches follow it.
    int32_t n_first
    int32_t n_second


cdef inline bint is_gap(double x, int gap, double marker) noexcept nogil:
    cdef bint is_none = bits_of(x) == NONE_BITS
    if gap == GAP_MARKER:
        return x == marker
    return x != x and (gap == GAP_ANY or (gap == GAP_NONE) == is_none)


cdef inline Py_ssize_t count_up_to(
    const double* table, Py_ssize_t size, double x
) noexcept nogil:
    cdef Py_ssize_t half, count = 0
    while size > 1:
        half = size >> 1
        count += half & -<Py_ssize_t>(table[count + half - 1] <= x)
        size -= half
    return count + (table[count] <= x) if size else 0


cdef inline Py_ssize_t find(
    const double* table, Py_ssize_t size, double x
) noexcept nogil:
    cdef Py_ssize_t count = count_up_to(table, size, x)
    if count and table[count - 1] == x:
        return count - 1
    return size + (CODE_NAN if x != x else CODE_INFINITY if isinf(x) else CODE_NUMBER)


cdef inline Py_ssize_t as_code(double x, Py_ssize_t n_codes) noexcept nogil:
    return <Py_ssize_t>x if 0 <= x < n_codes else 0


include "functions.pxi"


cdef void compute(const Operation* operation, double* x, Py_ssize_t n) noexcept nogil:
    cdef:
        Py_ssize_t i, table_size = operation.table_size
        const double* table = operation.table
        int kind = operation.kind, size = operation.size, gap = operation.gap
        double constant = operation.constant, low = operation.low, high = operation.high
        double marker = operation.marker, fill = operation.fill
    if kind == ADD:
        for i in range(n):
            x[i] += constant
    elif kind == MULTIPLY:
        for i in range(n):
            x[i] *= constant
    elif kind == DIVIDE:
        for i in range(n):
            x[i] /= constant
    elif kind == CLIP:
        for i in range(n):
            x[i] = low if x[i] < low else high if x[i] > high else x[i]
    elif kind == ROUND:
        for i in range(n):
            x[i] = rounded(x[i], size)
    elif kind == EXCEED:
        for i in range(n):
            x[i] = x[i] > constant
    elif kind == FILL:
        for i in range(n):
            x[i] = fill if is_gap(x[i], gap, marker) else x[i]
    elif kind == FLAG:
        for i in range(n):
            x[i] = is_gap(x[i], gap, marker)
    elif kind == COUNT:
        for i in range(n):
            x[i] = count_up_to(table, table_size, x[i])
    elif kind == FIND:
        for i in range(n):
            x[i] = find(table, table_size, x[i])
    elif kind == MARK_ABSENT:
        for i in range(n):
            x[i] = -0.0 if x[i] == 0 else x[i]
    elif kind == MULTIPLY_STORED:
        for i in range(n):
            if not is_absent(x[i]):
                # Adding zero turns -0.0 into 0.0.
                x[i] = rounded(x[i] * constant, size) + 0.0
    elif kind == ABSENT_AS_NAN:
        for i in range(n):
            x[i] = NAN if is_absent(x[i]) else x[i]
    elif kind == WRAP:
        for i in range(n):
            x[i] -= (high - low + 1) * floor((x[i] - low) / (high - low + 1))
    elif kind == REPLACE_INFINITY:
        for i in range(n):
            x[i] = low if x[i] == -INFINITY else high if x[i] == INFINITY else x[i]
    elif kind == CALL:
        call_loop(operation, x, n)
    elif kind == BOX_COX:
        for i in range(n):
            x[i] = box_cox(x[i], constant)
    elif kind == RANK:
        for i in range(n):
            x[i] = quantile_rank(operation, x[i])
    elif kind == NORMAL_QUANTILE:
        for i in range(n):
            x[i] = normal_quantile(x[i])
    elif kind == HASH:
        for i in range(n):
            x[i] = hash_whole(x[i])
    elif kind == BY_SIGN or kind == IF_STORED:
        branch(operation, x, n)


cdef inline Py_ssize_t extent(const Operation* operation) noexcept nogil:
    return 1 + operation.n_first + operation.n_second


cdef void compute_all(
    const Operation* operations, Py_ssize_t count, double* x, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t index = 0
    while n and index < count:
        compute(&operations[index], x, n)
        index += extent(&operations[index])


cdef void branch(const Operation* operation, double* x, Py_ssize_t n) noexcept nogil:
    """Gather each branch's values at one end of a tile, compute, and put them back.

    The branches are slow and a column's values often repeat, so a value that a small
    hash table remembers is gathered only once.
    """
    cdef:
        double[TILE_ROWS] gathered
        int32_t[TILE_ROWS] places
        uint16_t[1 << MEMO_BITS] last_seen
        int memo_bits = MEMO_BITS if n > 32 else 4
        Py_ssize_t i, slot, earlier, n_first = 0, n_second = 0
        bint takes_first, is_new
    memset(last_seen, 0, sizeof(uint16_t) << memo_bits)
    for i in range(n):
        slot = bits_of(x[i]) * MEMO_SPREAD >> (64 - memo_bits)
        earlier, last_seen[slot] = last_seen[slot], i
        is_new = (bits_of(x[earlier]) != bits_of(x[i])) | (i == 0)
        takes_first = x[i] >= 0 if operation.kind == BY_SIGN else not is_absent(x[i])
        places[i] = n_first if takes_first else n - 1 - n_second
        gathered[places[i]] = x[i]
        places[i] = places[i if is_new else earlier]
        n_first += is_new & takes_first
        n_second += is_new & (not takes_first)
    compute_all(operation + 1, operation.n_first, gathered, n_first)
    compute_all(
        operation + 1 + operation.n_first, operation.n_second,
        &gathered[n - n_second], n_second,
    )
    for i in range(n):
        x[i] = gathered[places[i]]


cdef struct Refusal:
    int fault  # 0 if there is none
    Py_ssize_t read
    Py_ssize_t row


cdef inline bint are_all_moderate(const double* x, Py_ssize_t n) noexcept nogil:
    """Tell, in a loop that can be vectorised, that all are below 2**65 in size."""
    cdef:
        Py_ssize_t i
        uint64_t carries = 0
    for i in range(n):
        carries |= (bits_of(x[i]) & ALL_BUT_SIGN) + UP_TO_SIGN
    return not carries & ~ALL_BUT_SIGN


cdef int screen(
    const Operation* operation, const double* x, Py_ssize_t n, Py_ssize_t* row
) noexcept nogil:
    """Return the fault of the first refused value and give its row, or return 0."""
    cdef:
        int size = operation.size
        const double* table = operation.table
        Py_ssize_t i, n_codes = operation.table_size
    if operation.kind == REFUSE_NAN or operation.kind == REFUSE_INFINITY:
        if size != 2 and are_all_moderate(x, n):
            return 0
    if operation.kind == REFUSE_NAN:
        for i in range(n):
            if x[i] != x[i]:
                row[0] = i
                return operation.fault
    elif operation.kind == REFUSE_INFINITY:
        for i in range(n):
            if isinf(rounded(x[i], size)):
                row[0] = i
                return operation.fault
    elif operation.kind == REFUSE_OUTSIDE:
        for i in range(n):
            if x[i] < operation.low or x[i] > operation.high:
                row[0] = i
                return operation.fault
    else:
        for i in range(n):
            if table[as_code(x[i], n_codes)]:
                row[0] = i
                return <int>table[as_code(x[i], n_codes)]
    return 0


cdef list flattened(operations):
    """List each operation, followed by those of its branches."""
    cdef list flat = []
    for operation in operations:
        flat.append(operation)
        for each in operation.branches:
            if each:
                flat += flattened(each)
    return flat


cdef class Operations:
    """The operations of some reads. Any number of threads may share it."""

    cdef:
        Operation* operations
        const int32_t[::1] bounds
        dict tables  # which the operations point into, by the id of the original
        Py_ssize_t n_reads

    def __cinit__(self, reads):
        """Take a sequence of `forest.transforms.operations.Operation` for each read."""
        operations, bounds = [], [0]
        for read in reads:
            operations += flattened(read)
            bounds.append(len(operations))
        if len(operations) > INT32_MAX:
            raise ValueError("The operations must fit 32-bit indices.")
        self.bounds = np.array(bounds, np.int32)
        self.n_reads = len(bounds) - 1
        self.tables = {}
        self.operations = <Operation*>PyMem_Calloc(len(operations), sizeof(Operation))
        if not self.operations:
            raise MemoryError
        for index, operation in enumerate(operations):
            self.describe(operation, &self.operations[index])

    def __dealloc__(self):
        PyMem_Free(self.operations)

    cdef describe(self, given, Operation* operation):
        operation.kind, operation.size = given.kind, given.size
        operation.gap, operation.fault = given.gap, given.fault
        operation.constant = given.constant
        operation.low, operation.high = given.low, given.high
        operation.marker, operation.fill = given.marker, given.fill
        if operation.kind == CALL:
            find_loop(given.function, operation)
        if operation.kind == BY_SIGN or operation.kind == IF_STORED:
            operation.n_first, operation.n_second = [
                len(flattened(each)) for each in given.branches
            ]
        if given.table is not None:
            if id(given.table) not in self.tables:
                self.tables[id(given.table)] = np.array(given.table, float, order="C")
            table = self.tables[id(given.table)]
            operation.table = <const double*>cnp.PyArray_DATA(table)
            operation.table_size = table.size

    cdef Refusal apply(self, double* reads, Py_ssize_t n_rows) noexcept nogil:
        cdef:
            const Operation* operation
            double* x
            Py_ssize_t read, tile, start, n, index, row = 0
            int fault
        for read in range(self.n_reads):
            for tile in range((n_rows + TILE_ROWS - 1) // TILE_ROWS):
                start = tile * TILE_ROWS
                x, n = reads + read * n_rows + start, min(TILE_ROWS, n_rows - start)
                index = self.bounds[read]
                while index < self.bounds[read + 1]:
                    operation = &self.operations[index]
                    index += extent(operation)
                    if operation.kind < REFUSE_NAN:
                        compute(operation, x, n)
                        continue
                    fault = screen(operation, x, n, &row)
                    if fault:
                        return Refusal(fault, read, start + row)
        return Refusal(0, 0, 0)

    def run(self, double[:, ::1] reads not None):
        """Change the reads in place. Return the fault, read and row of a refusal."""
        cdef Refusal refusal
        if reads.shape[0] != self.n_reads:
            raise ValueError("Expected a row of values for each read.")
        with nogil:
            refusal = self.apply(&reads[0, 0], reads.shape[1])
        return (refusal.fault, refusal.read, refusal.row) if refusal.fault else None
