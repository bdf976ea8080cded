/* th.native: turns Ctrl-C into the Lua error "interrupted!".
 *
 * A debug hook raises the error, but compiled code never looks at hooks. It does look at the flag
 * of LuaJIT's profiler, once in every loop, for as long as that is running. So the profiler is
 * started with its timer stopped, and Ctrl-C sends its signal instead. */
#include <errno.h>
#include <lauxlib.h>
#include <luajit.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

static lua_State *watched;
static pthread_t watched_thread;
static volatile sig_atomic_t pending;

static void raise_error(lua_State *L, lua_Debug *where) {
    (void)where;
    lua_sethook(L, NULL, 0, 0);
    pending = 0;
    lua_pushliteral(L, "interrupted!");
    lua_error(L);
}

/* A second Ctrl-C, while native code keeps the first one waiting, ends the process. */
static void on_interrupt(int number) {
    const int saved_errno = errno;
    if (!pthread_equal(pthread_self(), watched_thread)) {
        pthread_kill(watched_thread, number);
    } else if (pending) {
        signal(number, SIG_DFL);
        raise(number);
    } else {
        pending = 1;
        lua_sethook(watched, raise_error, LUA_MASKCALL | LUA_MASKCOUNT, 1);
        raise(SIGPROF);
    }
    errno = saved_errno;
}

static void ignore_signal(int number) {
    (void)number;
}

static void ignore_sample(void *data, lua_State *L, int samples, int state) {
    (void)data, (void)L, (void)samples, (void)state;
}

static int stop_watching(lua_State *L) {
    (void)L;
    signal(SIGINT, SIG_DFL);
    return 0;
}

static int watch(lua_State *L) {
    struct sigaction before;
    sigaction(SIGINT, NULL, &before);
    if (watched || before.sa_handler == SIG_IGN) return 0; /* ignored in a background job */
    watched = L;
    watched_thread = pthread_self();

    /* A finaliser stops the watch before the state is gone. */
    lua_newuserdata(L, 0);
    lua_newtable(L);
    lua_pushcfunction(L, stop_watching);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    luaL_ref(L, LUA_REGISTRYINDEX);

    signal(SIGPROF, ignore_signal); /* in force again after a script's own use of the profiler */
    luaJIT_profile_start(L, "f", ignore_sample, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    /* Without SA_RESTART, so that a read or a sleep returns. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    return 0;
}

int luaopen_th_native(lua_State *L) {
    static const luaL_Reg functions[] = {{"watch", watch}, {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
