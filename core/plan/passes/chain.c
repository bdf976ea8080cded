/* Chains of maps. The host runs one a tile at a time, and another device in one launch. */
#include "kernel/fused.h"
#include "plan/passes.h"

/* The most elements that stay in the host's cache from one map to the next without a chain. */
enum { CACHED = 16384 };

static const rk_tensor *result_of(const rk_plan *plan, const rk_step *map) {
    return rk_tensor_of(plan, map->operands[RK_MAP_RESULT]);
}

/* A copy that changes the order of the elements is no link. */
static bool is_link(const rk_plan *plan, const rk_step *step) {
    if (step->kind != RK_STEP_MAP) return false;
    const rk_tensor *y = result_of(plan, step);
    if (rk_device_of(y)->is_host) return rk_count(y) > CACHED;
    const int x = step->operands[0];
    return rk_has_kernel(y, rk_kernel_map_chain) && rk_plain_dtype(y->dtype) == RK_FLOAT &&
           (x == RK_NONE || rk_is_contiguous(rk_tensor_of(plan, x)) == rk_is_contiguous(y));
}

static bool lengthens(const rk_plan *plan, const rk_step *first, const rk_step *next) {
    if (!is_link(plan, next)) return false;
    const rk_tensor *a = result_of(plan, first), *b = result_of(plan, next);
    return rk_device_of(a) == rk_device_of(b) && rk_count(a) == rk_count(b) &&
           (rk_device_of(a)->is_host || next - first < RK_LONGEST_CHAIN);
}

rk_status rk_pass_chain(rk_plan *plan) {
    for (int k = 0; k < plan->step_count; k += plan->steps[k].chained + 1) {
        rk_step *first = &plan->steps[k];
        if (!is_link(plan, first)) continue;
        const rk_step *end =
            plan->steps + (k < plan->forward_count ? plan->forward_count : plan->step_count);
        for (const rk_step *next = first + 1; next < end && lengthens(plan, first, next); next++)
            first->chained++;
    }
    return RK_OK;
}
