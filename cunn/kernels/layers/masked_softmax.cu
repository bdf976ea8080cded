/* The weights of attention: a team for each query of each head. */
#include "kernels/teams.cuh"

extern "C" {
#include "kernel/sequence.h"
}

template <class T> struct weights_job {
    teams team;
    T *y;
    const T *x, *mask;
    int64_t batch;
    divisor queries, heads_each;
    int64_t seen, first_head;
};

template <class T> KERNEL weigh_lines(JOB(weights_job<T>) job) {
    const teams &team = job.team;
    int64_t head = team.line();
    const int64_t start = head * team.length, seen = job.seen + job.queries.split(head);
    int64_t column = job.first_head + head;
    job.heads_each.split(column);
    const auto score = [&](int64_t k) {
        const bool visible = k < seen && (!job.mask || job.mask[k * job.batch + column] != 0);
        return visible ? job.x[start + k] : T(-INFINITY);
    };

    T top = -INFINITY, sum = 0;
    for (int64_t k = team.first(); k < team.length; k += team.lanes) top = fmax(top, score(k));
    top = team.fold(top, [](T a, T b) { return fmax(a, b); });
    for (int64_t k = team.first(); k < team.length; k += team.lanes) {
        const T x = score(k);
        sum += job.y[start + k] = x == T(-INFINITY) ? 0 : exp(x - top);
    }
    sum = team.sum(sum);
    for (int64_t k = team.first(); k < team.length && sum != 0; k += team.lanes)
        job.y[start + k] /= sum;
}

template <class T> static rk_status masked_softmax(rk_stream *stream, const rk_task *task) {
    const rk_masked_softmax_args &args = args_of<rk_masked_softmax_args>(task);
    const rk_tensor *x = task->in[0], *mask = task->in[1];
    const weights_job<T> job = {
        .team = teams::for_lines(x->size[0] * x->size[1], x->size[2], false),
        .y = data_of<T>(task->out[0]),
        .x = data_of<T>(x),
        .mask = data_of<T>(mask),
        .batch = mask ? mask->size[1] : 0,
        .queries = divisor::of(x->size[1]),
        .heads_each = divisor::of(args.heads_each),
        .seen = args.seen,
        .first_head = args.first_head,
    };
    return launch(stream, weigh_lines<T>, job, job.team.blocks());
}

RK_GPU_KERNEL(masked_softmax, FOR_REAL_TYPE(masked_softmax))
