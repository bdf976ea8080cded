/* The arena has two parts. Values that last to the end lie side by side in the first. The others
 * take the smallest hole that fits in the second, in the order of the steps, so a step tends to
 * write memory that is still in the cache. */
#include "plan/passes.h"

#include "base/heap.h"

#include <string.h>

enum { ALIGNMENT = 256 };

/* No sum of sizes can overflow below this. */
#define MOST_BYTES (INT64_MAX / 4)

typedef struct hole {
    int64_t start, size;
} hole;

/* The holes are in order, and none touches another or the end. */
typedef struct space {
    hole *holes;
    int count;
    int64_t end, peak;
} space;

static int64_t room_for(const rk_value *value) {
    return rk_ceil_div(rk_bytes_of(&value->tensor), ALIGNMENT) * ALIGNMENT;
}

static void remove_hole(space *free_space, int i) {
    hole *holes = free_space->holes;
    memmove(holes + i, holes + i + 1, (size_t)(--free_space->count - i) * sizeof *holes);
}

static int64_t take(space *free_space, int64_t size) {
    hole *best = NULL, *holes = free_space->holes;
    for (hole *h = holes; h < holes + free_space->count; h++)
        if (h->size >= size && (!best || h->size < best->size)) best = h;
    if (!best) {
        free_space->end += size;
        free_space->peak = rk_max(free_space->peak, free_space->end);
        return free_space->end - size;
    }
    const int64_t start = best->start;
    *best = (hole){start + size, best->size - size};
    if (best->size == 0) remove_hole(free_space, (int)(best - holes));
    return start;
}

static void give(space *free_space, hole freed) {
    hole *holes = free_space->holes;
    int i = 0;
    while (i < free_space->count && holes[i].start < freed.start) i++;
    if (i < free_space->count && holes[i].start == freed.start + freed.size) {
        freed.size += holes[i].size;
        remove_hole(free_space, i);
    }
    if (i > 0 && holes[i - 1].start + holes[i - 1].size == freed.start) {
        freed = (hole){holes[i - 1].start, holes[i - 1].size + freed.size};
        remove_hole(free_space, --i);
    }
    if (freed.start + freed.size == free_space->end) {
        free_space->end = freed.start;
        return;
    }
    memmove(holes + i + 1, holes + i, (size_t)(free_space->count++ - i) * sizeof *holes);
    holes[i] = freed;
}

static bool needs_place(const rk_plan *plan, int v) {
    const rk_value *value = &plan->values[v];
    return value->parent == v && value->home == RK_HOME_ARENA && value->born != RK_NONE &&
           rk_device_of(&value->tensor) == plan->device;
}

static rk_status check_total(const rk_plan *plan) {
    double total = 0;
    for (int v = 0; v < plan->value_count; v++)
        total += (double)rk_count(&plan->values[v].tensor) * sizeof(double) + ALIGNMENT;
    if (total < (double)MOST_BYTES) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "the activations are too large for any memory");
}

/* Values on another device than the last node's, such as indices on the host, stay outside. */
rk_status rk_pass_place(rk_plan *plan) {
    const rk_program *program = plan->program;
    const int last = program->input_count + program->operation_count - 1;
    plan->device = rk_device_of(&plan->values[last].tensor);
    RK_TRY(check_total(plan));
    rk_plan_find_lifetimes(plan);

    /* For each step, a list of the values that are born there, and one of those that die. */
    RK_AUTO_FREE struct lists { int born, dying; /* one more than a value, or 0 */ } *heads = NULL;
    RK_AUTO_FREE hole *holes = NULL;
    RK_TRY(RK_NEW(&heads, (int64_t)plan->step_count + plan->value_count));
    RK_TRY(RK_NEW(&holes, plan->value_count));
    struct lists *next = heads + plan->step_count;
    int64_t lasting = 0;
    for (int v = 0; v < plan->value_count; v++) {
        rk_value *value = &plan->values[v];
        if (!needs_place(plan, v)) continue;
        if (value->dies == plan->step_count) {
            value->place = lasting;
            lasting += room_for(value);
            continue;
        }
        next[v] = (struct lists){heads[value->born].born, heads[value->dies].dying};
        heads[value->born].born = heads[value->dies].dying = v + 1;
    }
    space free_space = {holes, 0, lasting, lasting};
    for (int k = 0; k < plan->step_count; k++) {
        for (int v = heads[k].born - 1; v >= 0; v = next[v].born - 1)
            plan->values[v].place = take(&free_space, room_for(&plan->values[v]));
        for (int v = heads[k].dying - 1; v >= 0; v = next[v].dying - 1)
            give(&free_space, (hole){plan->values[v].place, room_for(&plan->values[v])});
    }
    plan->arena_bytes = free_space.peak;
    return RK_OK;
}
