/* The functions that rows of ops.def call, for one `element` type: int64_t, float or double.
 * The includer defines that type and makes the C library's functions generic in it; CUDA includes
 * this inside a class template. So it has no include guard and no includes. */

RK_INLINE bool is_integer(void) {
    return (element)0.5 == 0;
}

RK_INLINE element lt(element x, element u) {
    return x < u ? 1 : 0;
}

RK_INLINE element le(element x, element u) {
    return x <= u ? 1 : 0;
}

RK_INLINE element gt(element x, element u) {
    return lt(u, x);
}

RK_INLINE element ge(element x, element u) {
    return le(u, x);
}

RK_INLINE element where(element condition, element yes, element no) {
    return condition != 0 ? yes : no;
}

RK_INLINE element chain(element gradient, element derivative) {
    return derivative != 0 ? gradient * derivative : 0;
}

RK_INLINE element sign(element x) {
    return gt(x, 0) - lt(x, 0);
}

RK_INLINE element magnitude(element x) {
    return x <= 0 ? 0 - x : x;
}

RK_INLINE bool is_nan(element x) {
    return (double)x != (double)x;
}

/* Both pass NaN on. */
RK_INLINE element cmax(element x, element u) {
    return ((x < u) | is_nan(u)) ? u : x;
}

RK_INLINE element cmin(element x, element u) {
    return ((x > u) | is_nan(u)) ? u : x;
}

/* x, clamped to a range beyond which exp(-|x|) is 0 in every type. */
RK_INLINE element saturated(element x) {
    return cmin(cmax(x, -1000), 1000);
}

RK_INLINE element sigmoid(element x) {
    return (element)(1 / (1 + exp(-x)));
}

/* Integer division by 0 is refused before a kernel runs, and division by -1 can trap. */
RK_INLINE element quotient(element x, element u) {
    return is_integer() && (u == 0 || u == -1) ? x * u : x / u;
}

RK_INLINE element truncated_modulo(element x, element u) {
    return is_integer() ? x - quotient(x, u) * u : (element)fmod(x, u);
}

RK_INLINE element floored_modulo(element x, element u) {
    const element rest = truncated_modulo(x, u);
    return rest != 0 && (rest < 0) != (u < 0) ? rest + u : rest;
}

RK_INLINE element power(element x, element u) {
    if (!is_integer()) return (element)pow(x, u);
    if (u < 0 && magnitude(x) != 1) return 0;
    uint64_t result = 1, base = (uint64_t)x;
    for (uint64_t bits = (uint64_t)magnitude(u); bits != 0; bits >>= 1, base *= base)
        if (bits & 1) result *= base;
    return (element)result;
}

/* x * 2 ^ places. An integer x is taken as an unsigned number of `width` bits. */
RK_INLINE element shifted(element x, element places, element width) {
    if (!is_integer()) return x * power(2, places);
    if (places >= 64 || places <= -64) return 0;
    const uint64_t bits = (uint64_t)x & ~(uint64_t)0 >> ((64 - (int)width) & 63);
    return (element)(places < 0 ? bits >> (int)-places : bits << (int)places);
}
