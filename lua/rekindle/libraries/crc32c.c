/* rekindle.crc32c: the Castagnoli checksum of a string, by ISA-L. */
#include <isa-l/crc.h>
#include <lauxlib.h>

static int checksum(lua_State *L) {
    size_t length = 0; /* LuaJIT's strings are shorter than 2 GB */
    unsigned char *bytes = (unsigned char *)luaL_checklstring(L, 1, &length);
    lua_pushnumber(L, ~crc32_iscsi(bytes, (int)length, ~0U));
    return 1;
}

int luaopen_rekindle_crc32c(lua_State *L) {
    lua_pushcfunction(L, checksum);
    return 1;
}
