/* Reading a file that may be rewritten while it is open. A mapping would show the new bytes, or
 * crash past the new end. These reads check the file's size and time, and fail if it has changed.
 *
 * The open file is held by a LongStorage, so that worker threads can share it like any other. */
#include "rekindle/native/module.h"

#include "base/heap.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct watch {
    int64_t descriptor, inode, size, seconds, nanoseconds;
} watch;

enum { FIELDS = sizeof(watch) / sizeof(int64_t) };

static watch observe(int descriptor) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) return (watch){.descriptor = -1};
    return (watch){descriptor, (int64_t)info.st_ino, info.st_size, info.st_mtim.tv_sec,
                   info.st_mtim.tv_nsec};
}

static void release(rk_storage *storage) {
    if (storage->data) close((int)((watch *)storage->data)->descriptor);
    free(storage->data);
}

static void release_storage(void *storage) {
    rk_storage_release(storage);
}

static int open_watched(lua_State *L) {
    static const rkl_kind holder = {"watched file", release_storage};
    const char *path = luaL_checkstring(L, 1);
    void **place = rkl_push_handle(L, &holder, &holder);
    rk_storage *storage = NULL;
    RKL_RUN(L, path, rk_storage_wrap(&storage, rk_cpu(), RK_LONG, NULL, 0, NULL, release));
    *place = storage;
    watch *file = NULL;
    RKL_RUN(L, path, RK_NEW(&file, 1));
    *file = observe(open(path, O_RDONLY | O_CLOEXEC));
    storage->data = file;
    storage->size = FIELDS;
    if (file->descriptor < 0) return luaL_error(L, "cannot open %s", path);
    rkl_push_storage(L, storage);
    return 1;
}

static int read_watched(lua_State *L) {
    const rk_storage *storage = rkl_check(L, 1, &rkl_storage),
                     *into = rkl_check(L, 3, &rkl_storage);
    const off_t offset = luaL_checkinteger(L, 2);
    luaL_argcheck(L, storage->dtype == RK_LONG && storage->size == FIELDS, 1, "not a watched file");
    luaL_argcheck(L, into->device->is_host, 3, "not host memory");
    const watch *file = storage->data;
    const int64_t wanted = rk_dtype_bytes(into->dtype, into->size);
    int64_t done = 0, count = 1;
    while (done < wanted && count > 0) {
        count =
            pread((int)file->descriptor, (char *)into->data + done, wanted - done, offset + done);
        done += count;
    }
    const int cause = errno;
    const watch now = observe((int)file->descriptor);
    const bool has_changed = count == 0 || memcmp(&now, file, sizeof now) != 0;
    if (!has_changed && count > 0) return 0;
    lua_pushstring(L, has_changed ? "it has changed since it was opened" : strerror(cause));
    return 1;
}

void rkl_open_watch(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"watch", open_watched}, {"read_watched", read_watched}, {NULL}};
    luaL_register(L, NULL, functions);
}
