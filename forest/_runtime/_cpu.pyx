"""Ask the processor what it can run."""

cdef extern from *:
    """
    static int cpu_has_avx2(void) {
    #if defined(__GNUC__) && defined(__x86_64__) && !defined(_MSC_VER)
        /* This also checks that the operating system saves the wide registers. */
        __builtin_cpu_init();
        return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("popcnt");
    #else
        return 0;
    #endif
    }
    """
    bint cpu_has_avx2()


def has_avx2():
    return cpu_has_avx2()
