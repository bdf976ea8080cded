/* The negative log-likelihood of a class, from log-probabilities or logits, and its gradient. */
#include "cpu/reals/classes.h"

#include <inttypes.h>

enum { X, TARGET, WEIGHT, TOTAL, LOG_SUM };

/* The loss is added up in this many parts, however many threads there are. */
enum { PARTS = 64 };

typedef struct job {
    const rk_task *task;
    int64_t lines, share; /* in all, and in each part */
    double *losses, *weights;
} job;

static rk_status check_targets(const rk_task *task) {
    const rk_class_loss_args *args = task->args;
    const int64_t *target = rk_data(task->in[TARGET]);
    const int64_t classes = task->in[X]->size[1], count = rk_count(task->in[TARGET]);
    for (int64_t i = 0; i < count; i++)
        if (target[i] != args->ignored && (target[i] < 1 || target[i] > classes))
            return rk_fail(RK_ERROR_RANGE,
                           "target %" PRId64 " is out of range: the classes are 1 to %" PRId64,
                           target[i], classes);
    return RK_OK;
}

static void add_up_part(const job *work, int64_t part) {
    const rk_task *task = work->task;
    const rk_class_loss_args *args = task->args;
    const element *x = rk_data(task->in[X]), *weight = rk_data(task->in[WEIGHT]);
    const int64_t *target = rk_data(task->in[TARGET]);
    const int64_t end = rk_min(work->lines, (part + 1) * work->share);
    element *log_sum = rk_data(task->out[2]), largest[BUNDLE], rest[BUNDLE];
    double loss = 0, total = 0;
    for (bundle b = bundle_before(task->in[X], part * work->share); next_bundle(&b, end);) {
        if (log_sum) find_log_sums(largest, rest, &b, x);
        for (int64_t j = 0; j < b.count; j++) {
            if (log_sum) log_sum[b.line + j] = largest[j] + rest[j];
            if (target[b.line + j] == args->ignored) continue;
            const int64_t c = target[b.line + j] - 1;
            const double factor = weight ? weight[c] : 1, score = x[place_of(&b, j, c)];
            loss += factor * (log_sum ? largest[j] - score + rest[j] : -score);
            total += factor;
        }
    }
    work->losses[part] = loss;
    work->weights[part] = total;
}

static void add_up_parts(const void *context, int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; part++) add_up_part(context, part);
}

static rk_status class_loss(const rk_task *task) {
    RK_TRY(check_targets(task));
    const rk_class_loss_args *args = task->args;
    const int64_t lines = rk_count(task->in[TARGET]);
    const int64_t cost = task->out[2] ? task->in[X]->size[1] * EXPONENTIAL_COST : 1;
    const int64_t share = 1 + rk_max(lines / PARTS, RK_GRAIN / cost);
    const int64_t parts = rk_ceil_div(lines, share);
    double losses[PARTS], weights[PARTS], loss = 0, total = 0;
    rk_parallel_for(parts, share * cost, add_up_parts, &(job){task, lines, share, losses, weights});
    for (int64_t part = 0; part < parts; part++) loss += losses[part], total += weights[part];
    *(element *)rk_data(task->out[0]) = args->average && total != 0 ? loss / total : loss;
    *(element *)rk_data(task->out[1]) = total;
    return RK_OK;
}

static void class_loss_grad_lines(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_class_loss_args *args = task->args;
    const element *x = rk_data(task->in[X]), *weight = rk_data(task->in[WEIGHT]);
    const element *log_sum = rk_data(task->in[LOG_SUM]);
    const element total = *(element *)rk_data(task->in[TOTAL]);
    const element divisor = args->average && total != 0 ? total : 1;
    element *dx = rk_data(task->out[0]), factor[BUNDLE];
    for (bundle b = bundle_before(task->in[X], begin); next_bundle(&b, end);) {
        const int64_t *target = (const int64_t *)rk_data(task->in[TARGET]) + b.line;
        for (int64_t j = 0; j < b.count; j++)
            factor[j] =
                target[j] == args->ignored ? 0 : (weight ? weight[target[j] - 1] : 1) / divisor;
        if (log_sum) {
            FOR_EACH_CLASS(&b, dx[i] = chain(exp(x[i] - log_sum[b.line + j]), factor[j]))
        } else {
            FOR_EACH_CLASS(&b, dx[i] = 0)
        }
        for (int64_t j = 0; j < b.count; j++)
            if (target[j] != args->ignored) dx[place_of(&b, j, target[j] - 1)] -= factor[j];
    }
}

static rk_status class_loss_grad(const rk_task *task) {
    RK_TRY(check_targets(task));
    share_lines(task->in[X], class_loss_grad_lines, task);
    return RK_OK;
}

RK_CPU_KERNEL(class_loss)
RK_CPU_KERNEL(class_loss_grad)
