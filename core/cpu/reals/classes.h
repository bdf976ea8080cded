/* Work along the classes of an outer x classes x inner tensor, for softmax and the class loss.
 *
 * A line holds the classes at one outer and one inner position. Lines are taken in bundles of
 * neighbours, and loops run along whatever is dense: the classes if inner is 1, else the bundle. */
#ifndef RK_CPU_REALS_CLASSES_H
#define RK_CPU_REALS_CLASSES_H

#include "cpu/variant.h"

enum { BUNDLE = 128, EXPONENTIAL_COST = 8 };

typedef struct bundle {
    int64_t classes, inner;
    int64_t line, count; /* the number of its first line, and how many it has */
    int64_t offset;      /* of its first element */
} bundle;

/* An empty bundle, from which next_bundle goes on to `line`. */
RK_INLINE bundle bundle_before(const rk_tensor *x, int64_t line) {
    return (bundle){.classes = x->size[1], .inner = x->size[2], .line = line};
}

RK_INLINE bool next_bundle(bundle *b, int64_t end) {
    b->line += b->count;
    const int64_t within = b->line % b->inner;
    b->count = rk_min(rk_min(BUNDLE, end - b->line), b->inner > 1 ? b->inner - within : BUNDLE);
    b->offset = (b->line - within) * b->classes + within;
    return b->count > 0;
}

/* Where class `c` of the bundle's line `j` lies. */
RK_INLINE int64_t place_of(const bundle *b, int64_t j, int64_t c) {
    return b->offset + (b->inner > 1 ? c * b->inner + j : j * b->classes + c);
}

/* Runs a statement for each element, with `i` its place and `j` its line in the bundle. */
#define FOR_EACH_CLASS(b, statement)                                                               \
    if ((b)->inner == 1)                                                                           \
        for (int64_t j = 0, at = (b)->offset; j < (b)->count; j++, at += (b)->classes) {           \
            _Pragma("omp simd") for (int64_t i = at; i < at + (b)->classes; i++) statement;        \
        }                                                                                          \
    else                                                                                           \
        for (int64_t c = 0, at = (b)->offset; c < (b)->classes; c++, at += (b)->inner) {           \
            _Pragma("omp simd") for (int64_t j = 0; j < (b)->count; j++) {                         \
                const int64_t i = at + j;                                                          \
                statement;                                                                         \
            }                                                                                      \
        }

/* Sets sums[j] to the sum of `term`, an expression in `i` and `j`, over each line. */
#define SUM_OVER_CLASSES(b, sums, term)                                                            \
    for (int64_t j = 0; j < (b)->count; j++) {                                                     \
        const int64_t at = place_of(b, j, 0), stop = (b)->inner == 1 ? at + (b)->classes : at;     \
        double sum = 0;                                                                            \
        _Pragma("omp simd reduction(+ : sum)") for (int64_t i = at; i < stop; i++) sum += (term);  \
        (sums)[j] = sum;                                                                           \
    }                                                                                              \
    if ((b)->inner > 1) {                                                                          \
        FOR_EACH_CLASS(b, (sums)[j] += (term))                                                     \
    }

/* A NaN may be passed over, since it reaches the results through the sums. */
RK_INLINE void find_largest(element *largest, const bundle *b, const element *x) {
    for (int64_t j = 0; j < b->count; j++) {
        const int64_t at = place_of(b, j, 0), stop = b->inner == 1 ? at + b->classes : at;
        element top = x[at];
#pragma omp simd reduction(max : top)
        for (int64_t i = at; i < stop; i++) top = x[i] > top ? x[i] : top;
        largest[j] = top;
    }
    if (b->inner > 1) {
        FOR_EACH_CLASS(b, largest[j] = x[i] > largest[j] ? x[i] : largest[j])
    }
}

/* The logarithm of a line's summed exponentials is largest + rest, kept apart for accuracy. */
RK_INLINE void find_log_sums(element *largest, element *rest, const bundle *b, const element *x) {
    double sums[BUNDLE];
    find_largest(largest, b, x);
    SUM_OVER_CLASSES(b, sums, exp(x[i] - largest[j]))
    for (int64_t j = 0; j < b->count; j++) rest[j] = log(sums[j]);
}

RK_INLINE void share_lines(const rk_tensor *x, rk_range_fn *body, const void *context) {
    rk_parallel_for(x->size[0] * x->size[2], x->size[1] * EXPONENTIAL_COST, body, context);
}

#endif
