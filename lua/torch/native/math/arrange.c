/* Constants and sequences, and tensors put together from others. */
#include "ops/arrange.h"
#include "base/heap.h"
#include "ops/map.h"
#include "torch/native/module.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

static rk_status constant(const rkl_args *args) {
    RK_TRY(rk_tensor_resize(args->tensor[0], &args->sizes));
    return rk_fill(args->tensor[0], args->variant);
}

static rk_status eye(const rkl_args *args) {
    rk_tensor *result = args->tensor[0];
    const int64_t rows = args->integer[0], columns = args->integer[1];
    RK_TRY(rk_tensor_resize(result, RK_SHAPE(rows, columns != 0 ? columns : rows)));
    if (result->ndim == 0) return RK_OK;
    RK_TRY(rk_fill(result, 0));
    rk_tensor diagonal = rk_diagonal(result, 0);
    return rk_fill(&diagonal, 1);
}

static rk_status put_last(const rk_tensor *tensor, double value) {
    int64_t offset = tensor->offset;
    for (int d = 0; d < tensor->ndim; d++) offset += (tensor->size[d] - 1) * tensor->stride[d];
    return rk_storage_put(tensor->storage, offset, value);
}

/* Decimal fractions are rounded in binary: 0.3 / 0.1 is just under 3. A number of steps that is
 * whole but for such rounding counts as whole, and ends exactly on `last`. */
static rk_status range(const rkl_args *args) {
    rk_tensor *result = args->tensor[0];
    double first = args->number[0], last = args->number[1], step = args->number[2];
    if (!rk_dtype_is_floating(result->dtype))
        first = trunc(first), last = trunc(last), step = trunc(step);
    const double quotient = (last - first) / step;
    const double rounding = 2 * DBL_EPSILON * (fabs(first) + fabs(last)) / fabs(step);
    const bool reaches_last = fabs(quotient - round(quotient)) <= fmin(rounding, 0.01);
    const double steps = reaches_last ? round(quotient) : floor(quotient);
    if (!(steps >= 0 && isfinite(steps) && isfinite(step)))
        return rk_fail(RK_ERROR_ARGUMENT, "steps of %g do not lead from %g to %g", step, first,
                       last);
    RK_TRY(rk_arange(result, first, step, rk_truncate(steps + 1)));
    return reaches_last && first + steps * step != last ? put_last(result, last) : RK_OK;
}

/* The points are made in Double, and the last is exact. The variant is a base to raise to them. */
static rk_status evenly_spaced(const rkl_args *args) {
    rk_tensor *result = args->tensor[0];
    const double first = args->number[0], last = args->number[1];
    const int64_t count = args->integer[0];
    if (count < 1 || (count == 1 && first != last))
        return rk_fail(RK_ERROR_ARGUMENT, "%" PRId64 " points cannot reach from %g to %g", count,
                       first, last);
    RK_SCRATCH rk_tensor points = rk_empty(rk_device_of(result), RK_DOUBLE);
    const double span = last - first, gaps = (double)rk_max(1, count - 1);
    if (isfinite(span * gaps)) { /* Dividing after multiplying keeps whole numbers whole. */
        RK_TRY(rk_arange(&points, 0, span, count));
        RK_TRY(rk_map(&points, RK_EXPR(cdiv, .x = &points, .number = gaps)));
        RK_TRY(rk_map(&points, RK_EXPR(shift, .x = &points, .a = first)));
    } else {
        RK_TRY(rk_arange(&points, first / 2, (last / 2 - first / 2) / gaps, count));
        RK_TRY(rk_map(&points, RK_EXPR(scale, .x = &points, .a = 2)));
    }
    RK_TRY(put_last(&points, last));
    if (args->variant) RK_TRY(rk_map(&points, RK_EXPR(pow, .u = &points, .number = args->variant)));
    return (rk_count(result) == count ? rk_copy : rk_assign)(result, &points);
}

static rk_status reshape(const rkl_args *args) {
    const rk_tensor source = *args->tensor[1];
    rk_shape shape = args->sizes;
    RK_TRY(rk_shape_resolve(&shape, &source.shape));
    RK_TRY(rk_tensor_resize(args->tensor[0], &shape));
    return rk_copy(args->tensor[0], &source);
}

static rk_status repeat(const rkl_args *args) {
    return rk_repeat(args->tensor[0], args->tensor[1], &args->sizes);
}

static rk_status diag(const rkl_args *args) {
    return rk_diag(args->tensor[0], args->tensor[1], args->integer[0]);
}

static rk_status triangle(const rkl_args *args) {
    return rk_triangle(args->tensor[0], args->tensor[1], args->integer[0], args->variant);
}

/* A negative dimension counts from the end of the part that has the most. */
static rk_status join(const rkl_args *args, const rk_tensor *const *parts, int count) {
    int dim = args->dim[0];
    if (dim < -1) {
        int ndim = 1;
        for (int i = 0; i < count; i++) ndim = (int)rk_max(ndim, parts[i]->ndim);
        if (dim + 1 + ndim >= 0) dim += 1 + ndim;
    }
    return rk_cat(args->tensor[0], parts, count, dim);
}

static rk_status join_two(const rkl_args *args) {
    return join(args, (const rk_tensor *[]){args->tensor[1], args->tensor[2]}, 2);
}

static rk_status join_list(const rkl_args *args) {
    lua_State *L = args->L;
    const int count = (int)lua_objlen(L, args->slot[0]);
    if (count == 0) return rk_fail(RK_ERROR_ARGUMENT, "the table holds no tensors");
    RK_AUTO_FREE const rk_tensor **parts = NULL;
    RK_TRY(rk_heap_new((void **)&parts, count, sizeof(void *)));
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, args->slot[0], i + 1);
        parts[i] = rkl_to_tensor(L, -1);
        if (!parts[i])
            return rk_fail(RK_ERROR_ARGUMENT, "expected a tensor as item %d of the table, got %s",
                           i + 1, RKL_VALUE(L, -1));
        lua_pop(L, 1);
    }
    return join(args, parts, count);
}

static const rkl_row rows[] = {
    {"zeros", "inout sizes", constant, 0},
    {"ones", "inout sizes", constant, 1},
    {"eye", "inout integer integer?", eye},
    {"range", "inout number number number=1", range},
    {"linspace", "inout number number integer=100", evenly_spaced},
    {"logspace", "inout number number integer=100", evenly_spaced, 10},
    {"reshape", "out tensor sizes", reshape},
    {"repeatTensor", "out tensor sizes", repeat},
    {"diag", "out tensor integer?", diag},
    {"tril", "out tensor integer?", triangle, false},
    {"triu", "out tensor integer?", triangle, true},
    {"cat", "out tensor tensor rawdim=-1", join_two},
    {"cat", "out list rawdim=-1", join_list},
};
TORCH_ROWS(rows)
