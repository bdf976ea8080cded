/* The module torch.digests, which types/digests.lua describes: checksums (XXH3) and keyed tags
 * (libsodium) of the bytes of open files. Offsets count from 0, and a range excludes its end. */
#include "base/heap.h"
#include "binding/handle.h"
#include "file/file.h"
#include "file/system.h"
#include "torch/file/native/key.h"

#include <lauxlib.h>
#include <unistd.h>
#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h> /* the same functions, on the widest vectors of this processor */
#endif

enum { SCAN_CHUNK = 64 << 10, MAX_PEEK = 64, PENDING_ROOM = 4096 };

/* The checksum of the bytes that a file has moved since `first`. */
typedef struct running_sum {
    rk_file_observer observer;
    XXH3_state_t *state;
    int64_t first, count;
    size_t pending_size; /* most values are a few bytes, which are faster to hash together */
    unsigned char pending[PENDING_ROOM];
} running_sum;

static void release_sum(void *object) {
    running_sum *sum = object;
    XXH3_freeState(sum->state);
    free(sum);
}

static const rkl_kind sum_kind = {"checksum", release_sum};

static void raise_on_error(lua_State *L, rk_status status) {
    if (status == RK_OK) return;
    lua_pushstring(L, rk_last_error());
    lua_error(L);
}

/* The first argument, with all that was written to it ready to be read back. */
static rk_file *check_stream(lua_State *L) {
    luaL_checktype(L, 1, LUA_TLIGHTUSERDATA);
    rk_file *file = lua_touserdata(L, 1);
    raise_on_error(L, rk_file_flush(file));
    return file;
}

static int64_t check_offset(lua_State *L, int index) {
    return (int64_t)luaL_checkinteger(L, index);
}

static void push_hex(lua_State *L, const unsigned char *bytes, size_t size) {
    char text[2 * crypto_generichash_BYTES + 1];
    lua_pushstring(L, sodium_bin2hex(text, sizeof text, bytes, size));
}

/* Shows a range of the file to `observer`, and leaves the file's position alone. */
static rk_status scan(const rk_file *file, int64_t first, int64_t end, rk_file_observer *observer) {
    unsigned char piece[SCAN_CHUNK];
    while (first < end) {
        const size_t wanted = (size_t)rk_min(end - first, SCAN_CHUNK);
        const ssize_t got = pread(fileno(file->stream), piece, wanted, first);
        if (got < 0) return rk_fail_with_errno("read error: ");
        if (got == 0) return rk_file_fail_short(file);
        observer->see(observer, piece, (size_t)got);
        first += got;
    }
    return RK_OK;
}

static int peek(lua_State *L) {
    const rk_file *file = check_stream(L);
    char bytes[MAX_PEEK];
    const ssize_t got = pread(fileno(file->stream), bytes, sizeof bytes, check_offset(L, 2));
    lua_pushlstring(L, bytes, got > 0 ? (size_t)got : 0);
    return 1;
}

/* Checksums */

static void hash_pending(running_sum *sum) {
    XXH3_64bits_update(sum->state, sum->pending, sum->pending_size);
    sum->pending_size = 0;
}

static void add_to_sum(rk_file_observer *observer, const void *bytes, size_t size) {
    running_sum *sum = (running_sum *)observer;
    sum->count += (int64_t)size;
    if (size > PENDING_ROOM - sum->pending_size) hash_pending(sum);
    if (size > PENDING_ROOM) {
        XXH3_64bits_update(sum->state, bytes, size);
        return;
    }
    memcpy(sum->pending + sum->pending_size, bytes, size);
    sum->pending_size += size;
}

static void restart(running_sum *sum) {
    XXH3_64bits_reset(sum->state);
    sum->count = 0;
    sum->pending_size = 0;
}

