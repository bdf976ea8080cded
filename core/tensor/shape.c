#include "tensor/shape.h"

#include <inttypes.h>
#include <stdio.h>

rk_text rk_shape_text(int ndim, const int64_t *size) {
    rk_text out = {"empty"};
    int used = 0;
    for (int d = 0; d < ndim; d++)
        used += snprintf(out.text + used, sizeof out.text - (size_t)used, "%s%" PRId64,
                         d > 0 ? "x" : "", size[d]);
    return out;
}

bool rk_shape_expands_to(const rk_shape *from, const rk_shape *to) {
    const int added = to->ndim - from->ndim;
    if (added < 0 || from->ndim == 0) return false;
    for (int d = 0; d < from->ndim; d++)
        if (from->size[d] != 1 && from->size[d] != to->size[added + d]) return false;
    return true;
}

rk_status rk_shape_check_rank(int64_t ndim) {
    if (ndim >= 0 && ndim <= RK_MAX_DIMS) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "a tensor has at most %d dimensions, not %" PRId64, RK_MAX_DIMS,
                   ndim);
}

rk_status rk_shape_checked_count(int64_t *count, const rk_shape *shape) {
    RK_TRY(rk_shape_check_rank(shape->ndim));
    *count = shape->ndim > 0;
    for (int d = 0; d < shape->ndim; d++) {
        if (shape->size[d] < 0)
            return rk_fail(RK_ERROR_SHAPE, "the shape %s has a negative size", RK_SIZES(shape));
        if (__builtin_mul_overflow(*count, shape->size[d], count))
            return rk_fail(RK_ERROR_SHAPE, "the shape %s is too large", RK_SIZES(shape));
    }
    return RK_OK;
}

rk_status rk_shape_resolve(rk_shape *shape, const rk_shape *source) {
    RK_TRY(rk_shape_check_rank(shape->ndim));
    rk_shape known = *shape;
    int open = -1;
    for (int d = 0; d < known.ndim && open < 0; d++)
        if (known.size[d] == -1) known.size[open = d] = 1;
    int64_t count = 0;
    RK_TRY(rk_shape_checked_count(&count, &known));
    const int64_t wanted = rk_shape_count(source);
    if (open < 0 ? count != wanted : count == 0 || wanted % count != 0)
        return rk_fail(RK_ERROR_SHAPE, "the %" PRId64 " elements of %s do not fit the shape %s",
                       wanted, RK_SIZES(source), RK_SIZES(shape));
    if (open >= 0) shape->size[open] = wanted / count;
    return RK_OK;
}

rk_status rk_shape_check_dim(const rk_shape *shape, int dim) {
    if (dim >= 0 && dim < shape->ndim) return RK_OK;
    if (shape->ndim == 0)
        return rk_fail(RK_ERROR_RANGE, "an empty tensor has no dimension %d", dim + 1);
    return rk_fail(RK_ERROR_RANGE, "dimension %d is out of range for a %dD tensor (%s)", dim + 1,
                   shape->ndim, RK_SIZES(shape));
}
