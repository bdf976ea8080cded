/* optim.native: the fused steps of rekindle/optim.h. types/optim.lua names their arguments. */
#include "binding/signature.h"

#include <rekindle/optim.h>

static rk_status sgd(const rkl_args *args) {
    const double *number = args->number;
    const rk_sgd settings = {number[0], number[1], number[2], number[3], args->flag[0]};
    return rk_sgd_step(args->tensor[0], args->tensor[1], args->tensor[2], &settings);
}

static rk_status adam(const rkl_args *args) {
    const double *number = args->number;
    const rk_adam settings = {number[0], number[1], number[2], number[3], number[4], args->variant};
    return rk_adam_step(args->tensor[0], args->tensor[1], args->tensor[2], args->tensor[3],
                        args->integer[0], &settings);
}

static rk_status rmsprop(const rkl_args *args) {
    const double *number = args->number;
    const rk_rmsprop settings = {number[0], number[1], number[2], number[3], number[4]};
    return rk_rmsprop_step(args->tensor[0], args->tensor[1], args->tensor[2], &settings);
}

#define ADAM "tensor tensor tensor tensor integer number number number number number"

static const rkl_row rows[] = {
    {"sgd", "tensor tensor number number number number boolean tensor?", sgd},
    {"adam", ADAM, adam, false},
    {"adamw", ADAM, adam, true},
    {"rmsprop", "tensor tensor tensor number number number number number", rmsprop},
};

int luaopen_optim_native(lua_State *L) {
    lua_newtable(L);
    rkl_set_rows(L, rows, RK_LENGTH(rows), RKL_FUNCTION, "optim.");
    return 1;
}
