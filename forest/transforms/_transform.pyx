"""The loops that turn cells into features: read them, operate on them, lay them out.

A read is one reading of a raw column, as a row of doubles: numbers, or the codes of
categories. `forest.transforms.program` builds the tables that are used here.
"""

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.stdint cimport INT32_MAX, int32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from forest.transforms.values import as_number

cnp.import_array()

# As in forest.transforms.values.Unlisted
cdef enum:
    CODE_NAN, CODE_NONE, CODE_TEXT, CODE_NUMBER, CODE_INFINITY

# NaNs that arithmetic never makes: one for None, one for a cell that is no number.
cdef uint64_t NONE_BITS = 0x7FF80000_4E6F6E65, REFUSED_BITS = 0x7FF80000_54657874
REFUSED = REFUSED_BITS

cdef object FLOAT32 = np.float32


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


include "operations.pxi"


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
