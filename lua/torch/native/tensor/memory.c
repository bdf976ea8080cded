/* Raw addresses, for LuaJIT's FFI. */
#include "torch/native/module.h"

static rk_status address(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    RK_TRY(rk_check_bounds(x));
    if (x->storage) RK_TRY(rk_storage_materialize(x->storage));
    if (x->storage) rk_storage_expose(x->storage);
    lua_pushlightuserdata(args->L, rk_data(x));
    return RK_OK;
}

/* The C object itself, which for a tensor that threads share is this thread's own. */
static rk_status object_address(const rkl_args *args) {
    void *tensor = rkl_to_tensor(args->L, 1);
    lua_pushlightuserdata(args->L, tensor ? tensor : rkl_to_storage(args->L, 1));
    return RK_OK;
}

/* borrow(tensor, fn) calls fn, during which the tensor's memory can neither move nor be freed. */
static int borrow(lua_State *L) {
    rk_storage *storage = ((rk_tensor *)rkl_check(L, 1, &rkl_tensor))->storage;
    if (!storage) return 0;
    lua_settop(L, 2);
    rk_storage_retain(storage);
    __atomic_add_fetch(&storage->borrowers, 1, __ATOMIC_RELAXED);
    const int failed = lua_pcall(L, 0, 0, 0);
    rk_storage_touch(storage);
    __atomic_sub_fetch(&storage->borrowers, 1, __ATOMIC_RELAXED);
    rk_storage_release(storage);
    return failed ? lua_error(L) : 0;
}

static const rkl_row rows[] = {
    {"address", "tensor", address, .place = RKL_PRIVATE},
    {"object_address", "any", object_address, .place = RKL_PRIVATE},
};
TORCH_ROWS(rows)

static void open_borrow(lua_State *L) {
    torch_set_functions(L, NULL, (const luaL_Reg[]){{"borrow", borrow}, {NULL}});
}
TORCH_OPEN(open_borrow)
