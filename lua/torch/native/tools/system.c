/* Clocks and terminals. */
#include "torch/native/module.h"

#include <lualib.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + 1e-6 * (double)time.tv_usec;
}

static void set_number(lua_State *L, const char *field, double value) {
    lua_pushnumber(L, value);
    lua_setfield(L, -2, field);
}

/* `real` is from a clock that setting the date does not move. */
static rk_status clocks(const rkl_args *args) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    lua_createtable(args->L, 0, 3);
    set_number(args->L, "real", seconds_on(CLOCK_MONOTONIC));
    set_number(args->L, "user", seconds_of(usage.ru_utime));
    set_number(args->L, "sys", seconds_of(usage.ru_stime));
    return RK_OK;
}

static rk_status tic(const rkl_args *args) {
    return rkl_return_number(args, seconds_on(CLOCK_REALTIME));
}

static rk_status toc(const rkl_args *args) {
    return rkl_return_number(args, seconds_on(CLOCK_REALTIME) - args->number[0]);
}

static rk_status is_terminal(const rkl_args *args) {
    FILE *stream = *(FILE **)luaL_checkudata(args->L, args->slot[0], LUA_FILEHANDLE);
    return rkl_return_boolean(args, stream && isatty(fileno(stream)));
}

static const rkl_row rows[] = {
    {"clocks", "", clocks, .place = RKL_PRIVATE},
    {"tic", "any?", tic, .place = RKL_FUNCTION},
    {"toc", "number", toc, .place = RKL_FUNCTION},
    {"isatty", "any", is_terminal, .place = RKL_FUNCTION},
};
TORCH_ROWS(rows)
