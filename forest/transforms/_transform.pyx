"""The loops that turn cells into features: read them, operate on them, lay them out.

A read is one reading of a raw column, as a row of doubles: numbers, or the codes of
categories. `forest.transforms.program` builds the tables that are used here.
"""

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

from forest.core.combinations import KnownHashes
from forest.transforms.faults import RefusedReadError
from forest.transforms.values import as_number

cnp.import_array()

# As in forest.transforms.values.Unlisted
cdef enum:
    CODE_NAN, CODE_NONE, CODE_TEXT, CODE_NUMBER, CODE_INFINITY

cdef enum:
    COPIED_ROWS = 32

# NaNs that arithmetic never makes: one for None, one for a cell that is no number.
cdef uint64_t NONE_BITS = 0x7FF80000_4E6F6E65, REFUSED_BITS = 0x7FF80000_54657874
REFUSED = REFUSED_BITS

cdef object FLOAT32 = np.float32
cdef object ABSENT = object()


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


include "hashing.pxi"
include "operations.pxi"
include "assembly.pxi"


cdef class Mixing:
    """One stage: lay out its inputs, call its mixer, and make reads of its outputs."""

    cdef:
        Assembly assembly
        object mixer
        const int32_t[::1] outputs  # the one behind each of its reads
        Operations operations
        Py_ssize_t n_outputs

    def __init__(
        self, Assembly assembly not None, mixer, outputs, Operations operations not None
    ):
        self.assembly, self.mixer, self.operations = assembly, mixer, operations
        self.outputs = np.asarray(outputs, np.int32)
        self.n_outputs = mixer.n_outputs

    cdef cnp.ndarray mix(self, const double* reads, Py_ssize_t n_rows):
        cdef cnp.ndarray result = self.mixer(self.assembly.block(reads, n_rows))
        if (
            result.ndim != 2
            or result.shape[0] != n_rows
            or result.shape[1] != self.n_outputs
            or cnp.PyArray_TYPE(result) not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
        ):
            raise ValueError("Expected a float for each row and output of a mixer.")
        return result

    cdef Refusal extend(
        self, double* reads, Py_ssize_t n_reads, Py_ssize_t n_rows
    ) except *:
        """Write this stage's reads after those that are there."""
        cdef:
            cnp.ndarray result = self.mix(reads, n_rows)
            bint is_double = cnp.PyArray_TYPE(result) == cnp.NPY_DOUBLE
            double* own = reads + n_reads * n_rows
            const char* cell
            Py_ssize_t tile, read, row
            Refusal refusal
        with nogil:
            # A few rows at a time, so that the result stays in the cache in any order.
            tile = 0
            while tile < n_rows:
                for read in range(self.outputs.shape[0]):
                    for row in range(tile, min(tile + COPIED_ROWS, n_rows)):
                        cell = <char*>cnp.PyArray_GETPTR2(
                            result, row, self.outputs[read]
                        )
                        if is_double:
                            own[read * n_rows + row] = (<const double*>cell)[0]
                        else:
                            own[read * n_rows + row] = (<const float*>cell)[0]
                tile += COPIED_ROWS
            refusal = self.operations.apply(own, n_rows)
        return refusal


