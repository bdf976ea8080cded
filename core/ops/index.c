#include "ops/index.h"

#include "ops/launch.h"
#include "ops/quantized.h"
#include "ops/reduce.h"

#include <inttypes.h>

static rk_status check_outside(int dim, const rk_tensor *a, const rk_tensor *b) {
    RK_TRY(rk_shape_check_dim(&a->shape, dim));
    rk_shape shape = a->shape;
    if (b->ndim == a->ndim) shape.size[dim] = b->size[dim];
    if (rk_shape_equal(&shape, &b->shape)) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "the sizes %s and %s must agree outside dimension %d",
                   RK_SIZES(a), RK_SIZES(b), dim + 1);
}

static rk_status launch(rk_kernel kernel, rk_tensor *result, const rk_tensor *x,
                        const rk_tensor *indices, rk_index_args args) {
    return rk_launch(kernel, &(rk_task){rk_compute_type(x->dtype), {result}, {x, indices}, &args});
}

rk_status rk_gather(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index) {
    RK_TRY(rk_check_same_type(result, x));
    RK_TRY(check_outside(dim, x, index));
    RK_SCRATCH rk_tensor indices = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(rk_convert(&indices, index));
    const rk_tensor source = *x;
    RK_TRY(rk_tensor_resize(result, &indices.shape));
    return launch(rk_kernel_gather, result, &source, &indices, (rk_index_args){dim, false});
}

rk_status rk_scatter(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                     bool accumulate) {
    RK_TRY(rk_check_same_type(result, x));
    RK_TRY(check_outside(dim, result, index));
    RK_TRY(check_outside(dim, result, x));
    if (x->size[dim] < index->size[dim])
        return rk_fail(RK_ERROR_SHAPE, "a %s index needs more values than the %s given",
                       RK_SIZES(index), RK_SIZES(x));
    RK_SCRATCH rk_tensor indices = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(rk_convert(&indices, index));
    const rk_tensor source = rk_narrowed(x, dim, 0, index->size[dim]);
    return launch(rk_kernel_scatter, result, &source, &indices, (rk_index_args){dim, accumulate});
}

/* Makes `indices` a view of `index` that is broadcast over slices shaped like those of `sliced`. */
static rk_status broadcast_index(rk_tensor *indices, const rk_tensor *index,
                                 const rk_tensor *sliced, int dim) {
    RK_TRY(rk_shape_check_dim(&sliced->shape, dim));
    RK_TRY(rk_contiguous(indices, index));
    rk_shape shape = sliced->shape;
    shape.size[dim] = rk_count(index);
    int64_t stride[RK_MAX_DIMS] = {0};
    stride[dim] = 1;
    return rk_tensor_set_storage(indices, indices->storage, indices->offset, &shape, stride);
}

rk_status rk_gather_slices(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index) {
    if (index->ndim == 0) return rk_tensor_resize(result, &index->shape);
    if (rk_dtype_is_quantized(x->dtype)) return rk_gather_quantized(result, x, dim, index);
    RK_SCRATCH rk_tensor indices = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(broadcast_index(&indices, index, x, dim));
    return rk_gather(result, x, dim, &indices);
}

rk_status rk_scatter_slices(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                            bool accumulate) {
    if (index->ndim == 0) return RK_OK;
    RK_SCRATCH rk_tensor indices = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(broadcast_index(&indices, index, result, dim));
    if (rk_count(x) != rk_count(&indices))
        return rk_fail(RK_ERROR_SHAPE, "%" PRId64 " indices need values of size %s, not %s",
                       rk_count(index), RK_SIZES(&indices), RK_SIZES(x));
    RK_SCRATCH rk_tensor values = rk_empty_like(x);
    RK_TRY(rk_conform(&values, x, &indices.shape));
    return rk_scatter(result, dim, &indices, &values, accumulate);
}

/* ---- Masks ---- */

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

/* Makes `indices`, an empty Long tensor, list the chosen elements in row-major order. */
static rk_status find_chosen(rk_tensor *indices, const rk_tensor *mask, const rk_tensor *x) {
    RK_SCRATCH rk_tensor bytes = rk_empty(rk_device_of(x), RK_BYTE);
    RK_TRY(conform_mask(&bytes, mask, x));
    double count = 0;
    RK_TRY(rk_reduce_all(&count, RK_FOLD_SUM, RK_EXPR(sign, .x = &bytes)));
    RK_TRY(rk_tensor_resize(indices, RK_SHAPE((int64_t)count)));
    return rk_launch(rk_kernel_nonzero, &(rk_task){RK_LONG, {indices}, {&bytes}});
}

static rk_status flatten(rk_tensor *scratch, const rk_tensor *x) {
    return rk_conform(scratch, x, RK_SHAPE(rk_count(x)));
}

rk_status rk_masked_select(rk_tensor *result, const rk_tensor *x, const rk_tensor *mask) {
    RK_SCRATCH rk_tensor indices = rk_empty(rk_device_of(x), RK_LONG), flat = rk_empty_like(x);
    RK_TRY(find_chosen(&indices, mask, x));
    RK_TRY(flatten(&flat, x));
    return rk_gather_slices(result, &flat, 0, &indices);
}

rk_status rk_masked_fill(rk_tensor *x, const rk_tensor *mask, double value) {
    RK_SCRATCH rk_tensor bytes = rk_empty(rk_device_of(x), RK_BYTE);
    RK_TRY(conform_mask(&bytes, mask, x));
    return rk_map(x, RK_EXPR(where, .x = &bytes, .v = x, .number = value));
}

rk_status rk_masked_copy(rk_tensor *x, const rk_tensor *mask, const rk_tensor *values) {
    RK_SCRATCH rk_tensor indices = rk_empty(rk_device_of(x), RK_LONG), flat = rk_empty_like(x),
                         source = rk_empty_like(values);
    RK_TRY(find_chosen(&indices, mask, x));
    if (rk_count(values) < rk_count(&indices))
        return rk_fail(RK_ERROR_SHAPE,
                       "the mask chooses %" PRId64 " elements, but there are %" PRId64 " values",
                       rk_count(&indices), rk_count(values));
    if (indices.ndim == 0) return RK_OK;
    RK_TRY(flatten(&flat, x));
    RK_TRY(flatten(&source, values));
    RK_TRY(rk_scatter(&flat, 0, &indices, &source, false));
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
