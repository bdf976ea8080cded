/* Batch normalisation and its gradients, alone or with a residual and ReLU.
 *
 * Channels are taken a strip at a time, so that the pass that writes a strip finds it still in the
 * cache after the pass that sums it. A strip is as many channels as fit in WIDTH columns, or one
 * channel cut into rows of that width. Sums and factors are kept per column, which gives long
 * contiguous loops whatever the inner size is. */
#include "cpu/variant.h"

enum { WIDTH = 512, CHUNK = 64, COST = 4 };

typedef struct strip {
    int64_t batch, inner, sample; /* `sample` is the number of elements in one sample */
    int64_t first, channels;
    int64_t columns; /* of each channel */
} strip;

typedef struct factors {
    _Alignas(64) element centre[WIDTH], scale[WIDTH], shift[WIDTH], gain[WIDTH];
} factors;

typedef struct sums {
    _Alignas(64) double plain[WIDTH], product[WIDTH];
} sums;

/* The arrays that a pass goes through; NULL for none. */
typedef struct streams {
    const element *array[4];
} streams;

RK_INLINE void fetch(streams of, int64_t at) {
    for (int k = 0; k < RK_LENGTH(of.array); k++)
        for (int j = 0; of.array[k] && j < CHUNK; j += 64 / sizeof(element))
            __builtin_prefetch(of.array[k] + at + j);
}

/* Runs a statement for each element, with `i` its place and `j` its column. A strip's rows are too
 * short for the processor to see the next one coming, so that is fetched meanwhile. */
#define FOR_EACH_ELEMENT(s, arrays, statement)                                                     \
    for (int64_t n = 0, length = (s)->channels * (s)->inner; n < (s)->batch; n++)                  \
        for (int64_t done = 0; done < length; done += WIDTH) {                                     \
            const int64_t at = n * (s)->sample + (s)->first * (s)->inner + done;                   \
            const int64_t width = rk_min(WIDTH, length - done);                                    \
            const int64_t next = done + WIDTH < length ? at + WIDTH : at - done + (s)->sample;     \
            for (int64_t chunk = 0; chunk < width; chunk += CHUNK) {                               \
                const int64_t stop = rk_min(width, chunk + CHUNK);                                 \
                fetch(arrays, next + chunk);                                                       \
                _Pragma("omp simd") for (int64_t j = chunk; j < stop; j++) {                       \
                    const int64_t i = at + j;                                                      \
                    statement;                                                                     \
                }                                                                                  \
            }                                                                                      \
        }

static strip strip_before(const rk_tensor *x, int64_t channel) {
    const int64_t inner = x->size[2];
    return (strip){x->size[0], inner, x->size[1] * inner, channel, 0, rk_min(inner, WIDTH)};
}

static bool next_strip(strip *s, int64_t end) {
    s->first += s->channels;
    s->channels = rk_min(WIDTH / s->columns, end - s->first);
    return s->channels > 0;
}

static void set_columns(element *row, const strip *s, int64_t channel, double value) {
    for (int64_t j = 0; j < s->columns; j++) row[(channel - s->first) * s->columns + j] = value;
}

static double sum_columns(const double *row, const strip *s, int64_t channel) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t j = 0; j < s->columns; j++) sum += row[(channel - s->first) * s->columns + j];
    return sum;
}

static void clear_sums(sums *totals, const strip *s) {
    for (int64_t j = 0; j < s->channels * s->columns; j++)
        totals->plain[j] = totals->product[j] = 0;
}

RK_INLINE void add_term(sums *totals, int64_t column, double term, double factor) {
    totals->plain[column] += term;
    totals->product[column] += term * factor;
}

static double entry(const rk_tensor *per_channel, int64_t channel, double otherwise) {
    return per_channel ? ((const element *)rk_data(per_channel))[channel] : otherwise;
}

static void set_entry(rk_tensor *per_channel, int64_t channel, double value) {
    if (per_channel) ((element *)rk_data(per_channel))[channel] = value;
}

