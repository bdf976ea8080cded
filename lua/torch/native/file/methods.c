/* The methods of torch.File that read and write numbers and strings, and set their encoding. */
#include "torch/native/file/file.h"

#include <endian.h>
#include <string.h>

static int return_self(lua_State *L, rk_status status) {
    torch_file_report(L, status);
    lua_settop(L, 1);
    return 1;
}

static int return_count(lua_State *L, rk_status status, const int64_t *count) {
    torch_file_report(L, status);
    lua_pushnumber(L, (double)*count);
    return 1;
}

/* The upvalue of readTYPE and writeTYPE. */
static rk_dtype own_dtype(lua_State *L) {
    return (rk_dtype)lua_tointeger(L, lua_upvalueindex(1));
}

static rk_storage *check_storage(lua_State *L) {
    rk_storage *storage = rkl_to_storage(L, 2);
    if (!storage || storage->dtype != own_dtype(L))
        luaL_error(L, "expected a number or a %sStorage, got %s", rk_dtype_name(own_dtype(L)),
                   RKL_VALUE(L, 2));
    return storage;
}

/* readTYPE() gives a number, readTYPE(n) a storage, and readTYPE(storage) a count. */
static int read_values(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    const rk_dtype dtype = own_dtype(L);
    int64_t done = 0;
    if (lua_isnoneornil(L, 2)) {
        max_align_t value = {0};
        torch_file_report(L, rk_file_read_values(file, &value, dtype, 1, &done));
        lua_pushnumber(L, done ? rk_element_load(&value, dtype) : 0);
        return 1;
    }
    if (!lua_isnumber(L, 2))
        return return_count(L, rk_file_read_storage(file, check_storage(L), &done), &done);
    rkl_enter(L);
    rk_storage *storage = rkl_new_storage(L, rk_cpu(), dtype, 0);
    torch_file_report(L, rk_file_read_resizing(file, storage, rk_truncate(lua_tonumber(L, 2))));
    return 1;
}

static int write_values(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    int64_t done = 0;
    if (!lua_isnumber(L, 2))
        return return_count(L, rk_file_write_storage(file, check_storage(L), &done), &done);
    max_align_t value;
    rk_element_store(&value, own_dtype(L), lua_tonumber(L, 2));
    return return_count(L, rk_file_write_values(file, &value, own_dtype(L), 1, &done), &done);
}

static int read_string(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    const char *format = luaL_checkstring(L, 2);
    const bool is_line = strncmp(format, "*l", 2) == 0;
    if (!is_line && strncmp(format, "*a", 2) != 0)
        luaL_error(L, "the format must be '*a' or '*l', not '%s'", format);
    torch_file_report(L, rk_file_prepare(file, RK_READ));
    if (rk_file_peek(file) == EOF) torch_file_report(L, rk_file_fail_short(file));
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    for (int byte = 0; (byte = rk_file_next(file)) != EOF && !(is_line && byte == '\n');)
        luaL_addchar(&text, byte);
    luaL_pushresult(&text);
    if (file->stream && ferror(file->stream)) torch_file_report(L, rk_file_fail_short(file));
    return 1;
}

static int write_string(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    size_t length = 0;
    const char *text = luaL_checklstring(L, 2, &length);
    int64_t done = 0;
    return return_count(L, rk_file_write(file, text, (int64_t)length, &done), &done);
}

static int position(lua_State *L) {
    int64_t offset = 0;
    const rk_status status = rk_file_tell(&torch_check_open_file(L)->bytes, &offset);
    return return_count(L, status, &(int64_t){offset + 1});
}

static int seek(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    return return_self(L, rk_file_seek(file, rk_truncate(luaL_checknumber(L, 2) - 1)));
}

static int seek_end(lua_State *L) {
    return return_self(L, rk_file_seek_end(&torch_check_open_file(L)->bytes));
}

