/* Lua values as they travel along edges: tensors, plain tables of values, and anything else, which
 * is opaque. Every index here is an absolute one on the Lua stack. */
#ifndef RK_GRAPH_NATIVE_VALUES_H
#define RK_GRAPH_NATIVE_VALUES_H

#include "binding/objects.h"

typedef void rkl_visitor(lua_State *L, const rk_tensor *tensor, void *context);

/* Visits each tensor in the value. It gives up at a table that holds itself. */
void rkl_each_tensor(lua_State *L, int value, rkl_visitor *visit, void *context);

/* Each of these pushes its result, which reuses the tables and tensors of the value at `buffer`.
 * On failure they leave anything on the stack. `a` may be the same value as `buffer`. */
rk_status rkl_push_sum(lua_State *L, int buffer, int a, int b);
rk_status rkl_push_zeros(lua_State *L, int buffer, int like);

#endif
