/* Trees: any nesting of Lua tables, as in lua/torch/support/tree.lua. Every index here is an
 * absolute one on the Lua stack. */
#ifndef RK_BINDING_TREE_H
#define RK_BINDING_TREE_H

#include "binding/objects.h"

enum { RKL_MAX_TREE_DEPTH = 1000 };

/* Whether the value is a table, but not an object of a Torch class. */
bool rkl_is_branch(lua_State *L, int value);

typedef void rkl_visitor(lua_State *L, const rk_tensor *tensor, void *context);

/* Visits each tensor in the value. Returns false if it gave up at a cycle, or too deep a table. */
bool rkl_each_tensor(lua_State *L, int value, rkl_visitor *visit, void *context);

#endif
