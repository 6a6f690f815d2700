"""What wrappers do with their members' results.

One row would spend a microsecond in each of the many NumPy calls that these loops
replace. They round in scikit-learn's order, because a label can hang on a tie.
"""

cimport numpy as cnp
from libc.math cimport M_SQRT1_2, erfc, exp, log

import numpy as np

cnp.import_array()

cdef double LOG_OFFSET = 1e-12  # scikit-learn's, which keeps a logarithm finite


cdef struct Matrix:
    double* cells
    Py_ssize_t n_rows
    Py_ssize_t width


cdef Matrix view(cnp.ndarray array) except *:
    """Check an array. A typed memoryview would cost as much as a small model."""
    if not (
        array is not None
        and cnp.PyArray_NDIM(array) == 2
        and cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE
        and cnp.PyArray_ISCARRAY_RO(array)
    ):
        raise TypeError("Expected a C-contiguous matrix of float64.")
    return Matrix(
        <double*>cnp.PyArray_DATA(array),
        cnp.PyArray_DIM(array, 0),
        cnp.PyArray_DIM(array, 1),
    )


cdef cnp.ndarray zeros(Py_ssize_t n_rows, Py_ssize_t width):
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = n_rows, width
    return cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, 0)


cdef inline int require(bint fits) except -1:
    if not fits:
        raise ValueError("The results of a wrapper's members do not fit together.")
    return 0


cdef inline void normalize(double* row, Py_ssize_t width, double empty) noexcept nogil:
    cdef:
        double total = 0
        Py_ssize_t i
    for i in range(width):
        total += row[i]
    for i in range(width):
        row[i] = row[i] / total if total != 0 else empty


def weighted_mean(list arrays not None, tuple weights not None, double total_weight):
    require(len(arrays) == len(weights) > 0)
    cdef:
        Matrix term = view(arrays[0])
        cnp.ndarray result = zeros(term.n_rows, term.width)
        Matrix mean = view(result)
        Py_ssize_t member, i, size = mean.n_rows * mean.width
        double weight
    for member in range(len(arrays)):
        term, weight = view(arrays[member]), weights[member]
        require(term.n_rows == mean.n_rows and term.width == mean.width)
        for i in range(size):
            mean.cells[i] += term.cells[i] * weight
    for i in range(size):
        mean.cells[i] /= total_weight
    return result


def tally(list choices not None, tuple weights not None, Py_ssize_t n_classes):
    """Sum for each class the weights of the members that chose it."""
    require(len(choices) == len(weights) > 0)
    cdef:
        Matrix chosen = view(choices[0])
        cnp.ndarray result = zeros(chosen.n_rows, n_classes)
        Matrix votes = view(result)
        Py_ssize_t member, row
        double weight
    for member in range(len(choices)):
        chosen, weight = view(choices[member]), weights[member]
        require(chosen.n_rows == votes.n_rows and chosen.width == 1)
        for row in range(votes.n_rows):
            require(0 <= chosen.cells[row] < n_classes)
            votes.cells[row * n_classes + <Py_ssize_t>chosen.cells[row]] += weight
    return result


def side_by_side(list arrays not None, tuple skipped not None):
    """Join arrays, less the first ``skipped[i]`` columns of each."""
    require(len(arrays) == len(skipped) > 0)
    cdef:
        Matrix part, whole
        Py_ssize_t member, row, i, first, start = 0
    for member in range(len(arrays)):
        part, first = view(arrays[member]), skipped[member]
        require(0 <= first <= part.width)
        start += part.width - first
    result = zeros(part.n_rows, start)
    whole, start = view(result), 0
    for member in range(len(arrays)):
        part, first = view(arrays[member]), skipped[member]
        require(part.n_rows == whole.n_rows)
        for row in range(whole.n_rows):
            for i in range(first, part.width):
                whole.cells[row * whole.width + start + i - first] = (
                    part.cells[row * part.width + i]
                )
        start += part.width - first
    return result