static int synchronize(lua_State *L) {
    return return_self(L, rk_file_flush(&torch_check_open_file(L)->bytes));
}

static int no_buffer(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    const rk_status status = rk_file_flush(file);
    if (file->stream) setvbuf(file->stream, NULL, _IONBF, 0);
    return return_self(L, status);
}

static int long_size(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    const double size = luaL_optnumber(L, 2, 0);
    if (size != 0 && size != 4 && size != 8)
        luaL_error(L, "the size of a long must be 0, 4 or 8, not %f", size);
    file->has_short_longs = size == 4;
    return return_self(L, RK_OK);
}

static int is_readable(lua_State *L) {
    lua_pushboolean(L, torch_check_file(L)->bytes.access & RK_READ);
    return 1;
}

static int is_writable(lua_State *L) {
    lua_pushboolean(L, torch_check_file(L)->bytes.access & RK_WRITE);
    return 1;
}

/* A method that sets a flag of the file to `value`, and one that tests for that value. */
typedef struct flag_row {
    const char *setter, *getter;
    size_t offset;
    bool value;
} flag_row;

#define FLAG(field) offsetof(torch_file, field)

static const flag_row flag_rows[] = {
    {"binary", "isBinary", FLAG(bytes.is_binary), true},
    {"ascii", NULL, FLAG(bytes.is_binary), false},
    {"autoSpacing", "isAutoSpacing", FLAG(bytes.is_unspaced), false},
    {"noAutoSpacing", NULL, FLAG(bytes.is_unspaced), true},
    {"quiet", "isQuiet", FLAG(is_quiet), true},
    {"pedantic", NULL, FLAG(is_quiet), false},
    {"clearError", NULL, FLAG(has_error), false},
    {NULL, "hasError", FLAG(has_error), true},
    {"nativeEndianEncoding", NULL, FLAG(bytes.swaps_bytes), false},
    {"littleEndianEncoding", NULL, FLAG(bytes.swaps_bytes), BYTE_ORDER != LITTLE_ENDIAN},
    {"bigEndianEncoding", NULL, FLAG(bytes.swaps_bytes), BYTE_ORDER != BIG_ENDIAN},
};

static int set_flag(lua_State *L) {
    const flag_row *row = &flag_rows[lua_tointeger(L, lua_upvalueindex(1))];
    *(bool *)((char *)torch_check_file(L) + row->offset) = row->value;
    return return_self(L, RK_OK);
}

static int get_flag(lua_State *L) {
    const flag_row *row = &flag_rows[lua_tointeger(L, lua_upvalueindex(1))];
    lua_pushboolean(L, *(bool *)((char *)torch_check_file(L) + row->offset) == row->value);
    return 1;
}

static void add_variant(lua_State *L, const char *verb, const char *name, lua_CFunction method,
                        int variant) {
    if (!name) return;
    lua_pushfstring(L, "%s%s", verb, name);
    lua_pushinteger(L, variant);
    lua_pushcclosure(L, method, 1);
    lua_rawset(L, -3);
}

void torch_add_file_methods(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"readString", read_string},
        {"writeString", write_string},
        {"position", position},
        {"seek", seek},
        {"seekEnd", seek_end},
        {"synchronize", synchronize},
        {"noBuffer", no_buffer},
        {"longSize", long_size},
        {"isReadable", is_readable},
        {"isWritable", is_writable},
        {NULL},
    };
    torch_set_functions(L, NULL, methods);
    for (int dtype = 0; dtype < RK_DTYPE_COUNT; dtype++) {
        add_variant(L, "read", rk_dtype_name(dtype), read_values, dtype);
        add_variant(L, "write", rk_dtype_name(dtype), write_values, dtype);
    }
    for (int row = 0; row < RK_LENGTH(flag_rows); row++) {
        add_variant(L, "", flag_rows[row].setter, set_flag, row);
        add_variant(L, "", flag_rows[row].getter, get_flag, row);
    }
}
