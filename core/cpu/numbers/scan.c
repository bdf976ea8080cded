/* The kernel of running sums and products. */
#include "cpu/numbers/lines.h"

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

RK_INLINE void scan_abreast(const lines *all, const rk_cursor *at, bool product) {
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
    while (rk_cursor_next(&at, all->abreast ? BLOCK : 1)) {
        if (all->abreast)
            scan_abreast(all, &at, product);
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
