#include "ops/arrange.h"

#include "ops/launch.h"
#include "ops/map.h"

rk_status rk_check_ndim(const rk_tensor *x, int ndim, const char *role) {
    if (x->ndim == ndim) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "%s must be %dD, but is %dD (%s)", role, ndim, x->ndim,
                   RK_SIZES(x));
}

rk_status rk_arange(rk_tensor *result, double first, double step, int64_t count) {
    if (rk_count(result) != count) RK_TRY(rk_tensor_resize(result, RK_SHAPE(count)));
    return rk_launch(rk_kernel_arange, &(rk_task){.type = rk_compute_type(result->dtype),
                                                  .out = {result},
                                                  .args = &(rk_arange_args){first, step}});
}

static rk_tensor padded(const rk_tensor *x, int ndim) {
    rk_tensor view = *x;
    for (; view.ndim < ndim; view.ndim++) view.size[view.ndim] = view.stride[view.ndim] = 1;
    return view;
}

static rk_status joined_shape(rk_shape *shape, const rk_tensor *const *parts, int64_t count,
                              int dim) {
    if (dim < 0 || dim >= RK_MAX_DIMS)
        return rk_fail(RK_ERROR_RANGE, "dimension %d is out of range 1 to %d", dim + 1,
                       RK_MAX_DIMS);
    int ndim = dim + 1;
    for (int64_t i = 0; i < count; i++) ndim = (int)rk_max(ndim, parts[i]->ndim);
    const rk_tensor *first = NULL;
    int64_t total = 0;
    shape->ndim = 0;
    for (int64_t i = 0; i < count; i++) {
        if (parts[i]->ndim == 0) continue;
        rk_shape next = padded(parts[i], ndim).shape;
        if (__builtin_add_overflow(total, next.size[dim], &total))
            return rk_fail(RK_ERROR_SHAPE, "the joined tensor would be too large");
        next.size[dim] = shape->size[dim] = total;
        if (!first) first = parts[i], *shape = next;
        if (!rk_shape_equal(shape, &next))
            return rk_fail(RK_ERROR_SHAPE,
                           "inconsistent sizes: cannot join %s and %s along dimension %d",
                           RK_SIZES(first), RK_SIZES(parts[i]), dim + 1);
    }
    return RK_OK;
}

rk_status rk_cat(rk_tensor *result, const rk_tensor *const *parts, int64_t count, int dim) {
    rk_shape shape;
    RK_TRY(joined_shape(&shape, parts, count, dim));
    RK_SCRATCH rk_tensor scratch = rk_empty_like(result);
    rk_tensor *whole = result;
    for (int64_t i = 0; i < count; i++) {
        RK_TRY(rk_check_same_type(result, parts[i]));
        if (rk_may_share(result, parts[i])) whole = &scratch;
    }
    RK_TRY(rk_tensor_resize(whole, &shape));
    for (int64_t i = 0, start = 0; i < count; i++) {
        if (parts[i]->ndim == 0) continue;
        const rk_tensor part = padded(parts[i], shape.ndim);
        rk_tensor place = rk_narrowed(whole, dim, start, part.size[dim]);
        RK_TRY(rk_copy(&place, &part));
        start += part.size[dim];
    }
    return whole == result ? RK_OK : rk_assign(result, whole);
}

/* Repeats by one broadcast copy. Each dimension becomes two: which tile, and the index within it.
 * Those of size 1 are left out, so RK_MAX_DIMS is enough unless the result has over 2 ^ 16
 * elements. */
static rk_status tile(const rk_tensor *result, const rk_tensor *x, const rk_shape *times) {
    rk_tensor to = *result, from = *x;
    int ndim = 0;
    for (int d = 0; d < times->ndim; d++) {
        for (int within = 0; within < 2; within++) {
            const int64_t size = within ? x->size[d] : times->size[d];
            if (size == 1) continue;
            RK_TRY(rk_shape_check_rank(ndim + 1));
            to.size[ndim] = from.size[ndim] = size;
            to.stride[ndim] = result->stride[d] * (within ? 1 : x->size[d]);
            from.stride[ndim++] = within ? x->stride[d] : 0;
        }
    }
    if (ndim > 0) to.ndim = from.ndim = ndim;
    return rk_copy(&to, &from);
}

rk_status rk_repeat(rk_tensor *result, const rk_tensor *x, const rk_shape *times) {
    if (x->ndim == 0) return rk_tensor_resize(result, &x->shape);
    if (times->ndim < x->ndim)
        return rk_fail(RK_ERROR_SHAPE, "a %s tensor needs %d or more repeat counts, not %d",
                       RK_SIZES(x), x->ndim, times->ndim);
    rk_tensor source = *x;
    while (source.ndim < times->ndim) source = rk_unsqueezed(&source, 0);
    rk_shape shape = *times;
    for (int d = 0; d < shape.ndim; d++)
        if (__builtin_mul_overflow(times->size[d], source.size[d], &shape.size[d]))
            return rk_fail(RK_ERROR_SHAPE, "%s tiles of %s are too large", RK_SIZES(times),
                           RK_SIZES(x));
    RK_TRY(rk_tensor_resize(result, &shape));
    return result->ndim > 0 ? tile(result, &source, times) : RK_OK;
}

rk_tensor rk_diagonal(const rk_tensor *matrix, int64_t above) {
    rk_tensor view = *matrix;
    view.ndim = above > -matrix->size[0] && above < matrix->size[1];
    if (view.ndim == 0) return view;
    const int64_t row = rk_max(0, -above), column = rk_max(0, above);
    view.offset += row * matrix->stride[0] + column * matrix->stride[1];
    view.size[0] = rk_min(matrix->size[0] - row, matrix->size[1] - column);
    view.stride[0] = matrix->stride[0] + matrix->stride[1];
    return view;
}

rk_status rk_diag(rk_tensor *result, const rk_tensor *x, int64_t above) {
    if (x->ndim != 1) {
        RK_TRY(rk_check_ndim(x, 2, "a tensor that is not a vector"));
        const rk_tensor diagonal = rk_diagonal(x, above);
        return rk_assign(result, &diagonal);
    }
    RK_SCRATCH rk_tensor values = rk_empty_like(x);
    RK_TRY(rk_assign(&values, x));
    const int64_t size = rk_truncate((double)x->size[0] + __builtin_fabs((double)above));
    RK_TRY(rk_tensor_resize(result, RK_SHAPE(size, size)));
    RK_TRY(rk_fill(result, 0));
    rk_tensor diagonal = rk_diagonal(result, above);
    return rk_copy(&diagonal, &values);
}

rk_status rk_triangle(rk_tensor *result, const rk_tensor *matrix, int64_t above, bool upper) {
    RK_TRY(rk_check_ndim(matrix, 2, "the matrix"));
    const int64_t rows = matrix->size[0], columns = matrix->size[1];
    RK_SCRATCH rk_tensor row = rk_empty(rk_device_of(matrix), RK_LONG), column = row,
                         kept = rk_empty(rk_device_of(matrix), RK_BYTE);
    RK_TRY(rk_arange(&row, (double)rk_max(-rows, rk_min(above, columns)), 1, rows));
    RK_TRY(rk_arange(&column, 0, 1, columns));
    const rk_tensor upright = rk_unsqueezed(&row, 1), limit = rk_expanded(&upright, &matrix->shape);
    const rk_tensor place = rk_expanded(&column, &matrix->shape);
    RK_TRY(rk_map(&kept, &(rk_expr){upper ? rk_op_ge : rk_op_le, .x = &place, .u = &limit}));
    return rk_map(result, RK_EXPR(where, .x = &kept, .u = matrix));
}
