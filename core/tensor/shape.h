/* Shapes, and how messages show them. */
#ifndef RK_TENSOR_SHAPE_H
#define RK_TENSOR_SHAPE_H

#include "base/error.h"

#include <rekindle/tensor.h>

/* A pointer to a temporary shape: RK_SHAPE(rows, columns). */
#define RK_SHAPE(...)                                                                              \
    (&(const rk_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* The sizes of a shape or tensor as "2x3", for use within one expression. */
#define RK_SIZES(shaped) (rk_shape_text((shaped)->ndim, (shaped)->size).text)

typedef struct rk_text {
    char text[RK_MAX_DIMS * 22];
} rk_text;

rk_text rk_shape_text(int ndim, const int64_t *size);

/* The product of the sizes from `first` up to, but not including, `last`. */
static inline int64_t rk_shape_product(const rk_shape *shape, int first, int last) {
    int64_t product = 1;
    for (int d = first; d < last; d++) product *= shape->size[d];
    return product;
}

static inline int64_t rk_shape_count(const rk_shape *shape) {
    return shape->ndim > 0 ? rk_shape_product(shape, 0, shape->ndim) : 0;
}

static inline bool rk_shape_equal(const rk_shape *a, const rk_shape *b) {
    if (a->ndim != b->ndim) return false;
    for (int d = 0; d < a->ndim; d++)
        if (a->size[d] != b->size[d]) return false;
    return true;
}

/* Whether repeating dimensions of size 1, and adding leading ones, turns `from` into `to`. */
bool rk_shape_expands_to(const rk_shape *from, const rk_shape *to);

/* rk_shape_count for a shape from outside: refuses negative sizes and overflow. */
rk_status rk_shape_checked_count(int64_t *count, const rk_shape *shape);

/* Replaces a size of -1 so that `shape` holds as many elements as `source`, which it must. */
rk_status rk_shape_resolve(rk_shape *shape, const rk_shape *source);

rk_status rk_shape_check_dim(const rk_shape *shape, int dim);

/* Fails if a shape cannot have `ndim` dimensions. */
rk_status rk_shape_check_rank(int64_t ndim);

#endif
