# distutils: extra_compile_args = -fno-math-errno -fno-trapping-math
# Neither flag changes a result. They let loops with roots and choices be vectorised.
"""Sparsemax and entmax, their gradients and the loss, on the rows of matrices.

`forest.ops.simplex` passes packed matrices of one shape and float dtype. Few entries
of a long row matter, so a vector scan lists those, and the rest is done on the list.
Short rows are done a tile at a time, one in each lane.
"""

cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.float cimport DBL_EPSILON, FLT_EPSILON, FLT_MIN
from libc.math cimport (
    INFINITY, NAN, exp, expm1, fabs, isfinite, log, log1p, nextafter, pow, sqrt,
)
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from forest.ops.dispatch cimport Real, avx2_void, portable_void


cdef extern from "simplex.h" nogil:
    enum: GROUP
    void prepare_scan()
    size_t scan_avx2(
        const void*, bint is_double, size_t, double cut, int32_t* found, const void* out
    )
    void sum_gaps_avx2(
        const double*, size_t, size_t, bint, const double*, double*, double*
    )

cdef enum:
    LANES = 32
    MAX_TILE_WIDTH = 48

# In a gradient: finite, as it cancels where it is the only one so large
cdef double MAX_WEIGHT = 1e290

include "thresholds.pxi"

cdef struct Job:
    # The forward pass has logits, the gradient an output and a grad, and the loss
    # logits, an output and labels. The others are NULL.
    const void* logits
    const void* output
    const void* grad
    const void* labels
    void* out
    Py_ssize_t n_rows
    Py_ssize_t width
    bint is_double
    double alpha
    # Scratch, each for a row and GROUP more
    double* scores
    double* weights
    int32_t* found

cnp.import_array()
prepare_scan()


def forward(double alpha, bint avx2, logits, out):
    launch(logits, None, None, None, out, alpha, avx2)


def backward(double alpha, bint avx2, output, grad, out):
    launch(None, output, grad, None, out, alpha, avx2)


def loss(bint avx2, logits, output, labels, out):
    launch(logits, output, None, labels, out, 2, avx2)


