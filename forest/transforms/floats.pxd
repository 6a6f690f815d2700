# Doubles that stand for narrower floats, and for the absent entries of a sparse matrix

from libc.math cimport INFINITY, copysign, fabs, frexp, ldexp, rint, signbit


cdef inline double to_half(double x) noexcept nogil:
    cdef int exponent = 0
    frexp(x, &exponent)
    exponent = max(exponent, -13) - 11
    x = ldexp(rint(ldexp(x, -exponent)), exponent)
    return copysign(INFINITY, x) if fabs(x) > 65504 else x


cdef inline double rounded(double x, int size) noexcept nogil:
    return x if size == 8 else <float>x if size == 4 else to_half(x)


cdef inline bint is_absent(double x) noexcept nogil:
    return x == 0 and signbit(x)
