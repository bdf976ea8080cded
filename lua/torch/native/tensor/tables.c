/* Nested Lua tables to tensors and back. The numbers pass through a Double tensor on the host,
 * which the Lua stack owns, so that no Lua error can leak it. */
#include "ops/copy.h"
#include "torch/native/tensor/classes.h"

/* Measures the table along its first items. */
static rk_status measure(lua_State *L, int index, rk_shape *shape) {
    lua_pushvalue(L, index);
    for (shape->ndim = 0; lua_istable(L, -1); shape->ndim++) {
        if (luaL_getmetafield(L, -1, "__torch_function"))
            return rk_fail(RK_ERROR_ARGUMENT, "cannot hold a value being differentiated; use clone "
                                              "or autograd.util.cat");
        RK_TRY(rk_shape_check_rank(shape->ndim + 1));
        shape->size[shape->ndim] = (int64_t)lua_objlen(L, -1);
        lua_rawgeti(L, -1, 1);
        lua_remove(L, -2);
    }
    lua_pop(L, 1);
    return RK_OK;
}

/* Reads the value on top of the stack, a row at depth `dim`, and moves `*next` past it. */
static rk_status read_row(lua_State *L, const rk_shape *shape, int dim, double **next) {
    const int length = (int)shape->size[dim];
    if (!lua_istable(L, -1))
        return rk_fail(RK_ERROR_SHAPE, "expected a table of %d at depth %d, got %s", length,
                       dim + 1, RKL_VALUE(L, -1));
    if (lua_objlen(L, -1) != (size_t)length)
        return rk_fail(RK_ERROR_SHAPE, "the tables at depth %d differ in size: %d and %zu", dim + 1,
                       length, lua_objlen(L, -1));
    for (int i = 1; i <= length; i++) {
        int is_number = 1;
        lua_rawgeti(L, -1, i);
        if (dim + 1 < shape->ndim)
            RK_TRY(read_row(L, shape, dim + 1, next));
        else
            *(*next)++ = lua_tonumberx(L, -1, &is_number);
        if (!is_number)
            return rk_fail(RK_ERROR_ARGUMENT, "expected a number as item %d, got %s", i,
                           RKL_VALUE(L, -1));
        lua_pop(L, 1);
    }
    return RK_OK;
}

rk_status torch_read_table(lua_State *L, int index, rk_tensor *tensor) {
    rk_shape shape = {0};
    luaL_checkstack(L, RK_MAX_DIMS + LUA_MINSTACK, NULL);
    RK_TRY(measure(L, index, &shape));
    rk_tensor *numbers = rkl_new_tensor(L, rk_cpu(), RK_DOUBLE);
    RK_TRY(rk_tensor_resize(numbers, &shape));
    double none = 0, *next = numbers->ndim > 0 ? rk_data(numbers) : &none;
    lua_pushvalue(L, index);
    RK_TRY(read_row(L, &shape, 0, &next));
    RK_TRY(rk_convert(tensor, numbers));
    rk_tensor_clear(numbers);
    lua_pop(L, 2);
    return RK_OK;
}

static void push_row(lua_State *L, const rk_shape *shape, int dim, const double **next) {
    const int length = shape->ndim > 0 ? (int)shape->size[dim] : 0;
    lua_createtable(L, length, 0);
    for (int i = 1; i <= length; i++) {
        if (dim + 1 < shape->ndim)
            push_row(L, shape, dim + 1, next);
        else
            lua_pushnumber(L, *(*next)++);
        lua_rawseti(L, -2, i);
    }
}

static rk_status push_table(lua_State *L, const rk_tensor *tensor) {
    enum { MAX_TABLE_ITEMS = 1 << 27 };
    for (int d = 0; d < tensor->ndim; d++)
        if (tensor->size[d] > MAX_TABLE_ITEMS)
            return rk_fail(RK_ERROR_SHAPE, "a Lua table holds at most %d items, too few for %s",
                           MAX_TABLE_ITEMS, RK_SIZES(tensor));
    luaL_checkstack(L, RK_MAX_DIMS + LUA_MINSTACK, NULL);
    rk_tensor *numbers = rkl_new_tensor(L, rk_cpu(), RK_DOUBLE);
    RK_TRY(rk_assign(numbers, tensor));
    const double *next = rk_data(numbers);
    push_row(L, &numbers->shape, 0, &next);
    rk_tensor_clear(numbers);
    lua_remove(L, -2);
    return RK_OK;
}

static rk_status tensor_to_table(const rkl_args *args) {
    return push_table(args->L, args->tensor[0]);
}

static rk_status storage_to_table(const rkl_args *args) {
    const rk_tensor all = rk_storage_view(args->storage[0]);
    return push_table(args->L, &all);
}

static const rkl_row rows[] = {
    {"totable", "tensor ...", tensor_to_table},
    {"totable", "storage ...", storage_to_table, .place = RKL_FUNCTION},
    {"totable", "storage ...", storage_to_table, .place = RKL_STORAGE_METHOD},
};
TORCH_ROWS(rows)
