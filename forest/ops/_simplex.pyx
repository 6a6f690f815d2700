# distutils: extra_compile_args = -fno-math-errno -fno-trapping-math
# Neither flag changes a result. They let loops with roots and choices be vectorised.
"""Sparsemax and entmax, their gradients and the loss, on the rows of matrices.

`forest.ops.simplex` passes packed matrices of one shape and float dtype. Few entries
of a long row matter, so a vector scan lists those, and the rest is done on the list.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.float cimport DBL_EPSILON, FLT_EPSILON
from libc.math cimport INFINITY, NAN, exp, expm1, fabs, isfinite, log, log1p, pow, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

from forest.ops.dispatch cimport Real, avx2_void, portable_void, prefetch


cdef extern from "scan.h" nogil:
    void prepare_scan()
    size_t scan_avx2(const void*, bint is_double, size_t, double cut, int32_t* found)

include "thresholds.pxi"

cdef enum:
    LANES = 32

cdef struct Job:
    const void* values  # the logits, or for a gradient the saved output
    const void* grad  # NULL in the forward pass
    void* out
    Py_ssize_t n_rows
    Py_ssize_t width
    bint is_double
    double alpha
    # Scratch, each for a row
    double* scores
    int32_t* found

cnp.import_array()
prepare_scan()


def transform(
    cnp.ndarray values, cnp.ndarray grad, cnp.ndarray out, double alpha, bint avx2
):
    """Write entmax of the values or, given `grad`, the gradient at that output."""
    cdef Job job
    job.values, job.out = cnp.PyArray_DATA(values), cnp.PyArray_DATA(out)
    job.grad = NULL if grad is None else cnp.PyArray_DATA(grad)
    job.n_rows, job.width = cnp.PyArray_DIM(out, 0), cnp.PyArray_DIM(out, 1)
    job.is_double = cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE
    job.alpha = alpha
    job.scores = <double*>PyMem_RawMalloc(job.width * (8 + 4))
    if not job.scores:
        raise MemoryError()
    job.found = <int32_t*>(job.scores + job.width)
    with nogil:
        if avx2:
            run_avx2(&job)
        else:
            run_portable(&job)
        PyMem_RawFree(job.scores)


def loss(cnp.ndarray logits, cnp.ndarray output, cnp.ndarray labels, cnp.ndarray out):
    cdef:
        void* z = cnp.PyArray_DATA(logits)
        void* p = cnp.PyArray_DATA(output)
        void* q = cnp.PyArray_DATA(labels)
        void* losses = cnp.PyArray_DATA(out)
        Py_ssize_t n_rows = cnp.PyArray_DIM(logits, 0)
        Py_ssize_t width = cnp.PyArray_DIM(logits, 1)
    with nogil:
        if cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE:
            loss_rows(<double*>z, <double*>p, <double*>q, <double*>losses, n_rows, width)
        else:
            loss_rows(<float*>z, <float*>p, <float*>q, <float*>losses, n_rows, width)


cdef portable_void run_portable(const Job* job) noexcept nogil:
    run(job, False)


cdef avx2_void run_avx2(const Job* job) noexcept nogil:
    run(job, True)


cdef inline void run(const Job* job, bint avx2) noexcept nogil:
    if job.is_double:
        run_rows(job, <double*>job.out, avx2)
    else:
        run_rows(job, <float*>job.out, avx2)


cdef inline void run_rows(const Job* job, Real* out, bint avx2) noexcept nogil:
    cdef:
        const Real* values = <const Real*>job.values
        const Real* grad = <const Real*>job.grad
        Py_ssize_t row, at
    for row in range(job.n_rows):
        at = row * job.width
        if grad:
            backward_row(job, values + at, grad + at, out + at, avx2)
        else:
            forward_row(job, values + at, out + at, avx2)


cdef inline Family family_of(double alpha) noexcept nogil:
    return SPARSEMAX if alpha == 2 else ENTMAX15 if alpha == 1.5 else GENERAL


cdef inline void fill_with_nan(Real* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = NAN


cdef inline Py_ssize_t scan(
    const Job* job, const Real* values, Real cut, bint avx2
) noexcept nogil:
    """List in `job.found` the entries of a row that are above the cut, or NaN."""
    cdef Py_ssize_t i, done = 0, count = 0, width = job.width
    cdef int32_t* found = job.found
    if avx2:
        done = width & ~7
        count = scan_avx2(values, sizeof(Real) == 8, done, cut, found)
    for i in range(done, width):
        found[count] = i
        count += not values[i] <= cut
    return count


cdef inline Real larger(Real value, Real best) noexcept nogil:
    return value if value > best else best


cdef inline Real find_peaks(
    const Real* logits, Py_ssize_t width, Real* peaks
) noexcept nogil:
    """Write the largest logit of each lane and return that of all, ignoring NaN."""
    cdef:
        Py_ssize_t i, lane, done = width - width % LANES
        Real top = -INFINITY
    for lane in range(LANES):
        peaks[lane] = -INFINITY
    for i in range(width // LANES):
        for lane in range(LANES):
            peaks[lane] = larger(logits[i * LANES + lane], peaks[lane])
    for lane in range(width - done):
        peaks[lane] = larger(logits[done + lane], peaks[lane])
    for lane in range(min(width, LANES)):
        top = larger(peaks[lane], top)
    return top


cdef inline Real cut_below(Real top, double score, double alpha) noexcept nogil:
    """Return a logit that is below all with this score or more, however it rounds."""
    cdef double reach = -score / (alpha - 1)
    cdef double epsilon = DBL_EPSILON if Real is double else FLT_EPSILON
    return <Real>(top - reach - 4 * epsilon * (fabs(top) + reach))


cdef inline void forward_row(
    const Job* job, const Real* logits, Real* out, bint avx2
) noexcept nogil:
    cdef:
        Real peaks[LANES]
        Real top = find_peaks(logits, job.width, &peaks[0])
        Family family = family_of(job.alpha)
        double* scores = job.scores
        double gap, scale = job.alpha - 1, threshold = -1
        Py_ssize_t i, count = scan(job, logits, cut_below(top, -1, job.alpha), avx2)
        bint is_valid = isfinite(top)

    if is_valid and family != GENERAL and count > 2 * LANES:
        # The threshold of any few logits is a lower bound, and the peaks' a close one.
        for i in range(LANES):
            scores[i] = scale * (<double>peaks[i] - top)
        threshold = polynomial_threshold(family, scores, LANES, threshold)
        count = scan(job, logits, cut_below(top, threshold, job.alpha), avx2)
    for i in range(count):
        scores[i] = scale * (<double>logits[job.found[i]] - top)
        is_valid &= scores[i] == scores[i]
    if not is_valid:
        fill_with_nan(out, job.width)
        return

    memset(out, 0, job.width * sizeof(Real))
    if family == GENERAL:
        share_generally(job, logits, top, count, out)
        return
    threshold = polynomial_threshold(family, scores, count, threshold)
    for i in range(count):
        gap = positive_part(scale * (<double>logits[job.found[i]] - top) - threshold)
        out[job.found[i]] = <Real>(gap if family == SPARSEMAX else gap * gap)


cdef inline void share_generally(
    const Job* job, const Real* logits, double top, Py_ssize_t count, Real* out
) noexcept nogil:
    cdef:
        double* weights = job.scores
        double level, gap, mass = 0, alpha = job.alpha
        Py_ssize_t i
    if alpha < 2:
        level = soft_rise(job.scores, count, alpha)
    else:
        level = hard_threshold(job.scores, count, alpha)
    for i in range(count):
        gap = (alpha - 1) * (logits[job.found[i]] - top) - level
        weights[i] = soft_weight(gap, alpha) if alpha < 2 else hard_weight(gap, alpha)
        mass += weights[i]
    for i in range(count):
        out[job.found[i]] = <Real>(weights[i] / mass)


cdef inline void backward_row(
    const Job* job, const Real* output, const Real* grad, Real* out, bint avx2
) noexcept nogil:
    cdef:
        double* weights = job.scores
        double share, mean, total = 0, weighted = 0, alpha = job.alpha
        Py_ssize_t i, count = scan(job, output, 0, avx2)
    for i in range(count):
        share = output[job.found[i]]
        if share != share:
            fill_with_nan(out, job.width)
            return
        weights[i] = (
            1 if alpha == 2
            else sqrt(share) if alpha == 1.5
            else share if alpha == 1
            else pow(share, 2 - alpha)
        )
        total += weights[i]
        weighted += weights[i] * grad[job.found[i]]
    mean = weighted / total
    memset(out, 0, job.width * sizeof(Real))
    for i in range(count):
        out[job.found[i]] = <Real>(weights[i] * (grad[job.found[i]] - mean))


cdef void loss_rows(
    const Real* logits, const Real* output, const Real* labels, Real* out,
    Py_ssize_t n_rows, Py_ssize_t width,
) noexcept nogil:
    cdef:
        double p, q, total
        Py_ssize_t row, i
    for row in range(n_rows):
        total = 0
        for i in range(row * width, (row + 1) * width):
            p, q = output[i], labels[i]
            # Both sums in one, so that a large logit cancels before it is added.
            if p != q:
                total += (p - q) * (logits[i] - (p + q) / 2)
        out[row] = <Real>total
