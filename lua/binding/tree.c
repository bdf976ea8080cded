#include "binding/tree.h"

enum { STACK_PER_LEVEL = 6 }; /* a key, an item, and room for the visitor */

bool rkl_is_branch(lua_State *L, int value) {
    if (!lua_istable(L, value)) return false;
    if (!luaL_getmetafield(L, value, "__typename")) return true;
    lua_pop(L, 1);
    return false;
}

static bool walk(lua_State *L, int value, rkl_visitor *visit, void *context, int depth) {
    const rk_tensor *tensor = rkl_to_tensor(L, value);
    if (tensor) visit(L, tensor, context);
    if (tensor || !rkl_is_branch(L, value)) return true;
    if (depth == RKL_MAX_TREE_DEPTH || !lua_checkstack(L, STACK_PER_LEVEL)) return false;
    for (lua_pushnil(L); lua_next(L, value); lua_pop(L, 1)) {
        if (walk(L, lua_gettop(L), visit, context, depth + 1)) continue;
        lua_pop(L, 2);
        return false;
    }
    return true;
}

bool rkl_each_tensor(lua_State *L, int value, rkl_visitor *visit, void *context) {
    return walk(L, value, visit, context, 0);
}
