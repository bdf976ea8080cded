/* The metatables of the tensors and storages of one device family and element type. */
#include "torch/native/tensor/classes.h"

#include <string.h>

static void push_class(lua_State *L, const rkl_kind *kind, rk_device *device, rk_dtype dtype,
                       const luaL_Reg *functions) {
    rkl_push_metatable(L, kind, rkl_class_key(kind, device, dtype));
    lua_pushlightuserdata(L, device);
    lua_pushinteger(L, dtype);
    luaL_setfuncs(L, functions, 2);
}

/* metatables(device, "Float") */
static int metatables(lua_State *L) {
    static const luaL_Reg tensor[] = {{"new", torch_new_tensor},
                                      {"__index", torch_index_tensor},
                                      {"__newindex", torch_assign_tensor},
                                      {NULL}};
    static const luaL_Reg storage[] = {{"new", torch_new_storage},
                                       {"__index", torch_index_storage},
                                       {"__newindex", torch_assign_storage},
                                       {NULL}};
    luaL_checktype(L, 1, LUA_TLIGHTUSERDATA);
    rk_device *device = lua_touserdata(L, 1);
    const char *name = luaL_checkstring(L, 2);
    for (int dtype = 0; dtype < RK_DTYPE_COUNT; dtype++) {
        if (strcmp(name, rk_dtype_name(dtype)) != 0) continue;
        push_class(L, &rkl_tensor, device, dtype, tensor);
        push_class(L, &rkl_storage, device, dtype, storage);
        return 2;
    }
    return luaL_argerror(L, 2, "unknown element type");
}

static void open_classes(lua_State *L) {
    lua_pushcfunction(L, metatables);
    lua_setfield(L, -2, "metatables");
    lua_pushlightuserdata(L, rk_cpu());
    lua_setfield(L, -2, "cpu");
}
TORCH_OPEN(open_classes)
