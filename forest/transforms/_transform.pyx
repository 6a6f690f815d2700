"""The loops that turn cells into features: read them, operate on them, lay them out.

A read is one reading of a raw column, as a row of doubles: numbers, or the codes of
categories. `forest.transforms.program` builds the tables that are used here.
"""

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.math cimport (
    INFINITY, NAN, copysign, fabs, floor, frexp, isinf, ldexp, rint, signbit
)
from libc.stdint cimport INT32_MAX, int32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from forest.transforms.values import as_number

cnp.import_array()

# As in forest.transforms.operations
cdef enum:
    ADD, MULTIPLY, DIVIDE, CLIP, ROUND, EXCEED, FILL, FLAG, COUNT, FIND
    MARK_ABSENT, MULTIPLY_STORED, ABSENT_AS_NAN, WRAP
    REFUSE_NAN, REFUSE_INFINITY, REFUSE_CODES

cdef enum:
    GAP_MARKER, GAP_NAN, GAP_NONE, GAP_ANY

# As in forest.transforms.values.Unlisted
cdef enum:
    CODE_NAN, CODE_NONE, CODE_TEXT, CODE_NUMBER, CODE_INFINITY

cdef enum:
    TILE_ROWS = 1024  # which go through all of a read's operations in the first cache

# NaNs that arithmetic never makes: one for None, one for a cell that is no number.
cdef uint64_t NONE_BITS = 0x7FF80000_4E6F6E65, REFUSED_BITS = 0x7FF80000_54657874
REFUSED = REFUSED_BITS

cdef object FLOAT32 = np.float32


cdef packed struct Operation:
    double a
    double b
    int32_t kind
    int32_t detail
    int32_t table_start
    int32_t table_size


# A run of adjacent features that come from one read
cdef packed struct Outlet:
    int32_t read
    int32_t feature  # that takes the read's number
    int32_t first_row  # of the entries that its codes select
    int32_t n_codes  # 0 for a number


cdef inline uint64_t bits_of(double value) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &value, sizeof(bits))
    return bits


cdef inline double from_bits(uint64_t bits) noexcept nogil:
    cdef double value = 0
    memcpy(&value, &bits, sizeof(bits))
    return value


cdef inline double number_of(cell) except? -1:
    if cell is None:
        return from_bits(NONE_BITS)
    if isinstance(cell, float):
        return cell
    if type(cell) is int or type(cell) is bool:
        try:
            return cell
        except OverflowError:
            return from_bits(REFUSED_BITS)
    number = None if type(cell) is str else as_number(cell)
    return from_bits(REFUSED_BITS) if number is None else number


cdef inline Py_ssize_t code_of(cell, dict codes, vocabulary) except -1:
    cdef PyObject* code
    if type(cell) is str or type(cell) is float or isinstance(cell, int):
        code = PyDict_GetItemWithError(codes, cell)
        if code:
            return <object>code
        if type(cell) is str:
            return len(codes) + CODE_TEXT
        if type(cell) is float and <double>cell != <double>cell:
            return len(codes) + CODE_NAN
    elif cell is None:
        return len(codes) + CODE_NONE
    return vocabulary.code_of_rare(cell)


def read_numbers(list cells not None):
    """Return the cells as floats. One that is no number has the bits `REFUSED`."""
    cdef:
        Py_ssize_t i
        double[::1] numbers = np.empty(len(cells))
    for i, cell in enumerate(cells[:numbers.shape[0]]):
        numbers[i] = number_of(cell)
    return numbers.base


def read_codes(list cells not None, vocabulary):
    """Return the code of each cell, as a float."""
    cdef:
        Py_ssize_t i
        dict codes = vocabulary.code_of
        double[::1] found = np.empty(len(cells))
    for i, cell in enumerate(cells[:found.shape[0]]):
        found[i] = code_of(cell, codes, vocabulary)
    return found.base


cdef double to_half(double x) noexcept nogil:
    cdef int exponent = 0
    frexp(x, &exponent)
    exponent = max(exponent, -13) - 11
    x = ldexp(rint(ldexp(x, -exponent)), exponent)
    return copysign(INFINITY, x) if fabs(x) > 65504 else x


cdef inline double rounded(double x, int size) noexcept nogil:
    return x if size == 8 else <float>x if size == 4 else to_half(x)


cdef inline bint is_absent(double x) noexcept nogil:
    return x == 0 and signbit(x)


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


