/* The reduction kernel.
 *
 * Results are made in groups: a row of neighbours at once where they lie along the operand's dense
 * dimension, else one by one. Where there are too few groups to share out, the elements that fold
 * into each are cut into a number of parts that depends only on the sizes, so that the result does
 * not depend on the number of threads. */
#include "cpu/numbers/block.h"
#include "device/loop.h"

enum { LANES = 16, NARROWEST_ROW = 8, MOST_PARTS = 16, PARTIALS = 4096 };

/* The loops' operands: the formula's three, then the result. */
enum { RESULT = FORMULA_OPERANDS };

typedef struct job {
    const rk_task *task;
    const rk_reduce_args *args;
    rk_loop kept, folded;
    int64_t width;  /* the most results in a group */
    int64_t groups; /* in each line of `kept` */
    int64_t parts;
    accumulator *partial; /* parts x results, where there are several parts */
} job;

RK_INLINE accumulator combine(rk_fold fold, accumulator a, accumulator b) {
    switch (fold) {
    case RK_FOLD_SUM: return a + b;
    case RK_FOLD_PRODUCT: return a * b;
    case RK_FOLD_MAX: return (a < b) | is_nan(b) ? b : a;
    default: return (a > b) | is_nan(b) ? b : a;
    }
}

static accumulator identity(rk_fold fold) {
    if (fold == RK_FOLD_SUM || fold == RK_FOLD_PRODUCT) return fold == RK_FOLD_PRODUCT;
    return to_element(fold == RK_FOLD_MAX ? -INFINITY : INFINITY);
}

RK_INLINE void fold_across(rk_fold fold, accumulator *totals, const element *values,
                           int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) totals[i] = combine(fold, totals[i], values[i]);
}

RK_INLINE void fold_along(rk_fold fold, accumulator *total, const element *values, int64_t count) {
    int64_t i = 0;
    if (count >= LANES) {
        accumulator lanes[LANES];
        for (; i < LANES; i++) lanes[i] = values[i];
        for (; i + LANES <= count; i += LANES) fold_across(fold, lanes, values + i, LANES);
        for (int half = LANES / 2; half > 0; half /= 2)
            for (int k = 0; k < half; k++) lanes[k] = combine(fold, lanes[k], lanes[half + k]);
        *total = combine(fold, *total, lanes[0]);
    }
    for (; i < count; i++) *total = combine(fold, *total, values[i]);
}

static void fold_block(rk_fold fold, bool across, accumulator *totals, const element *values,
                       int64_t count) {
#define FOLD(constant)                                                                             \
    case constant:                                                                                 \
        if (across)                                                                                \
            fold_across(constant, totals, values, count);                                          \
        else                                                                                       \
            fold_along(constant, totals, values, count);                                           \
        break;
    switch (fold) {
        FOLD(RK_FOLD_SUM)
        FOLD(RK_FOLD_PRODUCT)
        FOLD(RK_FOLD_MAX)
        FOLD(RK_FOLD_MIN)
    }
}

/* Folds one part of the elements of the group that `group` points at. */
static void fold_part(const job *work, evaluator *e, const rk_cursor *group, int64_t part,
                      accumulator *totals) {
    const bool across = work->width > 1;
    const int64_t *stride = (across ? &work->kept : &work->folded)->axis[0].stride;
    const int64_t share = rk_ceil_div(work->folded.count, work->parts);
    _Alignas(64) element buffer[BLOCK];
    for (int64_t i = 0; i < group->length; i++) totals[i] = identity(work->args->fold);
    rk_cursor at;
    rk_cursor_start(&at, &work->folded, part * share,
                    rk_min((part + 1) * share, work->folded.count));
    while (rk_cursor_next(&at, across ? 1 : BLOCK)) {
        int64_t offset[FORMULA_OPERANDS];
        for (int k = 0; k < FORMULA_OPERANDS; k++) offset[k] = group->offset[k] + at.offset[k];
        const int64_t count = across ? group->length : at.length;
        fold_block(work->args->fold, across, totals, evaluate(e, buffer, offset, stride, count),
                   count);
    }
}

