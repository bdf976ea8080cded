#include "ops/index.h"

#include "ops/launch.h"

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
                        const rk_tensor *positions, rk_index_args args) {
    return rk_launch(kernel,
                     &(rk_task){rk_compute_type(x->dtype), {result}, {x, positions}, &args});
}

rk_status rk_gather(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index) {
    RK_TRY(rk_check_same_type(result, x));
    RK_TRY(check_outside(dim, x, index));
    RK_SCRATCH rk_tensor positions = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(rk_convert(&positions, index));
    const rk_tensor source = *x;
    RK_TRY(rk_tensor_resize(result, &positions.shape));
    return launch(rk_kernel_gather, result, &source, &positions, (rk_index_args){dim, false});
}

rk_status rk_scatter(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                     bool accumulate) {
    RK_TRY(rk_check_same_type(result, x));
    RK_TRY(check_outside(dim, result, index));
    RK_TRY(check_outside(dim, result, x));
    if (x->size[dim] < index->size[dim])
        return rk_fail(RK_ERROR_SHAPE, "a %s index needs more values than the %s given",
                       RK_SIZES(index), RK_SIZES(x));
    RK_SCRATCH rk_tensor positions = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(rk_convert(&positions, index));
    const rk_tensor source = rk_narrowed(x, dim, 0, index->size[dim]);
    return launch(rk_kernel_scatter, result, &source, &positions, (rk_index_args){dim, accumulate});
}

/* Spreads the positions over slices shaped like those of `sliced`. */
static rk_status spread(rk_tensor *positions, const rk_tensor *index, const rk_tensor *sliced,
                        int dim) {
    RK_TRY(rk_shape_check_dim(&sliced->shape, dim));
    RK_TRY(rk_contiguous(positions, index));
    rk_shape shape = sliced->shape;
    shape.size[dim] = rk_count(index);
    int64_t stride[RK_MAX_DIMS] = {0};
    stride[dim] = 1;
    return rk_tensor_set_storage(positions, positions->storage, positions->offset, &shape, stride);
}

rk_status rk_gather_slices(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index) {
    if (index->ndim == 0) return rk_tensor_resize(result, &index->shape);
    RK_SCRATCH rk_tensor positions = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(spread(&positions, index, x, dim));
    return rk_gather(result, x, dim, &positions);
}

rk_status rk_scatter_slices(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                            bool accumulate) {
    if (index->ndim == 0) return RK_OK;
    RK_SCRATCH rk_tensor positions = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(spread(&positions, index, result, dim));
    if (rk_count(x) != rk_count(&positions))
        return rk_fail(RK_ERROR_SHAPE, "%" PRId64 " positions need values of size %s, not %s",
                       rk_count(index), RK_SIZES(&positions), RK_SIZES(x));
    RK_SCRATCH rk_tensor values = rk_empty_like(x);
    RK_TRY(rk_conform(&values, x, &positions.shape));
    return rk_scatter(result, dim, &positions, &values, accumulate);
}
