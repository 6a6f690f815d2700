"""Find each row's combinations of categories in the tables of a `Combine` step.

The step has checked its tables, and `forest.transforms.combining` has laid them out.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

import numpy as np

from forest.core.combinations import MULTIPLIER


cdef extern from "compiler.h" nogil:
    # All that such a function calls is inlined, and vectorised for its instruction set.
    ctypedef void portable_void "INLINE_CALLEES void"
    ctypedef void avx2_void "AVX2 INLINE_CALLEES void"

cnp.import_array()

# As in forest.core.combinations.Term
cdef enum:
    HASH, EQUAL, ABOVE, ABOVE_OR_MISSING

cdef enum:
    TILE_ROWS = 512

cdef uint64_t SPREAD = MULTIPLIER


cdef packed struct Term:
    uint64_t weight
    double constant
    int32_t input
    int32_t kind


cdef struct Index:
    const uint64_t* keys  # or NULL, for no index
    const uint32_t* directory
    uint32_t last
    int shift


cdef struct Table:
    const Term* terms
    Index index
    const uint32_t* words
    Py_ssize_t n_terms
    Py_ssize_t n_words
    Py_ssize_t width


cdef struct Step:
    const Table* tables
    const Index* codes  # for each input
    Py_ssize_t n_tables
    Py_ssize_t n_inputs
    Py_ssize_t n_numbers


cdef struct Tile:
    # Each has a run of the tile's rows for every input, and uses those of its kind.
    float* numbers
    int32_t* hashes
    uint32_t* codes


cdef struct Given:
    # The steps are counted in values.
    const double* first
    Py_ssize_t row_step
    Py_ssize_t column_step


ctypedef fused Sum:
    uint32_t  # a row of a grid
    uint64_t  # a key


cdef inline uint32_t find(Index index, uint64_t key) noexcept nogil:
    """Return the place of a key, or the last place if it is not there."""
    cdef uint32_t at = index.directory[key >> index.shift]
    # The last key is the largest that there is, so it ends every search.
    at += index.keys[at] < key
    while index.keys[at] < key:
        at += 1
    # A mask chooses between the two, since a branch here would often be mispredicted.
    return index.last ^ ((at ^ index.last) & -<uint32_t>(index.keys[at] == key))


cdef inline void read_tile(
    const Step* step, Given given, Py_ssize_t n, Tile tile
) noexcept nogil:
    cdef:
        Py_ssize_t i, column
        const double* cells
        Index codes
        double x
    for column in range(step.n_numbers):
        cells = given.first + column * given.column_step
        if given.row_step == 1:  # which can be vectorised
            for i in range(n):
                tile.numbers[column * n + i] = <float>cells[i]
        else:
            for i in range(n):
                tile.numbers[column * n + i] = <float>cells[i * given.row_step]
    for column in range(step.n_numbers, step.n_inputs):
        cells = given.first + column * given.column_step
        for i in range(n):
            x = cells[i * given.row_step]
            tile.hashes[column * n + i] = <int32_t><int64_t>(x if fabs(x) < 1e10 else 0)
        codes = step.codes[column]
        if codes.keys:
            for i in range(column * n, (column + 1) * n):
                tile.codes[i] = find(codes, SPREAD * <uint64_t><int64_t>tile.hashes[i])


cdef inline void add_terms(
    const Table* table, Tile tile, Py_ssize_t n, Sum* sums
) noexcept nogil:
    cdef:
        const Term* term
        Py_ssize_t i, at, start
        Sum weight
        float border
        int32_t wanted
    for i in range(n):
        sums[i] = 0
    # A condition masks its weight in place of a branch, so that the loops vectorise.
    for at in range(table.n_terms):
        term = table.terms + at
        weight, start = <Sum>term.weight, term.input * n
        if term.kind == HASH:
            for i in range(n):
                if Sum is uint32_t:
                    sums[i] += weight * tile.codes[start + i]
                else:
                    sums[i] += weight * <Sum><int64_t>tile.hashes[start + i]
        elif term.kind == EQUAL:
            wanted = <int32_t>term.constant
            for i in range(n):
                sums[i] += weight & -<Sum>(tile.hashes[start + i] == wanted)
        elif term.kind == ABOVE:
            border = <float>term.constant
            for i in range(n):
                sums[i] += weight & -<Sum>(tile.numbers[start + i] > border)
        else:
            border = <float>term.constant
            for i in range(n):
                sums[i] += weight & -<Sum>(not tile.numbers[start + i] <= border)


cdef inline void fill_rows(
    const Step* step, Given given, Py_ssize_t n, Tile tile, float* out,
    Py_ssize_t stride,
) noexcept nogil:
    cdef:
        uint64_t keys[TILE_ROWS]
        uint32_t rows[TILE_ROWS]
        uint32_t words[TILE_ROWS]
        Table table
        Py_ssize_t i, at, column
        int shift
    read_tile(step, given, n, tile)
    for column in range(step.n_numbers):
        for i in range(n):
            out[i] = tile.numbers[column * n + i]
        out += stride
    for at in range(step.n_tables):
        table = step.tables[at]
        if table.index.keys:
            add_terms(&table, tile, n, &keys[0])
            for i in range(n):
                rows[i] = find(table.index, keys[i])
        else:
            add_terms(&table, tile, n, &rows[0])
        for column in range(table.width):
            shift = 8 * (column & 3)
            if table.n_words == 1 and not shift:
                for i in range(n):
                    words[i] = table.words[rows[i]]
            elif not shift:
                for i in range(n):
                    words[i] = table.words[rows[i] * table.n_words + (column >> 2)]
            for i in range(n):
                out[i] = <int32_t>(words[i] >> shift & 255)
            out += stride


cdef portable_void fill_one_row(
    const Step* step, Given given, Tile tile, float* out, Py_ssize_t stride
) noexcept nogil:
    fill_rows(step, given, 1, tile, out, stride)


cdef portable_void fill_portable(
    const Step* step, Given given, Py_ssize_t n, Tile tile, float* out,
    Py_ssize_t stride,
) noexcept nogil:
    fill_rows(step, given, n, tile, out, stride)


cdef avx2_void fill_avx2(
    const Step* step, Given given, Py_ssize_t n, Tile tile, float* out,
    Py_ssize_t stride,
) noexcept nogil:
    fill_rows(step, given, n, tile, out, stride)


cdef class Combiner:
    """Runs one `Combine` step. Any number of threads may share it."""

    cdef:
        list arrays  # that `step` points into
        Step step
        bint avx2
        Py_ssize_t n_outputs

    def __init__(self, step, tables, codes, avx2):
        """Take a step, and what `combining.prepare` returns for it."""
        self.arrays, self.avx2, self.n_outputs = [], avx2, step.n_outputs
        cdef:
            Py_ssize_t at, n_tables = len(tables), n_inputs = len(step.inputs)
            Table* own_tables = <Table*>self.reserve(n_tables * sizeof(Table))
            Index* own_codes = <Index*>self.reserve(n_inputs * sizeof(Index))
        for at, (terms, index, words, width) in enumerate(tables):
            own_tables[at] = Table(
                <const Term*>self.hold(terms), self.as_index(index),
                <const uint32_t*>self.hold(words), len(terms), words.shape[1], width,
            )
        for at in range(n_inputs):
            own_codes[at] = self.as_index(codes.get(at))
        self.step = Step(own_tables, own_codes, n_tables, n_inputs, step.n_numbers)

    cdef void* hold(self, array) except? NULL:
        self.arrays.append(np.require(array, None, ["C", "A"]))
        return cnp.PyArray_DATA(self.arrays[len(self.arrays) - 1])

    cdef void* reserve(self, Py_ssize_t n_bytes) except? NULL:
        return self.hold(np.empty(n_bytes // 8 + 1, np.uint64))

    cdef Index as_index(self, index) except *:
        if index is None:
            return Index(NULL, NULL, 0, 0)
        return Index(
            <const uint64_t*>self.hold(index.keys),
            <const uint32_t*>self.hold(index.directory),
            len(index.keys) - 1, index.shift,
        )

    def __call__(self, cnp.ndarray block not None):
        """Return float32 outputs, column by column, for rows of numbers and hashes."""
        cdef const Step* step = &self.step
        if not (
            cnp.PyArray_NDIM(block) == 2
            and cnp.PyArray_TYPE(block) == cnp.NPY_DOUBLE
            and (cnp.PyArray_ISCARRAY_RO(block) or cnp.PyArray_ISFARRAY_RO(block))
            and cnp.PyArray_DIM(block, 1) == step.n_inputs
        ):
            raise ValueError("Expected contiguous rows of a float64 for each input.")
        cdef:
            Given given = Given(<double*>cnp.PyArray_DATA(block), step.n_inputs, 1)
            Py_ssize_t n, start = 0, n_rows = cnp.PyArray_DIM(block, 0)
            Py_ssize_t n_cells = step.n_inputs * min(TILE_ROWS, n_rows)
            cnp.npy_intp[2] shape = [n_rows, self.n_outputs]
            cnp.ndarray result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT, True)
            float* out = <float*>cnp.PyArray_DATA(result)
            int32_t* scratch = <int32_t*>PyMem_RawMalloc(3 * 4 * n_cells)
            Tile tile
        if not scratch:
            raise MemoryError()
        if not cnp.PyArray_ISCARRAY_RO(block):
            given.row_step, given.column_step = 1, n_rows
        tile.hashes, tile.numbers = scratch, <float*>(scratch + n_cells)
        tile.codes = <uint32_t*>(scratch + 2 * n_cells)
        with nogil:
            while start < n_rows:
                n = min(TILE_ROWS, n_rows - start)
                if n == 1:
                    fill_one_row(step, given, tile, out + start, n_rows)
                elif self.avx2:
                    fill_avx2(step, given, n, tile, out + start, n_rows)
                else:
                    fill_portable(step, given, n, tile, out + start, n_rows)
                start += n
                given.first += n * given.row_step
            PyMem_RawFree(scratch)
        return result