static int start_sum(lua_State *L) {
    rk_file *file = check_stream(L);
    const int64_t first = check_offset(L, 2);
    const bool observes = lua_toboolean(L, 3);
    void **place = rkl_push_handle(L, &sum_kind, &sum_kind);
    running_sum *sum = NULL;
    raise_on_error(L, RK_NEW(&sum, 1));
    *place = sum;
    sum->state = XXH3_createState();
    if (!sum->state) luaL_error(L, "not enough memory");
    sum->observer.see = add_to_sum;
    sum->first = first;
    restart(sum);
    if (observes) file->observer = &sum->observer;
    return 1;
}

static int finish_sum(lua_State *L) {
    rk_file *file = check_stream(L);
    running_sum *sum = rkl_check(L, 2, &sum_kind);
    const int64_t end = check_offset(L, 3), reached = sum->first + sum->count;
    /* A seek, or a read of text, takes bytes past the observer. */
    const bool is_observing = file->observer == &sum->observer;
    if (!is_observing || ftello(file->stream) != reached || reached > end) restart(sum);
    if (is_observing) file->observer = NULL;
    raise_on_error(L, scan(file, sum->first + sum->count, end, &sum->observer));
    hash_pending(sum);
    XXH64_canonical_t digest;
    XXH64_canonicalFromHash(&digest, XXH3_64bits_digest(sum->state));
    push_hex(L, digest.digest, sizeof digest.digest);
    return 1;
}

/* Keyed tags */

typedef struct running_tag {
    rk_file_observer observer;
    crypto_onetimeauth_state state;
} running_tag;

static const unsigned char *check_key(lua_State *L, int index) {
    luaL_argcheck(L, lua_objlen(L, index) == TORCH_KEY_SIZE, index, "expected a key");
    return (const unsigned char *)luaL_checkstring(L, index);
}

static int tag_text(lua_State *L) {
    size_t length = 0;
    const unsigned char *key = check_key(L, 1);
    const char *text = luaL_checklstring(L, 2, &length);
    unsigned char tag[crypto_generichash_BYTES];
    crypto_generichash(tag, sizeof tag, (const unsigned char *)text, length, key, TORCH_KEY_SIZE);
    push_hex(L, tag, sizeof tag);
    return 1;
}

static void add_to_tag(rk_file_observer *observer, const void *bytes, size_t size) {
    crypto_onetimeauth_update(&((running_tag *)observer)->state, bytes, size);
}

/* Poly1305, which is faster than BLAKE2b. Its key may serve many files only because its results
 * stay secret: they are stored by way of tag_text alone. */
static int secret_hash(lua_State *L) {
    const rk_file *file = check_stream(L);
    unsigned char key[crypto_onetimeauth_KEYBYTES], hash[crypto_onetimeauth_BYTES];
    crypto_kdf_derive_from_key(key, sizeof key, 1, "contents", check_key(L, 2));
    running_tag tag = {.observer.see = add_to_tag};
    crypto_onetimeauth_init(&tag.state, key);
    raise_on_error(L, scan(file, check_offset(L, 3), check_offset(L, 4), &tag.observer));
    crypto_onetimeauth_final(&tag.state, hash);
    push_hex(L, hash, sizeof hash);
    return 1;
}

static int user_key(lua_State *L) {
    unsigned char key[TORCH_KEY_SIZE];
    if (torch_user_key(key, luaL_checkstring(L, 1), lua_toboolean(L, 2)) != RK_OK) {
        lua_pushnil(L);
        lua_pushstring(L, rk_last_error());
        return 2;
    }
    lua_pushlstring(L, (const char *)key, sizeof key);
    return 1;
}

static int process_key(lua_State *L) {
    lua_pushlstring(L, (const char *)torch_process_key(), TORCH_KEY_SIZE);
    return 1;
}

int luaopen_torch_digests(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"peek", peek},
        {"start_sum", start_sum},
        {"finish_sum", finish_sum},
        {"tag_text", tag_text},
        {"secret_hash", secret_hash},
        {"user_key", user_key},
        {"process_key", process_key},
        {NULL},
    };
    if (sodium_init() < 0) luaL_error(L, "libsodium cannot start");
    rkl_push_metatable(L, &sum_kind, &sum_kind);
    lua_newtable(L);
    luaL_setfuncs(L, functions, 0);
    return 1;
}
