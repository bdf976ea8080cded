/* th.native: turns Ctrl-C into the Lua error "interrupted!".
 *
 * A debug hook raises the error, but JIT-compiled code never calls hooks. So a script is killed if
 * the hook has not run within a second. An interactive session must survive instead. Compiled code
 * does poll the flag of LuaJIT's line profiler, so a session starts that profiler with its timer
 * off, and Ctrl-C sends SIGPROF. Scripts do not, since polling slows tight loops up to 3 times. */
#include <errno.h>
#include <lauxlib.h>
#include <luajit.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/time.h>
#include <unistd.h>

static lua_State *watched;
static pthread_t watched_thread;
static volatile sig_atomic_t is_session;
static bool has_raised;

static void raise_error(lua_State *L, lua_Debug *where) {
    (void)where;
    lua_sethook(L, NULL, 0, 0);
    alarm(0);
    has_raised = true;
    lua_pushliteral(L, "interrupted!");
    lua_error(L);
}

static void kill_process(int number) {
    (void)number;
    static const char message[] = "th: interrupted!\n";
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    signal(SIGINT, SIG_DFL);
    raise(SIGINT);
}

/* lua_sethook and lua_gethook are the calls that LuaJIT allows in a signal handler. */
static void on_interrupt(int number) {
    const int saved_errno = errno;
    if (!pthread_equal(pthread_self(), watched_thread)) {
        pthread_kill(watched_thread, number);
    } else if (is_session || lua_gethook(watched) != raise_error) {
        lua_sethook(watched, raise_error, LUA_MASKCALL | LUA_MASKCOUNT, 1);
        if (is_session) {
            raise(SIGPROF);
        } else {
            sigaction(SIGALRM, &(struct sigaction){.sa_handler = kill_process}, NULL);
            alarm(1);
        }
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

    /* The hook is set through a coroutine that is never collected. A userdata on its stack has a
     * finaliser that removes the signal handler before the Lua state closes. */
    watched = lua_newthread(L);
    watched_thread = pthread_self();
    luaL_ref(L, LUA_REGISTRYINDEX);
    lua_newuserdata(watched, 0);
    lua_newtable(watched);
    lua_pushcfunction(watched, stop_watching);
    lua_setfield(watched, -2, "__gc");
    lua_setmetatable(watched, -2);

    /* Without SA_RESTART, so that a read or a sleep returns. */
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    return 0;
}

static int watch_session(lua_State *L) {
    watch(L);
    if (!watched || is_session) return 0;
    signal(SIGPROF, ignore_signal); /* in force again after the user's own use of the profiler */
    luaJIT_profile_start(watched, "l", ignore_sample, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
    is_session = 1;
    return 0;
}

static int was_interrupted(lua_State *L) {
    lua_pushboolean(L, has_raised);
    return 1;
}

int luaopen_th_native(lua_State *L) {
    static const luaL_Reg functions[] = {{"watch", watch},
                                         {"watch_session", watch_session},
                                         {"was_interrupted", was_interrupted},
                                         {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
