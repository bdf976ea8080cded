/* The kernels that work on each line along one dimension: arg_reduce, scan and sort. */
#include "base/pool.h"
#include "cpu/generic/block.h"
#include "tensor/loop.h"

#include <inttypes.h>
#include <rekindle/arithmetic.h>
#include <string.h>

enum { SOURCE, VALUES, INDICES, LINE_OPERANDS };

typedef struct lines {
    const rk_line_args *args;
    const rk_tensor *operand[LINE_OPERANDS];
    int64_t step[LINE_OPERANDS]; /* along a line */
    int64_t length;
    rk_loop loop;      /* over the first element of each line */
    bool across_lines; /* whether it pays to advance a block of neighbouring lines together */
} lines;

RK_INLINE void find_lines(lines *all, const rk_task *task) {
    enum { FEWEST_LINES = 8, SHORT_LINE = 32 };
    all->args = task->args;
    const int dim = all->args->dim;
    all->length = task->in[0]->size[dim];
    const rk_operands operands = {task->in[0], task->out[0], task->out[1]};
    for (int k = 0; k < LINE_OPERANDS; k++) {
        all->operand[k] = operands[k];
        all->step[k] = operands[k] ? operands[k]->stride[dim] : 0;
    }
    rk_loop_plan(&all->loop, operands, 1U << dim, false);
    const struct rk_axis *row = &all->loop.axis[0];
    all->across_lines = row->size >= FEWEST_LINES &&
                        (row->stride[SOURCE] < all->step[SOURCE] || all->length < SHORT_LINE);
}

/* Up to a block of one operand's elements, from `start` on in the line that `at` points at. */
RK_INLINE run along(const lines *all, const rk_cursor *at, int operand, int64_t start) {
    const int64_t step = all->step[operand];
    return (run){at->offset[operand] + start * step, step, rk_min(BLOCK, all->length - start)};
}

/* One operand's element at `position` in each of the lines that `at` covers. */
RK_INLINE run across(const lines *all, const rk_cursor *at, int operand, int64_t position) {
    return (run){at->offset[operand] + position * all->step[operand],
                 all->loop.axis[0].stride[operand], at->length};
}

/* Writes element `position` of a line, and its index, at `place` in the results. The line is number
 * `line` of those that `at` covers. */
RK_INLINE void write_result(const lines *all, const rk_cursor *at, int64_t line, int64_t place,
                            int64_t position) {
    int64_t offset[LINE_OPERANDS];
    for (int k = 0; k < LINE_OPERANDS; k++)
        offset[k] = at->offset[k] + line * all->loop.axis[0].stride[k] +
                    (k == SOURCE ? position : place) * all->step[k];
    const rk_tensor *source = all->operand[SOURCE], *values = all->operand[VALUES];
    ((int64_t *)rk_data(all->operand[INDICES]))[offset[INDICES]] = position + 1;
    if (source->dtype == ELEMENT_TYPE && values->dtype == ELEMENT_TYPE) {
        ((element *)rk_data(values))[offset[VALUES]] = ((element *)rk_data(source))[offset[SOURCE]];
        return;
    }
    element value;
    store_block(values, (run){offset[VALUES], 1, 1},
                load_block(&value, source, (run){offset[SOURCE], 1, 1}));
}

/* A sort key: an integer as wide as an element, which has the same order. */
typedef __typeof__(_Generic((element)0, float : (int32_t)0, default : (int64_t)0)) rank;

#define LAST_RANK ((rank)(UINT64_MAX >> (65 - 8 * sizeof(rank))))

/* Smaller ranks come first: those of small values, or with `descending` of large ones. The two
 * zeros are equal, and NaN takes `nan_rank`. */
RK_INLINE rank rank_of(element value, bool descending, rank nan_rank) {
    rank bits;
    memcpy(&bits, &value, sizeof bits);
    if (!is_integer()) bits = bits < 0 ? -(bits & LAST_RANK) : bits;
    return is_nan(value) ? nan_rank : bits ^ -(rank)descending;
}

