/* Layer, RMS and group normalisation. A line is one group of one sample. */
#include "cpu/variant.h"
#include "kernel/kernels.h"

enum { PASSES = 4, STRIP = 64 };

typedef struct job {
    const rk_task *task;
    const rk_normalize_args *args;
    int64_t samples, groups, channels, inner, length;
} job;

static job job_of(const rk_task *task) {
    const int64_t *size = task->in[0]->size;
    return (job){task, task->args, size[0], size[1], size[2], size[3], size[2] * size[3]};
}

/* Runs a statement for each element of a line, with `i` its place, `c` its channel and `w` the
 * weight there. `clauses` are those of the loop along whatever is dense. */
#define PRAGMA(text) _Pragma(#text)
#define ALONG_LINE(work, weight, clauses, statement)                                               \
    if ((work)->inner == 1 && (weight)) {                                                          \
        PRAGMA(omp simd clauses) for (int64_t i = 0; i < (work)->length; i++) {                    \
            const int64_t c = i;                                                                   \
            const element w = (weight)[c];                                                         \
            statement;                                                                             \
        }                                                                                          \
    } else {                                                                                       \
        const int64_t run = (weight) ? (work)->inner : (work)->length;                             \
        for (int64_t c = 0; c * run < (work)->length; c++) {                                       \
            const element w = (weight) ? (weight)[c] : 1;                                          \
            PRAGMA(omp simd clauses) for (int64_t i = c * run; i < (c + 1) * run; i++) statement;  \
        }                                                                                          \
    }

/* The part of a parameter that belongs to a line; NULL if there is none. */
static const element *part_for(const job *work, const rk_tensor *param, int64_t line) {
    return param ? (const element *)rk_data(param) + line % work->groups * work->channels : NULL;
}

static void measure(element moments[2], const job *work, const element *x) {
    double sum = 0, squares = 0;
    if (work->args->centred) {
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < work->length; i++) sum += x[i];
    }
    const double mean = sum / (double)work->length;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < work->length; i++) squares += (x[i] - mean) * (x[i] - mean);
    const double padded_variance = squares / (double)work->length + work->args->epsilon;
    moments[0] = (element)mean;
    moments[1] = padded_variance == 0 ? 0 : (element)(1 / sqrt(padded_variance));
}

static void normalize_lines(const void *context, int64_t begin, int64_t end) {
    const job work = *(const job *)context;
    const rk_task *task = work.task;
    for (int64_t line = begin; line < end; line++) {
        const element *x = (const element *)rk_data(task->in[0]) + line * work.length;
        const element *weight = part_for(&work, task->in[1], line);
        const element *bias = part_for(&work, task->in[2], line);
        element *y = (element *)rk_data(task->out[0]) + line * work.length;
        element *moments = (element *)rk_data(task->out[1]) + 2 * line;
        measure(moments, &work, x);
        const element mean = moments[0], inverse = moments[1];
        ALONG_LINE(&work, weight, , y[i] = (x[i] - mean) * inverse * w)
        if (bias) {
            ALONG_LINE(&work, bias, , y[i] += w)
        }
    }
}

static void grad_input_lines(const void *context, int64_t begin, int64_t end) {
    const job work = *(const job *)context;
    const rk_task *task = work.task;
    for (int64_t line = begin; line < end; line++) {
        const element *x = (const element *)rk_data(task->in[0]) + line * work.length;
        const element *dy = (const element *)rk_data(task->in[1]) + line * work.length;
        const element *moments = (const element *)rk_data(task->in[2]) + 2 * line;
        const element *weight = part_for(&work, task->in[3], line);
        const element mean = moments[0], inverse = moments[1];
        element *dx = (element *)rk_data(task->out[0]) + line * work.length;
        double sum = 0, dot = 0;
        ALONG_LINE(&work, weight, reduction(+ : sum, dot),
                   (sum += dy[i] * w, dot += dy[i] * w * (x[i] - mean)))
        const element shift = work.args->centred ? (element)(sum / (double)work.length) : 0;
        const element projection = (element)(dot / (double)work.length * inverse * inverse);
        ALONG_LINE(&work, weight, ,
                   dx[i] = (dy[i] * w - shift - (x[i] - mean) * projection) * inverse)
    }
}

/* Adds one sample's terms for `count` channels of a group, from `first` on. */
static void add_terms(double *dots, double *sums, const job *work, int64_t line, int64_t first,
                      int64_t count) {
    const int64_t inner = work->inner, start = line * work->length + first * inner;
    const element *x = (const element *)rk_data(work->task->in[0]) + start;
    const element *dy = (const element *)rk_data(work->task->in[1]) + start;
    const element *moments = (const element *)rk_data(work->task->in[2]) + 2 * line;
    const element mean = moments[0], inverse = moments[1];
    if (inner == 1) {
#pragma omp simd
        for (int64_t c = 0; c < count; c++) {
            dots[c] += dy[c] * (x[c] - mean) * inverse;
            sums[c] += dy[c];
        }
        return;
    }
    for (int64_t c = 0; c < count; c++) {
        double dot = 0, sum = 0;
#pragma omp simd reduction(+ : dot, sum)
        for (int64_t i = c * inner; i < (c + 1) * inner; i++) {
            dot += dy[i] * (x[i] - mean);
            sum += dy[i];
        }
        dots[c] += dot * inverse;
        sums[c] += sum;
    }
}

/* Each thread has channels of its own, so the sums do not depend on how many threads there are. */
static void grad_channels(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    element *dweight = rk_data(work->task->out[1]), *dbias = rk_data(work->task->out[2]);
    for (int64_t at = begin, count = 0; at < end; at += count) {
        const int64_t group = at / work->channels, first = at % work->channels;
        count = rk_min(rk_min(STRIP, end - at), work->channels - first);
        double dots[STRIP] = {0}, sums[STRIP] = {0};
        for (int64_t sample = 0; sample < work->samples; sample++)
            add_terms(dots, sums, work, sample * work->groups + group, first, count);
        for (int64_t c = 0; c < count; c++) {
            if (dweight) dweight[at + c] += (element)(work->args->scale * dots[c]);
            if (dbias) dbias[at + c] += (element)(work->args->scale * sums[c]);
        }
    }
}

static rk_status normalize(const rk_task *task) {
    const job work = job_of(task);
    rk_parallel_for(work.samples * work.groups, PASSES * work.length, normalize_lines, &work);
    return RK_OK;
}

static rk_status normalize_grad(const rk_task *task) {
    const job work = job_of(task);
    if (task->out[0])
        rk_parallel_for(work.samples * work.groups, PASSES * work.length, grad_input_lines, &work);
    if (task->out[1] || task->out[2])
        rk_parallel_for(work.groups * work.channels, PASSES * work.samples * work.inner,
                        grad_channels, &work);
    return RK_OK;
}

RK_CPU_KERNEL(normalize)
RK_CPU_KERNEL(normalize_grad)
