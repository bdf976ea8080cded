#include "ops/map.h"

#include "device/device.h"
#include "ops/launch.h"
#include "ops/reduce.h"

#include <math.h>

/* Finds the operand whose type the op computes in. */
static rk_status check_types(const rk_tensor **typed, const rk_expr *expr) {
    for (int i = expr->op == rk_op_where; i < RK_EXPR_OPERANDS; i++) {
        const rk_tensor *operand = expr->operand[i];
        if (operand && !*typed)
            *typed = operand;
        else if (operand)
            RK_TRY(rk_check_same_type(*typed, operand));
    }
    return RK_OK;
}

static rk_status check_divisor(const rk_expr *expr) {
    const bool divides_by_u =
        expr->op == rk_op_cdiv || expr->op == rk_op_fmod || expr->op == rk_op_remainder;
    if (!divides_by_u && expr->op != rk_op_addcdiv) return RK_OK;
    const rk_tensor *divisor = divides_by_u ? expr->u : expr->v;
    double zeros = rk_truncate(expr->number) == 0;
    if (divisor) RK_TRY(rk_reduce_all(&zeros, RK_FOLD_SUM, RK_EXPR(eq, .x = divisor)));
    return zeros > 0 ? rk_fail(RK_ERROR_ARGUMENT, "integer division by zero") : RK_OK;
}

static int largest_operand(const rk_expr *expr) {
    int largest = -1;
    int64_t most = -1;
    for (int i = 0; i < RK_EXPR_OPERANDS; i++) {
        const int64_t count = expr->operand[i] ? rk_count(expr->operand[i]) : -1;
        if (count > most) {
            most = count;
            largest = i;
        }
    }
    return largest;
}

rk_status rk_prepare(rk_prepared *prepared, const rk_expr *expr, const rk_tensor *result) {
    const rk_tensor *typed = NULL;
    if (!expr->in_double) RK_TRY(check_types(&typed, expr));
    const rk_dtype dtype = expr->in_double ? RK_DOUBLE : (typed ? typed : result)->dtype;
    if (!rk_op_types_include(rk_ops[expr->op].types, rk_dtype_is_floating(dtype)))
        return rk_fail(RK_ERROR_TYPE, "%s is not defined for %s elements", rk_ops[expr->op].name,
                       rk_dtype_name(dtype));
    prepared->type = rk_compute_type(dtype);
    prepared->formula = (rk_formula){expr->op, expr->a, expr->b, expr->number};
    if (prepared->type == RK_LONG) RK_TRY(check_divisor(expr));

    const int lead = largest_operand(expr);
    for (int i = 0; i < RK_EXPR_OPERANDS; i++) {
        const rk_tensor *operand = prepared->operand[i] = expr->operand[i];
        if (!operand || i == lead) continue;
        const rk_shape *shape = &expr->operand[lead]->shape;
        if (rk_shape_equal(&operand->shape, shape)) continue;
        prepared->hold[i] = rk_empty_like(operand);
        prepared->held |= 1U << i;
        prepared->operand[i] = &prepared->hold[i];
        RK_TRY(rk_conform(&prepared->hold[i], operand, shape));
        if (operand == result && rk_count(result) != rk_shape_count(shape))
            return rk_fail(RK_ERROR_SHAPE, "a %s tensor cannot grow to %s in place",
                           RK_SIZES(result), RK_SIZES(shape));
    }
    prepared->lead = lead < 0 ? NULL : expr->operand[lead];
    return RK_OK;
}

rk_status rk_map(rk_tensor *result, const rk_expr *expr) {
    RK_PREPARED(ready);
    RK_TRY(rk_prepare(&ready, expr, result));
    if (ready.lead) RK_TRY(rk_tensor_resize(result, &ready.lead->shape));
    return rk_launch(rk_kernel_map,
                     &(rk_task){
                         .type = ready.type,
                         .out = {result},
                         .in = {ready.operand[0], ready.operand[1], ready.operand[2]},
                         .args = &ready.formula,
                     });
}

rk_status rk_fill(rk_tensor *tensor, double value) {
    RK_REFUSE_NULL(tensor);
    return rk_map(tensor, RK_EXPR(copy, .number = value));
}

rk_status rk_add(rk_tensor *result, const rk_tensor *x, double scale, const rk_tensor *y) {
    RK_REFUSE_NULL(result, x, y);
    return rk_map(result, RK_EXPR(add, .x = x, .u = y, .a = scale));
}

rk_status rk_mul(rk_tensor *result, const rk_tensor *x, const rk_tensor *y) {
    RK_REFUSE_NULL(result, x, y);
    return rk_map(result, RK_EXPR(cmul, .x = x, .u = y));
}

rk_status rk_scale(rk_tensor *result, const rk_tensor *x, double scale) {
    RK_REFUSE_NULL(result, x);
    return rk_map(result, RK_EXPR(scale, .x = x, .a = scale));
}

static rk_op power_op(double exponent, bool floating) {
    if (exponent == 1) return rk_op_copy;
    if (exponent == 2) return rk_op_square;
    if (exponent == 3) return rk_op_cube;
    if (floating && exponent == 0.5) return rk_op_sqrt;
    if (floating && exponent == -0.5) return rk_op_rsqrt;
    return floating && exponent == -1 ? rk_op_cinv : rk_op_pow;
}

rk_status rk_power(rk_tensor *result, const rk_tensor *x, double exponent) {
    const bool floating = rk_dtype_is_floating(x->dtype);
    const bool fractional = exponent != (double)rk_truncate(exponent);
    rk_expr expr = {power_op(exponent, floating), .x = x, .number = exponent, .a = exponent};
    expr.in_double = !floating && fractional;
    /* The CPU's pow is not vectorised, and exp and log in double are precise enough for Float. */
    if (expr.op == rk_op_pow && x->dtype == RK_FLOAT && fractional && fabs(exponent) < 0x1p24 &&
        rk_device_of(x)->is_host)
        expr.op = rk_op_float_power, expr.in_double = true;
    return rk_map(result, &expr);
}
