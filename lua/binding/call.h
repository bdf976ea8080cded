/* Calling the core from Lua: pacing the collector, and turning a failure into a Lua error. */
#ifndef RK_BINDING_CALL_H
#define RK_BINDING_CALL_H

#include "device/device.h"
#include "tensor/tensor.h"

#include <lauxlib.h>

/* Runs a full collection. */
void rkl_collect(lua_State *L);

/* For the start of any function that may allocate tensor memory, which Lua cannot see. */
static inline void rkl_enter(lua_State *L) {
    if (rk_memory_collection_due()) rkl_collect(L);
}

/* Whether `status` says that memory ran out. If so, it first frees all that it can. */
bool rkl_worth_retrying(lua_State *L, rk_status status);

/* Raises "name: " and the core's latest message. */
__attribute__((noreturn, cold)) void rkl_raise(lua_State *L, const char *name);

/* Evaluates `call`, which yields an rk_status, again if memory ran out, and raises any failure. */
#define RKL_RUN(L, name, call)                                                                     \
    do {                                                                                           \
        rk_status ran = (call);                                                                    \
        if (ran != RK_OK && rkl_worth_retrying(L, ran)) ran = (call);                              \
        if (ran != RK_OK) rkl_raise(L, name);                                                      \
    } while (0)

/* A Lua value as messages show it, for use within one expression: "a torch.FloatTensor of 2x3",
 * "the number 7", "nil". */
#define RKL_VALUE(L, index) (rkl_describe(L, index).text)

rk_text rkl_describe(lua_State *L, int index);

#endif
