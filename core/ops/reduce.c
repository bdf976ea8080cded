#include "ops/reduce.h"

#include "device/device.h"
#include "ops/launch.h"

/* `result` has one element, or expands to the operands' shape. */
static rk_status launch(const rk_tensor *result, const rk_prepared *ready, rk_reduce_args args) {
    rk_tensor padded = *result;
    while (padded.ndim < ready->lead->ndim) padded = rk_unsqueezed(&padded, 0);
    args.formula = ready->formula;
    return rk_launch(rk_kernel_reduce,
                     &(rk_task){
                         .type = ready->type,
                         .out = {&padded},
                         .in = {ready->operand[0], ready->operand[1], ready->operand[2]},
                         .args = &args,
                     });
}

static rk_status prepare(rk_prepared *ready, const rk_expr *expr) {
    if (!expr->x) return rk_fail(RK_ERROR_ARGUMENT, "a reduction needs a tensor");
    return rk_prepare(ready, expr, NULL);
}

rk_status rk_reduce_all(double *value, rk_fold fold, const rk_expr *expr) {
    RK_PREPARED(ready);
    RK_TRY(prepare(&ready, expr));
    if (ready.lead->ndim == 0) {
        *value = fold == RK_FOLD_PRODUCT;
        if (fold == RK_FOLD_SUM || fold == RK_FOLD_PRODUCT) return RK_OK;
        return rk_fail(RK_ERROR_SHAPE, "an empty tensor has no largest or smallest element");
    }
    const rk_reduce_args args = {.fold = fold, .scale = 1};
    if (rk_device_of(ready.lead)->is_host) {
        rk_storage shell;
        const rk_tensor result = rk_host_view(&shell, value, RK_DOUBLE, 1);
        return launch(&result, &ready, args);
    }
    RK_SCRATCH rk_tensor result = rk_empty(rk_device_of(ready.lead), RK_DOUBLE);
    RK_TRY(rk_tensor_resize(&result, RK_SHAPE(1)));
    RK_TRY(launch(&result, &ready, args));
    return rk_storage_get(result.storage, 0, value);
}

rk_status rk_reduce_dim(rk_tensor *result, rk_fold fold, const rk_expr *expr, int dim) {
    RK_PREPARED(ready);
    RK_TRY(prepare(&ready, expr));
    RK_TRY(rk_shape_check_dim(&ready.lead->shape, dim));
    const rk_tensor before = *result;
    rk_shape shape = ready.lead->shape;
    shape.size[dim] = 1;
    for (int i = 0; i < RK_EXPR_OPERANDS; i++)
        if (ready.operand[i] == result) ready.operand[i] = &before;
    RK_TRY(rk_tensor_resize(result, &shape));
    return launch(result, &ready, (rk_reduce_args){.fold = fold, .scale = 1});
}

rk_status rk_sum_into(rk_tensor *result, bool accumulate, double scale, const rk_expr *expr) {
    RK_PREPARED(ready);
    RK_TRY(prepare(&ready, expr));
    if (ready.lead->ndim == 0) return accumulate ? RK_OK : rk_fill(result, 0);
    if (!rk_shape_expands_to(&result->shape, &ready.lead->shape))
        return rk_fail(RK_ERROR_SHAPE, "cannot sum %s into %s", RK_SIZES(ready.lead),
                       RK_SIZES(result));
    const rk_reduce_args args = {.fold = RK_FOLD_SUM, .scale = scale, .accumulate = accumulate};
    return launch(result, &ready, args);
}

rk_status rk_sum(double *sum, const rk_tensor *x) {
    RK_REFUSE_NULL(sum, x);
    return rk_reduce_all(sum, RK_FOLD_SUM, RK_EXPR(copy, .x = x));
}
