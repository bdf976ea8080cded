/* Pooling and its gradients, a channel at a time. Windows that follow each other closely along a
 * row are pooled a vector at a time, and any others one by one. */
#include "cpu/reals/vector.h"

#include <inttypes.h>

enum { DEPTH, HEIGHT, WIDTH };

typedef struct job {
    const rk_pool_args *args;
    const int64_t *in, *out; /* the spatial sizes of x and y */
    int64_t in_count, out_count;
    element *x, *y; /* or their gradients */
    const element *x_end;
    int32_t *positions;
} job;

/* What a window covers of the input in one dimension, and what an average divides by for it. */
typedef struct span {
    int64_t first, end, step, divisor;
} span;

RK_INLINE span span_of(const job *work, int d, int64_t index) {
    const int64_t size = work->in[d];
    if (work->args->adaptive) {
        const int64_t first = index * size / work->out[d];
        const int64_t end = rk_ceil_div((index + 1) * size, work->out[d]);
        return (span){first, end, 1, end - first};
    }
    const rk_window *window = &work->args->window;
    const int64_t step = window->dilation[d], start = index * window->step[d] - window->pad[d];
    const int64_t stop = start + (window->size[d] - 1) * step + 1;
    const int64_t first = start >= 0 ? start : step == 1 ? 0 : (start % step + step) % step;
    const int64_t end = rk_min(stop, size);
    const int64_t reach = work->args->kind == RK_POOL_AVERAGE
                              ? rk_min(stop, size + window->pad[d]) - start
                              : end - first;
    return (span){first, end, step, rk_max(1, step == 1 ? reach : rk_ceil_div(reach, step))};
}

/* One row of windows in one channel. */
typedef struct row {
    span depth, height;
    element *x, *y; /* the channel, and the row */
    int32_t *positions;
} row;

typedef void row_fn(const job *work, const row *r);

RK_INLINE void each_row(const job *work, int64_t begin, int64_t end, row_fn *body) {
    int64_t done = begin * work->out_count;
    for (int64_t channel = begin; channel < end; channel++)
        for (int64_t d = 0; d < work->out[DEPTH]; d++) {
            const span depth = span_of(work, DEPTH, d);
            for (int64_t h = 0; h < work->out[HEIGHT]; h++, done += work->out[WIDTH])
                body(work,
                     &(row){depth, span_of(work, HEIGHT, h), work->x + channel * work->in_count,
                            work->y + done, work->positions ? work->positions + done : NULL});
        }
}

/* Loops over the input's rows under a row of windows, with `line` the place where each starts. */
#define FOR_EACH_LINE(work, r)                                                                     \
    for (int64_t d = (r)->depth.first; d < (r)->depth.end; d += (r)->depth.step)                   \
        for (int64_t h = (r)->height.first,                                                        \
                     line = (d * (work)->in[HEIGHT] + h) * (work)->in[WIDTH];                      \
             h < (r)->height.end;                                                                  \
             h += (r)->height.step, line += (r)->height.step * (work)->in[WIDTH])

RK_INLINE element divisor_of(const row *r, span width) {
    return (element)(r->depth.divisor * r->height.divisor * width.divisor);
}

RK_INLINE void take_maxima(const job *work, const row *r) {
    for (int64_t w = 0; w < work->out[WIDTH]; w++) {
        const span width = span_of(work, WIDTH, w);
        element best = -INFINITY;
        int64_t position = 0;
        FOR_EACH_LINE(work, r) {
            for (int64_t i = line + width.first; i < line + width.end; i += width.step) {
                const bool better = (!(r->x[i] <= best) & !is_nan(best)) | (position == 0);
                best = better ? r->x[i] : best;
                position = better ? i + 1 : position;
            }
        }
        r->y[w] = best;
        if (r->positions) r->positions[w] = (int32_t)position;
    }
}

RK_INLINE void take_averages(const job *work, const row *r) {
    for (int64_t w = 0; w < work->out[WIDTH]; w++) {
        const span width = span_of(work, WIDTH, w);
        double sum = 0;
        FOR_EACH_LINE(work, r) {
            double part = 0;
            for (int64_t i = width.first; i < width.end; i += width.step) part += r->x[line + i];
            sum += part;
        }
        r->y[w] = sum / divisor_of(r, width);
    }
}

/* Every `step`th element from `offset`. Lanes not `wanted` hold whatever is quickest to get. */
RK_INLINE vector load_every(int step, const job *work, const element *x, int64_t offset,
                            wholes wanted) {
    if (offset >= work->x - x && offset + step * LANES <= work->x_end - x) {
        const vector first = load(x + offset);
        return step == 1 ? first : shuffled(first, load(x + offset + LANES), 2 * lane_numbers());
    }
    element values[LANES];
    for (int i = 0; i < LANES; i++) values[i] = wanted[i] ? x[offset + i * step] : 0;
    return load(values);
}

RK_INLINE void store_positions(int32_t *to, wholes positions, int64_t count) {
    if (sizeof(whole) == sizeof *to)
        store_first((element *)to, (vector)positions, count);
    else
        for (int i = 0; i < rk_min(count, LANES); i++) to[i] = (int32_t)positions[i];
}

