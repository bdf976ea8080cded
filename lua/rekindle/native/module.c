#include "rekindle/native/module.h"

int luaopen_rekindle_native(lua_State *L) {
    lua_newtable(L);
    rkl_open_spool(L);
    rkl_open_watch(L);
    rkl_open_csv(L);
    return 1;
}
