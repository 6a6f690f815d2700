"""Ask the processor what it can run."""

cdef extern from *:
    """
    #include "compiler.h"
    #ifdef BUILDS_AVX
    /* This also checks that the operating system saves the wide registers. */
    #define cpu_has(feature) (__builtin_cpu_init(), __builtin_cpu_supports(feature))
    #else
    #define cpu_has(feature) 0
    #endif
    #define CPU_HAS_AVX2 (cpu_has("avx2") && cpu_has("popcnt"))
    #define CPU_HAS_AVX512 cpu_has("avx512f")
    """
    const bint CPU_HAS_AVX2
    const bint CPU_HAS_AVX512


def has_avx2():
    return CPU_HAS_AVX2


def has_avx512():
    return CPU_HAS_AVX2 and CPU_HAS_AVX512
