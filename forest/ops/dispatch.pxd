# Build a Cython loop twice from one source: portable, and for AVX2.

cdef extern from "compiler.h" nogil:
    # Return types that carry attributes, for which Cython has no syntax. All that such
    # a function calls is inlined, and so is vectorised for its instruction set.
    ctypedef void portable_void "INLINE_CALLEES void"
    ctypedef void avx2_void "AVX2 INLINE_CALLEES void"

    void prefetch(const void* address)

ctypedef fused Real:
    float
    double
