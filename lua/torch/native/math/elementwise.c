/* Elementwise arithmetic. A row's variant is its op. */
#include "ops/map.h"
#include "torch/native/module.h"

static rk_status with_setting(const rkl_args *args) {
    return rk_map(args->tensor[0],
                  &(rk_expr){.op = args->variant, .x = args->tensor[1], .a = args->number[0]});
}

static rk_status with_tensor(const rkl_args *args) {
    return rk_add(args->tensor[0], args->tensor[1], args->number[0], args->tensor[2]);
}

static const rkl_row rows[] = {
    {"add", "inout source number=1 tensor", with_tensor},
    {"add", "inout source number", with_setting, rk_op_shift},
    {"mul", "inout source number", with_setting, rk_op_scale},
};
TORCH_ROWS(rows)
