/* The metatables of the tensors and storages of one device family and element type. */
#include "torch/native/tensor/classes.h"

static void push_class(lua_State *L, const rkl_kind *kind, rk_device *device, rk_dtype dtype,
                       const luaL_Reg *functions) {
    rkl_push_metatable(L, kind, rkl_class_key(kind, device, dtype));
    lua_pushlightuserdata(L, device);
    lua_pushinteger(L, dtype);
    luaL_setfuncs(L, functions, 2);
}

/* metatables(device, dtype) */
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
    const rk_dtype dtype = (rk_dtype)luaL_checkint(L, 2);
    luaL_argcheck(L, rk_dtype_check(dtype) == RK_OK, 2, "unknown element type");
    push_class(L, &rkl_tensor, device, dtype, tensor);
    push_class(L, &rkl_storage, device, dtype, storage);
    return 2;
}

static void set_string(lua_State *L, const char *key, const char *value) {
    lua_pushstring(L, value);
    lua_setfield(L, -2, key);
}

static void set_integer(lua_State *L, const char *key, int64_t value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, key);
}

static void set_boolean(lua_State *L, const char *key, bool value) {
    lua_pushboolean(L, value);
    lua_setfield(L, -2, key);
}

/* A row of core/tensor/dtypes.def, as a torch.Dtype. */
static void push_dtype(lua_State *L, rk_dtype dtype) {
    const rk_dtype_traits *traits = &rk_dtypes[dtype];
    lua_newtable(L);
    set_integer(L, "number", dtype);
    set_string(L, "name", traits->name);
    set_string(L, "code", traits->code);
    set_string(L, "ctype", traits->stored);
    set_integer(L, "size", rk_dtype_size(dtype));
    set_string(L, "compute", rk_dtype_name(rk_compute_type(dtype)));
    set_boolean(L, "is_floating", rk_dtype_is_floating(dtype));
    set_boolean(L, "is_storage_only", rk_dtype_is_storage_only(dtype));
}

static void open_classes(lua_State *L) {
    lua_pushcfunction(L, metatables);
    lua_setfield(L, -2, "metatables");
    lua_pushlightuserdata(L, rk_cpu());
    lua_setfield(L, -2, "cpu");
    lua_newtable(L);
    for (int dtype = 0; dtype < RK_DTYPE_COUNT; dtype++) {
        push_dtype(L, dtype);
        lua_rawseti(L, -2, dtype + 1);
    }
    lua_setfield(L, -2, "dtypes");
}
TORCH_OPEN(open_classes)
