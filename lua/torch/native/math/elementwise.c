/* Elementwise arithmetic, comparisons and operators. A row's variant is its op. */
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "torch/native/module.h"

#define RESULT (args->tensor[0])
#define X (args->tensor[1])
#define U (args->tensor[2])
#define NUMBER (args->number[0])

/* The row's op, applied to operands and settings. */
#define APPLY(...) rk_map(RESULT, &(rk_expr){.op = args->variant, __VA_ARGS__})

static rk_status unary(const rkl_args *args) {
    return APPLY(.x = X);
}

static rk_status with_setting(const rkl_args *args) {
    return APPLY(.x = X, .a = NUMBER);
}

static rk_status with_limits(const rkl_args *args) {
    return APPLY(.x = X, .a = NUMBER, .b = args->number[1]);
}

/* The shifts take the width of an element as their setting. */
static rk_status with_number(const rkl_args *args) {
    return APPLY(.x = X, .number = NUMBER, .a = 8 * rk_dtype_size(X->dtype));
}

static rk_status with_tensor(const rkl_args *args) {
    return APPLY(.x = X, .u = U, .a = 8 * rk_dtype_size(X->dtype));
}

static rk_status with_weighted_tensor(const rkl_args *args) {
    return APPLY(.x = X, .u = U, .a = NUMBER);
}

static rk_status with_two_tensors(const rkl_args *args) {
    return APPLY(.x = X, .u = U, .v = args->tensor[3], .a = NUMBER);
}

static rk_status subtract_number(const rkl_args *args) {
    return rk_map(RESULT, RK_EXPR(shift, .x = X, .a = -NUMBER));
}

static rk_status subtract_tensor(const rkl_args *args) {
    return rk_add(RESULT, X, -NUMBER, U);
}

static rk_status subtract_from_number(const rkl_args *args) {
    return rk_map(RESULT, RK_EXPR(add, .u = X, .number = NUMBER, .a = -1));
}

static rk_status to_power(const rkl_args *args) {
    return rk_power(RESULT, X, NUMBER);
}

/* Whether the tensor holds integers and the number is not one, so that the op must use doubles. */
static bool needs_fractions(const rkl_args *args) {
    return !rk_dtype_is_floating(X->dtype) && NUMBER != (double)rk_truncate(NUMBER);
}

static rk_status as_exponent(const rkl_args *args) {
    return APPLY(.u = X, .number = NUMBER, .in_double = needs_fractions(args));
}

static rk_status compare_with_number(const rkl_args *args) {
    return APPLY(.x = X, .number = NUMBER, .in_double = needs_fractions(args));
}

/* The op on plain numbers: its operands, and for lerp its setting. */
static rk_status of_numbers(const rkl_args *args) {
    double value = args->number[0];
    rk_storage storage;
    rk_tensor cell = rk_host_view(&storage, &value, RK_DOUBLE, 1);
    rk_expr expr = {.op = args->variant, .x = &cell};
    if (rk_ops[expr.op].operands > 1) expr.number = args->number[1];
    if (expr.op == rk_op_lerp) expr.a = args->number[2];
    RK_TRY(rk_map(&cell, &expr));
    return rkl_return_number(args, value);
}

static rk_status negated(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    return rk_map(rkl_new_like(args->L, x), RK_EXPR(neg, .x = x));
}

static rk_status divided(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    return rk_map(rkl_new_like(args->L, x), &(rk_expr){args->variant, .x = x, .number = NUMBER});
}

static rk_status matmul_or_dot(const rkl_args *args) {
    const rk_tensor *a = args->tensor[0], *b = args->tensor[1];
    if (a->ndim == 1 && b->ndim == 1) {
        double dot = 0;
        RK_TRY(rk_dot(&dot, a, b));
        return rkl_return_number(args, dot);
    }
    const rk_addmm_args product = {b->ndim == 1 ? RK_MATRIX_VECTOR : RK_MATRIX_MATRIX, a, b, 1};
    return rk_addmm(rkl_new_like(args->L, a), &product);
}

