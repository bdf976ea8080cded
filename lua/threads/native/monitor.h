/* What Lua states share. One lock guards all of it, and is never held while Lua code runs.
 *
 * Each shared object has an id, a number by which any state can open it for as long as some state
 * holds it. Ids are never reused, so a stale one is an error and not a crash. */
#ifndef RK_THREADS_MONITOR_H
#define RK_THREADS_MONITOR_H

#include "binding/handle.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* The first member of every shared object. */
typedef struct rkt_object {
    const struct rkt_class *class;
    int64_t id;
    int references;
    pthread_cond_t changed;
    int64_t notifications; /* how often rkt_notify has been called */
    int sleeping_workers;  /* in rkt_wait since the latest rkt_notify */
} rkt_object;

typedef struct rkt_class {
    rkl_kind kind; /* whose release is rkt_release */
    size_t size;
    const luaL_Reg *methods;     /* besides `id`; one named `free` replaces the usual one */
    void (*destroy)(void *self); /* optional; runs without the lock */
} rkt_class;

void rkt_lock(void);
void rkt_unlock(void);

/* With the lock held. */
void rkt_notify(rkt_object *object);

/* With the lock held, waits for rkt_notify; wakeups may be spurious. If Ctrl-C came meanwhile,
 * returns false with the error on the stack, for the caller to pass to rkt_unlock_or_raise. */
bool rkt_wait(lua_State *L, rkt_object *object);
void rkt_unlock_or_raise(lua_State *L, bool ok);

/* Pushes a handle to a new, zeroed object. */
void *rkt_new(lua_State *L, const rkt_class *class);

/* Pushes a handle to the object whose id is argument 1 or, if there is none, to a new one. */
void *rkt_open(lua_State *L, const rkt_class *class);

/* The object at `index`, or NULL if the value there is not a shared object. */
rkt_object *rkt_to_object(lua_State *L, int index);
void rkt_push(lua_State *L, rkt_object *object);

void rkt_retain(void *object);
void rkt_release(void *object);

/* A worker is a thread that this package started. Its creator calls the first of these, and it
 * calls the others itself. All need the lock. */
void rkt_worker_created(void);
void rkt_worker_enter(void);
void rkt_worker_leave(void);

/* With the lock held, waits briefly for the running workers. Returns false at once if every worker
 * has ended or is blocked, or if the caller is itself a worker. */
bool rkt_let_workers_run(void);

/* The module's functions. */
int rkt_mutex(lua_State *L);
int rkt_condition(lua_State *L);
int rkt_new_channel(lua_State *L);
int rkt_open_channel(lua_State *L);
int rkt_thread(lua_State *L);
int rkt_lend(lua_State *L);
int rkt_claim(lua_State *L);
int rkt_stamp(lua_State *L);

#endif