/* Ranks a run of the source, and returns the smallest rank in it. */
RK_INLINE rank rank_block(rank *ranks, const lines *all, run from, rank nan_rank) {
    _Alignas(64) element buffer[BLOCK];
    const element *values = load_block(buffer, all->operand[SOURCE], from);
    const bool descending = all->args->descending;
    for (int64_t i = 0; i < from.count; i++) ranks[i] = rank_of(values[i], descending, nan_rank);
    rank least = LAST_RANK;
    for (int64_t i = 0; i < from.count; i++) least = ranks[i] < least ? ranks[i] : least;
    return least;
}

/* ---- arg_reduce ---- */

#define NAN_FIRST (~LAST_RANK)

/* Finds the block that holds the best element, and only then its index in that block. */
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
    write_result(all, at, 0, 0, best_start + first);
}

static void search_across(const lines *all, const rk_cursor *at) {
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
    for (int64_t i = 0; i < count; i++) write_result(all, at, i, 0, found[i]);
}

static void search(const void *context, int64_t begin, int64_t end) {
    const lines *all = context;
    rk_cursor at;
    rk_cursor_start(&at, &all->loop, begin, end);
    while (rk_cursor_next(&at, all->across_lines ? BLOCK : 1))
        (all->across_lines ? search_across : search_line)(all, &at);
}

static rk_status arg_reduce(const rk_task *task) {
    lines all;
    find_lines(&all, task);
    rk_parallel_for(all.loop.count, all.length, search, &all);
    return RK_OK;
}

RK_CPU_KERNEL(arg_reduce)

/* ---- scan ---- */

RK_INLINE void scan_line(const lines *all, const rk_cursor *at, bool product) {
    _Alignas(64) element buffer[BLOCK];
    accumulator total = product;
    for (int64_t start = 0; start < all->length; start += BLOCK) {
        const run from = along(all, at, SOURCE, start);
        const element *values = load_block(buffer, all->operand[SOURCE], from);
        int64_t i = 0;
        /* A total wider than the elements can take two at once, which halves the chain of sums. */
        for (; sizeof total > sizeof(element) && !product && i + 2 <= from.count; i += 2) {
            const accumulator first = values[i], both = first + values[i + 1];
            buffer[i] = (element)(total + first);
            total += both;
            buffer[i + 1] = (element)total;
        }
        for (; i < from.count; i++) {
            total = product ? total * values[i] : total + values[i];
            buffer[i] = (element)total;
        }
        store_block(all->operand[VALUES], along(all, at, VALUES, start), buffer);
    }
}

RK_INLINE void scan_across(const lines *all, const rk_cursor *at, bool product) {
    _Alignas(64) element buffer[BLOCK];
    _Alignas(64) accumulator totals[BLOCK];
    const int64_t count = at->length;
    for (int64_t i = 0; i < count; i++) totals[i] = product;
    for (int64_t position = 0; position < all->length; position++) {
        const element *values =
            load_block(buffer, all->operand[SOURCE], across(all, at, SOURCE, position));
#pragma omp simd
        for (int64_t i = 0; i < count; i++) {
            totals[i] = product ? totals[i] * values[i] : totals[i] + values[i];
            buffer[i] = (element)totals[i];
        }
        store_block(all->operand[VALUES], across(all, at, VALUES, position), buffer);
    }
}

static void scan_lines(const void *context, int64_t begin, int64_t end) {
    const lines *all = context;
    const bool product = all->args->fold == RK_FOLD_PRODUCT;
    rk_cursor at;
    rk_cursor_start(&at, &all->loop, begin, end);
    while (rk_cursor_next(&at, all->across_lines ? BLOCK : 1)) {
        if (all->across_lines)
            scan_across(all, &at, product);
        else
            scan_line(all, &at, product);
    }
}

static rk_status scan(const rk_task *task) {
    lines all;
    find_lines(&all, task);
    rk_parallel_for(all.loop.count, all.length, scan_lines, &all);
    return RK_OK;
}

RK_CPU_KERNEL(scan)

/* ---- sort ---- */

/* The sort kernel: a stable radix sort from the most significant digit, which leaves alone the
 * buckets that lie past the wanted elements. Where few are wanted, an element that cannot be among
 * them is dropped as it is read. */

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
    for (int64_t i = 0; i < work->wanted; i++) write_result(all, at, 0, i, entries[i].position);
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
