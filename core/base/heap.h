/* Host memory for the library's own structures. All of it passes through here, so that a test
 * can count allocations and make any one of them fail. Free it with free(). */
#ifndef RK_BASE_HEAP_H
#define RK_BASE_HEAP_H

#include "base/error.h"

#include <stdint.h>
#include <stdlib.h>

/* Frees the pointer that it marks at the end of its scope. */
#define RK_AUTO_FREE __attribute__((cleanup(rk_free_at)))

/* Points `*pointer` at `count` zeroed items of its own type. */
/* NOLINTNEXTLINE(bugprone-sizeof-expression): the items may be pointers */
#define RK_NEW(pointer, count) rk_heap_new((void **)(pointer), (count), sizeof **(pointer))

static inline void rk_free_at(void *pointer) {
    free(*(void **)pointer);
}

rk_status rk_heap_new(void **memory, int64_t count, size_t item_size);

/* Like rk_heap_new, but aligned to a cache line and not zeroed. */
rk_status rk_heap_aligned(void **memory, size_t bytes);

/* Counts an allocation that a pool serves. It fails if rk_heap_fail has scheduled that. */
rk_status rk_heap_count(size_t bytes);

/* How many allocations this thread has made. */
int64_t rk_heap_allocations(void);

/* For tests: this thread's next `successes` allocations succeed, and then `failures` of them
 * fail. */
void rk_heap_fail(int64_t successes, int64_t failures);

#endif
