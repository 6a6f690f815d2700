"""The tree-prediction core: this file faces Python, and `_kernels/` does the work.

Tables come from `forest.engine`, which has checked every index in them. Blocks of
input are checked here, so that none can make a kernel read out of bounds.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.math cimport exp, fabs, isinf, log1p
from libc.stdint cimport (
    INT8_MIN, INT32_MAX, int8_t, int32_t, int64_t, uint8_t, uint32_t
)
from libc.string cimport memcpy, memset

from forest._kernels.tables cimport (  # no-cython-lint: used by the included files
    COLUMN_ROOM, CONTROL_LEAF, CONTROL_MISSING_LEFT, CONTROL_RELAY, CONTROL_SPECIAL,
    INFINITY_BITS, KEY_HIGHEST, KEY_LOWEST, KEY_MISSING, MAX_CURSORS, MAX_PAGE_LADDERS,
    MAX_SET_LADDERS, PAGE_TREES, ROW_SET_BYTES, TAG_NUMBER_SHIFT,
    TAG_ROW_MASK, TILE_ROWS, Cursors, Node, Page, RowSet, SearchTrees, Stream,
    column_of,
)

import numpy as np

from forest.errors import RefusedValueError


cdef extern from "compiler.h" nogil:
    # All that such a function calls is inlined, and so is vectorised for AVX2.
    ctypedef void avx2_void "AVX2 INLINE_CALLEES void"

cdef extern from "walk.h" nogil:
    enum:
        HELD_KEYS

    void prepare_walk()
    void fetch_ahead(Stream*, Py_ssize_t)
    uint32_t advance_avx2(const Node*, int, const int32_t*, Cursors*, int, size_t, int)
    uint32_t advance_one_row_avx2(
        const Node*, int, const int32_t*, size_t, Cursors*, int, size_t
    )
    size_t retire_avx2(Cursors*, int, size_t, const uint32_t*, size_t)

cdef extern from "search.h" nogil:
    void search_row_avx2(const SearchTrees*, size_t, const int32_t*, int32_t*)
    void search_column_avx2(const SearchTrees*, size_t, int32_t*, size_t)

cdef extern from "columns.h" nogil:
    enum:
        WINDOW_COLUMNS

    ctypedef enum CellType:
        KEY_CELLS, FLOAT_CELLS, DOUBLE_CELLS

    void transpose_window_avx2(const char*, Py_ssize_t, Py_ssize_t, CellType, int32_t*)
    void find_rows_above_avx2(const int32_t*, int, int32_t, RowSet*)

cdef extern from "bits.h" nogil:
    enum:
        FUSED_TREES

    ctypedef struct ScaledSplit:
        pass

    void find_exits_portable(
        const ScaledSplit*, size_t, int, const RowSet*, const uint32_t*, uint8_t*
    )
    void find_exits_avx2(
        const ScaledSplit*, size_t, int, const RowSet*, const uint32_t*, uint8_t*
    )
    void add_exits(const double**, size_t, int, const uint8_t*, size_t, double*, size_t)

cdef extern from "pages.h" nogil:
    ctypedef struct Backlog:
        const double* values
        uint32_t leaves[PAGE_TREES]
        size_t count
        double* margin

    void clear_backlog(Backlog*, size_t, double)
    void turn_pages_avx2(
        const Page*, size_t, const int8_t*, size_t, const uint8_t*, Backlog*, uint8_t*
    )

cdef extern from "avx512.h" nogil:
    size_t row_of_sum(size_t place)
    void find_exits_avx512(
        const ScaledSplit*, size_t, int, const RowSet*, const uint32_t*, uint8_t*
    )
    void add_exits_avx512(const uint32_t*, int, const uint8_t*, size_t, double*)

cdef enum:
    CACHE_LINE = 64
    STACK_SCRATCH_BYTES = 16384
    # In estimated cycles. Handing the GIL over would take much of so short a time.
    BRIEF_COST = 8000

# As in forest.engine.engine.Output
cdef enum:
    MARGINS, RESPONSES, LEAVES, LINEAR_VALUES, KEYS

include "_kernels/keys.pxi"
include "_kernels/columns.pxi"
include "_kernels/walk.pxi"
include "_kernels/bits.pxi"
include "_kernels/sums.pxi"
include "_kernels/pages.pxi"
include "_kernels/linear.pxi"
include "_kernels/sorting.pxi"
include "_kernels/schedule.pxi"

cnp.import_array()
prepare_walk()


cdef class _Holder:
    """Keeps alive the arrays that its C structures point into."""

    cdef list arrays

    def __cinit__(self):
        self.arrays = []

    cdef const void* hold(self, array, dtype) except? NULL:
        if array is None:
            return NULL
        self.arrays.append(np.require(array, dtype, ["C", "A"]))
        return cnp.PyArray_DATA(self.arrays[len(self.arrays) - 1])

    cdef const int32_t* ints(self, array) except? NULL:
        return <const int32_t*>self.hold(array, np.int32)

    cdef const double* floats(self, array) except? NULL:
        return <const double*>self.hold(array, np.float64)

    cdef SearchTrees search_trees(self, trees) except *:
        return SearchTrees(
            self.ints(trees.levels), self.ints(trees.starts), self.ints(trees.n_cuts)
        )


cdef class Schedule(_Holder):
    """A `forest.engine.planning.Plan` in the form that the kernels read."""

    cdef:
        Tops tops
        Pages pages
        Pace pace
        Py_ssize_t stretch_rows
        Py_ssize_t span_rows
        Py_ssize_t min_sorted_rows
        double row_cost

    def __init__(self, plan):
        self.pace.first_steps = plan.first_steps
        self.pace.later_steps = plan.later_steps
        self.pace.avx2, self.pace.looks_ahead = plan.avx2, plan.looks_ahead
        self.pace.typical_steps = plan.typical_steps
        self.stretch_rows = plan.stretch_rows
        self.span_rows = plan.span_rows
        self.min_sorted_rows = plan.min_sorted_rows
        self.row_cost = plan.row_cost
        if plan.tops is not None:
            self._take_tops(plan.tops, plan)
        if plan.pages is not None:
            self._take_pages(plan.pages)

    cdef _take_pages(self, pages):
        self.pages.pages = <const Page*>self.hold(pages.pages, np.uint8)
        self.pages.book_bounds = self.ints(pages.book_bounds)
        self.pages.node_values = self.floats(pages.node_values)
        self.pages.n_ladders = len(pages.ladder_columns)
        self.pages.n_plain_ladders = pages.n_plain_ladders
        self.pages.ladder_columns = self.ints(pages.ladder_columns)
        self.pages.missing_left = self.ints(pages.missing_left)
        self.pages.cuts = self.search_trees(pages.cuts)
        if len(pages.set_bits):
            self.pages.set_bits = <const uint8_t*>self.hold(pages.set_bits, np.uint8)
            self.pages.set_row_bytes = pages.set_bits.shape[1]
            self.pages.first_set_rows = self.ints(pages.first_set_rows)
            self.pages.set_run_bounds = self.ints(pages.set_run_bounds)

    cdef _take_tops(self, tops, plan):
        self.tops.split_bounds = self.ints(tops.split_bounds)
        self.tops.splits = <const ScaledSplit*>self.hold(tops.scaled_splits, None)
        self.tops.n_levels = self.ints(tops.n_levels)
        self.tops.exit_nodes = <const uint32_t*>self.ints(tops.exit_nodes)
        self.tops.exit_values = self.floats(tops.exit_values)
        self.tops.avx2, self.tops.avx512 = plan.avx2, plan.avx512
        if plan.avx512 and tops.exit_halves is not None:
            self.tops.exit_halves = <const uint32_t*>self.ints(tops.exit_halves)
            self.tops.n_slots = tops.exit_halves.shape[3]
        self.tops.adding_order = self.ints(tops.adding_order)
        self.tops.steps_left = self.ints(tops.steps_left)
        self.tops.n_ladders = len(tops.ladder_columns)
        self.tops.ladder_columns = self.ints(tops.ladder_columns)
        self.tops.ladder_of_column = self.ints(tops.ladder_of_column)
        self.tops.cut_bounds = self.ints(tops.cut_bounds)
        self.tops.cuts = self.ints(tops.cuts)
        self.tops.cut_trees = self.search_trees(tops.cut_trees)
        self.tops.set_bounds = self.ints(tops.set_bounds)
        self.tops.term_bounds = self.ints(tops.term_bounds)
        self.tops.terms = self.ints(tops.terms)
        self.tops.n_tests = tops.n_tests
        self.tops.n_row_sets = tops.n_row_sets
        self.tops.max_cuts = np.diff(tops.cut_bounds).max(initial=0)


cdef class Kernel(_Holder):
    """Scores blocks of rows on one model. Any number of threads may share it."""

    cdef:
        Reader reader
        Trees trees
        Values values
        Linear linear
        OutputTransform transform
        Py_ssize_t max_steps
        Schedule few_rows_schedule
        Py_ssize_t few_rows

    def __init__(self, layout, Schedule few_rows_schedule not None, few_rows):
        self.few_rows_schedule, self.few_rows = few_rows_schedule, few_rows
        self.trees.n_trees = layout.n_trees
        self.trees.bounds = self.ints(layout.tree_bounds)
        self.trees.nodes = <const Node*>self.ints(layout.nodes)
        self.trees.set_cuts = self.ints(layout.set_cuts)
        self.trees.jump_shift = layout.jump_shift
        self.max_steps = layout.survey.max_steps
        self._take_schema(layout, layout.schema)
        self._take_values(layout)
        self._take_task(layout, layout.task)

    cdef _take_schema(self, layout, schema):
        cdef:
            Reader* reader = &self.reader
            Py_ssize_t column
        reader.n_features = schema.n_features
        reader.n_columns = len(layout.features) + 1
        reader.feature_of_column = self.ints(np.insert(layout.features, 0, 0))
        columns = np.zeros(schema.n_features, np.int32)
        columns[layout.features] = np.arange(1, reader.n_columns)
        reader.key_column_of = self.ints(columns)
        if schema.precision == "float64":
            reader.cut_bounds = self.ints(np.insert(layout.cut_bounds, 0, 0))
            reader.cuts = self.floats(layout.cuts)
            reader.float32_cuts = self.search_trees(layout.float32_cuts())
        reader.missing_ranges = self.floats(schema.missing_ranges)
        reader.refuses_nan = not schema.allows_nan
        reader.refuses_infinity = not schema.allows_infinity
        reader.refuses_stored_nan = schema.stored_nan == "refused"
        is_highest = schema.stored_nan == "highest"
        reader.stored_nan_key = KEY_HIGHEST if is_highest else KEY_MISSING

        cdef double absent = np.nan if schema.absent_entry == "missing" else 0
        cdef int32_t* keys = <int32_t*>self.ints(np.full(reader.n_columns, KEY_LOWEST))
        for column in range(1, reader.n_columns):
            keys[column] = key_of(reader, column, absent)
        reader.absent_keys = keys

    cdef _take_values(self, layout):
        values = layout.values
        self.values.width = values.shape[1]
        self.values.dense = self.floats(values)
        self.values.first_margin = self.ints(layout.first_margin)
        self.values.all_first_margins_equal = np.ptp(layout.first_margin) == 0
        if values.shape[1] > 2 and 3 * np.count_nonzero(values) <= values.size:
            self.values.terms = <const Term*>self.hold(list_terms(values), None)
        if layout.linear is not None:
            self.linear.constants = self.floats(layout.linear.constants)
            self.linear.bounds = self.ints(layout.linear.bounds)
            self.linear.features = self.ints(layout.linear.features)
            self.linear.weights = self.floats(layout.linear.weights)

    cdef _take_task(self, layout, task):
        self.transform.n_margins = task.n_margins
        self.transform.start = self.floats(layout.start)
        self.transform.divisor = self.floats(layout.divisor)
        self.transform.offset = self.floats(layout.offset)
        self.transform.link = task.link
        self.transform.scale = task.scale
        self.transform.n_targets = len(task.target_bounds) - 1
        self.transform.target_bounds = self.ints(task.target_bounds)
        self.transform.adds_complement = task.adds_complement

    def responses(self, margins):
        """Return what `score` gives as responses for the rows with these margins."""
        cdef:
            cnp.ndarray given = cnp.PyArray_FROMANY(
                margins, cnp.NPY_DOUBLE, 2, 2, cnp.NPY_ARRAY_CARRAY_RO
            )
            const double* source = <double*>cnp.PyArray_DATA(given)
            Py_ssize_t row, n_margins = self.transform.n_margins
            cnp.npy_intp shape[2]
        if cnp.PyArray_DIM(given, 1) != n_margins:
            raise ValueError(f"Expected {n_margins} margins in each row.")
        shape[0] = cnp.PyArray_DIM(given, 0)
        shape[1] = n_margins + self.transform.adds_complement
        result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
        cdef double* rows = <double*>cnp.PyArray_DATA(result)
        with nogil:
            for row in range(shape[0]):
                memcpy(rows + row * shape[1], source + row * n_margins, 8 * n_margins)
                link_row(&self.transform, rows + row * shape[1])
        return result

    def score(self, X, Schedule schedule not None, int output, bint flat=False):
        """Return one kind of output for a block, a row for each row.

        X is a matrix of floats, or a tuple of the data, indices and indptr of CSR
        rows that nothing else can alter. With `flat`, a single column loses its axis.
        """
        cdef Job job
        self.start_job(&job, schedule)
        if isinstance(X, tuple):
            job.block = sparse_block(
                <cnp.ndarray?>X[0], <cnp.ndarray?>X[1], <cnp.ndarray?>X[2],
                self.reader.n_features,
            )
        elif self.reads_in_place(X, INT32_MAX):
            job.block = dense_block(X)
        else:
            raise TypeError("A dense block must be an aligned matrix of floats.")

        if output == KEYS:
            return keys_of(&self.reader, &job.block, job.pace.avx2)
        result = new_result(&job, output, flat)
        cdef Py_ssize_t cell = run_with_scratch(&job)
        if cell >= 0:
            raise refusal(&job.block, divmod(cell, self.reader.n_features))
        return result.T if output == LEAVES else result

    def score_few(self, X, int output, bint flat, Schedule schedule=None):
        """Score X if it is acceptable rows of floats, and else return None.

        Without a schedule, they must be few.
        """
        cdef Job job
        if not self.reads_in_place(X, self.few_rows if schedule is None else INT32_MAX):
            return None
        self.start_job(&job, self.few_rows_schedule if schedule is None else schedule)
        job.block = dense_block(X)
        result = new_result(&job, output, flat)
        if run_with_scratch(&job) >= 0:
            return None
        return result.T if output == LEAVES else result

    cdef inline bint reads_in_place(self, X, Py_ssize_t max_rows) noexcept:
        return (
            cnp.PyArray_CheckExact(X)
            and is_float_array(X, 2)
            and cnp.PyArray_DIM(X, 0) <= max_rows
            and cnp.PyArray_DIM(X, 1) == self.reader.n_features
        )

    cdef inline void start_job(self, Job* job, Schedule schedule) noexcept:
        job.reader, job.trees = &self.reader, &self.trees
        job.values, job.linear = &self.values, &self.linear
        job.transform = &self.transform
        job.tops = &schedule.tops if schedule.tops.split_bounds else NULL
        job.pages = &schedule.pages if schedule.pages.pages else NULL
        job.pace = schedule.pace
        job.pace.max_steps = self.max_steps
        job.stretch_rows, job.span_rows = schedule.stretch_rows, schedule.span_rows
        job.min_sorted_rows, job.row_cost = schedule.min_sorted_rows, schedule.row_cost


cdef list_terms(values):
    """Chain the values of each row that are not zero, as `Values` describes."""
    is_term = values != 0
    is_term[:, 0] |= ~is_term.any(axis=1)
    rows, margins = np.nonzero(is_term)
    is_later = np.diff(rows, prepend=-1) == 0
    places = np.where(is_later, len(values) - 1 + np.cumsum(is_later), rows)
    terms = np.empty(len(rows), [("value", "f8"), ("margin", "i4"), ("next", "i4")])
    terms["value"][places] = values[rows, margins]
    terms["margin"][places] = margins
    terms["next"][places] = np.append((places * is_later)[1:], 0)
    return terms


cdef inline bint is_float_array(cnp.ndarray array, int ndim) noexcept:
    cdef int kind = cnp.PyArray_TYPE(array)
    return (
        cnp.PyArray_NDIM(array) == ndim
        and (kind == cnp.NPY_FLOAT or kind == cnp.NPY_DOUBLE)
        and cnp.PyArray_ISBEHAVED_RO(array)
    )


cdef Block dense_block(cnp.ndarray X) noexcept:
    return Block(
        cnp.PyArray_DIM(X, 0), cnp.PyArray_BYTES(X),
        cnp.PyArray_TYPE(X) == cnp.NPY_DOUBLE,
        cnp.PyArray_STRIDE(X, 0), cnp.PyArray_STRIDE(X, 1), NULL, NULL,
    )


cdef inline bint is_int32_vector(cnp.ndarray array) noexcept:
    return (
        cnp.PyArray_NDIM(array) == 1
        and cnp.PyArray_ISSIGNED(array)
        and cnp.PyArray_ITEMSIZE(array) == 4
        and cnp.PyArray_ISCARRAY_RO(array)
    )


cdef bint are_sorted_rows(
    const int32_t* indices, const int32_t* indptr, Py_ssize_t n_rows,
    Py_ssize_t n_features,
) noexcept nogil:
    """Check CSR rows whose first and last bounds are known to be right."""
    cdef:
        Py_ssize_t row, entry
        int32_t previous
        bint ascends = True
    for row in range(n_rows):
        ascends &= indptr[row] <= indptr[row + 1]
    if not ascends:
        return False
    for row in range(n_rows):
        previous = -1
        for entry in range(indptr[row], indptr[row + 1]):
            ascends &= previous < indices[entry]
            previous = indices[entry]
        ascends &= previous < n_features
    return ascends


cdef Block sparse_block(
    cnp.ndarray data, cnp.ndarray columns, cnp.ndarray row_bounds, Py_ssize_t n_features
) except *:
    cdef:
        const int32_t* indices = <const int32_t*>cnp.PyArray_DATA(columns)
        const int32_t* indptr = <const int32_t*>cnp.PyArray_DATA(row_bounds)
        Py_ssize_t n_rows = cnp.PyArray_SIZE(row_bounds) - 1
        bint is_valid = (
            is_float_array(data, 1)
            and cnp.PyArray_IS_C_CONTIGUOUS(data)
            and is_int32_vector(columns)
            and is_int32_vector(row_bounds)
            and n_rows >= 0
            and indptr[0] == 0
            and indptr[n_rows] == cnp.PyArray_SIZE(columns) == cnp.PyArray_SIZE(data)
        )
    if is_valid:
        with nogil:
            is_valid = are_sorted_rows(indices, indptr, n_rows, n_features)
    if not is_valid:
        raise ValueError("A sparse block must be CSR with sorted, distinct indices.")
    return Block(
        n_rows, cnp.PyArray_BYTES(data), cnp.PyArray_TYPE(data) == cnp.NPY_DOUBLE,
        0, 0, indices, indptr,
    )


cdef cnp.ndarray new_result(Job* job, int output, bint flat):
    cdef:
        cnp.npy_intp shape[2]
        cnp.ndarray result
    job.margins, job.leaves, job.linear_values = NULL, NULL, NULL
    if output == LEAVES:
        shape[0], shape[1] = job.trees.n_trees, job.block.n_rows
        result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_INT32, 0)
        job.leaves = <uint32_t*>cnp.PyArray_DATA(result)
    elif output == LINEAR_VALUES:
        if not job.linear.constants:
            raise ValueError("The model has no linear leaves.")
        shape[0], shape[1] = job.block.n_rows, job.trees.n_trees
        result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)
        job.linear_values = <double*>cnp.PyArray_DATA(result)
    else:
        job.as_responses = output == RESPONSES
        job.stride = job.transform.n_margins
        job.stride += job.as_responses & job.transform.adds_complement
        shape[0], shape[1] = job.block.n_rows, job.stride
        flat &= job.stride == 1
        result = cnp.PyArray_EMPTY(2 - flat, shape, cnp.NPY_DOUBLE, 0)
        job.margins = <double*>cnp.PyArray_DATA(result)
    return result


cdef Py_ssize_t run_with_scratch(Job* job) except -2:
    cdef:
        char on_stack[STACK_SCRATCH_BYTES]
        void* on_heap = NULL
        size_t size = place_scratch(job, 0) + CACHE_LINE, start = <size_t>on_stack
        Py_ssize_t cell
    if size > STACK_SCRATCH_BYTES:
        on_heap = PyMem_RawMalloc(size)
        if not on_heap:
            raise MemoryError()
        start = <size_t>on_heap
    place_scratch(job, (start // CACHE_LINE + 1) * CACHE_LINE)
    if not on_heap and job.block.n_rows * job.row_cost < BRIEF_COST:
        return run_job(job)
    with nogil:
        cell = run_job(job)
        PyMem_RawFree(on_heap)
    return cell


cdef keys_of(const Reader* reader, const Block* block, bint avx2):
    cdef:
        Py_ssize_t row, n_columns = reader.n_columns
        Py_ssize_t cell = find_refused_cell(reader, block, 0, block.n_rows, avx2)
        cnp.ndarray result = np.empty((block.n_rows, n_columns), np.int32)
        int32_t* keys = <int32_t*>cnp.PyArray_DATA(result)
    if cell >= 0:
        raise refusal(block, divmod(cell, reader.n_features))
    if block.indptr:
        for row in range(block.n_rows):
            memcpy(keys + row * n_columns, reader.absent_keys, 4 * n_columns)
        write_entries(reader, block, 0, block.n_rows, keys, False)
    else:
        read_dense(reader, block, 0, block.n_rows, keys, avx2)
    return result


cdef refusal(const Block* block, tuple cell):
    cdef Py_ssize_t row = cell[0], feature = cell[1], entry
    if block.indptr:
        entry = block.indptr[row]
        while block.indices[entry] != feature:
            entry += 1
        value = entry_at(block, entry)
    else:
        value = value_at(block, row * block.row_stride + feature * block.feature_stride)
    return RefusedValueError(row, feature, value)
