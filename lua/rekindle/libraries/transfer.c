/* rekindle.transfer: what a download needs. HTTP is by libcurl, and hashes are by OpenSSL.
 * types/rekindle describes it. */
#include <curl/curl.h>
#include <errno.h>
#include <lauxlib.h>
#include <lualib.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { URL = 1, HEADERS, SECONDS, RECEIVE }; /* the arguments of `request` */
enum { CONNECT_SECONDS = 10, BLOCK = 1 << 16 };

typedef struct exchange {
    lua_State *L;
    CURL *curl;
    struct curl_slist *headers;
    bool has_raised; /* if so, the error is on top of the stack */
} exchange;

static int close_exchange(lua_State *L) {
    exchange *self = lua_touserdata(L, 1);
    curl_easy_cleanup(self->curl);
    curl_slist_free_all(self->headers);
    *self = (exchange){0};
    return 0;
}

static long status_of(CURL *curl) {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* Calls `receive`. An error must not unwind libcurl's frames, so it is kept for later. */
static bool deliver(exchange *self, const char *bytes, size_t length) {
    if (self->has_raised) return false;
    lua_pushvalue(self->L, RECEIVE);
    lua_pushlstring(self->L, bytes, length);
    lua_pushinteger(self->L, status_of(self->curl));
    self->has_raised = lua_pcall(self->L, 2, 0, 0) != 0;
    return !self->has_raised;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *self) {
    return deliver(self, bytes, size * count) ? size * count : 0;
}

/* Runs some Lua at least once a second, so that Ctrl-C can stop a stalled transfer. */
static int on_tick(void *self, curl_off_t total, curl_off_t done, curl_off_t to_send,
                   curl_off_t sent) {
    (void)total, (void)done, (void)to_send, (void)sent;
    return !deliver(self, "", 0);
}

static void push_response(lua_State *L, CURL *curl) {
    lua_newtable(L);
    lua_pushinteger(L, status_of(curl));
    lua_setfield(L, -2, "status");
    const char *redirect = NULL;
    curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
    lua_pushstring(L, redirect);
    lua_setfield(L, -2, "redirect");
    lua_newtable(L);
    struct curl_header *header = NULL;
    while ((header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header))) {
        lua_pushstring(L, header->value);
        lua_setfield(L, -2, header->name);
    }
    lua_setfield(L, -2, "headers");
}

static int request(lua_State *L) {
    const char *url = luaL_checkstring(L, URL);
    luaL_checktype(L, HEADERS, LUA_TTABLE);
    const long seconds = luaL_checklong(L, SECONDS);
    const bool wants_body = !lua_isnoneornil(L, RECEIVE);
    lua_settop(L, RECEIVE);
    exchange *self = lua_newuserdata(L, sizeof *self);
    *self = (exchange){.L = L, .curl = curl_easy_init()};
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_setmetatable(L, -2);
    CURL *curl = self->curl;
    if (!curl) return luaL_error(L, "cannot start libcurl");
    for (int i = 1; i <= (int)lua_objlen(L, HEADERS); i++) {
        lua_rawgeti(L, HEADERS, i);
        struct curl_slist *longer = curl_slist_append(self->headers, luaL_checkstring(L, -1));
        if (!longer) return luaL_error(L, "not enough memory");
        self->headers = longer;
        lua_pop(L, 1);
    }

    char cause[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!wants_body);
    if (wants_body) {
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);
        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    }
    const CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    const bool has_raised = self->has_raised;
    if (code == CURLE_OK) push_response(L, curl);
    curl_easy_cleanup(curl);
    self->curl = NULL;
    if (has_raised) return lua_error(L);
    if (code == CURLE_OK) return 1;
    lua_pushnil(L);
    lua_pushstring(L, *cause ? cause : curl_easy_strerror(code));
    return 2;
}

static FILE *check_file(lua_State *L) {
    FILE *file = *(FILE **)luaL_checkudata(L, 1, LUA_FILEHANDLE);
    luaL_argcheck(L, file, 1, "the file is closed");
    return file;
}

static int digest(lua_State *L) {
    FILE *file = check_file(L);
    const EVP_MD *algorithm = EVP_get_digestbyname(luaL_checkstring(L, 2));
    luaL_argcheck(L, algorithm, 2, "there is no such hash");
    size_t length = 0;
    const char *prefix = luaL_checklstring(L, 3, &length);
    unsigned char block[BLOCK], sum[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool ok = state && EVP_DigestInit(state, algorithm) && EVP_DigestUpdate(state, prefix, length);
    ok = ok && fseek(file, 0, SEEK_SET) == 0;
    while (ok && (length = fread(block, 1, BLOCK, file)) > 0)
        ok = EVP_DigestUpdate(state, block, length);
    ok = ok && !ferror(file) && EVP_DigestFinal(state, sum, &size);
    EVP_MD_CTX_free(state);
    if (!ok) return luaL_error(L, "cannot hash a file: %s", strerror(errno));
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    for (size_t i = 0; i < size; i++) snprintf(hex + 2 * i, 3, "%02x", sum[i]);
    lua_pushstring(L, hex);
    return 1;
}

static int lock(lua_State *L) {
    return luaL_fileresult(L, flock(fileno(check_file(L)), LOCK_EX) == 0, NULL);
}

static int sync_file(lua_State *L) {
    FILE *file = check_file(L);
    return luaL_fileresult(L, fflush(file) == 0 && fsync(fileno(file)) == 0, NULL);
}

static int truncate_file(lua_State *L) {
    FILE *file = check_file(L);
    return luaL_fileresult(L, fflush(file) == 0 && ftruncate(fileno(file), 0) == 0, NULL);
}

int luaopen_rekindle_transfer(lua_State *L);

int luaopen_rekindle_transfer(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"request", request}, {"digest", digest},          {"lock", lock},
        {"sync", sync_file},  {"truncate", truncate_file}, {NULL}};
    lua_newtable(L);
    lua_newtable(L); /* the metatable of an exchange */
    lua_pushcfunction(L, close_exchange);
    lua_setfield(L, -2, "__gc");
    luaL_setfuncs(L, functions, 1);
    return 1;
}
