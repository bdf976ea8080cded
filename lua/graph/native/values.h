/* Sums of gradients that are trees. Every index here is an absolute one on the Lua stack. */
#ifndef RK_GRAPH_NATIVE_VALUES_H
#define RK_GRAPH_NATIVE_VALUES_H

#include "binding/tree.h"

/* Each of these pushes its result, which reuses the tables and tensors of the value at `buffer`.
 * On failure they leave anything on the stack. `a` may be the same value as `buffer`. */
rk_status rkl_push_sum(lua_State *L, int buffer, int a, int b);
rk_status rkl_push_zeros(lua_State *L, int buffer, int like);

#endif
