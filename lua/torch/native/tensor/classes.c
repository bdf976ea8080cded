/* The classes of tensors and storages. torch.Tensor(...) and tensor:set(...) are here too, and take
 * the same arguments. */
#include "torch/native/tensor/classes.h"

#include <math.h>

static rk_status unexpected(lua_State *L, int at, const char *wanted) {
    return rk_fail(RK_ERROR_ARGUMENT, "expected %s as argument %d, got %s", wanted, at,
                   RKL_VALUE(L, at));
}

static rk_status read_integer(lua_State *L, int at, int64_t *value) {
    if (!lua_isnumber(L, at) || isnan(lua_tonumber(L, at))) return unexpected(L, at, "a number");
    *value = rk_truncate(lua_tonumber(L, at));
    return RK_OK;
}

/* Reads `sizes [, strides]` as LongStorages, or numbers: with `paired`, each size is followed by
 * its stride. A stride that is not given is -1. */
static rk_status read_layout(lua_State *L, int at, int last, bool paired, rk_shape *shape,
                             rk_shape *strides) {
    for (int d = 0; d < RK_MAX_DIMS; d++) strides->size[d] = -1;
    if (rkl_to_sizes(L, at, shape)) {
        if (last > at + 1) return unexpected(L, at + 2, "nothing more");
        if (last > at && !(rkl_to_sizes(L, last, strides) && strides->ndim == shape->ndim))
            return unexpected(L, last, "a LongStorage with a stride for each size");
        return rk_shape_check_rank(shape->ndim);
    }
    for (shape->ndim = 0; at <= last; shape->ndim++) {
        RK_TRY(rk_shape_check_rank(shape->ndim + 1));
        RK_TRY(read_integer(L, at++, &shape->size[shape->ndim]));
        if (paired && at <= last) RK_TRY(read_integer(L, at++, &strides->size[shape->ndim]));
    }
    return RK_OK;
}

static rk_status over_storage(lua_State *L, int at, int last, rk_tensor *tensor,
                              rk_storage *storage) {
    rk_shape shape = {1, {storage->size}}, strides = {1, {1}};
    int64_t first = 1;
    if (last > at) {
        RK_TRY(read_integer(L, at + 1, &first));
        shape.size[0] = rk_max(0, storage->size - first + 1);
    }
    if (last > at + 1) RK_TRY(read_layout(L, at + 2, last, true, &shape, &strides));
    return rk_tensor_set_storage(tensor, storage, first - 1, &shape, strides.size);
}

/* Allocates the smallest storage for this layout. A stride of 0 makes that less than the count. */
static rk_status with_strides(rk_tensor *tensor, const rk_shape *shape, const int64_t *stride) {
    rk_storage unbounded = {.size = INT64_MAX, .dtype = tensor->dtype, .references = 1};
    unbounded.device = rk_device_of(tensor);
    RK_SCRATCH rk_tensor layout = rk_empty_like(tensor), memory = rk_empty_like(tensor);
    RK_TRY(rk_tensor_set_storage(&layout, &unbounded, 0, shape, stride));
    if (layout.ndim == 0) return rk_tensor_set(tensor, &memory);
    RK_TRY(rk_tensor_resize(&memory, RK_SHAPE(rk_span(&layout))));
    return rk_tensor_set_storage(tensor, memory.storage, 0, shape, stride);
}

static rk_status set_from(lua_State *L, int at, int last, rk_tensor *tensor) {
    while (last >= at && lua_isnil(L, last)) last--;
    if (last < at) {
        rk_tensor_clear(tensor);
        return RK_OK;
    }
    if (lua_istable(L, at) || rkl_to_tensor(L, at)) {
        if (lua_istable(L, at)) return torch_read_table(L, at, tensor);
        return rk_tensor_set(tensor, rkl_to_tensor(L, at));
    }
    /* For a LongTensor a LongStorage holds its elements, unless strides follow it. */
    rk_storage *storage = rkl_to_storage(L, at);
    if (storage && storage->dtype == tensor->dtype &&
        storage->device->family == rk_device_of(tensor)->family &&
        !(last > at && rkl_to_storage(L, at + 1)))
        return over_storage(L, at, last, tensor, storage);

    rk_shape shape, strides;
    if (!lua_isnumber(L, at) && !rkl_to_sizes(L, at, &shape))
        return unexpected(L, at, "sizes, a table, or a tensor or storage of the same type");
    RK_TRY(read_layout(L, at, last, false, &shape, &strides));
    return with_strides(tensor, &shape, strides.size);
}

static int new_tensor(lua_State *L) {
    const int last = lua_gettop(L);
    rkl_enter(L);
    rk_tensor *tensor = rkl_new_tensor(L, torch_class_device(L), torch_class_dtype(L));
    RKL_RUN(L, "torch.Tensor", set_from(L, 1, last, tensor));
    lua_settop(L, last + 1);
    return 1;
}

static int set(lua_State *L) {
    const int last = lua_gettop(L);
    rk_tensor *tensor = rkl_check(L, 1, &rkl_tensor);
    rkl_enter(L);
    RKL_RUN(L, "Tensor:set", set_from(L, 2, last, tensor));
    lua_settop(L, 1);
    return 1;
}

static void push_class(lua_State *L, const rkl_kind *kind, rk_device *device, rk_dtype dtype,
                       const luaL_Reg *functions) {
    rkl_push_metatable(L, kind, rkl_class_key(kind, device, dtype));
    lua_pushlightuserdata(L, device);
    lua_pushinteger(L, dtype);
    luaL_setfuncs(L, functions, 2);
}

/* metatables(device, dtype) */
static int metatables(lua_State *L) {
    static const luaL_Reg tensor[] = {{"new", new_tensor},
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
    set_integer(L, "block", traits->block);
    lua_pushnumber(L, (double)rk_dtype_size(dtype) / traits->block);
    lua_setfield(L, -2, "size");
    set_string(L, "compute", rk_dtype_name(rk_compute_type(dtype)));
    set_boolean(L, "is_floating", rk_dtype_is_floating(dtype));
    set_boolean(L, "is_storage_only", rk_dtype_is_storage_only(dtype));
}

static void open_classes(lua_State *L) {
    torch_set_functions(L, "Tensor", (const luaL_Reg[]){{"set", set}, {NULL}});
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
