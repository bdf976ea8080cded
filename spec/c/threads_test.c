/* How work is shared between the CPU's threads. */
#include "check.h"
#include "cpu/cpu.h"
#include "ops/launch.h"

#include <rekindle/arithmetic.h>

enum { ITEMS = 1001, COSTLY = 1 << 20 };

typedef struct tally {
    int visits[ITEMS], ranges;
} tally;

static void visit(const void *context, int64_t begin, int64_t end) {
    tally *counts = *(tally *const *)context;
    for (int64_t i = begin; i < end; i++) counts->visits[i]++;
    __atomic_add_fetch(&counts->ranges, 1, __ATOMIC_RELAXED);
}

static bool is_once_each(const tally *counts, int64_t count) {
    for (int64_t i = 0; i < ITEMS; i++)
        if (counts->visits[i] != (i < count)) return false;
    return true;
}

TEST(a_balanced_loop_visits_each_item_once) {
    for (int threads = 1; threads <= 5; threads += 2)
        for (int64_t count = 0; count <= ITEMS; count = 10 * count + 1) {
            tally counts = {0}, *context = &counts;
            CHECK_OK(rk_set_thread_count(threads));
            rk_balanced_for(count, COSTLY, visit, &context);
            CHECK(is_once_each(&counts, count));
        }
}

TEST(only_long_work_is_cut_into_more_ranges_than_threads) {
    tally slight = {0}, heavy = {0}, *context = &slight;
    CHECK_OK(rk_set_thread_count(2));
    rk_balanced_for(ITEMS, 100, visit, &context);
    context = &heavy;
    rk_balanced_for(ITEMS, COSTLY, visit, &context);
    CHECK(slight.ranges == 2 && heavy.ranges > 2);
}

static rk_status visit_part(const void *context, int64_t begin, int64_t end) {
    visit(context, begin, end);
    return RK_OK;
}

TEST(a_split_needs_enough_items_for_each_thread) {
    tally few = {0}, enough = {0}, *context = &few;
    CHECK_OK(rk_set_thread_count(3));
    CHECK_OK(rk_split(rk_cpu(), 11, 4, COSTLY, visit_part, &context));
    context = &enough;
    CHECK_OK(rk_split(rk_cpu(), 12, 4, COSTLY, visit_part, &context));
    CHECK(few.ranges == 1 && is_once_each(&few, 11));
    CHECK(enough.ranges == 3 && is_once_each(&enough, 12));
}

static rk_status fail_at_the_end(const void *context, int64_t begin, int64_t end) {
    (void)context;
    return end < 12 ? RK_OK : rk_fail(RK_ERROR_RANGE, "failed from %d", (int)begin);
}

TEST(a_split_passes_on_the_failure_of_another_thread) {
    CHECK_OK(rk_set_thread_count(3));
    CHECK_FAILS(rk_split(rk_cpu(), 12, 1, COSTLY, fail_at_the_end, NULL), RK_ERROR_RANGE,
                "failed from 8");
}
