#include "ops/math/mask.h"

#include "ops/index.h"
#include "ops/launch.h"
#include "ops/reduce.h"

#include <inttypes.h>

/* Makes `bytes`, an empty Byte tensor, the mask in the shape of `x`. */
static rk_status conform_mask(rk_tensor *bytes, const rk_tensor *mask, const rk_tensor *x) {
    if (rk_count(mask) != rk_count(x))
        return rk_fail(RK_ERROR_SHAPE, "a mask of size %s does not match a tensor of size %s",
                       RK_SIZES(mask), RK_SIZES(x));
    RK_SCRATCH rk_tensor truths = rk_empty(rk_device_of(mask), RK_BYTE), moved = *bytes;
    if (mask->dtype != RK_BYTE) RK_TRY(rk_map(&truths, RK_EXPR(ne, .x = mask)));
    RK_TRY(rk_convert(&moved, mask->dtype == RK_BYTE ? mask : &truths));
    return rk_conform(bytes, &moved, &x->shape);
}

/* Makes `positions`, an empty Long tensor, list the chosen elements in row-major order. */
static rk_status find_chosen(rk_tensor *positions, const rk_tensor *mask, const rk_tensor *x) {
    RK_SCRATCH rk_tensor bytes = rk_empty(rk_device_of(x), RK_BYTE);
    RK_TRY(conform_mask(&bytes, mask, x));
    double count = 0;
    RK_TRY(rk_reduce_all(&count, RK_FOLD_SUM, RK_EXPR(sign, .x = &bytes)));
    RK_TRY(rk_tensor_resize(positions, RK_SHAPE((int64_t)count)));
    return rk_launch(rk_kernel_compact, &(rk_task){RK_LONG, {positions}, {&bytes}});
}

static rk_status flatten(rk_tensor *scratch, const rk_tensor *x) {
    return rk_conform(scratch, x, RK_SHAPE(rk_count(x)));
}

rk_status rk_masked_select(rk_tensor *result, const rk_tensor *x, const rk_tensor *mask) {
    RK_SCRATCH rk_tensor positions = rk_empty(rk_device_of(x), RK_LONG), flat = rk_empty_like(x);
    RK_TRY(find_chosen(&positions, mask, x));
    RK_TRY(flatten(&flat, x));
    return rk_gather_slices(result, &flat, 0, &positions);
}

rk_status rk_masked_fill(rk_tensor *x, const rk_tensor *mask, double value) {
    RK_SCRATCH rk_tensor bytes = rk_empty(rk_device_of(x), RK_BYTE);
    RK_TRY(conform_mask(&bytes, mask, x));
    return rk_map(x, RK_EXPR(where, .x = &bytes, .v = x, .number = value));
}

rk_status rk_masked_copy(rk_tensor *x, const rk_tensor *mask, const rk_tensor *values) {
    RK_SCRATCH rk_tensor positions = rk_empty(rk_device_of(x), RK_LONG), flat = rk_empty_like(x),
                         source = rk_empty_like(values);
    RK_TRY(find_chosen(&positions, mask, x));
    if (rk_count(values) < rk_count(&positions))
        return rk_fail(RK_ERROR_SHAPE,
                       "the mask chooses %" PRId64 " elements, but there are %" PRId64 " values",
                       rk_count(&positions), rk_count(values));
    if (positions.ndim == 0) return RK_OK;
    RK_TRY(flatten(&flat, x));
    RK_TRY(flatten(&source, values));
    RK_TRY(rk_scatter(&flat, 0, &positions, &source, false));
    return flat.storage == x->storage ? RK_OK : rk_copy(x, &flat);
}

rk_status rk_nonzero(rk_tensor *result, const rk_tensor *x) {
    RK_SCRATCH rk_tensor rest = rk_empty(rk_device_of(x), RK_LONG), rows = rest;
    RK_TRY(find_chosen(&rest, x, x));
    RK_TRY(rk_tensor_resize(&rows, RK_SHAPE(rk_count(&rest), x->ndim)));
    RK_TRY(rk_map(&rest, RK_EXPR(shift, .x = &rest, .a = -1)));
    for (int d = x->ndim - 1; d >= 0 && rows.ndim > 0; d--) {
        rk_tensor column = rk_selected(&rows, 1, d);
        const double size = (double)x->size[d];
        RK_TRY(d > 0 ? rk_map(&column, RK_EXPR(fmod, .x = &rest, .number = size))
                     : rk_copy(&column, &rest));
        if (d > 0) RK_TRY(rk_map(&rest, RK_EXPR(cdiv, .x = &rest, .number = size)));
    }
    RK_TRY(rk_map(&rows, RK_EXPR(shift, .x = &rows, .a = 1)));
    return rk_assign(result, &rows);
}
