/* The sort kernel: a stable radix sort from the most significant digit, which leaves alone the
 * buckets that lie past the wanted elements. Where few are wanted, an element that cannot be among
 * them is dropped as it is read. */
#include "base/pool.h"
#include "cpu/numbers/lines.h"

#include <rekindle/arithmetic.h>

#include <inttypes.h>

enum { FEW = 24, MOST_DIGIT_BITS = 11, CHUNK = 16, COST_OF_ENTRY = 16 };

typedef struct entry {
    rank key;
    uint32_t position;
} entry;

typedef struct job {
    lines all;
    int64_t wanted, room; /* results, and candidates held at once, for each line */
    int64_t parts;
    entry *memory; /* twice the room for each part */
} job;

/* `to` may be `from`. */
static void insert_each(entry *to, const entry *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const entry next = from[i];
        int64_t place = i;
        for (; place > 0 && to[place - 1].key > next.key; place--) to[place] = to[place - 1];
        to[place] = next;
    }
}

static int bit_length(uint64_t value) {
    return 64 - __builtin_clzll(value);
}

/* Puts the first `wanted` in order, and leaves what follows them undefined. Each level takes at
 * least five bits of the key, which bounds the recursion. */
static void sort_entries(entry *entries, entry *spare, int64_t count, int64_t wanted) {
    if (count <= FEW) {
        insert_each(entries, entries, count);
        return;
    }
    rank low = entries[0].key, high = low;
    for (int64_t i = 0; i < count; i++) {
        low = entries[i].key < low ? entries[i].key : low;
        high = entries[i].key > high ? entries[i].key : high;
    }
    if (low == high) return;
    const uint64_t range = (uint64_t)high - (uint64_t)low;
    const int digit_bits = (int)rk_min(MOST_DIGIT_BITS, bit_length((uint64_t)count));
    const int shift = (int)rk_max(0, bit_length(range) - digit_bits);
#define DIGIT(i) (((uint64_t)entries[i].key - (uint64_t)low) >> shift)
    const int buckets = (int)(range >> shift) + 1;
    uint32_t ends[(1 << MOST_DIGIT_BITS) + 1];
    memset(ends, 0, (size_t)(buckets + 1) * sizeof *ends);
    for (int64_t i = 0; i < count; i++) ends[DIGIT(i) + 1]++;
    for (int b = 1; b < buckets; b++) ends[b] += ends[b - 1];
    for (int64_t i = 0; i < count; i++) spare[ends[DIGIT(i)]++] = entries[i];

    /* Runs of small buckets are nearly in order, and one pass of insertion finishes them. */
    int64_t done = 0, start = 0;
    for (int b = 0; start < wanted; start = ends[b++]) {
        const int64_t size = ends[b] - start;
        if (size <= FEW) continue;
        insert_each(entries + done, spare + done, start - done);
        sort_entries(spare + start, entries + start, size, rk_min(size, wanted - start));
        memcpy(entries + start, spare + start, (size_t)size * sizeof *entries);
        done = ends[b];
    }
    insert_each(entries + done, spare + done, start - done);
}

RK_INLINE bool all_above(const rank *chunk, rank bound) {
    rank above = 1;
#pragma omp simd reduction(& : above)
    for (int i = 0; i < CHUNK; i++) above &= chunk[i] > bound;
    return above;
}

static void sort_line(const job *work, const rk_cursor *at, entry *entries) {
    const lines *all = &work->all;
    const rank nan_rank = all->args->descending ? ~LAST_RANK : LAST_RANK;
    entry *spare = entries + work->room;
    _Alignas(64) rank ranks[BLOCK];
    int64_t count = 0;
    rank bound = LAST_RANK; /* no later element with a rank above it is wanted */
    for (int64_t start = 0; start < all->length; start += BLOCK) {
        const run from = along(all, at, SOURCE, start);
        if (rank_block(ranks, all, from, nan_rank) > bound) continue;
        for (int64_t chunk = 0; chunk < from.count; chunk += CHUNK) {
            const int64_t end = rk_min(chunk + CHUNK, from.count);
            if (count + end - chunk > work->room) {
                sort_entries(entries, spare, count, work->wanted);
                count = work->wanted;
                bound = entries[count - 1].key;
            }
            if (end - chunk == CHUNK && all_above(ranks + chunk, bound)) continue;
            for (int64_t i = chunk; i < end; i++) {
                entries[count] = (entry){ranks[i], (uint32_t)(start + i)};
                count += ranks[i] <= bound;
            }
        }
    }
    sort_entries(entries, spare, count, work->wanted);
    for (int64_t i = 0; i < work->wanted; i++) report(all, at, 0, i, entries[i].position);
}

static void sort_parts(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const int64_t count = work->all.loop.count, share = rk_ceil_div(count, work->parts);
    rk_cursor at;
    rk_cursor_start(&at, &work->all.loop, begin * share, rk_min(end * share, count));
    while (rk_cursor_next(&at, 1)) sort_line(work, &at, work->memory + 2 * work->room * begin);
}

static rk_status sort(const rk_task *task) {
    job work;
    find_lines(&work.all, task);
    const int64_t length = work.all.length, count = work.all.loop.count;
    if (length > UINT32_MAX)
        return rk_fail(RK_ERROR_SHAPE, "cannot sort lines of %" PRId64 " elements: the limit is %u",
                       length, UINT32_MAX);
    work.wanted = task->out[0]->size[work.all.args->dim];
    work.room = rk_min(length, 2 * work.wanted + CHUNK + CHUNK / 2);
    work.parts = rk_min(count, rk_thread_count());
    const size_t bytes = (size_t)(2 * work.room * work.parts) * sizeof(entry);
    RK_TRY(rk_pool_take((void **)&work.memory, bytes));
    const int64_t cost = (length + work.room * COST_OF_ENTRY) * (count / work.parts);
    rk_parallel_for(work.parts, cost, sort_parts, &work);
    rk_pool_give(work.memory, bytes);
    return RK_OK;
}

RK_CPU_KERNEL(sort)