def first_largest(scores):
    """Return a column with the place of each row's first largest score."""
    cdef:
        Matrix given = view(scores)
        cnp.ndarray result = zeros(given.n_rows, 1)
        double* places = view(result).cells
        double* cells
        Py_ssize_t row, i, best
    for row in range(given.n_rows):
        cells, best = given.cells + row * given.width, 0
        for i in range(1, given.width):
            # As in NumPy, the first NaN wins.
            if cells[best] == cells[best] and not cells[i] <= cells[best]:
                best = i
        places[row] = best
    return result


def are_above(scores, double cut):
    """Return 1 for each score above `cut`, and 0 for any other."""
    cdef:
        Matrix given = view(scores)
        cnp.ndarray result = zeros(given.n_rows, given.width)
        double* flags = view(result).cells
        Py_ssize_t i
    for i in range(given.n_rows * given.width):
        flags[i] = given.cells[i] > cut
    return result


def apply_threshold(scores, Py_ssize_t positive, double threshold):
    """Choose between two classes, by their probabilities or by the second's margin."""
    cdef:
        Matrix given = view(scores)
        cnp.ndarray result = zeros(given.n_rows, 1)
        double* places = view(result).cells
        double score
        Py_ssize_t row
    require(1 <= given.width <= 2 and 0 <= positive <= 1)
    for row in range(given.n_rows):
        if given.width == 2:
            score = given.cells[2 * row + positive]
        else:
            score = given.cells[row] if positive else -given.cells[row]
        places[row] = positive if score >= threshold else 1 - positive
    return result


def take_labels(cnp.ndarray classes not None, choices):
    """Return the label at each place in a column of choices."""
    cdef:
        Matrix given = view(choices)
        cnp.npy_intp n_rows = given.n_rows
        cnp.ndarray places = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INTP, 0)
        cnp.npy_intp* out = <cnp.npy_intp*>cnp.PyArray_DATA(places)
        Py_ssize_t row
    require(given.width == 1)
    for row in range(n_rows):
        out[row] = <cnp.npy_intp>given.cells[row]
    return classes[places]


def as_distribution(probabilities):
    """Scale the probabilities of classes against the rest to a sum of 1."""
    cdef:
        Matrix given = view(probabilities)
        cnp.ndarray result = zeros(given.n_rows, max(given.width, 2))
        Matrix scaled = view(result)
        double* cells
        Py_ssize_t row, i
    require(given.width > 0)
    for row in range(given.n_rows):
        cells = scaled.cells + row * scaled.width
        for i in range(given.width):
            cells[i] = given.cells[row * given.width + i]
        if given.width == 1:
            cells[0], cells[1] = 1 - cells[0], cells[0]
        normalize(cells, scaled.width, 0)
    return result


cdef class Curves:
    """Turns scores into probabilities, as a `CurveCalibration` says."""

    cdef:
        const int[::1] targets
        Py_ssize_t n_classes

    def __init__(self, record):
        self.targets, self.n_classes = record.targets, record.n_classes

    cdef double curve(self, Py_ssize_t index, double score) noexcept nogil:
        return score

    def __call__(self, scores):
        cdef:
            Matrix given = view(scores)
            cnp.ndarray result = zeros(given.n_rows, self.n_classes)
            double* out = view(result).cells
            Py_ssize_t row, i, n_curves = self.targets.shape[0]
            Py_ssize_t first = given.width - n_curves
        require(first >= 0)
        with nogil:
            for row in range(given.n_rows):
                for i in range(n_curves):
                    out[self.targets[i]] = self.curve(
                        i, given.cells[row * given.width + first + i]
                    )
                if self.n_classes == 2:
                    out[0] = 1 - out[1]
                else:
                    normalize(out, self.n_classes, 1.0 / self.n_classes)
                for i in range(self.n_classes):
                    if 1 < out[i] <= 1 + 1e-5:
                        out[i] = 1
                out += self.n_classes
        return result


