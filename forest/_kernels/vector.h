/* What all the vector loops share. The control flow around them is in the .pxi files. */
#ifndef FOREST_VECTOR_H
#define FOREST_VECTOR_H

#include <stdlib.h>
#include <string.h>

#include "compiler.h"
#include "tables.h"

#ifdef BUILDS_AVX
#include <immintrin.h>

#define LOAD(address) _mm256_loadu_si256((const __m256i *)(address))
#define STORE(address, lanes) _mm256_storeu_si256((__m256i *)(address), lanes)
#define BLEND _mm256_blend_epi32
#endif

#endif
