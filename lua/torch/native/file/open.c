/* Opening and closing files. The environment of a file's userdata is its `attributes`: a table with
 * its name, and whatever must last until it is closed. */
#include "torch/native/file/file.h"

#include "base/heap.h"
#include "file/mapping.h"

#include <string.h>
#include <sys/stat.h>

/* Only their addresses matter, as keys of metatables. */
static char disk_class, memory_class, pipe_class;

static void release(void *object) {
    torch_file *file = object;
    rk_file_close(&file->bytes);
    free(file);
}

const rkl_kind torch_file_kind = {"torch.File", release};

static const char *push_name(lua_State *L, int index) {
    lua_getfenv(L, index);
    lua_getfield(L, -1, "name");
    lua_remove(L, -2);
    return lua_isstring(L, -1) ? lua_tostring(L, -1) : "a file";
}

/* Gives the file at `index` attributes that hold only the name on top of the stack, which it pops.
 */
static void reset_attributes(lua_State *L, int index) {
    lua_createtable(L, 0, 4);
    lua_insert(L, -2);
    lua_setfield(L, -2, "name");
    lua_setfenv(L, index);
}

torch_file *torch_check_open_file(lua_State *L) {
    torch_file *file = torch_check_file(L);
    if (!file->bytes.access) luaL_error(L, "attempt to use a closed file: %s", push_name(L, 1));
    return file;
}

void torch_file_report(lua_State *L, rk_status status) {
    if (status == RK_OK) return;
    torch_file *file = torch_check_file(L);
    file->has_error = true;
    if (!file->is_quiet || status != RK_ERROR_FILE) rkl_raise(L, push_name(L, 1));
}

/* Pushes a file that is still closed. */
static torch_file *push_file(lua_State *L, const void *class, const char *format,
                             const char *name) {
    void **place = rkl_push_handle(L, &torch_file_kind, class);
    torch_file *file = NULL;
    RKL_RUN(L, "torch.File", RK_NEW(&file, 1));
    *place = file;
    lua_pushfstring(L, format, name);
    reset_attributes(L, lua_gettop(L) - 1);
    return file;
}

static const char *check_path(lua_State *L, int index) {
    if (!lua_isstring(L, index)) luaL_error(L, "expected a file name, got %s", RKL_VALUE(L, index));
    const char *path = lua_tostring(L, index);
    if (strlen(path) != lua_objlen(L, index))
        luaL_error(L, "the name '%s' is followed by a zero byte", path);
    return path;
}

static rk_access check_access(lua_State *L, int index, const char *fallback) {
    const char *mode = luaL_optstring(L, index, fallback);
    if (strcmp(mode, "r") == 0) return RK_READ;
    if (strcmp(mode, "w") == 0) return RK_WRITE;
    if (strcmp(mode, "rw") != 0)
        luaL_error(L, "the mode of a file must be 'r', 'w' or 'rw', not '%s'", mode);
    return RK_READ_WRITE;
}

/* Returns the file on top of the stack, or nil for a quiet one that did not open. */
static int finish_opening(lua_State *L, const torch_file *file, rk_access access) {
    if (file->bytes.access) return 1;
    if (file->is_quiet) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushfstring(L, "cannot open %s for %s: %s", push_name(L, -1),
                    access == RK_READ ? "reading" : "writing", rk_last_error());
    return lua_error(L);
}

static int open_disk(lua_State *L) {
    lua_settop(L, 3);
    const rk_access access = check_access(L, 2, "r");
    torch_file *file = push_file(L, &disk_class, "<%s>", check_path(L, 1));
    file->is_quiet = lua_toboolean(L, 3);
    rk_file_open(&file->bytes, lua_tostring(L, 1), access);
    return finish_opening(L, file, access);
}

static int open_atomic(lua_State *L) {
    torch_file *file = push_file(L, &disk_class, "<%s>", check_path(L, 1));
    rk_file_open_atomic(&file->bytes, lua_tostring(L, 1));
    return finish_opening(L, file, RK_WRITE);
}

static int open_pipe(lua_State *L) {
    lua_settop(L, 3);
    const rk_access access = check_access(L, 2, "r");
    if (access == RK_READ_WRITE) luaL_error(L, "the mode of a pipe must be 'r' or 'w', not 'rw'");
    torch_file *file = push_file(L, &pipe_class, "<%s>", check_path(L, 1));
    file->is_quiet = lua_toboolean(L, 3);
    rk_file_open_pipe(&file->bytes, lua_tostring(L, 1), access);
    return finish_opening(L, file, access);
}

static rk_storage *check_bytes(lua_State *L, const char *expected) {
    rk_storage *storage = rkl_to_storage(L, 1);
    if (!storage || rk_dtype_size(storage->dtype) != 1 || !storage->device->is_host)
        luaL_error(L, "expected %s or a CharStorage, got %s", expected, RKL_VALUE(L, 1));
    return storage;
}

static int open_memory(lua_State *L) {
    rkl_enter(L);
    const bool is_new = lua_isnoneornil(L, 1) || lua_isstring(L, 1);
    const rk_access access = check_access(L, is_new ? 1 : 2, "rw");
    rk_storage *memory =
        is_new ? rkl_new_storage(L, rk_cpu(), RK_CHAR, 0) : check_bytes(L, "a mode");
    if (!is_new && (memory->size == 0 || ((char *)memory->data)[memory->size - 1] != 0))
        luaL_error(L, "the storage of a MemoryFile must end with a zero byte");
    torch_file *file = push_file(L, &memory_class, "%s", "a MemoryFile");
    rk_file_open_memory(&file->bytes, memory, rk_max(memory->size - 1, 0), access);
    return 1;
}

