/* paths.native: uname, which LuaFileSystem lacks. */
#include <lauxlib.h>
#include <sys/utsname.h>

static int system_names(lua_State *L) {
    struct utsname names;
    if (uname(&names) != 0) return luaL_fileresult(L, 0, NULL);
    lua_pushstring(L, names.sysname);
    lua_pushstring(L, names.nodename);
    lua_pushstring(L, names.machine);
    return 3;
}

int luaopen_paths_native(lua_State *L) {
    static const luaL_Reg functions[] = {{"uname", system_names}, {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
