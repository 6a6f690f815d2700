/* What native code asks of GCC and Clang, and what other compilers get in its place. */
#ifndef FOREST_COMPILER_H
#define FOREST_COMPILER_H

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define INLINE_CALLEES __attribute__((flatten, noinline))
#define UNROLLED _Pragma("GCC unroll 8")
#define prefetch(address) __builtin_prefetch(address)
#define prefetch_to_l2(address) __builtin_prefetch(address, 0, 2)
#else
#define ALWAYS_INLINE static inline
#define INLINE_CALLEES
#define UNROLLED
#define prefetch(address) ((void)(address))
#define prefetch_to_l2(address) ((void)(address))
#endif

/* Windows is left out, since GCC does not align its stack there for wide registers. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(_WIN32)
#define BUILDS_AVX
#define AVX2 __attribute__((target("avx2,popcnt")))
#define AVX512 __attribute__((target("avx512f,popcnt")))
#else
#define AVX2
#endif

#endif
