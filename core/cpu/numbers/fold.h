/* Folding arrays, for the reduction kernel. Sums are taken in `element` over a few terms only, and
 * those are added up in `accumulator`. */
#ifndef RK_CPU_NUMBERS_FOLD_H
#define RK_CPU_NUMBERS_FOLD_H

#include "cpu/numbers/vector.h"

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

/* An extreme passes over a NaN in `b`, which lets it be one instruction. */
RK_INLINE vector combine_vectors(rk_fold fold, vector a, vector b) {
    if (fold == RK_FOLD_SUM) return a + b;
    element best[LANES], next[LANES];
    store(best, a);
    store(next, b);
#pragma omp simd
    for (int i = 0; i < LANES; i++)
        best[i] = (fold == RK_FOLD_MAX ? best[i] < next[i] : best[i] > next[i]) ? next[i] : best[i];
    return load(best);
}

/* Folds of every CHAINS-th vector. An extreme also keeps their sums, which show a NaN. */
typedef struct chains {
    vector value[CHAINS], sum[CHAINS];
} chains;

RK_INLINE void extend_chain(rk_fold fold, chains *c, int k, vector terms) {
    c->value[k] = combine_vectors(fold, c->value[k], terms);
    if (fold != RK_FOLD_SUM) c->sum[k] += terms;
}

RK_INLINE element join_chains(rk_fold fold, const vector chain[CHAINS]) {
    vector lanes = combine_vectors(fold, combine_vectors(fold, chain[0], chain[1]),
                                   combine_vectors(fold, chain[2], chain[3]));
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        lanes = combine_vectors(fold, lanes, shuffled(lanes, lanes, lane_numbers() ^ half));
    }
    return lanes[0];
}

/* Folds the elements of `x`, or with `products` their products with those of `u`. */
RK_INLINE accumulator fold_terms(rk_fold fold, const element *x, const element *u, bool products,
                                 int64_t count) {
#define TERMS(i) (products ? load(x + (i)) * load(u + (i)) : load(x + (i)))
    accumulator total = identity(fold);
    int64_t done = 0;
    /* A product of a few floats could overflow where the whole does not. */
    while (fold != RK_FOLD_PRODUCT && done + LANES <= count) {
        const int64_t end = rk_min(count, done + SHORT_SUM * STRIPE);
        chains c;
        UNROLLED for (int k = 0; k < CHAINS; k++) {
            c.value[k] = repeated((element)identity(fold));
            c.sum[k] = repeated(0);
        }
        int64_t i = done;
        for (; i + STRIPE <= end; i += STRIPE) {
            UNROLLED for (int k = 0; k < CHAINS; k++) {
                extend_chain(fold, &c, k, TERMS(i + k * LANES));
            }
        }
        for (; i + LANES <= end; i += LANES) extend_chain(fold, &c, 0, TERMS(i));
        /* The loop below takes a NaN, and the infinities of both signs that pass for one. */
        if (fold != RK_FOLD_SUM && is_nan(join_chains(RK_FOLD_SUM, c.sum))) break;
        total = combine(fold, total, join_chains(fold, c.value));
        done = i;
    }
    for (int64_t i = done; i < count; i++)
        total = combine(fold, total, products ? x[i] * u[i] : x[i]);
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
