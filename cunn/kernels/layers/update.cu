/* The optimisers' kernel: one pass over the parameters and their state. */
#include "kernels/launch.cuh"

template <class T> struct update_job {
    T *x, *m, *v; /* NULL where the rule has none */
    const T *gradient;
    int64_t count;
    T rate, decay, kept, momentum, gain, square_decay, square_gain, epsilon;
    bool nesterov;
};

template <class T> KERNEL update_elements(JOB(update_job<T>) job) {
    const int64_t i = thread_number();
    if (i >= job.count) return;
    const T start = job.kept * job.x[i];
    const T g = job.decay != 0 ? job.gradient[i] + job.decay * start : job.gradient[i];
    const T m = job.m ? job.momentum * job.m[i] + job.gain * g : g;
    const T v = job.v ? job.square_decay * job.v[i] + job.square_gain * g * g : 0;
    const T step = job.nesterov ? g + job.momentum * m : m;
    if (job.m) job.m[i] = m;
    if (job.v) job.v[i] = v;
    job.x[i] = start - job.rate * (job.v ? step / (sqrt(v) + job.epsilon) : step);
}

template <class T> static rk_status update(rk_stream *stream, const rk_task *task) {
    const rk_update_args &args = args_of<rk_update_args>(task);
    const bool plain = args.rule == RK_UPDATE_SGD;
    const update_job<T> job = {
        .x = data_of<T>(task->out[0]),
        .m = args.rule == RK_UPDATE_RMSPROP ? nullptr : data_of<T>(task->out[1]),
        .v = plain ? nullptr : data_of<T>(task->out[2]),
        .gradient = data_of<T>(task->in[0]),
        .count = rk_count(task->out[0]),
        .rate = T(args.rate),
        .decay = T(args.decay),
        .kept = T(1 - args.shrink),
        .momentum = T(args.momentum),
        .gain = T(args.gain),
        .square_decay = T(args.square_decay),
        .square_gain = T(1 - args.square_decay),
        .epsilon = T(args.epsilon),
        .nesterov = plain && args.nesterov && task->out[1],
    };
    return launch_each(stream, update_elements<T>, job, job.count);
}

RK_GPU_KERNEL(update, FOR_FLOATING_TYPE(update))
