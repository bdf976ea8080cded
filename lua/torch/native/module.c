#include "torch/native/module.h"

static torch_part *parts;

void torch_register(torch_part *part) {
    part->next = parts;
    parts = part;
}

void torch_set_functions(lua_State *L, const char *field, const luaL_Reg *functions) {
    if (field) lua_getfield(L, -1, field);
    luaL_setfuncs(L, functions, 0);
    if (field) lua_pop(L, 1);
}

static void set_rows(lua_State *L, rkl_place place, const char *prefix) {
    for (const torch_part *part = parts; part; part = part->next)
        rkl_set_rows(L, part->rows, part->count, place, prefix);
}

static void add_table(lua_State *L, const char *field, rkl_place place, const char *prefix) {
    lua_newtable(L);
    set_rows(L, place, prefix);
    lua_setfield(L, -2, field);
}

int luaopen_torch_native(lua_State *L) {
    lua_newtable(L);
    add_table(L, "functions", RKL_FUNCTION, "torch.");
    add_table(L, "Tensor", RKL_METHOD, "Tensor:");
    add_table(L, "Storage", RKL_STORAGE_METHOD, "Storage:");
    set_rows(L, RKL_PRIVATE, "torch.");
    for (const torch_part *part = parts; part; part = part->next)
        if (part->open) part->open(L);
    return 1;
}
