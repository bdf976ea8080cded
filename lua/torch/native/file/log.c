/* Appending to a file of Lua's `io` library. Its own methods cannot report a failed write: when a
 * flush fails in compiled code, LuaJIT runs it again, and it then succeeds on the emptied
 * buffer. */
#include "torch/native/file/file.h"

#include "file/system.h"

#include <lualib.h>
#include <sys/stat.h>
#include <unistd.h>

static rk_status append_whole(FILE *stream, const char *text, size_t length, bool syncs) {
    if (fflush(stream) != 0) return rk_fail_with_errno("");
    const int descriptor = fileno(stream);
    struct stat before;
    const bool is_own_file =
        descriptor > STDERR_FILENO && fstat(descriptor, &before) == 0 && S_ISREG(before.st_mode);
    if (fwrite(text, 1, length, stream) == length && fflush(stream) == 0 &&
        (!syncs || !is_own_file || fdatasync(descriptor) == 0 || errno == EINVAL))
        return RK_OK;
    const rk_status status = rk_fail_with_errno("");
    clearerr(stream);
    /* A line that is cut off could be read as another number. */
    if (is_own_file && ftruncate(descriptor, before.st_size) == 0) fseeko(stream, 0, SEEK_END);
    return status;
}

static int return_problem(lua_State *L, rk_status status) {
    lua_pushstring(L, status == RK_OK ? NULL : rk_last_error());
    return 1;
}

static int append(lua_State *L) {
    FILE *stream = *(FILE **)luaL_checkudata(L, 1, LUA_FILEHANDLE);
    size_t length = 0;
    const char *text = luaL_checklstring(L, 2, &length);
    return return_problem(L, stream ? append_whole(stream, text, length, lua_toboolean(L, 3))
                                    : rk_fail(RK_ERROR_STATE, "it is closed"));
}

static int sync_folder_of(lua_State *L) {
    return return_problem(L, rk_sync_folder_of(luaL_checkstring(L, 1)));
}

void torch_add_log_functions(lua_State *L) {
    torch_set_functions(
        L, NULL,
        (const luaL_Reg[]){{"append", append}, {"sync_folder_of", sync_folder_of}, {NULL}});
}
