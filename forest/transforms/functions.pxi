# Functions whose last bits must be those of NumPy or SciPy.
# Uses: Loop, Operation, TILE_ROWS and count_up_to of operations.pxi

cimport numpy as cnp
from libc.math cimport (
    INFINITY, NAN, copysign, exp, expm1, fabs, frexp, isinf, ldexp, log, nextafter,
    signbit, sqrt,
)
from libc.stdint cimport uint16_t

from forest.transforms.floats cimport rounded

cdef enum:
    HALF_SIGN = 0x8000
    HALF_INFINITY = 0x7C00
    HALF_NAN = 0x7E00


# NumPy's own declarations for Cython leave out `types` from release 2.5 on.
cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nin
        int nout
        int nargs
        int ntypes
        const char* types
        cnp.PyUFuncGenericFunction* functions
        void** data


cdef find_loop(cnp.ufunc given, Operation* operation):
    """Give an operation the loop that NumPy has chosen for this processor."""
    if given is None:
        raise ValueError("Expected a function for this operation.")
    cdef PyUFuncObject* function = <PyUFuncObject*>given
    cdef int i, j, wanted = np.dtype(f"f{operation.size}").num
    for i in range(function.ntypes):
        types = {function.types[i * function.nargs + j] for j in range(function.nargs)}
        if types == {wanted} and function.nout == 1 and function.nin <= 2:
            if function.functions[i]:
                operation.loop = <Loop><void*>function.functions[i]
                operation.loop_data = function.data[i] if function.data else NULL
                operation.is_binary = function.nin == 2
                return
    raise ValueError(f"{given} has no loop for floats of {operation.size} bytes.")


cdef uint16_t half_bits(double x) noexcept nogil:
    cdef:
        int exponent = 0
        uint16_t sign = HALF_SIGN if signbit(x) else 0
    x = fabs(rounded(x, 2))
    if x != x:
        return HALF_NAN
    if isinf(x) or x == 0:
        return sign | (HALF_INFINITY if x else 0)
    frexp(x, &exponent)
    exponent = max(exponent, -13)
    # The leading bit of a normal number carries into its exponent.
    return sign | (((exponent + 13) << 10) + <int>ldexp(x, 11 - exponent))


cdef double from_half_bits(uint16_t bits) noexcept nogil:
    cdef:
        int exponent = (bits & HALF_INFINITY) >> 10, fraction = bits & 0x3FF
        double x = ldexp(fraction + (0x400 if exponent else 0), max(exponent, 1) - 25)
    if exponent == 31:
        x = NAN if fraction else INFINITY
    return -x if bits & HALF_SIGN else x


cdef union Tile:
    float floats[TILE_ROWS]
    uint16_t halves[TILE_ROWS]


cdef union Scalar:
    double as_double
    float as_float
    uint16_t as_half


cdef void call_loop(const Operation* operation, double* x, Py_ssize_t n) noexcept nogil:
    cdef:
        Tile tile
        Scalar constant
        Py_ssize_t i
        cnp.npy_intp count = n, size = operation.size
        char* values = <char*>x if size == 8 else <char*>&tile
        char* arguments[3]
        cnp.npy_intp strides[3]
    if size == 8:
        constant.as_double = operation.constant
    elif size == 4:
        constant.as_float = <float>operation.constant
        for i in range(n):
            tile.floats[i] = <float>x[i]
    else:
        constant.as_half = half_bits(operation.constant)
        for i in range(n):
            tile.halves[i] = half_bits(x[i])

    for i in range(3):
        arguments[i], strides[i] = values, size
    if operation.is_binary:
        arguments[1], strides[1] = <char*>&constant, 0
    operation.loop(arguments, &count, strides, operation.loop_data)

    if size == 4:
        for i in range(n):
            x[i] = tile.floats[i]
    elif size == 2:
        for i in range(n):
            x[i] = from_half_bits(tile.halves[i])


cdef inline double box_cox(double x, double power) noexcept nogil:
    cdef double exponent = power * log(x)
    if fabs(power) < 1e-19:
        return log(x)
    if exponent < 709.78:  # beyond which its exponential overflows
        return expm1(exponent) / power
    return copysign(1, power) * exp(exponent - log(fabs(power))) - 1 / power