static void write_results(const job *work, const rk_cursor *group, const accumulator *totals) {
    const rk_tensor *result = work->task->out[0];
    const rk_reduce_args *args = work->args;
    const run to = {group->offset[RESULT], work->kept.axis[0].stride[RESULT], group->length};
    if (rk_compute_type(result->dtype) != ELEMENT_TYPE) {
        for (int64_t i = 0; i < to.count; i++) {
            void *at = (char *)rk_data(result) +
                       (to.offset + i * to.stride) * rk_dtype_size(result->dtype);
            const double old = args->accumulate ? rk_element_load(at, result->dtype) : 0;
            rk_element_store(at, result->dtype, old + args->scale * (double)totals[i]);
        }
        return;
    }
    element values[BLOCK];
    const accumulator scale = is_whole() ? to_element(args->scale) : (accumulator)args->scale;
    const element *old = args->accumulate ? load_block(values, result, to) : NULL;
    for (int64_t i = 0; i < to.count; i++)
        values[i] = (element)(old ? old[i] + scale * totals[i] : scale * totals[i]);
    store_block(result, to, values);
}

/* Points `group` at a group, and returns the number of its first result. */
static int64_t find_group(rk_cursor *group, const job *work, int64_t number) {
    const int64_t line = number / work->groups, size = work->kept.axis[0].size;
    const int64_t first = line * size + number % work->groups * work->width;
    rk_cursor_start(group, &work->kept, first, work->kept.count);
    rk_cursor_next(group, work->width);
    return first;
}

static void fold_units(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    evaluator e;
    start_evaluator(&e, &work->args->formula, work->task);
    _Alignas(64) accumulator totals[BLOCK];
    for (int64_t unit = begin; unit < end; unit++) {
        rk_cursor group;
        const int64_t first = find_group(&group, work, unit / work->parts),
                      part = unit % work->parts;
        if (work->parts > 1) {
            fold_part(work, &e, &group, part, work->partial + part * work->kept.count + first);
        } else {
            fold_part(work, &e, &group, 0, totals);
            write_results(work, &group, totals);
        }
    }
}

static void join_parts(const job *work, int64_t groups) {
    const int64_t results = work->kept.count;
    for (int64_t i = results; i < work->parts * results; i++)
        work->partial[i % results] =
            combine(work->args->fold, work->partial[i % results], work->partial[i]);
    for (int64_t number = 0; number < groups; number++) {
        rk_cursor group;
        const int64_t first = find_group(&group, work, number);
        write_results(work, &group, work->partial + first);
    }
}

static void plan(job *work) {
    const rk_task *task = work->task;
    const rk_operands operands = {task->in[0], task->in[1], task->in[2], task->out[0]};
    unsigned folded_dims = 0;
    for (int d = 0; d < task->out[0]->ndim; d++) folded_dims |= (task->out[0]->size[d] == 1U) << d;
    rk_loop_plan(&work->kept, operands, folded_dims, false);
    rk_loop_plan(&work->folded, operands, ~folded_dims, false);
    const struct rk_axis *row = &work->kept.axis[0], *line = &work->folded.axis[0];
    const bool across = row->size >= NARROWEST_ROW &&
                        (row->stride[0] < line->stride[0] || line->size < NARROWEST_ROW);
    work->width = across ? rk_min(row->size, BLOCK) : 1;
    work->groups = rk_ceil_div(row->size, work->width);
    const int64_t worthwhile = work->folded.count * work->width / RK_GRAIN;
    work->parts = rk_max(1, rk_min(rk_min(MOST_PARTS, PARTIALS / work->kept.count), worthwhile));
}

static rk_status reduce(const rk_task *task) {
    accumulator partial[PARTIALS];
    job work;
    work.task = task;
    work.args = task->args;
    work.partial = partial;
    plan(&work);
    const int64_t groups = work.kept.count / work.kept.axis[0].size * work.groups;
    rk_parallel_for(groups * work.parts, work.folded.count * work.width / work.parts, fold_units,
                    &work);
    if (work.parts > 1) join_parts(&work, groups);
    return RK_OK;
}

RK_CPU_KERNEL(reduce)
