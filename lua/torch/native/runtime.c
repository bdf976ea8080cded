/* Functions about the running program rather than any tensor. */
#include "torch/native/module.h"

#include "base/heap.h"

#include <rekindle/arithmetic.h>

#include <sched.h>

static rk_status thread_count(const rkl_args *args) {
    return rkl_return_number(args, rk_thread_count());
}

static rk_status set_thread_count(const rkl_args *args) {
    return rk_set_thread_count((int)rk_max(INT32_MIN, rk_min(args->integer[0], INT32_MAX)));
}

static rk_status core_count(const rkl_args *args) {
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    return rkl_return_number(args, known ? CPU_COUNT(&allowed) : rk_thread_count());
}

/* Two handles of one tensor, or of one storage, have one address, in any thread. */
static rk_status pointer(const rkl_args *args) {
    lua_State *L = args->L;
    const int at = args->slot[0], type = lua_type(L, at);
    if (type == LUA_TNUMBER || type == LUA_TBOOLEAN)
        return rk_fail(RK_ERROR_ARGUMENT, "%s has no address", RKL_VALUE(L, at));
    const rk_tensor *tensor = rkl_to_tensor(L, at);
    const void *address = tensor ? rk_tensor_identity(tensor) : rkl_to_storage(L, at);
    if (!address) address = type == LUA_TSTRING ? lua_tostring(L, at) : lua_topointer(L, at);
    /* Of a cdata, which is past the types of plain Lua, it is the pointer that it holds. */
    if (type > LUA_TTHREAD) address = *(void *const *)address;
    return rkl_return_number(args, (double)(uintptr_t)address);
}

static rk_status set_default_type(const rkl_args *args) {
    rkl_state *state = rkl_state_of(args->L);
    state->device = rk_device_of(args->tensor[0])->family;
    state->dtype = args->tensor[0]->dtype;
    return RK_OK;
}

static rk_status allocations(const rkl_args *args) {
    return rkl_return_number(args, (double)rk_heap_allocations());
}

static const rkl_row rows[] = {
    {"getnumthreads", "", thread_count, .place = RKL_FUNCTION},
    {"setnumthreads", "integer", set_thread_count, .place = RKL_FUNCTION},
    {"getnumcores", "", core_count, .place = RKL_FUNCTION},
    {"pointer", "any", pointer, .place = RKL_FUNCTION},
    {"set_default_type", "tensor", set_default_type, .place = RKL_PRIVATE},
    {"allocations", "", allocations, .place = RKL_PRIVATE},
};
TORCH_ROWS(rows)
