/* Operands for the tests that compare a kernel with a plain loop in double. */
#ifndef RK_SPEC_OPERANDS_H
#define RK_SPEC_OPERANDS_H

#include "check.h"
#include "kernel/kernels.h"

#include <rekindle/arithmetic.h>

#include <stdio.h>
#include <stdlib.h>

/* A tensor for the kernel, and the same numbers for the loop. It lasts to the end of its scope. */
typedef struct operand {
    rk_tensor *tensor;
    double *values;
    int64_t count;
} operand;

#define OPERAND __attribute__((cleanup(drop_operand))) const operand

static inline void drop_operand(const operand *o) {
    rk_tensor_release(o->tensor);
    free(o->values);
}

/* The next of a fixed sequence of whole numbers in [0, count). */
static inline int64_t any_below(int64_t count) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 33) % count;
}

/* Copies `values` to the tensor. */
static inline void upload(const operand *o) {
    if (rk_tensor_write(o->tensor, o->values, RK_DOUBLE, o->count) != RK_OK) abort();
}

/* Filled with numbers in [-1, 1) that a float holds exactly. */
static inline operand any_operand(rk_dtype type, const rk_shape *shape) {
    operand o = {.count = rk_shape_count(shape)};
    o.values = calloc(o.count + 1, sizeof *o.values);
    if (!o.values || rk_tensor_new(&o.tensor, rk_cpu(), type, shape) != RK_OK) abort();
    for (int64_t i = 0; i < o.count; i++) o.values[i] = (double)any_below(1 << 20) * 0x1p-19 - 1;
    upload(&o);
    return o;
}

/* For a result that must be overwritten: the tensor holds NaN, and `values` 0. */
static inline operand nan_operand(rk_dtype type, const rk_shape *shape) {
    const operand o = any_operand(type, shape);
    for (int64_t i = 0; i < o.count; i++) o.values[i] = NAN;
    upload(&o);
    memset(o.values, 0, o.count * sizeof *o.values);
    return o;
}

/* Whether the tensor holds `values`, to within a rounding error relative to the largest. */
static inline bool agrees(const operand *o) {
    double *found = calloc(o->count + 1, sizeof *found), largest = 1;
    if (!found || rk_tensor_read(o->tensor, found, RK_DOUBLE, o->count) != RK_OK) abort();
    for (int64_t i = 0; i < o->count; i++)
        if (isfinite(o->values[i])) largest = fmax(largest, fabs(o->values[i]));
    const double tolerance = largest * (o->tensor->dtype == RK_FLOAT ? 1e-5 : 1e-13);
    int64_t i = 0;
    while (i < o->count &&
           (found[i] == o->values[i] || fabs(found[i] - o->values[i]) <= tolerance ||
            (isnan(found[i]) && isnan(o->values[i]))))
        i++;
    if (i < o->count)
        printf("%s %s: element %ld is %.9g, not %.9g\n", RK_TYPE_NAME(o->tensor),
               RK_SIZES(o->tensor), (long)i, found[i], o->values[i]);
    free(found);
    return i == o->count;
}

/* Runs a statement with `type` Float and then Double. */
#define FOR_EACH_REAL(type) for (rk_dtype type = RK_FLOAT; type <= RK_DOUBLE; type++)

/* The place in the input of one tap of one window, or -1 in the padding. Both are numbered in
 * row-major order. */
static inline int64_t place_of_tap(const rk_window *window, const int64_t *in, const int64_t *out,
                                   int64_t position, int64_t tap) {
    int64_t place = 0, stride = 1;
    for (int d = RK_WINDOW_DIMS - 1; d >= 0; d--) {
        const int64_t at = position % out[d] * window->step[d] - window->pad[d] +
                           tap % window->size[d] * window->dilation[d];
        if (at < 0 || at >= in[d]) return -1;
        place += at * stride;
        stride *= in[d], position /= out[d], tap /= window->size[d];
    }
    return place;
}

#endif
