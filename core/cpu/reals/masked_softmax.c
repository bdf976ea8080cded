/* The weights of attention. */
#include "cpu/numbers/vector.h"
#include "cpu/reals/classes.h"
#include "kernel/sequence.h"

/* Exponents are raised to this, where the result no longer counts: below it, the C library leaves
 * its vector path, and products meet subnormal numbers. */
static const element negligible = sizeof(element) == sizeof(float) ? -60 : -600;

/* Of the first `seen` scores, of which those that are minus infinity are hidden. y may be x. Both
 * have `count` elements, so that the loops can run to the end of a vector. */
static void weigh(element *y, const element *x, int64_t seen, int64_t count) {
    const int64_t reach = rk_min(whole_vectors(seen), count);
    memmove(y, x, (size_t)seen * sizeof *y);
    for (int64_t k = seen; k < reach; k++) y[k] = -INFINITY;
    element top = -INFINITY, sum = 0;
#pragma omp simd reduction(max : top)
    for (int64_t k = 0; k < reach; k++) top = y[k] > top ? y[k] : top;
#pragma omp simd reduction(+ : sum)
    for (int64_t k = 0; k < reach; k++) {
        const element gap = y[k] == -INFINITY ? negligible : y[k] - top;
        const element weight = exp(gap < negligible ? negligible : gap);
        y[k] = gap <= negligible ? 0 : weight;
        sum += y[k];
    }
    const element share = sum == 0 ? 0 : 1 / sum;
    for (int64_t k = 0; k < reach; k++) y[k] *= share;
    memset(y + reach, 0, (size_t)(count - reach) * sizeof *y);
}

static void weigh_lines(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_masked_softmax_args *args = task->args;
    const int64_t queries = task->in[0]->size[1], keys = task->in[0]->size[2];
    const element *mask = rk_data(task->in[1]);
    for (int64_t line = begin; line < end; line++) {
        const element *x = (const element *)rk_data(task->in[0]) + line * keys;
        element *y = (element *)rk_data(task->out[0]) + line * keys;
        const int64_t seen = rk_min(args->seen + line % queries, keys);
        if (mask) {
            const element *column = mask + (args->first_head + line / queries) / args->heads_each;
            const int64_t batch = task->in[1]->size[1];
            for (int64_t k = 0; k < seen; k++) y[k] = column[k * batch] != 0 ? x[k] : -INFINITY;
        }
        weigh(y, mask ? y : x, seen, keys);
    }
}

static rk_status masked_softmax(const rk_task *task) {
    const int64_t *size = task->in[0]->size;
    rk_parallel_for(size[0] * size[1], size[2] * EXPONENTIAL_COST, weigh_lines, task);
    return RK_OK;
}

RK_CPU_KERNEL(masked_softmax)
