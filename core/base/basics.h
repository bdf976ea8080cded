/* Basic macros and integer helpers. */
#ifndef RK_BASE_BASICS_H
#define RK_BASE_BASICS_H

#include <stdint.h>

#define RK_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Marks a function that runs when its library is loaded, to register what its file defines. */
#define RK_AT_LOAD __attribute__((constructor)) static

/* Marks a function of which each caller gets a copy specialised for its constant arguments. */
#ifdef __CUDACC__
#define RK_INLINE static __host__ __device__ __forceinline__
#else
#define RK_INLINE static inline __attribute__((always_inline, unused))
#endif

RK_INLINE int64_t rk_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

RK_INLINE int64_t rk_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

RK_INLINE int64_t rk_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* Drops the fraction. Unlike a cast, it is defined for NaN and for values out of range. */
RK_INLINE int64_t rk_truncate(double x) {
    if (x >= 0x1p63) return INT64_MAX;
    return x >= -0x1p63 ? (int64_t)x : INT64_MIN;
}

#endif