cdef void compute(
    const Operation* operation, const double* table, double* x, Py_ssize_t n
) noexcept nogil:
    cdef:
        Py_ssize_t i, size = operation.table_size
        int kind = operation.kind, detail = operation.detail
        double a = operation.a, b = operation.b
    if kind == ADD:
        for i in range(n):
            x[i] += a
    elif kind == MULTIPLY:
        for i in range(n):
            x[i] *= a
    elif kind == DIVIDE:
        for i in range(n):
            x[i] /= a
    elif kind == CLIP:
        for i in range(n):
            x[i] = a if x[i] < a else b if x[i] > b else x[i]
    elif kind == ROUND:
        for i in range(n):
            x[i] = rounded(x[i], detail)
    elif kind == EXCEED:
        for i in range(n):
            x[i] = x[i] > a
    elif kind == FILL:
        for i in range(n):
            x[i] = b if is_gap(x[i], detail, a) else x[i]
    elif kind == FLAG:
        for i in range(n):
            x[i] = is_gap(x[i], detail, a)
    elif kind == COUNT:
        for i in range(n):
            x[i] = count_up_to(table, size, x[i])
    elif kind == FIND:
        for i in range(n):
            x[i] = find(table, size, x[i])
    elif kind == MARK_ABSENT:
        for i in range(n):
            x[i] = -0.0 if x[i] == 0 else x[i]
    elif kind == MULTIPLY_STORED:
        for i in range(n):
            # Adding zero turns -0.0 into 0.0.
            x[i] = x[i] if is_absent(x[i]) else rounded(x[i] * a, detail) + 0.0
    elif kind == ABSENT_AS_NAN:
        for i in range(n):
            x[i] = NAN if is_absent(x[i]) else x[i]
    elif kind == WRAP:
        for i in range(n):
            x[i] -= b * floor((x[i] - a) / b)


cdef struct Refusal:
    int fault  # 0 if there is none
    Py_ssize_t read
    Py_ssize_t row


cdef int screen(
    const Operation* operation, const double* table, const double* x, Py_ssize_t n,
    Py_ssize_t* row,
) noexcept nogil:
    """Return the fault of the first refused value and give its row, or return 0."""
    cdef:
        int detail = operation.detail
        Py_ssize_t i, size = operation.table_size
    if operation.kind == REFUSE_NAN:
        for i in range(n):
            if x[i] != x[i]:
                row[0] = i
                return <int>operation.a
    elif operation.kind == REFUSE_INFINITY:
        for i in range(n):
            if isinf(rounded(x[i], detail)):
                row[0] = i
                return <int>operation.a
    else:
        for i in range(n):
            if table[as_code(x[i], size)]:
                row[0] = i
                return <int>table[as_code(x[i], size)]
    return 0


