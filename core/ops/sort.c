#include "ops/sort.h"

#include "ops/index.h"
#include "ops/launch.h"
#include "ops/map.h"

#include <inttypes.h>

static rk_status check_results(const rk_tensor *values, const rk_tensor *indices,
                               const rk_tensor *x, int dim) {
    RK_TRY(rk_check_same_type(values, x));
    if (values == indices)
        return rk_fail(RK_ERROR_ARGUMENT, "the values and their indices need a tensor each");
    return rk_shape_check_dim(&x->shape, dim);
}

/* Runs arg_reduce or sort, with results of `count` along the dimension. */
static rk_status pick(rk_kernel kernel, rk_tensor *values, rk_tensor *indices, const rk_tensor *x,
                      int64_t count, rk_line_args args) {
    const rk_tensor source = *x;
    rk_shape shape = x->shape;
    shape.size[args.dim] = count;
    RK_SCRATCH rk_tensor scratch = rk_empty(rk_device_of(x), RK_LONG);
    const bool suits = indices->dtype == RK_LONG && rk_device_of(indices) == rk_device_of(x);
    rk_tensor *found = suits ? indices : &scratch;
    RK_TRY(rk_tensor_resize(values, &shape));
    RK_TRY(rk_tensor_resize(found, &shape));
    RK_TRY(rk_launch(kernel,
                     &(rk_task){rk_compute_type(source.dtype), {values, found}, {&source}, &args}));
    return suits ? RK_OK : rk_assign(indices, found);
}

rk_status rk_arg_reduce(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim,
                        bool largest) {
    RK_TRY(check_results(values, indices, x, dim));
    return pick(rk_kernel_arg_reduce, values, indices, x, 1, (rk_line_args){dim, largest});
}

rk_status rk_sort(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim, int64_t count,
                  bool descending) {
    RK_TRY(check_results(values, indices, x, dim));
    if (count < 1 || count > x->size[dim])
        return rk_fail(RK_ERROR_RANGE, "k = %" PRId64 " is out of range for dimension %d of %s",
                       count, dim + 1, RK_SIZES(x));
    return pick(count == 1 && descending ? rk_kernel_arg_reduce : rk_kernel_sort, values, indices,
                x, count, (rk_line_args){dim, descending});
}

rk_status rk_kth_smallest(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim,
                          int64_t place) {
    RK_TRY(check_results(values, indices, x, dim));
    RK_SCRATCH rk_tensor sorted = rk_empty_like(x), order = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(rk_sort(&sorted, &order, x, dim, place, false));
    const rk_tensor value = rk_narrowed(&sorted, dim, place - 1, 1);
    const rk_tensor position = rk_narrowed(&order, dim, place - 1, 1);
    RK_TRY(rk_assign(values, &value));
    return rk_assign(indices, &position);
}

/* Turns marks of 1 on each element that equals the one before into the length of the run so far.
 * `repeats` is a contiguous Long tensor on the host. */
static void measure_runs(const rk_tensor *repeats, int dim) {
    int64_t *lengths = rk_data(repeats);
    const int64_t step = repeats->stride[dim], count = rk_count(repeats);
    for (int64_t i = step; i < count; i++) lengths[i] *= lengths[i - step] + 1;
}

rk_status rk_mode(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim) {
    RK_TRY(check_results(values, indices, x, dim));
    const int64_t length = x->size[dim];
    const rk_tensor no_longs = rk_empty(rk_cpu(), RK_LONG);
    RK_SCRATCH rk_tensor sorted = rk_empty(rk_cpu(), x->dtype), host = sorted, order = no_longs,
                         runs = no_longs, longest = no_longs, place = no_longs;
    RK_TRY(rk_convert(&host, x));
    RK_TRY(rk_sort(&sorted, &order, &host, dim, length, false));
    RK_TRY(rk_tensor_resize(&runs, &x->shape));
    RK_TRY(rk_fill(&runs, 0));
    if (length > 1) {
        rk_tensor repeats = rk_narrowed(&runs, dim, 1, length - 1);
        const rk_tensor later = rk_narrowed(&sorted, dim, 1, length - 1);
        const rk_tensor earlier = rk_narrowed(&sorted, dim, 0, length - 1);
        RK_TRY(rk_map(&repeats, RK_EXPR(eq, .x = &later, .u = &earlier)));
    }
    measure_runs(&runs, dim);
    RK_TRY(rk_arg_reduce(&longest, &place, &runs, dim, true));
    RK_TRY(rk_gather(&sorted, &sorted, dim, &place));
    RK_TRY(rk_gather(&order, &order, dim, &place));
    RK_TRY(rk_assign(values, &sorted));
    return rk_assign(indices, &order);
}

rk_status rk_scan(rk_tensor *result, rk_fold fold, const rk_tensor *x, int dim) {
    RK_TRY(check_results(result, NULL, x, dim));
    RK_TRY(rk_tensor_resize(result, &x->shape));
    const rk_line_args args = {.dim = dim, .fold = fold};
    return rk_launch(rk_kernel_scan, &(rk_task){rk_compute_type(x->dtype), {result}, {x}, &args});
}

rk_status rk_softmax(rk_tensor *result, const rk_tensor *x, const rk_tensor *gradient, int dim,
                     bool log) {
    RK_TRY(rk_shape_check_dim(&x->shape, dim));
    if (!rk_dtype_is_floating(x->dtype))
        return rk_fail(RK_ERROR_TYPE, "not defined for %s elements", rk_dtype_name(x->dtype));
    const rk_shape shape = x->shape;
    const rk_shape lines = *RK_SHAPE(rk_shape_product(&shape, 0, dim), shape.size[dim],
                                     rk_shape_product(&shape, dim + 1, shape.ndim));
    RK_SCRATCH rk_tensor first = rk_empty(rk_device_of(x), rk_compute_type(x->dtype)),
                         second = first, staged = first;
    RK_TRY(rk_contiguous(&first, x));
    if (gradient) RK_TRY(rk_contiguous(&second, gradient));
    RK_TRY(rk_tensor_resize(result, &shape));
    const bool is_direct = rk_same_type(result, &first) && rk_is_contiguous(result);
    if (!is_direct) RK_TRY(rk_tensor_resize(&staged, &shape));
    rk_tensor y = rk_reshaped(is_direct ? result : &staged, &lines);
    const rk_tensor a = rk_reshaped(&first, &lines), b = rk_reshaped(&second, &lines);
    RK_TRY(rk_launch(
        gradient ? rk_kernel_softmax_grad : rk_kernel_softmax,
        &(rk_task){y.dtype, {&y}, {&a, gradient ? &b : NULL}, &(rk_softmax_args){.log = log}}));
    return is_direct ? RK_OK : rk_copy(result, &staged);
}