cdef class SigmoidCurves(Curves):
    cdef const double[::1] slopes, intercepts

    def __init__(self, record):
        super().__init__(record)
        self.slopes, self.intercepts = record.slopes, record.intercepts

    cdef double curve(self, Py_ssize_t index, double score) noexcept nogil:
        return 1 / (1 + exp(self.slopes[index] * score + self.intercepts[index]))


cdef class IsotonicCurves(Curves):
    cdef:
        const int[::1] bounds
        const double[::1] scores, probabilities
        bint rounds_to_float32

    def __init__(self, record):
        super().__init__(record)
        self.bounds, self.rounds_to_float32 = record.bounds, record.rounds_to_float32
        self.scores, self.probabilities = record.scores, record.probabilities

    cdef double curve(self, Py_ssize_t index, double score) noexcept nogil:
        cdef:
            Py_ssize_t middle, low = self.bounds[index]
            Py_ssize_t high = self.bounds[index + 1] - 1
            double slope
        if self.rounds_to_float32:
            score = <float>score
        if score != score:
            return score
        if score <= self.scores[low]:
            return self.probabilities[low]
        if score >= self.scores[high]:
            return self.probabilities[high]
        while high - low > 1:
            middle = (low + high) // 2
            if self.scores[middle] <= score:
                low = middle
            else:
                high = middle
        slope = self.probabilities[high] - self.probabilities[low]
        slope /= self.scores[high] - self.scores[low]
        return slope * (score - self.scores[low]) + self.probabilities[low]


def tempered_softmax(scores, double inverse_temperature, bint takes_logarithms):
    """A single score is the margin of the second of two classes."""
    cdef:
        Matrix given = view(scores)
        cnp.ndarray result = zeros(given.n_rows, max(given.width, 2))
        Py_ssize_t row, i, width = max(given.width, 2)
        double* out = view(result).cells
        double largest
    require(given.width > 0)
    with nogil:
        for row in range(given.n_rows):
            for i in range(given.width):
                out[i] = given.cells[row * given.width + i]
            if given.width == 1:
                out[0], out[1] = -out[0], out[0]
            elif takes_logarithms and width == 2:
                out[0] = 1 - out[1]
            for i in range(width):
                if takes_logarithms:
                    out[i] = log(out[i] + LOG_OFFSET)
                out[i] *= inverse_temperature
            largest = out[0]
            for i in range(1, width):
                largest = max(largest, out[i])
            for i in range(width):
                out[i] = exp(out[i] - largest)
            normalize(out, width, 0)
            out += width
    return result


def weighted_median(values, weights):
    """Return a column with each row's lowest value at or past half of the weight."""
    cdef:
        Matrix given = view(values), weight = view(weights)
        cnp.ndarray order = cnp.PyArray_ArgSort(values, 1, cnp.NPY_QUICKSORT)
        cnp.npy_intp* ranks = <cnp.npy_intp*>cnp.PyArray_DATA(order)
        cnp.ndarray result = zeros(given.n_rows, 1)
        double* medians = view(result).cells
        Py_ssize_t row, i
        double total, below
    require(weight.n_rows * weight.width == given.width > 0)
    with nogil:
        for row in range(given.n_rows):
            total = below = 0
            for i in range(given.width):
                total += weight.cells[ranks[i]]
            for i in range(given.width):
                below += weight.cells[ranks[i]]
                if below >= 0.5 * total:
                    break
            medians[row] = given.cells[row * given.width + ranks[i]]
            ranks += given.width
    return result


def normal_cdf(values):
    result = np.array(values, np.float64, order="C")
    cdef:
        Matrix cdf = view(result)
        Py_ssize_t i
    for i in range(cdf.n_rows * cdf.width):
        cdf.cells[i] = 0.5 * erfc(-cdf.cells[i] * M_SQRT1_2)
    return result