cdef class Operations:
    """The operations of some reads. Any number of threads may share it."""

    cdef:
        const Operation[::1] operations
        const int32_t[::1] bounds
        const double[::1] tables
        Py_ssize_t n_reads

    def __init__(self, reads):
        """Take a sequence of `forest.transforms.operations.Operation` for each read."""
        records, tables, bounds, n_constants = [], [np.zeros(1)], [0], 1
        starts = {}  # so that reads which share a table do not each copy it
        for read in reads:
            for kind, a, b, detail, table in read:
                size = 0 if table is None else len(table)
                if size and id(table) not in starts:
                    starts[id(table)] = n_constants
                    tables.append(table)
                    n_constants += size
                records.append((a, b, kind, detail, starts.get(id(table), 0), size))
            bounds.append(len(records))
        if max(n_constants, len(records)) > INT32_MAX:
            raise ValueError("The operations and tables must fit 32-bit indices.")
        self.operations = np.array(records, "f8, f8, i4, i4, i4, i4")
        self.bounds = np.array(bounds, np.int32)
        self.tables = np.concatenate(tables, dtype=np.float64)
        self.n_reads = len(bounds) - 1

    cdef Refusal apply(self, double* reads, Py_ssize_t n_rows) noexcept nogil:
        cdef:
            const Operation* operation
            const double* table
            double* x
            Py_ssize_t read, tile, start, n, index, row = 0
            int fault
        for read in range(self.n_reads):
            for tile in range((n_rows + TILE_ROWS - 1) // TILE_ROWS):
                start = tile * TILE_ROWS
                x, n = reads + read * n_rows + start, min(TILE_ROWS, n_rows - start)
                for index in range(self.bounds[read], self.bounds[read + 1]):
                    operation = &self.operations[index]
                    table = &self.tables[operation.table_start]
                    if operation.kind < REFUSE_NAN:
                        compute(operation, table, x, n)
                        continue
                    fault = screen(operation, table, x, n, &row)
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


cdef class Assembly:
    """Lays finished reads out as a block for the kernel, dense or CSR."""

    cdef:
        const Outlet[::1] outlets
        const int32_t[::1] row_bounds
        const int32_t[::1] features
        const double[::1] values
        const double[::1] background  # what a dense row holds before any outlet
        Py_ssize_t n_reads
        Py_ssize_t max_entries  # in one row
        bint is_sparse

    def __init__(
        self, outlets, row_bounds, features, values, background, n_reads, max_entries,
        is_sparse,
    ):
        self.outlets = np.array(outlets, "i4, i4, i4, i4")
        self.row_bounds = np.asarray(row_bounds, np.int32)
        self.features = np.asarray(features, np.int32)
        self.values = np.asarray(values, np.float64)
        self.background = np.asarray(background, np.float64)
        self.n_reads, self.max_entries, self.is_sparse = n_reads, max_entries, is_sparse

    def run(self, const double[:, ::1] reads not None):
        """Return the block for reads that have been through their operations."""
        if reads.shape[0] != self.n_reads:
            raise ValueError("Expected a row of values for each read.")
        if self.is_sparse:
            return self.sparse_block(&reads[0, 0], reads.shape[1])
        return self.dense_block(&reads[0, 0], reads.shape[1])

    cdef dense_block(self, const double* reads, Py_ssize_t n_rows):
        cdef:
            cnp.npy_intp[2] shape = [n_rows, self.background.shape[0]]
            cnp.ndarray block = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
            double* out = <double*>cnp.PyArray_DATA(block)
            const Outlet* outlet
            const int32_t* bounds
            Py_ssize_t row, index, entry
            double x
        with nogil:
            for row in range(n_rows):
                memcpy(out, &self.background[0], shape[1] * sizeof(double))
                for index in range(self.outlets.shape[0]):
                    outlet = &self.outlets[index]
                    x = reads[outlet.read * n_rows + row]
                    if not outlet.n_codes:
                        out[outlet.feature] = x
                        continue
                    bounds = self.entries_of(outlet, x)
                    for entry in range(bounds[0], bounds[1]):
                        out[self.features[entry]] = self.values[entry]
                out += shape[1]
        return block

    cdef sparse_block(self, const double* reads, Py_ssize_t n_rows):
        if n_rows * self.max_entries > INT32_MAX:
            raise ValueError("The entries of one block must fit 32-bit indices.")
        cdef:
            cnp.ndarray data = new_vector(n_rows * self.max_entries, cnp.NPY_DOUBLE)
            cnp.ndarray indices = new_vector(n_rows * self.max_entries, cnp.NPY_INT32)
            cnp.ndarray indptr = new_vector(n_rows + 1, cnp.NPY_INT32)
            double* values = <double*>cnp.PyArray_DATA(data)
            int32_t* features = <int32_t*>cnp.PyArray_DATA(indices)
            int32_t* ends = <int32_t*>cnp.PyArray_DATA(indptr)
            const Outlet* outlet
            const int32_t* bounds
            Py_ssize_t row, index, entry, count = 0
            double x
        with nogil:
            ends[0] = 0
            for row in range(n_rows):
                for index in range(self.outlets.shape[0]):
                    outlet = &self.outlets[index]
                    x = reads[outlet.read * n_rows + row]
                    if not outlet.n_codes:
                        features[count], values[count] = outlet.feature, x
                        count += 1
                        continue
                    bounds = self.entries_of(outlet, x)
                    for entry in range(bounds[0], bounds[1]):
                        features[count] = self.features[entry]
                        values[count] = self.values[entry]
                        count += 1
                ends[row + 1] = count
        return data[:count], indices[:count], indptr

    cdef inline const int32_t* entries_of(
        self, const Outlet* outlet, double code
    ) noexcept nogil:
        return &self.row_bounds[outlet.first_row + as_code(code, outlet.n_codes)]


cdef cnp.ndarray new_vector(cnp.npy_intp size, int kind):
    return cnp.PyArray_EMPTY(1, &size, kind, 0)


def read_record(
    dict record not None, tuple keys not None, tuple vocabularies not None,
    Operations operations not None, Assembly assembly not None,
):
    """Return the dense block for one row, or None to leave it to the general reader.

    `keys` and `vocabularies` have an item for each read. None marks a read of numbers.
    """
    if not len(keys) == len(vocabularies) == operations.n_reads == assembly.n_reads:
        raise ValueError("Expected a key and a vocabulary for each read.")
    cdef:
        cnp.ndarray reads = new_vector(len(keys), cnp.NPY_DOUBLE)
        double* x = <double*>cnp.PyArray_DATA(reads)
        PyObject* found
        Py_ssize_t read
    for read in range(len(keys)):
        found = PyDict_GetItemWithError(record, keys[read])
        if not found:
            return None
        cell, vocabulary = <object>found, vocabularies[read]
        if type(cell) is FLOAT32:  # which changes the type that steps compute in
            return None
        if vocabulary is not None:
            x[read] = code_of(cell, vocabulary.code_of, vocabulary)
            continue
        x[read] = number_of(cell)
        if bits_of(x[read]) == REFUSED_BITS:
            return None
    if operations.apply(x, 1).fault:
        return None
    return assembly.dense_block(x, 1)