cdef void* data_of(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef launch(logits, output, grad, labels, out, double alpha, bint avx2):
    cdef Job job
    job.logits, job.output = data_of(logits), data_of(output)
    job.grad, job.labels, job.out = data_of(grad), data_of(labels), data_of(out)
    job.n_rows, job.width = (output if logits is None else logits).shape
    job.is_double, job.alpha = cnp.PyArray_TYPE(out) == cnp.NPY_DOUBLE, alpha
    job.scores = <double*>PyMem_RawMalloc((job.width + GROUP) * (8 + 8 + 4))
    if not job.scores:
        raise MemoryError()
    job.weights = job.scores + job.width + GROUP
    job.found = <int32_t*>(job.weights + job.width + GROUP)
    with nogil:
        if avx2:
            run_avx2(&job)
        else:
            run_portable(&job)
        PyMem_RawFree(job.scores)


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
        const Real* logits = <const Real*>job.logits
        const Real* output = <const Real*>job.output
        Py_ssize_t at, n_rows, row = 0
        bint fits_tiles = job.alpha in (1.5, 2) and job.width <= MAX_TILE_WIDTH
    while row < job.n_rows:
        at, n_rows = row * job.width, 1
        if job.labels:
            out[row] = row_loss(job, logits + at, output + at, <Real*>job.labels + at)
        elif job.grad:
            backward_row(job, output + at, <Real*>job.grad + at, out + at, avx2)
        elif fits_tiles:
            n_rows = min(job.n_rows - row, <Py_ssize_t>LANES)
            forward_tile(job, logits + at, n_rows, out + at, avx2)
        else:
            forward_row(job, logits + at, out + at, avx2)
        row += n_rows


cdef inline void fill_with_nan(Real* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = NAN


cdef inline Py_ssize_t scan(
    const Job* job, const Real* values, Real cut, const Real* out, bint avx2
) noexcept nogil:
    """List in `job.found` the entries of a row that are above the cut, or NaN."""
    cdef Py_ssize_t i, done = 0, count = 0, width = job.width
    cdef int32_t* found = job.found
    if avx2:
        done = width & ~7
        count = scan_avx2(values, sizeof(Real) == 8, done, cut, found, out)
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
    return <Real>(top - reach - 4 * epsilon * (fabs(top) + reach) - FLT_MIN)


cdef inline void forward_row(
    const Job* job, const Real* logits, Real* out, bint avx2
) noexcept nogil:
    cdef:
        Real peaks[LANES]
        Real top = find_peaks(logits, job.width, &peaks[0])
        double* scores = job.scores
        double gap, scale = job.alpha - 1, threshold = -1
        Py_ssize_t count = scan(job, logits, cut_below(top, -1, job.alpha), out, avx2)
        Py_ssize_t i
        bint is_valid = isfinite(top), squares = job.alpha == 1.5
        bint is_polynomial = squares or job.alpha == 2

    if is_valid and is_polynomial and count > 8 * LANES:
        # The threshold of any few logits is a lower bound, and the peaks' a close one.
        for i in range(LANES):
            scores[i] = scale * (<double>peaks[i] - top)
        threshold = row_threshold(squares, scores, LANES, threshold, avx2)
        count = scan(job, logits, cut_below(top, threshold, job.alpha), out, avx2)
    for i in range(count):
        scores[i] = scale * (<double>logits[job.found[i]] - top)
        is_valid &= scores[i] == scores[i]
    if not is_valid:
        fill_with_nan(out, job.width)
        return

    memset(out, 0, job.width * sizeof(Real))
    if not is_polynomial:
        share_generally(job, count, out)
        return
    threshold = row_threshold(squares, scores, count, threshold, avx2)
    # Two loops, because only a vectorised choice is free of branches.
    for i in range(count):
        gap = positive_part(scores[i] - threshold)
        scores[i] = gap * gap if squares else gap
    for i in range(count):
        out[job.found[i]] = <Real>scores[i]


cdef inline void forward_tile(
    const Job* job, const Real* logits, Py_ssize_t n_rows, Real* out, bint avx2
) noexcept nogil:
    """Do sparsemax or entmax15 on up to LANES short rows."""
    cdef:
        Real tile[MAX_TILE_WIDTH * LANES]  # transposed
        Real tops[LANES]
        double scores[MAX_TILE_WIDTH * LANES]
        double thresholds[LANES]
        double faults[LANES]  # NaN for a row that has no answer, else 0
        double score, gap, scale = job.alpha - 1
        Py_ssize_t i, lane, width = job.width
        bint squares = job.alpha == 1.5
    for lane in range(LANES):
        tops[lane], faults[lane] = -INFINITY, 0
    for lane in range(LANES):
        for i in range(width):
            tile[i * LANES + lane] = logits[min(lane, n_rows - 1) * width + i]
    for i in range(width):
        for lane in range(LANES):
            tops[lane] = larger(tile[i * LANES + lane], tops[lane])
    for i in range(width):
        for lane in range(LANES):
            score = scale * (<double>tile[i * LANES + lane] - tops[lane])
            scores[i * LANES + lane] = score
            faults[lane] += 0 if score == score else score
    tile_thresholds(squares, scores, width, thresholds, avx2)
    for i in range(width):
        for lane in range(LANES):
            gap = positive_part(scores[i * LANES + lane] - thresholds[lane])
            gap += faults[lane]
            tile[i * LANES + lane] = <Real>(gap * gap if squares else gap)
    for lane in range(n_rows):
        for i in range(width):
            out[lane * width + i] = tile[i * LANES + lane]


cdef inline void share_generally(
    const Job* job, Py_ssize_t count, Real* out
) noexcept nogil:
    cdef:
        double mass = 0
        Py_ssize_t i
    if job.alpha < 2:
        weigh_softly(job.scores, count, job.alpha, job.weights)
    else:
        weigh_hard(job.scores, count, job.alpha, job.weights)
    for i in range(count):
        mass += job.weights[i]
    for i in range(count):
        out[job.found[i]] = <Real>(job.weights[i] / mass)


cdef inline void backward_row(
    const Job* job, const Real* output, const Real* grad, Real* out, bint avx2
) noexcept nogil:
    cdef:
        double* weights = job.weights
        double share, mean, total = 0, weighted = 0, origin = 0, alpha = job.alpha
        Py_ssize_t i, count = scan(job, output, 0, out, avx2)
    if alpha > 2:
        # The smallest share can outweigh the rest by so much that the mean would round
        # to its gradient. The result hangs on their difference, so measure from there.
        share = INFINITY
        for i in range(count):
            if output[job.found[i]] < share:
                share, origin = output[job.found[i]], grad[job.found[i]]
    for i in range(count):
        share = output[job.found[i]]
        if share != share:
            fill_with_nan(out, job.width)
            return
        weights[i] = (
            1 if alpha == 2
            else sqrt(share) if alpha == 1.5
            else share if alpha == 1
            else min(pow(share, 2 - alpha), MAX_WEIGHT)
        )
        total += weights[i]
        weighted += weights[i] * (grad[job.found[i]] - origin)
    mean = weighted / total
    memset(out, 0, job.width * sizeof(Real))
    for i in range(count):
        out[job.found[i]] = <Real>(weights[i] * (grad[job.found[i]] - origin - mean))


cdef inline Real row_loss(
    const Job* job, const Real* logits, const Real* output, const Real* labels
) noexcept nogil:
    cdef:
        double* terms = job.scores
        double p, q, term, total = 0
        Py_ssize_t i, width = job.width
    for i in range(width):
        p, q = output[i], labels[i]
        # Both sums in one, so that a large logit cancels before it is added.
        term = (p - q) * (logits[i] - (p + q) / 2)
        terms[i] = term if p != q else 0
    for i in range(width // GROUP):
        total += group_sum(terms + i * GROUP)
    for i in range(width - width % GROUP, width):
        total += terms[i]
    return <Real>total
