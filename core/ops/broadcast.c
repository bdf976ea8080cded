#include "ops/broadcast.h"

#include "ops/map.h"

/* Grows `shape` so that the first `ndim` sizes of `x` expand to it; false if they cannot. */
static bool grow(rk_shape *shape, const rk_tensor *x, int ndim) {
    rk_shape grown = {(int)rk_max(shape->ndim, ndim)};
    for (int back = 1; back <= grown.ndim; back++) {
        const int64_t had = back <= shape->ndim ? shape->size[shape->ndim - back] : 1;
        const int64_t given = back <= ndim ? x->size[ndim - back] : 1;
        if (had != given && had != 1 && given != 1) return false;
        grown.size[grown.ndim - back] = rk_max(had, given);
    }
    *shape = grown;
    return true;
}

/* The matrices of `x` for each place in `batch`, along one dimension. */
static rk_status as_batch(rk_tensor *scratch, const rk_tensor *x, rk_shape batch) {
    const int64_t count = rk_shape_product(&batch, 0, batch.ndim);
    const int64_t rows = batch.size[batch.ndim++] = x->size[x->ndim - 2];
    const int64_t columns = batch.size[batch.ndim++] = x->size[x->ndim - 1];
    const rk_tensor expanded = rk_expanded(x, &batch);
    return rk_conform(scratch, &expanded, RK_SHAPE(count, rows, columns));
}

rk_status rk_broadcast_matmul(rk_tensor *result, const rk_tensor *a, const rk_tensor *b) {
    RK_TRY(rk_check_same_type(a, b));
    RK_TRY(rk_check_same_type(a, result));
    const rk_tensor left = a->ndim == 1 ? rk_unsqueezed(a, 0) : *a;
    const rk_tensor right = b->ndim == 1 ? rk_unsqueezed(b, 1) : *b;
    rk_shape batch = {0};
    if (a->ndim == 0 || b->ndim == 0 || left.size[left.ndim - 1] != right.size[right.ndim - 2] ||
        !grow(&batch, &left, left.ndim - 2) || !grow(&batch, &right, right.ndim - 2))
        return rk_fail(RK_ERROR_SHAPE, "size mismatch: cannot multiply %s by %s", RK_SIZES(a),
                       RK_SIZES(b));
    const int64_t depth = right.size[right.ndim - 2], columns = right.size[right.ndim - 1];
    rk_shape shape = batch;
    if (a->ndim > 1) shape.size[shape.ndim++] = left.size[left.ndim - 2];
    if (b->ndim > 1 || shape.ndim == 0) shape.size[shape.ndim++] = columns;
    int64_t count = 0;
    RK_TRY(rk_shape_checked_count(&count, &shape));

    RK_SCRATCH rk_tensor x = rk_empty_like(a), y = x, staged = x;
    if (rk_count(b) == depth * columns) { /* One matrix multiplies all the rows at once. */
        RK_TRY(rk_conform(&x, &left, RK_SHAPE(1, count / columns, depth)));
        RK_TRY(rk_conform(&y, &right, RK_SHAPE(1, depth, columns)));
    } else {
        RK_TRY(as_batch(&x, &left, batch));
        RK_TRY(as_batch(&y, &right, batch));
    }
    RK_TRY(rk_tensor_resize(result, &shape));
    rk_tensor product;
    if (rk_try_reshape(&product, result, RK_SHAPE(x.size[0], x.size[1], columns)))
        return rk_matmul(&product, 0, 1, &x, &y);
    RK_TRY(rk_matmul(&staged, 0, 1, &x, &y));
    return rk_copy(result, &staged);
}

rk_status rk_where(rk_tensor *result, const rk_tensor *mask, const rk_tensor *yes,
                   const rk_tensor *no) {
    const rk_tensor *const given[] = {mask, yes, no};
    rk_shape shape = {0};
    for (int i = 0; i < RK_LENGTH(given); i++)
        if (given[i]->ndim == 0 || !grow(&shape, given[i], given[i]->ndim))
            return rk_fail(RK_ERROR_SHAPE, "size mismatch: %s, %s and %s do not broadcast",
                           RK_SIZES(mask), RK_SIZES(yes), RK_SIZES(no));
    RK_SCRATCH rk_tensor x = rk_empty(rk_device_of(yes), mask->dtype), u = rk_empty_like(yes),
                         v = rk_empty_like(no);
    RK_TRY(rk_convert(&x, mask));
    RK_TRY(rk_tensor_expand(&x, &x, &shape));
    RK_TRY(rk_tensor_expand(&u, yes, &shape));
    RK_TRY(rk_tensor_expand(&v, no, &shape));
    /* The kernel reads the mask in the type of the values, in which a fraction may be 0. */
    RK_SCRATCH rk_tensor chosen = rk_empty(rk_device_of(yes), RK_BYTE);
    const bool may_vanish = rk_dtype_is_floating(x.dtype) && x.dtype != u.dtype;
    if (may_vanish) RK_TRY(rk_map(&chosen, RK_EXPR(ne, .x = &x)));
    return rk_map(result, RK_EXPR(where, .x = may_vanish ? &chosen : &x, .u = &u, .v = &v));
}
