/* The kernel that finds the largest or smallest element of each line. */
#include "cpu/numbers/lines.h"

#define NAN_FIRST (~LAST_RANK)

/* Finds the block that holds the extreme, and only then the place in that block. */
static void search_line(const lines *all, const rk_cursor *at) {
    _Alignas(64) rank blocks[2][BLOCK];
    rank best = LAST_RANK;
    int64_t best_start = 0;
    int spare = 0;
    for (int64_t start = 0; start < all->length; start += BLOCK) {
        const rank least = rank_block(blocks[spare], all, along(all, at, SOURCE, start), NAN_FIRST);
        if (start > 0 && least >= best) continue;
        best = least;
        best_start = start;
        spare = !spare;
    }
    const int count = (int)rk_min(BLOCK, all->length - best_start);
    int first = BLOCK;
    for (int i = 0; i < count; i++) {
        const int found = blocks[!spare][i] == best ? i : BLOCK;
        first = found < first ? found : first;
    }
    report(all, at, 0, 0, best_start + first);
}

static void search_abreast(const lines *all, const rk_cursor *at) {
    _Alignas(64) rank ranks[BLOCK], best[BLOCK];
    _Alignas(64) int64_t found[BLOCK];
    const int64_t count = at->length;
    for (int64_t i = 0; i < count; i++) best[i] = LAST_RANK, found[i] = 0;
    for (int64_t position = 0; position < all->length; position++) {
        rank_block(ranks, all, across(all, at, SOURCE, position), NAN_FIRST);
        for (int64_t i = 0; i < count; i++) {
            found[i] = ranks[i] < best[i] ? position : found[i];
            best[i] = ranks[i] < best[i] ? ranks[i] : best[i];
        }
    }
    for (int64_t i = 0; i < count; i++) report(all, at, i, 0, found[i]);
}

static void search(const void *context, int64_t begin, int64_t end) {
    const lines *all = context;
    rk_cursor at;
    rk_cursor_start(&at, &all->loop, begin, end);
    while (rk_cursor_next(&at, all->abreast ? BLOCK : 1))
        (all->abreast ? search_abreast : search_line)(all, &at);
}

static rk_status extreme(const rk_task *task) {
    lines all;
    find_lines(&all, task);
    rk_parallel_for(all.loop.count, all.length, search, &all);
    return RK_OK;
}

RK_CPU_KERNEL(extreme)