cdef inline double interpolated_rank(
    const double* quantiles, const double* ranks, Py_ssize_t n, double x
) noexcept nogil:
    """Return the mean of ``np.interp`` run from either end, which differ at ties."""
    cdef:
        Py_ssize_t first, below = count_up_to(quantiles, n, x) - 1
        double slope, upward, downward
    if below < 0:
        return ranks[0]
    if quantiles[below] == x:
        first = min(count_up_to(quantiles, n, nextafter(x, -INFINITY)), below)
        return 0.5 * (ranks[below] + ranks[first])
    if below == n - 1:
        return ranks[below]
    slope = ranks[below + 1] - ranks[below]
    slope /= quantiles[below + 1] - quantiles[below]
    upward = slope * (x - quantiles[below]) + ranks[below]
    downward = slope * (quantiles[below + 1] - x) - ranks[below + 1]
    return 0.5 * (upward - downward)


cdef inline double quantile_rank(const Operation* operation, double x) noexcept nogil:
    cdef:
        Py_ssize_t n = operation.table_size // 2
        const double* quantiles = operation.table
        double slack = operation.constant
    if x != x or not n:
        return NAN
    if slack:
        if rounded(x - slack, operation.size) < quantiles[0]:
            return 0
        if rounded(x + slack, operation.size) > quantiles[n - 1]:
            return 1
    elif x == quantiles[0]:
        return 0
    elif x == quantiles[n - 1]:
        return 1
    return interpolated_rank(quantiles, quantiles + n, n, x)


# The coefficients of Moshier's rational approximations to the normal quantile, which
# SciPy uses, from the highest power down: for the middle, and for the tails.
cdef double[5] MIDDLE_ABOVE = [
    -5.99633501014107895267e1, 9.80010754185999661536e1, -5.66762857469070293439e1,
    1.39312609387279679503e1, -1.23916583867381258016e0,
]
cdef double[9] MIDDLE_BELOW = [
    1.0, 1.95448858338141759834e0, 4.67627912898881538453e0,
    8.63602421390890590575e1, -2.25462687854119370527e2, 2.00260212380060660359e2,
    -8.20372256168333339912e1, 1.59056225126211695515e1, -1.18331621121330003142e0,
]
cdef double[9] TAIL_ABOVE = [
    4.05544892305962419923e0, 3.15251094599893866154e1, 5.71628192246421288162e1,
    4.40805073893200834700e1, 1.46849561928858024014e1, 2.18663306850790267539e0,
    -1.40256079171354495875e-1, -3.50424626827848203418e-2, -8.57456785154685413611e-4,
]
cdef double[9] TAIL_BELOW = [
    1.0, 1.57799883256466749731e1, 4.53907635128879210584e1,
    4.13172038254672030440e1, 1.50425385692907503408e1, 2.50464946208309415979e0,
    -1.42182922854787788574e-1, -3.80806407691578277194e-2, -9.33259480895457427372e-4,
]
cdef double TAIL = 0.13533528323661269189  # exp(-2)
cdef double ROOT_OF_TWO_PI = 2.50662827463100050242


cdef inline double polynomial(const double* terms, int n, double x) noexcept nogil:
    cdef:
        int i
        double total = terms[0]
    for i in range(1, n):
        total = total * x + terms[i]
    return total


cdef inline double normal_quantile(double rank) noexcept nogil:
    """Beyond 7.6 either way, where every caller clips it, the result is infinite."""
    cdef:
        bint is_high = rank > 1 - TAIL
        double square, root, inverse, term, distance = INFINITY
    if rank != rank:
        return rank
    if TAIL < rank and not is_high:
        rank -= 0.5
        square = rank * rank
        term = square * polynomial(MIDDLE_ABOVE, 5, square)
        term /= polynomial(MIDDLE_BELOW, 9, square)
        return (rank + rank * term) * ROOT_OF_TWO_PI
    root = sqrt(-2 * log(1 - rank if is_high else rank))
    if root < 8:
        inverse = 1 / root
        term = inverse * polynomial(TAIL_ABOVE, 9, inverse)
        term /= polynomial(TAIL_BELOW, 9, inverse)
        distance = root - log(root) / root - term
    return distance if is_high else -distance
