/* What the engines share: the storages of unfinished operations, and waiting with a limit. */
#ifndef RK_ENGINES_PENDING_H
#define RK_ENGINES_PENDING_H

#include "binding/call.h"
#include "binding/objects.h"

#include <sched.h>
#include <time.h>

enum { RK_MAX_PENDING = 1024 };

typedef struct rk_pending {
    rk_storage *storage[RK_MAX_PENDING];
    int count;
} rk_pending;

/* Returns the tensor at `index`, whose memory can then neither move nor be freed. */
static inline rk_tensor *rk_pending_add(rk_pending *pending, lua_State *L, int index) {
    rk_tensor *x = rkl_check(L, index, &rkl_tensor);
    RKL_RUN(L, "distributed", rk_check_bounds(x));
    luaL_argcheck(L, x->ndim > 0 && rk_is_contiguous(x), index, "not a contiguous tensor");
    luaL_argcheck(L, pending->count < RK_MAX_PENDING, index, "too many unfinished operations");
    rk_storage_retain(x->storage);
    __atomic_add_fetch(&x->storage->borrowers, 1, __ATOMIC_RELAXED);
    pending->storage[pending->count++] = x->storage;
    return x;
}

/* Releases the storages. Never call it after a failure, when the engine may still write to them. */
static inline void rk_pending_clear(rk_pending *pending) {
    while (pending->count > 0) {
        rk_storage *storage = pending->storage[--pending->count];
        rk_storage_touch(storage);
        __atomic_sub_fetch(&storage->borrowers, 1, __ATOMIC_RELAXED);
        rk_storage_release(storage);
    }
}

static inline double rk_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Waits between two polls. Ranks may share cores, so it yields at first and later sleeps.
 * False once `timeout` seconds have passed since `start`. */
static inline bool rk_keep_waiting(double start, double timeout) {
    const double waited = rk_seconds() - start;
    if (waited < 0.02)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    return waited < timeout;
}

#endif
