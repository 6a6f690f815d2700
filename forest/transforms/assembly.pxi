# Lay finished columns out as a block of rows.
# Uses: as_code of operations.pxi

cimport numpy as cnp
from libc.stdint cimport INT32_MAX, int32_t
from libc.string cimport memcpy


# A run of adjacent features that come from one read
cdef packed struct Outlet:
    int32_t read
    int32_t feature  # that takes the read's number
    int32_t first_row  # of the entries that its codes select
    int32_t n_codes  # 0 for a number


cdef class Assembly:
    """Lays finished reads out as a block for the kernel, dense or CSR."""

    cdef:
        const Outlet[::1] outlets
        const int32_t[::1] row_bounds
        const int32_t[::1] features
        const double[::1] values
        const double[::1] background  # what a dense row holds before any outlet
        Py_ssize_t max_entries  # in one row
        bint is_sparse

    def __init__(
        self, outlets, row_bounds, features, values, background, max_entries, is_sparse
    ):
        self.outlets = np.array(outlets, "i4, i4, i4, i4")
        self.row_bounds = np.asarray(row_bounds, np.int32)
        self.features = np.asarray(features, np.int32)
        self.values = np.asarray(values, np.float64)
        self.background = np.asarray(background, np.float64)
        self.max_entries, self.is_sparse = max_entries, is_sparse

    cdef block(self, const double* reads, Py_ssize_t n_rows):
        if self.is_sparse:
            return self.sparse_block(reads, n_rows)
        return self.dense_block(reads, n_rows)

    cdef cnp.ndarray new_dense_block(self, Py_ssize_t n_rows):
        cdef cnp.npy_intp[2] shape = [n_rows, self.background.shape[0]]
        return cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0)

    cdef dense_block(self, const double* reads, Py_ssize_t n_rows):
        cdef cnp.ndarray block = self.new_dense_block(n_rows)
        self.fill_rows(reads, n_rows, <double*>cnp.PyArray_DATA(block))
        return block

    cdef void fill_rows(
        self, const double* reads, Py_ssize_t n_rows, double* out
    ) noexcept:
        cdef:
            const Outlet* outlet
            const int32_t* bounds
            Py_ssize_t row, index, entry, width = self.background.shape[0]
            double x
        with nogil:
            for row in range(n_rows):
                memcpy(out, &self.background[0], width * sizeof(double))
                for index in range(self.outlets.shape[0]):
                    outlet = &self.outlets[index]
                    x = reads[outlet.read * n_rows + row]
                    if not outlet.n_codes:
                        out[outlet.feature] = x
                        continue
                    bounds = self.entries_of(outlet, x)
                    for entry in range(bounds[0], bounds[1]):
                        out[self.features[entry]] = self.values[entry]
                out += width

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
