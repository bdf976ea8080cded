/* Conversions between float and the 16-bit floating-point types. They round to nearest, and a tie
 * to the even neighbour. They choose between values and do not branch, so that loops vectorise, and
 * CUDA kernels use them too. */
#ifndef RK_TENSOR_FLOAT16_H
#define RK_TENSOR_FLOAT16_H

#include "base/basics.h"

#include <stdbool.h>
#include <string.h>

enum { RK_FLOAT_MAGNITUDE = 0x7fffffff, RK_FLOAT_INFINITY = 0x7f800000 };

RK_INLINE uint32_t rk_float_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

RK_INLINE float rk_float_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Drops the lowest `count` bits. Rounding up carries from a fraction into its exponent. */
RK_INLINE uint32_t rk_round_off(uint32_t bits, int count) {
    const uint32_t is_odd = bits >> count & 1;
    return (bits + (1U << (count - 1)) - 1 + is_odd) >> count;
}

/* ---- bfloat16: the upper half of a float ---- */

enum { RK_BFLOAT16_NAN = 0x7fc0 };

RK_INLINE float rk_bfloat16_to_float(uint16_t stored) {
    return rk_float_from_bits((uint32_t)stored << 16);
}

RK_INLINE uint16_t rk_float_to_bfloat16(float value) {
    const uint32_t bits = rk_float_bits(value);
    const bool is_nan = (bits & RK_FLOAT_MAGNITUDE) > RK_FLOAT_INFINITY;
    return (uint16_t)(is_nan ? (uint32_t)RK_BFLOAT16_NAN : rk_round_off(bits, 16));
}

/* ---- IEEE binary16: a sign, 5 bits of exponent and 10 of fraction ---- */

enum {
    RK_HALF_SIGN = 0x8000,
    RK_HALF_LEAST_NORMAL = 0x400,
    RK_HALF_INFINITY = 0x7c00,
    RK_HALF_NAN = 0x7e00,
    RK_HALF_SHIFT = 23 - 10,           /* from its fraction to a float's */
    RK_HALF_REBIAS = (127 - 15) << 23, /* from its exponent to a float's */
};

RK_INLINE float rk_half_to_float(uint16_t stored) {
    const int32_t magnitude = stored & (RK_HALF_SIGN - 1), moved = magnitude << RK_HALF_SHIFT;
    const uint32_t subnormal = rk_float_bits((float)magnitude * 0x1p-24F);
    uint32_t bits =
        magnitude < RK_HALF_INFINITY ? moved + RK_HALF_REBIAS : moved | RK_FLOAT_INFINITY;
    bits = magnitude < RK_HALF_LEAST_NORMAL ? subnormal : bits;
    return rk_float_from_bits(bits | (uint32_t)(stored & RK_HALF_SIGN) << 16);
}

RK_INLINE uint16_t rk_float_to_half(float value) {
    const uint32_t bits = rk_float_bits(value) & RK_FLOAT_MAGNITUDE;
    const float magnitude = rk_float_from_bits(bits);
    /* Floats just above 0.5 lie 2^-24 apart, as subnormal halves do, so this sum rounds to one. */
    const uint32_t subnormal = rk_float_bits(magnitude + 0.5F) - rk_float_bits(0.5F);
    const uint32_t normal = rk_round_off(bits - RK_HALF_REBIAS, RK_HALF_SHIFT);
    uint32_t half = magnitude < 0x1p-14F ? subnormal : normal;
    half = half < RK_HALF_INFINITY ? half : (uint32_t)RK_HALF_INFINITY;
    half |= rk_float_bits(value) >> 16 & RK_HALF_SIGN;
    return (uint16_t)(bits > RK_FLOAT_INFINITY ? (uint32_t)RK_HALF_NAN : half);
}

#endif
