/* Build a Cython loop twice from one source: portable, and for AVX2. */
#ifndef FOREST_OPS_DISPATCH_H
#define FOREST_OPS_DISPATCH_H

#if defined(__GNUC__)
#define INLINE_CALLEES __attribute__((flatten, noinline))
#define prefetch(address) __builtin_prefetch(address)
#else
#define INLINE_CALLEES
#define prefetch(address) ((void)(address))
#endif

#if defined(__GNUC__) && defined(__x86_64__) && !defined(_MSC_VER)
#define BUILDS_AVX2
#define AVX2 __attribute__((target("avx2,popcnt")))
#else
#define AVX2
#endif

#endif