RK_INLINE void pool_vectors(bool largest, int step, const job *work, const row *r) {
    const rk_window *window = &work->args->window;
    const int64_t taps = window->size[WIDTH], apart = window->dilation[WIDTH];
    const whole width = (whole)work->in[WIDTH];
    for (int64_t w = 0; w < work->out[WIDTH]; w += LANES) {
        const int64_t start = w * step - window->pad[WIDTH], count = work->out[WIDTH] - w;
        vector result = repeated(largest ? -INFINITY : 0);
        wholes position = {0};
        FOR_EACH_LINE(work, r) {
            for (int64_t at = start; at < start + taps * apart; at += apart) {
                const wholes column = (whole)at + step * lane_numbers();
                const wholes inside = (column >= 0) & (column < width);
                const vector values = load_every(step, work, r->x, line + at, inside);
                if (largest) {
                    // NOLINTNEXTLINE(misc-redundant-expression): false just for NaN
                    const wholes beaten = ~(values <= result) & (result == result);
                    const wholes better = inside & (beaten | (position == 0));
                    result = choose(better, values, result);
                    position = choose_wholes(better, column + (whole)(line + 1), position);
                } else {
                    result += choose(inside, values, repeated(0));
                }
            }
        }
        if (!largest) {
            const whole pad = work->args->kind == RK_POOL_AVERAGE ? window->pad[WIDTH] : 0;
            wholes counted = {0};
            for (int64_t at = start; at < start + taps * apart; at += apart) {
                const wholes column = (whole)at + step * lane_numbers();
                counted -= (column >= -pad) & (column < width + pad);
            }
            result /= __builtin_convertvector(counted - (counted == 0), vector) *
                      (element)(r->depth.divisor * r->height.divisor);
        }
        store_first(r->y + w, result, count);
        if (largest && r->positions) store_positions(r->positions + w, position, count);
    }
}

RK_INLINE void take_close_maxima(const job *work, const row *r) {
    if (work->args->window.step[WIDTH] == 1)
        pool_vectors(true, 1, work, r);
    else
        pool_vectors(true, 2, work, r);
}

RK_INLINE void take_close_averages(const job *work, const row *r) {
    if (work->args->window.step[WIDTH] == 1)
        pool_vectors(false, 1, work, r);
    else
        pool_vectors(false, 2, work, r);
}

static bool windows_are_close(const job *work) {
    const rk_window *window = &work->args->window;
    return !work->args->adaptive && window->step[WIDTH] <= 2 && work->out[WIDTH] > 1 &&
           work->in[WIDTH] + 2 * window->pad[WIDTH] < INT32_MAX / 2;
}

static void pool_channels(const void *context, int64_t begin, int64_t end) {
    const job work = *(const job *)context;
    const bool largest = work.args->kind == RK_POOL_MAX;
    if (windows_are_close(&work) && largest)
        each_row(&work, begin, end, take_close_maxima);
    else if (windows_are_close(&work))
        each_row(&work, begin, end, take_close_averages);
    else if (largest)
        each_row(&work, begin, end, take_maxima);
    else
        each_row(&work, begin, end, take_averages);
}

RK_INLINE void spread_averages(const job *work, const row *r) {
    for (int64_t w = 0; w < work->out[WIDTH]; w++) {
        const span width = span_of(work, WIDTH, w);
        const element share = r->y[w] / divisor_of(r, width);
        FOR_EACH_LINE(work, r) {
            for (int64_t i = width.first; i < width.end; i += width.step) r->x[line + i] += share;
        }
    }
}

static void pool_grad_channels(const void *context, int64_t begin, int64_t end) {
    const job work = *(const job *)context;
    for (int64_t channel = begin; channel < end; channel++) {
        element *dx = work.x + channel * work.in_count;
        memset(dx, 0, (size_t)work.in_count * sizeof *dx);
        if (work.args->kind != RK_POOL_MAX) {
            each_row(&work, channel, channel + 1, spread_averages);
            continue;
        }
        for (int64_t i = channel * work.out_count; i < (channel + 1) * work.out_count; i++)
            if (work.positions[i] > 0) dx[work.positions[i] - 1] += work.y[i];
    }
}

static job plan(const rk_task *task, const rk_tensor *x, const rk_tensor *y,
                const rk_tensor *positions) {
    element *first = rk_data(x);
    return (job){task->args,
                 x->size + 2,
                 y->size + 2,
                 rk_shape_product(&x->shape, 2, 5),
                 rk_shape_product(&y->shape, 2, 5),
                 first,
                 rk_data(y),
                 first + rk_count(x),
                 rk_data(positions)};
}

static rk_status share_channels(const job *work, const rk_tensor *y, rk_range_fn *body) {
    rk_parallel_for(y->size[0] * y->size[1], 2 * (work->in_count + work->out_count), body, work);
    return RK_OK;
}

static rk_status pool(const rk_task *task) {
    const job work = plan(task, task->in[0], task->out[0], task->out[1]);
    if (work.positions && work.in_count > INT32_MAX)
        return rk_fail(RK_ERROR_SHAPE, "cannot max-pool %s: a channel may have %d elements at most",
                       RK_SIZES(task->in[0]), INT32_MAX);
    return share_channels(&work, task->out[0], pool_channels);
}

static rk_status check_positions(const int32_t *positions, int64_t count, int64_t last) {
    uint32_t highest = 0;
    for (int64_t i = 0; i < count; i++)
        highest = (uint32_t)positions[i] > highest ? (uint32_t)positions[i] : highest;
    if (highest <= rk_min(last, INT32_MAX)) return RK_OK;
    return rk_fail(RK_ERROR_RANGE,
                   "position %d is out of range: a channel has %" PRId64 " elements",
                   (int32_t)highest, last);
}

static rk_status pool_grad(const rk_task *task) {
    const job work = plan(task, task->out[0], task->in[0], task->in[1]);
    if (work.positions)
        RK_TRY(check_positions(work.positions, rk_count(task->in[0]), work.in_count));
    return share_channels(&work, task->in[0], pool_grad_channels);
}

RK_CPU_KERNEL(pool)
RK_CPU_KERNEL(pool_grad)
