/* One register of `element`s, for the kernels that a compiler cannot vectorise by itself. C's
 * operators work lane by lane, and repeat an operand that is a single element. */
#ifndef RK_CPU_NUMBERS_VECTOR_H
#define RK_CPU_NUMBERS_VECTOR_H

#include "cpu/variant.h"

#include <string.h>

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX2__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* Before a loop of a constant count, so that the arrays that it indexes stay in registers. */
#define UNROLLED _Pragma("GCC unroll 16")

enum { LANES = VECTOR_BYTES / sizeof(element) };

typedef element vector __attribute__((vector_size(VECTOR_BYTES)));

/* Integers as wide as elements. Comparing vectors gives -1 where true, and 0 elsewhere. */
typedef __typeof__(_Generic((element)0, float : (int32_t)0, default : (int64_t)0)) whole;
typedef whole wholes __attribute__((vector_size(VECTOR_BYTES)));

typedef element loose_vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(element))));

RK_INLINE int64_t whole_vectors(int64_t count) {
    return (count + LANES - 1) & -(int64_t)LANES;
}

RK_INLINE vector load(const element *from) {
    return *(const loose_vector *)from;
}

RK_INLINE void store(element *to, vector values) {
    *(loose_vector *)to = values;
}

RK_INLINE vector repeated(element value) {
    return value - (vector){0};
}

RK_INLINE wholes lane_numbers(void) {
    static const whole numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    wholes first;
    memcpy(&first, numbers, sizeof first);
    return first;
}

RK_INLINE wholes choose_wholes(wholes condition, wholes yes, wholes no) {
    return (condition & yes) | (~condition & no);
}

RK_INLINE vector choose(wholes condition, vector yes, vector no) {
    return (vector)choose_wholes(condition, (wholes)yes, (wholes)no);
}

/* These two touch only the first `count` elements, if those are fewer than a vector's. The other
 * lanes are loaded as 0. */
RK_INLINE vector load_first(const element *from, int64_t count) {
    if (count >= LANES) return load(from);
#if defined __AVX512F__
    return (vector)_mm512_maskz_loadu_epi32((1U << count * (sizeof(element) / 4)) - 1, from);
#elif defined __AVX2__
    return (vector)_mm256_maskload_ps((const float *)from,
                                      (__m256i)(lane_numbers() < (whole)count));
#else
    vector values = {0};
    for (int i = 0; i < count; i++) values[i] = from[i];
    return values;
#endif
}

RK_INLINE void store_first(element *to, vector values, int64_t count) {
    if (count >= LANES) {
        store(to, values);
        return;
    }
#if defined __AVX512F__
    _mm512_mask_storeu_epi32(to, (1U << count * (sizeof(element) / 4)) - 1, (__m512i)values);
#else
    /* In pieces, since the masked store of AVX2 is slow on AMD's processors. */
    const element *from = (const element *)&values;
    UNROLLED for (int piece = LANES / 2; piece > 0; piece /= 2) {
        if (!(count & piece)) continue;
        memcpy(to, from, piece * sizeof(element));
        to += piece, from += piece;
    }
#endif
}

/* Lane i is lane `source[i]` of a followed by b. */
RK_INLINE vector shuffled(vector a, vector b, wholes source) {
#ifdef __clang__
    vector result = {0};
    for (int i = 0; i < LANES; i++) result[i] = (source[i] < LANES ? a : b)[source[i] % LANES];
    return result;
#else
    return __builtin_shuffle(a, b, source);
#endif
}

RK_INLINE element sum_of_lanes(vector values) {
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        values += shuffled(values, values, lane_numbers() ^ half);
    }
    return values[0];
}

/* Each round trades lanes between pairs of rows in the way that takes one instruction: by
 * interleaving within 16 bytes, and by swapping blocks beyond. */
RK_INLINE void transpose_square(vector rows[LANES]) {
    enum { NEAR = 16 / sizeof(element) };
    const wholes lane = lane_numbers();
    const wholes interleaved = (lane & -NEAR) + (lane & (NEAR - 1)) / 2 + (lane & 1) * LANES;
    UNROLLED for (int apart = LANES / 2; apart > 0; apart /= 2) {
        const wholes swapped = lane + (((lane & apart) != 0) & (LANES - apart));
        const wholes low = apart < NEAR ? interleaved : swapped;
        const wholes high = low + (apart < NEAR ? NEAR / 2 : apart);
        UNROLLED for (int i = 0; i < LANES; i++) {
            if (i & apart) continue;
            const vector a = rows[i], b = rows[i + apart];
            rows[i] = shuffled(a, b, low);
            rows[i + apart] = shuffled(a, b, high);
        }
    }
}

/* Makes square[j] column j of a matrix, of which `rows` and `columns` are left; 0 beyond those. */
RK_INLINE void load_transposed(vector square[LANES], const element *from, int64_t stride,
                               int64_t rows, int64_t columns) {
    if (rows >= LANES && columns >= LANES) {
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = load(from + i * stride);
    } else {
        UNROLLED for (int i = 0; i < LANES; i++) {
            square[i] = i < rows ? load_first(from + i * stride, columns) : repeated(0);
        }
    }
    transpose_square(square);
}

#endif
