#include "binding/handle.h"

#include "binding/call.h"
#include "binding/objects.h"

void *rkl_check(lua_State *L, int index, const rkl_kind *kind) {
    void *object = kind == &rkl_tensor ? rkl_to_tensor(L, index) : rkl_to(L, index, kind);
    if (object) return object;
    luaL_argerror(L, index,
                  lua_pushfstring(L, "expected a %s, got %s", kind->name, RKL_VALUE(L, index)));
    __builtin_unreachable();
}

static int collect(lua_State *L) {
    const rkl_kind *kind = lua_touserdata(L, lua_upvalueindex(1));
    void *object = rkl_to(L, 1, kind);
    if (!object) return 0;
    rkl_to_handle(L, 1)->object = NULL;
    kind->release(object);
    return 0;
}

void rkl_push_metatable(lua_State *L, const rkl_kind *kind, const void *key) {
    lua_pushlightuserdata(L, (void *)key);
    lua_rawget(L, LUA_REGISTRYINDEX);
    if (!lua_isnil(L, -1)) return;
    lua_pop(L, 1);

    lua_newtable(L);
    lua_pushlightuserdata(L, (void *)kind);
    lua_pushcclosure(L, collect, 1);
    lua_setfield(L, -2, "__gc");
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "__index");
    lua_pushlightuserdata(L, (void *)key);
    lua_pushvalue(L, -2);
    lua_rawset(L, LUA_REGISTRYINDEX);
}

void **rkl_push_handle(lua_State *L, const rkl_kind *kind, const void *key) {
    rkl_handle *handle = lua_newuserdata(L, sizeof *handle);
    *handle = (rkl_handle){kind, NULL};
    rkl_push_metatable(L, kind, key);
    lua_setmetatable(L, -2);
    return &handle->object;
}