/* clang-format off */
#define RK_UNARY(op, types, value, derivative)                                                     \
    {#op, "inout source", unary, rk_op_##op},                                                      \
    {#op, "number", of_numbers, rk_op_##op, RKL_FUNCTION},
#define BY_NUMBER(name, op) {name, "inout source number", with_number, rk_op_##op}
#define BY_TENSOR(name, op) {name, "inout source tensor", with_tensor, rk_op_##op}
#define BY_EITHER(name, op) BY_NUMBER(name, op), BY_TENSOR("c" name, op)
#define COMPARISON(op)                                                                             \
    {#op, "mask tensor number", compare_with_number, rk_op_##op},                                  \
    {#op, "mask tensor tensor", with_tensor, rk_op_##op}

static const rkl_row rows[] = {
#include "kernel/rows/functions.def"

    BY_EITHER("div", cdiv), BY_EITHER("mod", fmod), BY_EITHER("fmod", fmod),
    BY_EITHER("remainder", remainder), BY_EITHER("lshift", lshift), BY_EITHER("rshift", rshift),
    BY_EITHER("bitand", bitand), BY_EITHER("bitor", bitor), BY_EITHER("bitxor", bitxor),
    BY_TENSOR("cmax", cmax), BY_NUMBER("cmax", cmax),
    BY_TENSOR("cmin", cmin), BY_NUMBER("cmin", cmin),
    BY_TENSOR("cmul", cmul), BY_TENSOR("cpow", pow), BY_TENSOR("atan2", atan2),
    {"atan2", "number number", of_numbers, rk_op_atan2, RKL_FUNCTION},

    COMPARISON(lt), COMPARISON(le), COMPARISON(gt), COMPARISON(ge), COMPARISON(eq), COMPARISON(ne),
    /* clang-format on */

    {"add", "inout source number=1 tensor", with_weighted_tensor, rk_op_add},
    {"add", "inout source number", with_setting, rk_op_shift},
    {"csub", "inout source number=1 tensor", subtract_tensor},
    {"csub", "inout source number", subtract_number},
    {"mul", "inout source number", with_setting, rk_op_scale},
    {"clamp", "inout source number number", with_limits, rk_op_clamp},
    {"addcmul", "inout source number=1 tensor tensor", with_two_tensors, rk_op_addcmul},
    {"addcdiv", "inout source number=1 tensor tensor", with_two_tensors, rk_op_addcdiv},
    {"lerp", "inout source tensor number", with_weighted_tensor, rk_op_lerp},
    {"lerp", "number number number", of_numbers, rk_op_lerp, RKL_FUNCTION},
    {"pow", "inout source number", to_power},
    {"pow", "inout number tensor", as_exponent, rk_op_pow},
    {"pow", "number number", of_numbers, rk_op_pow, RKL_FUNCTION},

    {"__add__", "out tensor tensor number=1", with_weighted_tensor, rk_op_add, RKL_METHOD},
    {"__add__", "out tensor number", with_setting, rk_op_shift, RKL_METHOD},
    {"__add__", "out number tensor", with_setting, rk_op_shift, RKL_METHOD},
    {"__sub__", "out tensor tensor number=1", subtract_tensor, .place = RKL_METHOD},
    {"__sub__", "out tensor number", subtract_number, .place = RKL_METHOD},
    {"__sub__", "out number tensor", subtract_from_number, .place = RKL_METHOD},
    {"__mul__", "tensor tensor", matmul_or_dot, .place = RKL_METHOD},
    {"__mul__", "out tensor number", with_setting, rk_op_scale, RKL_METHOD},
    {"__mul__", "out number tensor", with_setting, rk_op_scale, RKL_METHOD},
    {"__div__", "tensor number", divided, rk_op_cdiv, RKL_METHOD},
    {"__mod__", "tensor number", divided, rk_op_remainder, RKL_METHOD},
    {"__unm__", "tensor any?", negated, .place = RKL_METHOD},
};
TORCH_ROWS(rows)
