/* Views: tensors that share the storage of another. */
#include "ops/copy.h"
#include "torch/native/module.h"

#include <inttypes.h>

static rk_tensor *new_view(const rkl_args *args) {
    return rkl_new_like(args->L, args->tensor[0]);
}

static rk_status narrow(const rkl_args *args) {
    return rk_tensor_narrow(new_view(args), args->tensor[0], args->dim[0], args->integer[0],
                            args->integer[1]);
}

/* An element of the storage of `x`. */
static rk_status return_element(const rkl_args *args, const rk_tensor *x, int64_t offset) {
    double value = 0;
    RK_TRY(rk_storage_get(x->storage, offset, &value));
    return rkl_return_number(args, value);
}

/* A slice of a vector is a number, whatever dimension is named. */
static rk_status select_slice(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    if (x->ndim != 1) return rk_tensor_select(new_view(args), x, args->dim[0], args->integer[0]);
    RK_SCRATCH rk_tensor slice = rk_empty_like(x);
    RK_TRY(rk_tensor_select(&slice, x, 0, args->integer[0]));
    return return_element(args, x, slice.offset);
}

/* The sizes are the first and last indices in each leading dimension. */
static rk_status sub(const rkl_args *args) {
    const rk_shape *bounds = &args->sizes;
    if (bounds->ndim % 2 != 0)
        return rk_fail(RK_ERROR_ARGUMENT, "expected a first and a last index per dimension");
    rk_tensor *view = rkl_new_view(args->L, args->tensor[0]);
    for (int d = 0; d < bounds->ndim / 2; d++) {
        RK_TRY(rk_shape_check_dim(&view->shape, d));
        int64_t first = bounds->size[2 * d], last = bounds->size[2 * d + 1];
        if (first < 0) first += view->size[d] + 1;
        if (last < 0) last += view->size[d] + 1;
        RK_TRY(rk_tensor_narrow(view, view, d, first - 1, last - first + 1));
    }
    return RK_OK;
}

static rk_status transpose(const rkl_args *args) {
    return rk_tensor_transpose(new_view(args), args->tensor[0], args->dim[0], args->dim[1]);
}

static rk_status transpose_matrix(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    if (x->ndim != 2)
        return rk_fail(RK_ERROR_SHAPE, "expected 2 dimensions, got %d (%s)", x->ndim, RK_SIZES(x));
    return rk_tensor_transpose(new_view(args), x, 0, 1);
}

static rk_status permute(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    const rk_shape *order = &args->sizes;
    if (order->ndim != x->ndim)
        return rk_fail(RK_ERROR_SHAPE, "a %s tensor has %d dimensions to list, not %d", RK_SIZES(x),
                       x->ndim, order->ndim);
    rk_tensor permuted = *x;
    unsigned seen = 0;
    for (int d = 0; d < x->ndim; d++) {
        const int64_t given = order->size[d], from = given < 0 ? given + x->ndim : given - 1;
        if (from < 0 || from >= x->ndim || seen >> from & 1)
            return rk_fail(RK_ERROR_RANGE,
                           "dimension %" PRId64 " is repeated or out of range for %s", given,
                           RK_SIZES(x));
        seen |= 1U << from;
        permuted.size[d] = x->size[from];
        permuted.stride[d] = x->stride[from];
    }
    return rk_tensor_set(new_view(args), &permuted);
}

static rk_status unfold(const rkl_args *args) {
    return rk_tensor_unfold(new_view(args), args->tensor[0], args->dim[0], args->integer[0],
                            args->integer[1]);
}

/* Drops one dimension of size 1, or all of them, in which case a single element is a number. */
static rk_status squeeze(const rkl_args *args) {
    const int only = args->dim[0];
    rk_tensor x = *args->tensor[1];
    if (only != RKL_NO_DIM) RK_TRY(rk_shape_check_dim(&x.shape, only));
    for (int d = x.ndim - 1; d >= 0; d--)
        if (x.size[d] == 1 && (only == RKL_NO_DIM || d == only)) x = rk_selected(&x, d, 0);
    const bool has_none_left =
        rk_count(&x) == 1 && (only == RKL_NO_DIM || args->tensor[1]->ndim == 1);
    RK_TRY(rk_tensor_set(args->tensor[0], &x));
    return has_none_left ? return_element(args, &x, x.offset) : RK_OK;
}

/* The dimension is that of the result, so -1 adds a last one. */
static rk_status unsqueeze(const rkl_args *args) {
    const rk_tensor *x = args->tensor[1];
    const int dim = args->dim[0] < -1 ? args->dim[0] + 2 + x->ndim : args->dim[0];
    if (x->ndim == 0) return rk_fail(RK_ERROR_SHAPE, "the tensor is empty");
    if (dim < 0 || dim > x->ndim)
        return rk_fail(RK_ERROR_RANGE, "a %s tensor cannot get a new dimension %d", RK_SIZES(x),
                       args->dim[0] + 1);
    RK_TRY(rk_shape_check_rank(x->ndim + 1));
    const rk_tensor unsqueezed = rk_unsqueezed(x, dim);
    return rk_tensor_set(args->tensor[0], &unsqueezed);
}

enum { BY_SIZES, BY_TENSOR };

static const rk_shape *wanted_shape(const rkl_args *args) {
    return args->variant == BY_TENSOR ? &args->tensor[2]->shape : &args->sizes;
}

static rk_status view(const rkl_args *args) {
    return rk_tensor_view(args->tensor[0], args->tensor[1], wanted_shape(args));
}

static rk_status expand(const rkl_args *args) {
    return rk_tensor_expand(args->tensor[0], args->tensor[1], wanted_shape(args));
}

static const rkl_row rows[] = {
    {"narrow", "tensor dim index integer ...", narrow, .place = RKL_METHOD},
    {"select", "tensor dim index ...", select_slice, .place = RKL_METHOD},
    {"sub", "tensor sizes", sub, .place = RKL_METHOD},
    {"transpose", "tensor dim dim ...", transpose, .place = RKL_METHOD},
    {"t", "tensor ...", transpose_matrix, .place = RKL_METHOD},
    {"permute", "tensor sizes", permute},
    {"unfold", "tensor dim integer integer ...", unfold, .place = RKL_METHOD},
    {"squeeze", "out tensor dim?", squeeze},
    {"unsqueeze", "out tensor rawdim", unsqueeze},
    {"view", "out tensor sizes", view, BY_SIZES},
    {"viewAs", "out tensor tensor ...", view, BY_TENSOR},
    {"expand", "out tensor sizes", expand, BY_SIZES},
    {"expandAs", "out tensor tensor ...", expand, BY_TENSOR},
};
TORCH_ROWS(rows)
