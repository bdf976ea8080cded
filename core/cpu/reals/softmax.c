/* Softmax, its logarithm, and their gradients. */
#include "cpu/reals/classes.h"

static void softmax_lines(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_softmax_args *args = task->args;
    const element *x = rk_data(task->in[0]);
    element *y = rk_data(task->out[0]);
    element largest[BUNDLE], rest[BUNDLE];
    double sums[BUNDLE];
    for (bundle b = bundle_before(task->in[0], begin); next_bundle(&b, end);) {
        if (args->log) {
            find_log_sums(largest, rest, &b, x);
            FOR_EACH_CLASS(&b, y[i] = x[i] - largest[j] - rest[j])
        } else {
            find_largest(largest, &b, x);
            SUM_OVER_CLASSES(&b, sums, y[i] = exp(x[i] - largest[j]))
            FOR_EACH_CLASS(&b, y[i] /= (element)sums[j])
        }
    }
}

static void softmax_grad_lines(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_softmax_args *args = task->args;
    const element *y = rk_data(task->in[0]), *dy = rk_data(task->in[1]);
    element *dx = rk_data(task->out[0]);
    double sums[BUNDLE];
    for (bundle b = bundle_before(task->in[0], begin); next_bundle(&b, end);) {
        if (args->log) {
            SUM_OVER_CLASSES(&b, sums, dy[i])
            FOR_EACH_CLASS(&b, dx[i] = dy[i] - exp(y[i]) * (element)sums[j])
        } else {
            SUM_OVER_CLASSES(&b, sums, dy[i] * y[i])
            FOR_EACH_CLASS(&b, dx[i] = y[i] * (dy[i] - (element)sums[j]))
        }
    }
}

static rk_status softmax(const rk_task *task) {
    share_lines(task->in[0], softmax_lines, task);
    return RK_OK;
}

static rk_status softmax_grad(const rk_task *task) {
    share_lines(task->in[0], softmax_grad_lines, task);
    return RK_OK;
}

RK_CPU_KERNEL(softmax)
RK_CPU_KERNEL(softmax_grad)
