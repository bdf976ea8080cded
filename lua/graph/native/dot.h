/* The DOT writer of core/graph for Lua. */
#ifndef RK_LUA_GRAPH_DOT_H
#define RK_LUA_GRAPH_DOT_H

#include "binding/call.h"

/* graph.native.to_dot, which types/graph.lua describes. */
int rkl_to_dot(lua_State *L);

#endif
