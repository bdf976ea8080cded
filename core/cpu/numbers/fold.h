/* Folding arrays, for the reduction kernel. Sums are taken in `element` over a few terms only, and
 * those are added up in `accumulator`. */
#ifndef RK_CPU_NUMBERS_FOLD_H
#define RK_CPU_NUMBERS_FOLD_H

#include "cpu/reals/vector.h"

enum {
    CHAINS = 4, /* independent vectors, to hide the latency of each step */
    STRIPE = CHAINS * LANES,
    SHORT_SUM = 32, /* the most terms that meet in one lane */
    ROWS_AT_ONCE = 4,
};

RK_INLINE accumulator combine(rk_fold fold, accumulator a, accumulator b) {
    switch (fold) {
    case RK_FOLD_SUM: return a + b;
    case RK_FOLD_PRODUCT: return a * b;
    case RK_FOLD_MAX: return ((a < b) | is_nan(b)) ? b : a;
    default: return ((a > b) | is_nan(b)) ? b : a;
    }
}

RK_INLINE accumulator identity(rk_fold fold) {
    if (fold == RK_FOLD_SUM || fold == RK_FOLD_PRODUCT) return fold == RK_FOLD_PRODUCT;
    return to_element(fold == RK_FOLD_MAX ? -INFINITY : INFINITY);
}

RK_INLINE vector combine_vectors(rk_fold fold, vector a, vector b) {
    if (fold == RK_FOLD_SUM) return a + b;
    const wholes nan = ~(b <= repeated(to_element(INFINITY)));
    return choose((fold == RK_FOLD_MAX ? a < b : a > b) | nan, b, a);
}

/* Folds the elements of `x`, or with `u` their products with its own. */
RK_INLINE accumulator fold_terms(rk_fold fold, const element *x, const element *u, bool products,
                                 int64_t count) {
#define TERMS(i) (products ? load(x + (i)) * load(u + (i)) : load(x + (i)))
    accumulator total = identity(fold);
    int64_t i = 0;
    /* A product of a few floats could overflow where the whole does not. */
    while (fold != RK_FOLD_PRODUCT && i + LANES <= count) {
        const int64_t end = rk_min(count, i + SHORT_SUM * STRIPE);
        vector chain[CHAINS];
        UNROLLED for (int k = 0; k < CHAINS; k++) chain[k] = repeated((element)identity(fold));
        for (; i + STRIPE <= end; i += STRIPE) {
            UNROLLED for (int k = 0; k < CHAINS; k++) {
                chain[k] = combine_vectors(fold, chain[k], TERMS(i + k * LANES));
            }
        }
        for (; i + LANES <= end; i += LANES) chain[0] = combine_vectors(fold, chain[0], TERMS(i));
        vector lanes = combine_vectors(fold, combine_vectors(fold, chain[0], chain[1]),
                                       combine_vectors(fold, chain[2], chain[3]));
        UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
            lanes = combine_vectors(fold, lanes, shuffled(lanes, lanes, lane_numbers() ^ half));
        }
        total = combine(fold, total, lanes[0]);
    }
    for (; i < count; i++) total = combine(fold, total, products ? x[i] * u[i] : x[i]);
    return total;
#undef TERMS
}

/* Calls `function(fold, ...)` with the fold as a constant. */
#define FOR_FOLD(fold, function, ...)                                                              \
    ((fold) == RK_FOLD_SUM       ? function(RK_FOLD_SUM, __VA_ARGS__)                              \
     : (fold) == RK_FOLD_PRODUCT ? function(RK_FOLD_PRODUCT, __VA_ARGS__)                          \
     : (fold) == RK_FOLD_MAX     ? function(RK_FOLD_MAX, __VA_ARGS__)                              \
                                 : function(RK_FOLD_MIN, __VA_ARGS__))

static inline accumulator fold_array(rk_fold fold, const element *values, int64_t count) {
    return FOR_FOLD(fold, fold_terms, values, NULL, false, count);
}

static inline accumulator sum_of_products(const element *x, const element *u, int64_t count) {
    return fold_terms(RK_FOLD_SUM, x, u, true, count);
}

RK_INLINE void fold_each_row(rk_fold fold, accumulator *restrict totals, const element *first,
                             int64_t width, int64_t rows, int64_t step) {
    int64_t r = 0;
    for (; fold == RK_FOLD_SUM && r + ROWS_AT_ONCE <= rows; r += ROWS_AT_ONCE) {
        const element *row = first + r * step;
        for (int64_t i = 0; i < width; i++)
            totals[i] += (row[i] + row[i + step]) + (row[i + 2 * step] + row[i + 3 * step]);
    }
    for (; r < rows; r++)
        for (int64_t i = 0; i < width; i++)
            totals[i] = combine(fold, totals[i], first[r * step + i]);
}

/* Folds rows of `width` elements, `step` apart, into a total for each column. */
static inline void fold_rows(rk_fold fold, accumulator *totals, const element *first, int64_t width,
                             int64_t rows, int64_t step) {
    FOR_FOLD(fold, fold_each_row, totals, first, width, rows, step);
}

#endif