enum { Y, MEAN, INVERSE_DEVIATION, RUNNING_MEAN, RUNNING_VARIANCE };

static void record(const rk_task *task, int64_t channel, double mean, double variance) {
    const rk_batch_norm_args *args = task->args;
    const double padded_variance = variance + args->epsilon;
    set_entry(task->out[MEAN], channel, mean);
    set_entry(task->out[INVERSE_DEVIATION], channel,
              padded_variance == 0 ? 0 : 1 / sqrt(padded_variance));
}

static void move_toward(rk_tensor *running, int64_t channel, double value, double momentum) {
    set_entry(running, channel, momentum * value + (1 - momentum) * entry(running, channel, 0));
}

/* Computes a strip's mean and variance in one pass. That is accurate because it sums in double, and
 * subtracts each channel's first element from the others. */
static void measure(const rk_task *task, const strip *s) {
    const rk_batch_norm_args *args = task->args;
    const element *x = rk_data(task->in[0]);
    const double count = (double)(s->batch * s->inner);
    _Alignas(64) element origin[WIDTH] = {0};
    sums totals;
    clear_sums(&totals, s);
    for (int64_t c = s->first; c < s->first + s->channels; c++)
        set_columns(origin, s, c, x[c * s->inner]);
    FOR_EACH_ELEMENT(s, (streams){{x}}, add_term(&totals, j, x[i] - origin[j], x[i] - origin[j]))
    for (int64_t c = s->first; c < s->first + s->channels; c++) {
        const double drift = sum_columns(totals.plain, s, c) / count;
        const double squares = sum_columns(totals.product, s, c) - count * drift * drift;
        const double mean = x[c * s->inner] + drift, squared_error = squares < 0 ? 0 : squares;
        record(task, c, mean, squared_error / count);
        move_toward(task->out[RUNNING_MEAN], c, mean, args->momentum);
        move_toward(task->out[RUNNING_VARIANCE], c, squared_error / fmax(count - 1, 1),
                    args->momentum);
    }
}

RK_INLINE element normalised(const factors *f, int64_t column, element x) {
    return (x - f->centre[column]) * f->scale[column] + f->shift[column];
}

RK_INLINE element relu(element value) {
    return value <= 0 ? 0 : value;
}

RK_INLINE void normalise(const rk_task *task, int64_t begin, int64_t end, bool has_relu) {
    const rk_batch_norm_args *args = task->args;
    const element *x = rk_data(task->in[0]);
    const element *residual = has_relu ? rk_data(task->in[3]) : NULL;
    element *y = rk_data(task->out[Y]);
    const streams used = {{x, y, residual}};
    factors f = {0};
    for (strip s = strip_before(task->in[0], begin); next_strip(&s, end);) {
        if (args->training) measure(task, &s);
        for (int64_t c = s.first; c < s.first + s.channels; c++) {
            if (!args->training)
                record(task, c, entry(task->out[RUNNING_MEAN], c, 0),
                       entry(task->out[RUNNING_VARIANCE], c, 1));
            set_columns(f.centre, &s, c, entry(task->out[MEAN], c, 0));
            set_columns(f.scale, &s, c,
                        entry(task->out[INVERSE_DEVIATION], c, 1) * entry(task->in[1], c, 1));
            set_columns(f.shift, &s, c, entry(task->in[2], c, 0));
        }
        if (residual) {
            FOR_EACH_ELEMENT(&s, used, y[i] = relu(normalised(&f, j, x[i]) + residual[i]))
        } else if (has_relu) {
            FOR_EACH_ELEMENT(&s, used, y[i] = relu(normalised(&f, j, x[i])))
        } else {
            FOR_EACH_ELEMENT(&s, used, y[i] = normalised(&f, j, x[i]))
        }
    }
}

static void normalise_channels(const void *task, int64_t begin, int64_t end) {
    normalise(task, begin, end, false);
}

static void normalise_relu_channels(const void *task, int64_t begin, int64_t end) {
    normalise(task, begin, end, true);
}

