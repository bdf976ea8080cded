/* Spools: temporary files without a name, for data that is converted or copied, then mapped. */
#include "rekindle/native/module.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <zlib.h>

enum { CHUNK = 1 << 16 };

static void close_spool(void *file) {
    fclose(file);
}

static void close_gzip(void *file) {
    gzclose(file);
}

static const rkl_kind spool_kind = {"spool", close_spool}, gzip_kind = {"gzip file", close_gzip};

static const char *folder(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

static int fail_to_write(lua_State *L) {
    lua_pushfstring(L, "cannot write a temporary file in %s (set TMPDIR): %s", folder(),
                    strerror(errno));
    return lua_error(L);
}

static void put(lua_State *L, FILE *spool, const void *bytes, size_t count) {
    if (fwrite(bytes, 1, count, spool) != count || fflush(spool) != 0) fail_to_write(L);
}

/* Returns the spool, and a path that leads to it for as long as it lives. */
static int new_spool(lua_State *L) {
    void **place = rkl_push_handle(L, &spool_kind, &spool_kind);
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s/rekindle-XXXXXX", folder());
    const int descriptor = mkostemp(name, O_CLOEXEC);
    if (descriptor < 0) return fail_to_write(L);
    unlink(name);
    *place = fdopen(descriptor, "w");
    if (!*place) {
        close(descriptor);
        return fail_to_write(L);
    }
    lua_pushfstring(L, "/proc/self/fd/%d", descriptor);
    return 2;
}

static int append(lua_State *L) {
    FILE *spool = rkl_check(L, 1, &spool_kind);
    const rk_tensor *x = rkl_check(L, 2, &rkl_tensor);
    RKL_RUN(L, "append", rk_check_bounds(x));
    luaL_argcheck(L, rk_device_of(x)->is_host && rk_is_contiguous(x), 2, "not dense host memory");
    if (x->ndim > 0) put(L, spool, rk_data(x), rk_dtype_bytes(x->dtype, rk_count(x)));
    return 0;
}

static int discard(lua_State *L) {
    close_spool(rkl_check(L, 1, &spool_kind));
    rkl_to_handle(L, 1)->object = NULL;
    return 0;
}

/* Shares the file's blocks where the file system can, and otherwise copies all but its holes. */
static bool copy_file(int source, int target) {
    if (ioctl(target, FICLONE, source) == 0) return true;
    if (ftruncate(target, lseek(source, 0, SEEK_END)) != 0) return false;
    for (off_t at = 0; (at = lseek(source, at, SEEK_DATA)) >= 0;) {
        const off_t hole = lseek(source, at, SEEK_HOLE);
        if (lseek(target, at, SEEK_SET) < 0 || sendfile(target, source, &at, hole - at) <= 0)
            return false;
    }
    return errno == ENXIO;
}

static int copy(lua_State *L) {
    FILE *spool = rkl_check(L, 1, &spool_kind);
    const int source = open(luaL_checkstring(L, 2), O_RDONLY | O_CLOEXEC);
    const bool is_copied = source >= 0 && copy_file(source, fileno(spool));
    const int cause = errno;
    if (source >= 0) close(source);
    errno = cause;
    return is_copied ? 0 : fail_to_write(L);
}

static int return_cause(lua_State *L, const char *cause) {
    lua_pushstring(L, cause);
    return 1;
}

/* By zlib, since libarchive does not verify the checksum of a gzip file. */
static int inflate_file(lua_State *L) {
    FILE *spool = rkl_check(L, 1, &spool_kind);
    const char *path = luaL_checkstring(L, 2);
    void **place = rkl_push_handle(L, &gzip_kind, &gzip_kind);
    gzFile file = *place = gzopen(path, "rbe");
    if (!file) return return_cause(L, strerror(errno));

    char chunk[CHUNK];
    for (int count = 0; (count = gzread(file, chunk, CHUNK)) > 0;) put(L, spool, chunk, count);
    int code = Z_OK;
    gzerror(file, &code);
    const char *cause = code == Z_ERRNO ? strerror(errno) : "it is cut off or damaged";
    gzclose(file);
    *place = NULL;
    return code == Z_OK ? 0 : return_cause(L, cause);
}

void rkl_open_spool(lua_State *L) {
    static const luaL_Reg functions[] = {{"spool", new_spool},      {"discard", discard},
                                         {"append", append},        {"copy", copy},
                                         {"inflate", inflate_file}, {NULL}};
    luaL_register(L, NULL, functions);
}