cdef class Runner:
    """Takes the reads of raw columns through their operations and stages, to a block.

    Without an assembly, the block is the result of the last stage's mixer. With
    `tile_rows`, which is for a dense assembly, stages take that many rows at a time.
    """

    cdef:
        Operations operations
        tuple stages
        Assembly assembly
        Py_ssize_t n_reads  # with those of the stages
        Py_ssize_t tile_rows

    def __init__(
        self, Operations operations not None, tuple stages not None, Assembly assembly,
        Py_ssize_t tile_rows,
    ):
        self.tile_rows = tile_rows
        self.operations, self.stages, self.assembly = operations, stages, assembly
        self.n_reads = operations.n_reads
        for stage in stages:
            self.n_reads += (<Mixing?>stage).outputs.shape[0]

    def run(self, double[:, ::1] reads not None):
        """Return the block for these reads, which may be changed."""
        cdef:
            Py_ssize_t n_rows = reads.shape[1]
            double* x = &reads[0, 0]
            cnp.ndarray all_reads
            Refusal refusal
        if reads.shape[0] != self.operations.n_reads:
            raise ValueError("Expected a row of values for each read.")
        with nogil:
            refusal = self.operations.apply(x, n_rows)
        if refusal.fault:
            raise RefusedReadError(refusal.fault, refusal.read, refusal.row)
        if 0 < self.tile_rows < n_rows and self.assembly is not None:
            return self.run_tiles(reads)
        if self.n_reads > reads.shape[0]:
            all_reads = new_vector(self.n_reads * n_rows, cnp.NPY_DOUBLE)
            x = <double*>cnp.PyArray_DATA(all_reads)
            memcpy(x, &reads[0, 0], reads.shape[0] * n_rows * sizeof(double))
        refusal = self.run_stages(x, n_rows)
        if refusal.fault:
            raise RefusedReadError(refusal.fault, refusal.read, refusal.row)
        if self.assembly is None:
            return (<Mixing>self.stages[len(self.stages) - 1]).mix(x, n_rows)
        return self.assembly.block(x, n_rows)

    cdef run_tiles(self, const double[:, ::1] reads):
        cdef:
            Py_ssize_t read, n, start = 0, n_rows = reads.shape[1]
            cnp.ndarray block = self.assembly.new_dense_block(n_rows)
            cnp.ndarray tile = new_vector(self.n_reads * self.tile_rows, cnp.NPY_DOUBLE)
            double* x = <double*>cnp.PyArray_DATA(tile)
            Refusal refusal
        while start < n_rows:
            n = min(self.tile_rows, n_rows - start)
            for read in range(reads.shape[0]):
                memcpy(x + read * n, &reads[read, start], n * sizeof(double))
            refusal = self.run_stages(x, n)
            if refusal.fault:
                raise RefusedReadError(refusal.fault, refusal.read, start + refusal.row)
            self.assembly.fill_rows(x, n, <double*>cnp.PyArray_GETPTR2(block, start, 0))
            start += n
        return block

    cdef Refusal run_stages(self, double* reads, Py_ssize_t n_rows) except *:
        cdef:
            Py_ssize_t n_reads = self.operations.n_reads
            Mixing stage
            Refusal refusal
        for stage in self.stages:
            if stage.outputs.shape[0]:
                refusal = stage.extend(reads, n_reads, n_rows)
                if refusal.fault:
                    refusal.read += n_reads
                    return refusal
                n_reads += stage.outputs.shape[0]
        return Refusal(0, 0, 0)

    def read_record(
        self, dict record not None, tuple keys not None, tuple vocabularies not None
    ):
        """Return the dense block for one row, or None to leave it to another reader.

        `keys` and `vocabularies` have an item for each read of a raw column. None marks
        a read of numbers, and `KnownHashes` one of hashes.
        """
        if not len(keys) == len(vocabularies) == self.operations.n_reads:
            raise ValueError("Expected a key and a vocabulary for each read.")
        cdef:
            cnp.ndarray reads = new_vector(self.n_reads, cnp.NPY_DOUBLE)
            double* x = <double*>cnp.PyArray_DATA(reads)
            Py_ssize_t read
        for read in range(len(keys)):
            cell, vocabulary = record.get(keys[read], ABSENT), vocabularies[read]
            if cell is ABSENT:
                return None
            if type(cell) is FLOAT32:  # which changes the type that steps compute in
                return None
            if vocabulary is None:
                x[read] = number_of(cell)
            elif type(vocabulary) is KnownHashes:
                x[read] = hash_of(cell)
            else:
                x[read] = code_of(cell, vocabulary.code_of, vocabulary)
            if bits_of(x[read]) == REFUSED_BITS:
                return None
        if self.operations.apply(x, 1).fault or self.run_stages(x, 1).fault:
            return None
        if self.assembly is None:
            return (<Mixing>self.stages[len(self.stages) - 1]).mix(x, 1)
        return self.assembly.dense_block(x, 1)
