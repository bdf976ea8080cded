/* threads.Mutex and threads.Condition. They are built on the monitor, not on POSIX's own, so that
 * misuse is an error and Ctrl-C ends a wait. */
#include "threads/native/monitor.h"

typedef struct mutex {
    rkt_object object;
    bool locked;
    pthread_t owner;
} mutex;

/* Waiters take numbered tickets, and each signal lets the oldest go. */
typedef struct condition {
    rkt_object object;
    int64_t issued, released;
} condition;

static const rkt_class mutex_class, condition_class;

static bool is_mine(const mutex *self) {
    return self->locked && pthread_equal(self->owner, pthread_self());
}

static bool acquire(lua_State *L, mutex *self) {
    while (self->locked)
        if (!rkt_wait(L, &self->object)) return false;
    self->locked = true;
    self->owner = pthread_self();
    return true;
}

static void release_mutex(mutex *self) {
    self->locked = false;
    rkt_notify(&self->object);
}

static int refuse(lua_State *L, const char *message) {
    rkt_unlock();
    return luaL_error(L, "%s", message);
}

static int lock_mutex(lua_State *L) {
    mutex *self = rkl_check(L, 1, &mutex_class.kind);
    rkt_lock();
    if (is_mine(self)) return refuse(L, "Mutex:lock: this thread holds the mutex already");
    rkt_unlock_or_raise(L, acquire(L, self));
    return 0;
}

static int unlock_mutex(lua_State *L) {
    mutex *self = rkl_check(L, 1, &mutex_class.kind);
    rkt_lock();
    if (!self->locked) return refuse(L, "Mutex:unlock: the mutex is not locked");
    release_mutex(self);
    rkt_unlock();
    return 0;
}

static int wait_for_signal(lua_State *L) {
    condition *self = rkl_check(L, 1, &condition_class.kind);
    mutex *guard = rkl_check(L, 2, &mutex_class.kind);
    rkt_lock();
    if (!is_mine(guard)) return refuse(L, "Condition:wait: this thread must hold the mutex");
    release_mutex(guard);
    const int64_t ticket = self->issued++;
    bool ok = true;
    while (ok && self->released <= ticket) ok = rkt_wait(L, &self->object);
    if (!ok) { /* or this ticket would use up someone else's signal */
        self->released = self->issued;
        rkt_notify(&self->object);
    }
    rkt_unlock_or_raise(L, ok && acquire(L, guard));
    return 0;
}

static int send_signal(lua_State *L) {
    condition *self = rkl_check(L, 1, &condition_class.kind);
    rkt_lock();
    if (self->released < self->issued) self->released++;
    rkt_notify(&self->object);
    rkt_unlock();
    return 0;
}

static const luaL_Reg mutex_methods[] = {{"lock", lock_mutex}, {"unlock", unlock_mutex}, {NULL}};
static const rkt_class mutex_class = {{"threads.Mutex", rkt_release}, sizeof(mutex), mutex_methods};

static const luaL_Reg condition_methods[] = {
    {"wait", wait_for_signal}, {"signal", send_signal}, {NULL}};
static const rkt_class condition_class = {
    {"threads.Condition", rkt_release}, sizeof(condition), condition_methods};

int rkt_mutex(lua_State *L) {
    rkt_open(L, &mutex_class);
    return 1;
}

int rkt_condition(lua_State *L) {
    rkt_open(L, &condition_class);
    return 1;
}
