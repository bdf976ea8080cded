/* Matrix products: brings any operands to the layouts that BLAS takes, by flags where it can. */
#include "ops/copy.h"
#include "ops/launch.h"

#include <string.h>

/* As a batch, with the free strides of dimensions of size 1 chosen to suit BLAS. */
static void view_as_batch(rk_tensor *batch, const rk_tensor *x) {
    /* Field by field: a copy of all the unused dimensions would rival a small product. */
    const int added = 3 - x->ndim;
    batch->ndim = 3;
    batch->size[0] = batch->stride[0] = 1;
    for (int d = added; d < 3; d++) {
        batch->size[d] = x->size[d - added];
        batch->stride[d] = x->stride[d - added];
    }
    memcpy(&batch->offset, &x->offset, sizeof *x - offsetof(rk_tensor, offset));
    for (int d = 2; d >= 1; d--) {
        const int other = 3 - d;
        if (batch->size[d] > 1) continue;
        const bool other_dense = batch->stride[other] == 1 || batch->size[other] == 1;
        batch->stride[d] = other_dense ? batch->size[other] : 1;
    }
}

/* Whether the elements are dense along `dim`, in lines that do not overlap. */
static bool lies_along(const rk_tensor *batch, int dim) {
    return batch->stride[dim] == 1 && batch->stride[3 - dim] >= batch->size[dim];
}

static bool suits(const rk_tensor *batch, rk_dtype type) {
    return batch->dtype == type && (lies_along(batch, 1) || lies_along(batch, 2));
}

static rk_status launch(rk_tensor *c, const rk_matmul_args *args, const rk_tensor *a,
                        const rk_tensor *b) {
    if (lies_along(c, 2))
        return rk_launch(rk_kernel_matmul, &(rk_task){c->dtype, {c}, {a, b}, args});
    rk_tensor ct = rk_transposed(c, 1, 2);
    const rk_tensor at = rk_transposed(a, 1, 2), bt = rk_transposed(b, 1, 2);
    return rk_launch(rk_kernel_matmul, &(rk_task){c->dtype, {&ct}, {&bt, &at}, args});
}

/* Leaves `batch` alone if it suits; else makes it a view of a copy in `scratch`. */
static rk_status make_suitable(rk_tensor *batch, rk_tensor *scratch) {
    if (suits(batch, scratch->dtype)) return RK_OK;
    RK_TRY(rk_assign(scratch, batch));
    view_as_batch(batch, scratch);
    return RK_OK;
}

static rk_status multiply_copies(rk_tensor *c, const rk_matmul_args *args, rk_tensor *a,
                                 rk_tensor *b) {
    const rk_tensor empty = rk_empty(rk_device_of(a), rk_compute_type(a->dtype));
    RK_SCRATCH rk_tensor a_copy = empty, b_copy = empty, c_copy = empty;
    rk_tensor product = *c;
    RK_TRY(make_suitable(a, &a_copy));
    RK_TRY(make_suitable(b, &b_copy));
    RK_TRY(make_suitable(&product, &c_copy));
    RK_TRY(launch(&product, args, a, b));
    return rk_copy(c, &product);
}

rk_status rk_matmul(rk_tensor *result, double beta, double alpha, const rk_tensor *a,
                    const rk_tensor *b) {
    RK_REFUSE_NULL(result, a, b);
    RK_TRY(rk_check_same_type(a, b));
    RK_TRY(rk_check_same_type(a, result));
    const int ndim = a->ndim;
    if (ndim < 2 || ndim > 3 || b->ndim != ndim || a->size[ndim - 1] != b->size[ndim - 2] ||
        (ndim == 3 && a->size[0] != b->size[0]))
        return rk_fail(RK_ERROR_SHAPE, "size mismatch: cannot multiply %s by %s", RK_SIZES(a),
                       RK_SIZES(b));
    rk_shape shape = a->shape;
    shape.size[ndim - 1] = b->size[ndim - 1];
    if (beta != 0 && !rk_shape_equal(&result->shape, &shape))
        return rk_fail(RK_ERROR_SHAPE, "size mismatch: cannot add the product of %s and %s to %s",
                       RK_SIZES(a), RK_SIZES(b), RK_SIZES(result));
    rk_tensor left, right, product;
    view_as_batch(&left, a);
    view_as_batch(&right, b);
    RK_TRY(rk_tensor_resize(result, &shape));
    view_as_batch(&product, result);
    const rk_matmul_args args = {alpha, beta};
    const rk_dtype type = rk_compute_type(a->dtype);
    if (suits(&left, type) && suits(&right, type) && suits(&product, type))
        return launch(&product, &args, &left, &right);
    return multiply_copies(&product, &args, &left, &right);
}