static void add_to_entry(rk_tensor *per_channel, int64_t channel, double value) {
    set_entry(per_channel, channel, entry(per_channel, channel, 0) + value);
}

RK_INLINE element relu_grad(element y, element dy) {
    return y > 0 ? dy : 0;
}

static void differentiate_channels(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_batch_norm_args *args = task->args;
    const element *x = rk_data(task->in[0]), *dy = rk_data(task->in[1]);
    const element *y = rk_data(task->in[5]);
    element *dx = rk_data(task->out[0]);
    element *inner = task->out[3] ? rk_data(task->out[3]) : dx; /* what passes the ReLU */
    const element *g = y ? inner : dy;
    const streams summed = {{x, dy, y, y ? inner : NULL}}, written = {{x, g, g == dx ? NULL : dx}};
    factors f = {0};
    sums totals;
    for (strip s = strip_before(task->in[0], begin); next_strip(&s, end);) {
        const double count = (double)(s.batch * s.inner);
        for (int64_t c = s.first; c < s.first + s.channels; c++)
            set_columns(f.centre, &s, c, entry(task->in[2], c, 0));
        clear_sums(&totals, &s);
        if (y && inner) {
            FOR_EACH_ELEMENT(
                &s, summed,
                add_term(&totals, j, inner[i] = relu_grad(y[i], dy[i]), x[i] - f.centre[j]))
        } else if (y) {
            FOR_EACH_ELEMENT(&s, summed,
                             add_term(&totals, j, relu_grad(y[i], dy[i]), x[i] - f.centre[j]))
        } else if (args->training || task->out[1] || task->out[2]) {
            FOR_EACH_ELEMENT(&s, summed, add_term(&totals, j, dy[i], x[i] - f.centre[j]))
        }
        for (int64_t c = s.first; c < s.first + s.channels; c++) {
            const double inverse = entry(task->in[3], c, 1);
            const double gain = inverse * entry(task->in[4], c, 1);
            const double dbias = sum_columns(totals.plain, &s, c);
            const double dweight = sum_columns(totals.product, &s, c) * inverse;
            add_to_entry(task->out[1], c, args->scale * dweight);
            add_to_entry(task->out[2], c, args->scale * dbias);
            set_columns(f.gain, &s, c, gain);
            set_columns(f.shift, &s, c, dbias / count);
            set_columns(f.scale, &s, c, dweight * inverse / count);
        }
        if (dx && args->training) {
            FOR_EACH_ELEMENT(&s, written,
                             dx[i] = (g[i] - f.shift[j] - (x[i] - f.centre[j]) * f.scale[j]) *
                                     f.gain[j])
        } else if (dx) {
            FOR_EACH_ELEMENT(&s, written, dx[i] = g[i] * f.gain[j])
        }
    }
}

/* Splits the channels between threads. Load balancing cuts them into small ranges, which would make
 * the strips narrow unless one channel fills most of a strip. */
static rk_status share_channels(const rk_task *task, rk_range_fn *body) {
    const rk_tensor *x = task->in[0];
    (x->size[2] >= WIDTH / 2 ? rk_balanced_for : rk_parallel_for)(
        x->size[1], x->size[0] * x->size[2] * COST, body, task);
    return RK_OK;
}

static rk_status batch_norm(const rk_task *task) {
    return share_channels(task, normalise_channels);
}

static rk_status batch_norm_grad(const rk_task *task) {
    return share_channels(task, differentiate_channels);
}

static rk_status batch_norm_relu(const rk_task *task) {
    return share_channels(task, normalise_relu_channels);
}

/* The same kernel, which finds the further operands in the task. */
static rk_status batch_norm_relu_grad(const rk_task *task) {
    return batch_norm_grad(task);
}

RK_CPU_KERNEL(batch_norm_relu)
RK_CPU_KERNEL(batch_norm_relu_grad)
RK_CPU_KERNEL(batch_norm)
RK_CPU_KERNEL(batch_norm_grad)
