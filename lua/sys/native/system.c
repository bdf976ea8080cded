/* sys.native: the clock and the terminal. */
#include <lauxlib.h>
#include <math.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

static int wall_clock(lua_State *L) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    lua_pushnumber(L, (double)now.tv_sec + (double)now.tv_nsec / 1e9);
    return 1;
}

/* A signal ends the sleep early, so that Ctrl-C is not kept waiting. */
static int sleep_seconds(lua_State *L) {
    const double seconds = fmin(fmax(luaL_checknumber(L, 1), 0), 1e9);
    const struct timespec span = {(time_t)seconds, (long)((seconds - floor(seconds)) * 1e9)};
    nanosleep(&span, NULL);
    return 0;
}

static int terminal_width(lua_State *L) {
    const int descriptor = luaL_checkint(L, 1);
    if (!isatty(descriptor)) return 0;
    struct winsize size = {0};
    ioctl(descriptor, TIOCGWINSZ, &size);
    lua_pushinteger(L, size.ws_col ? size.ws_col : 80);
    return 1;
}

int luaopen_sys_native(lua_State *L) {
    static const luaL_Reg functions[] = {{"clock", wall_clock},
                                         {"sleep", sleep_seconds},
                                         {"terminal_width", terminal_width},
                                         {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