/* Opens a string or a storage for reading, without copying it. */
static int open_bytes(lua_State *L) {
    lua_settop(L, 1);
    torch_file *file = push_file(L, &memory_class, "%s", "the serialized data");
    if (lua_type(L, 1) != LUA_TSTRING) {
        rk_storage *given = check_bytes(L, "a string");
        rk_file_open_memory(&file->bytes, given, given->size, RK_READ);
        return 1;
    }
    lua_getfenv(L, 2);
    lua_pushvalue(L, 1);
    lua_setfield(L, -2, "source");
    lua_pop(L, 1);
    rk_storage *memory = NULL;
    RKL_RUN(L, "torch.deserialize",
            rk_storage_wrap(&memory, rk_cpu(), RK_CHAR, (void *)lua_tostring(L, 1),
                            (int64_t)lua_objlen(L, 1), NULL, NULL));
    rk_file_open_memory(&file->bytes, memory, memory->size, RK_READ);
    rk_storage_release(memory);
    return 1;
}

static int close_with(lua_State *L, torch_file *file, rk_status close(rk_file *), bool reports) {
    const rk_status status = close(&file->bytes);
    push_name(L, 1);
    reset_attributes(L, 1);
    if (reports) torch_file_report(L, status);
    lua_settop(L, 1);
    return 1;
}

static int close_file(lua_State *L) {
    return close_with(L, torch_check_open_file(L), rk_file_close, true);
}

static int commit(lua_State *L) {
    torch_file *file = torch_check_open_file(L);
    file->is_quiet = false;
    return close_with(L, file, rk_file_commit, true);
}

static int abandon(lua_State *L) {
    return close_with(L, torch_check_file(L), rk_file_close, false);
}

static int attributes(lua_State *L) {
    torch_check_file(L);
    lua_getfenv(L, 1);
    return 1;
}

static int on_disk(lua_State *L) {
    rk_file *file = &torch_check_file(L)->bytes;
    struct stat info;
    if (!file->stream || fstat(fileno(file->stream), &info) != 0 || !S_ISREG(info.st_mode))
        return 0;
    lua_pushlightuserdata(L, file);
    lua_pushnumber(L, (double)info.st_size);
    return 2;
}

static rk_file *check_memory_file(lua_State *L) {
    rk_file *file = &torch_check_open_file(L)->bytes;
    if (!file->memory) luaL_argerror(L, 1, "expected a torch.MemoryFile");
    return file;
}

static int to_string(lua_State *L) {
    const rk_file *file = check_memory_file(L);
    const int64_t length = rk_min(file->length, file->memory->size);
    if (length > INT32_MAX - 256)
        luaL_error(L, "a string holds less than 2 GB: use torch.serializeToStorage");
    lua_pushlstring(L, length > 0 ? file->memory->data : "", (size_t)length);
    return 1;
}

static int push_trimmed(lua_State *L, bool terminated) {
    rk_file *file = check_memory_file(L);
    RKL_RUN(L, "MemoryFile:storage", rk_file_trim(file, terminated));
    rkl_push_storage(L, file->memory);
    return 1;
}

static int to_storage(lua_State *L) {
    return push_trimmed(L, false);
}

static int storage(lua_State *L) {
    return push_trimmed(L, true);
}

static int map(lua_State *L) {
    const rk_storage *model = rkl_check(L, 1, &rkl_storage);
    const char *path = check_path(L, 2);
    if (!model->device->is_host) luaL_error(L, "cannot map '%s' into a device's memory", path);
    const rk_mapping_options options = {.is_shared = lua_toboolean(L, 3),
                                        .size = rk_truncate(luaL_optnumber(L, 4, 0)),
                                        .is_in_memory = lua_toboolean(L, 5)};
    void **place =
        rkl_push_handle(L, &rkl_storage, rkl_class_key(&rkl_storage, rk_cpu(), model->dtype));
    rk_storage *mapped = NULL;
    RKL_RUN(L, "torch.Storage", rk_storage_map(&mapped, path, model->dtype, options));
    *place = mapped;
    return 1;
}

static void add_metatable(lua_State *L, const char *field, const void *class) {
    rkl_push_metatable(L, &torch_file_kind, class);
    lua_setfield(L, -2, field);
}

static void open_files(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"open_disk", open_disk},
        {"open_atomic", open_atomic},
        {"open_pipe", open_pipe},
        {"open_memory", open_memory},
        {"open_bytes", open_bytes},
        {"commit", commit},
        {"abandon", abandon},
        {"attributes", attributes},
        {"on_disk", on_disk},
        {"to_string", to_string},
        {"to_storage", to_storage},
        {"map", map},
        {NULL},
    };
    lua_newtable(L);
    torch_set_functions(L, NULL, functions);
    torch_add_format_functions(L);
    torch_add_log_functions(L);
    add_metatable(L, "DiskFile", &disk_class);
    add_metatable(L, "PipeFile", &pipe_class);
    add_metatable(L, "MemoryFile", &memory_class);
    torch_set_functions(L, "MemoryFile", (const luaL_Reg[]){{"storage", storage}, {NULL}});

    lua_newtable(L);
    torch_set_functions(L, NULL, (const luaL_Reg[]){{"close", close_file}, {NULL}});
    torch_add_file_methods(L);
    lua_setfield(L, -2, "File");
    lua_setfield(L, -2, "file");
}
TORCH_OPEN(open_files)
