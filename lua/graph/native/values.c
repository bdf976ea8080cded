#include "graph/native/values.h"

#include "graph/sum.h"

enum { STACK_PER_LEVEL = 12 };

typedef struct operands {
    int buffer, a, b;
    bool zero; /* the result is zeros like `a`, and `b` is the same value */
    int depth;
} operands;

static rk_status combine(lua_State *L, operands of);

/* Pushes the item, under the key at `key`, of what may not be a table. */
static int push_item(lua_State *L, int table, int key) {
    if (lua_istable(L, table)) {
        lua_pushvalue(L, key);
        lua_rawget(L, table);
    } else {
        lua_pushnil(L);
    }
    return lua_gettop(L);
}

static bool has_item(lua_State *L, int table, int key) {
    const bool found = !lua_isnil(L, push_item(L, table, key));
    lua_pop(L, 1);
    return found;
}

/* Sets the buffer's item for each key of `table`, but for those of `except`, if that is not 0. */
static rk_status combine_items(lua_State *L, operands of, int table, int except) {
    if (!lua_istable(L, table)) return RK_OK;
    const int key = lua_gettop(L) + 1;
    for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key)) {
        if (except && has_item(L, except, key)) continue;
        operands items = {.zero = of.zero, .depth = of.depth + 1};
        items.buffer = push_item(L, of.buffer, key);
        items.a = push_item(L, of.a, key);
        items.b = push_item(L, of.b, key);
        lua_pushvalue(L, key);
        RK_TRY(combine(L, items));
        lua_rawset(L, of.buffer);
    }
    return RK_OK;
}

static rk_status combine_tables(lua_State *L, operands of) {
    if (of.depth == RKL_MAX_TREE_DEPTH || !lua_checkstack(L, STACK_PER_LEVEL))
        return rk_fail(RK_ERROR_RANGE, "their tables nest more than %d deep", of.depth);
    if (lua_istable(L, of.buffer))
        lua_pushvalue(L, of.buffer);
    else
        lua_newtable(L);
    of.buffer = lua_gettop(L);
    const int key = of.buffer + 1;
    for (lua_pushnil(L); lua_next(L, of.buffer); lua_settop(L, key)) {
        if (has_item(L, of.a, key) || has_item(L, of.b, key)) continue;
        lua_pushvalue(L, key);
        lua_pushnil(L);
        lua_rawset(L, of.buffer);
    }
    RK_TRY(combine_items(L, of, of.a, 0));
    return combine_items(L, of, of.b, of.a);
}

static rk_status combine_tensors(lua_State *L, operands of, const rk_tensor *like) {
    const rk_tensor *a = rkl_to_tensor(L, of.a), *b = rkl_to_tensor(L, of.b);
    rk_tensor *result = rkl_to_tensor(L, of.buffer);
    if (result && rk_same_type(result, like))
        lua_pushvalue(L, of.buffer);
    else
        result = rkl_new_like(L, like);
    return of.zero ? rk_zero_gradient(result, like) : rk_sum_gradients(result, a, b);
}

/* Whether the value is what a module leaves where it computes no gradient. */
static bool is_absent(lua_State *L, int index) {
    const rk_tensor *tensor = rkl_to_tensor(L, index);
    return tensor ? tensor->ndim == 0 : lua_isnil(L, index);
}

static rk_status combine(lua_State *L, operands of) {
    const int first = is_absent(L, of.a) && !lua_isnil(L, of.b) ? of.b : of.a;
    const int other = first == of.a ? of.b : of.a;
    const rk_tensor *like = rkl_to_tensor(L, first);
    const bool match =
        like ? rkl_to_tensor(L, other) != NULL : lua_type(L, first) == lua_type(L, other);
    if (!match && !is_absent(L, other)) return rk_fail(RK_ERROR_SHAPE, "their nestings differ");
    if (like) return combine_tensors(L, of, like);
    if (rkl_is_branch(L, first)) return combine_tables(L, of);
    if (lua_type(L, first) == LUA_TNUMBER)
        lua_pushnumber(L, of.zero ? 0 : lua_tonumber(L, of.a) + lua_tonumber(L, of.b));
    else if (lua_istable(L, first)) /* an object, such as the layout of sequences, passes through */
        lua_pushvalue(L, first);
    else if (of.zero)
        lua_pushnil(L);
    else
        return rk_fail(RK_ERROR_TYPE, "only tensors, numbers and tables of them can be added");
    return RK_OK;
}

rk_status rkl_push_sum(lua_State *L, int buffer, int a, int b) {
    return combine(L, (operands){.buffer = buffer, .a = a, .b = b});
}

rk_status rkl_push_zeros(lua_State *L, int buffer, int like) {
    return combine(L, (operands){.buffer = buffer, .a = like, .b = like, .zero = true});
}
