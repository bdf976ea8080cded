/* Pooling, with a thread for each result. The gradient gathers from the windows that cover an
 * element, so it needs no atomic sums. These kernels run only what cuDNN does not take. */
#include "launch.cuh"
#include "offers/offers.h"

enum { DEPTH, HEIGHT, WIDTH };

/* What a window covers of the input in one dimension, and what an average divides by for it. */
struct span {
    int first, end, divisor;
};

/* One dimension. plan() sees to it that an int holds every place in the padded input. */
struct axis {
    divisor in, out, step;
    int reach, pad, dilation; /* `reach` is from a window's first element to just past its last */
    bool adaptive;

    DEVICE span window(int index, rk_pooling kind) const {
        if (adaptive) {
            const int first = int(index * in.value / out.value);
            const int end = int(rk_ceil_div((index + 1) * in.value, out.value));
            return {first, end, end - first};
        }
        const int size = int(in.value), start = index * int(step.value) - pad, stop = start + reach;
        int first = max(start, 0), end = min(stop, size);
        if (dilation > 1 && start < 0) first = (start % dilation + dilation) % dilation;
        const int counted = kind == RK_POOL_AVERAGE ? min(stop, size + pad) - start : end - first;
        return {first, end, max(1, dilation > 1 ? (counted + dilation - 1) / dilation : counted)};
    }

    /* The windows that reach over an element, of which dilated ones may still miss it. */
    DEVICE span windows_over(int index) const {
        if (adaptive)
            return {int(index * out.value / in.value),
                    int(rk_ceil_div((index + 1) * out.value, in.value))};
        int64_t first = rk_max(0, index + pad - reach + step.value), last = index + pad;
        step.split(first);
        step.split(last);
        return {int(first), int(rk_min(last + 1, out.value))};
    }

    /* What an average divides an element by in this window, or 0 if the window misses it. */
    DEVICE int divisor_in(int window_index, int index, rk_pooling kind) const {
        const span covered = window(window_index, kind);
        return dilation > 1 && (index - covered.first) % dilation != 0 ? 0 : covered.divisor;
    }
};

template <class T> struct pool_job {
    T *x, *y; /* or their gradients */
    int32_t *positions;
    int64_t count, in_count, out_count; /* of the results, and in a channel of x and of y */
    rk_pooling kind;
    axis along[RK_WINDOW_DIMS];
};

template <class T, bool largest> KERNEL pool_windows(JOB(pool_job<T>) job) {
    int64_t channel = thread_number();
    if (channel >= job.count) return;
    const axis *along = job.along;
    span in[RK_WINDOW_DIMS];
    for (int d = WIDTH; d >= DEPTH; d--)
        in[d] = along[d].window(int(along[d].out.split(channel)), job.kind);
    const T *x = job.x + channel * job.in_count;
    T best = -INFINITY;
    int position = 0;
    double sum = 0;
    for (int d = in[DEPTH].first; d < in[DEPTH].end; d += along[DEPTH].dilation)
        for (int h = in[HEIGHT].first; h < in[HEIGHT].end; h += along[HEIGHT].dilation) {
            const int line = (d * int(along[HEIGHT].in.value) + h) * int(along[WIDTH].in.value);
#pragma unroll 2
            for (int w = in[WIDTH].first; w < in[WIDTH].end; w += along[WIDTH].dilation) {
                const T value = x[line + w];
                sum += value;
                if (position > 0 && (value <= best || best != best)) continue;
                best = value;
                position = line + w + 1;
            }
        }
    const T size = T(in[DEPTH].divisor) * T(in[HEIGHT].divisor) * T(in[WIDTH].divisor);
    job.y[thread_number()] = largest ? best : T(sum) / size;
    if (largest && job.positions) job.positions[thread_number()] = position;
}

template <class T, bool largest> KERNEL gather_gradients(JOB(pool_job<T>) job) {
    int64_t channel = thread_number();
    if (channel >= job.count) return;
    const axis *along = job.along;
    int at[RK_WINDOW_DIMS];
    span out[RK_WINDOW_DIMS];
    for (int d = WIDTH; d >= DEPTH; d--) {
        at[d] = int(along[d].in.split(channel));
        out[d] = along[d].windows_over(at[d]);
    }
    const int64_t position = thread_number() - channel * job.in_count + 1;
    T sum = 0;
    for (int d = out[DEPTH].first; d < out[DEPTH].end; d++)
        for (int h = out[HEIGHT].first; h < out[HEIGHT].end; h++)
#pragma unroll 1
            for (int w = out[WIDTH].first; w < out[WIDTH].end; w++) {
                const int64_t i = channel * job.out_count +
                                  (d * along[HEIGHT].out.value + h) * along[WIDTH].out.value + w;
                if (largest) {
                    if (job.positions[i] == position) sum += job.y[i];
                    continue;
                }
                const T size = T(along[DEPTH].divisor_in(d, at[DEPTH], job.kind)) *
                               T(along[HEIGHT].divisor_in(h, at[HEIGHT], job.kind)) *
                               T(along[WIDTH].divisor_in(w, at[WIDTH], job.kind));
                if (size > 0) sum += job.y[i] / size;
            }
    job.x[thread_number()] = sum;
}

template <class T>
static rk_status plan(pool_job<T> *job, const rk_task *task, const rk_tensor *x, const rk_tensor *y,
                      const rk_tensor *positions) {
    const auto &[window, kind, adaptive] = args_of<rk_pool_args>(task);
    *job = {data_of<T>(x),
            data_of<T>(y),
            data_of<int32_t>(positions),
            rk_count(task->out[0]),
            rk_shape_product(&x->shape, 2, 5),
            rk_shape_product(&y->shape, 2, 5),
            kind};
    int64_t farthest = 0;
    for (int d = 0; d < RK_WINDOW_DIMS; d++) {
        const int64_t in = x->size[2 + d], out = y->size[2 + d];
        const int64_t step = adaptive ? 1 : window.step[d], pad = adaptive ? 0 : window.pad[d];
        const int64_t dilation = adaptive ? 1 : window.dilation[d];
        const int64_t reach = adaptive ? 1 : (window.size[d] - 1) * dilation + 1;
        farthest = rk_max(farthest, in + 2 * pad + out * step + reach + dilation);
        job->along[d] = {divisor::of(in), divisor::of(out), divisor::of(step), int(reach),
                         int(pad),        int(dilation),    adaptive};
    }
    if (farthest <= INT32_MAX && job->in_count <= INT32_MAX) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "cannot pool %s on a GPU: a channel and its windows count to %d",
                   RK_SIZES(x), INT32_MAX);
}

template <class T> static rk_status own_pool(rk_stream *stream, const rk_task *task) {
    pool_job<T> job;
    RK_TRY(plan(&job, task, task->in[0], task->out[0], task->out[1]));
    const auto kernel = job.kind == RK_POOL_MAX ? pool_windows<T, true> : pool_windows<T, false>;
    return launch_each(stream, kernel, job, job.count);
}

template <class T> static rk_status own_pool_grad(rk_stream *stream, const rk_task *task) {
    pool_job<T> job;
    RK_TRY(plan(&job, task, task->out[0], task->in[0], task->in[1]));
    const auto kernel =
        job.kind == RK_POOL_MAX ? gather_gradients<T, true> : gather_gradients<T, false>;
    return launch_each(stream, kernel, job, job.count);
}

static rk_status pool(rk_stream *stream, const rk_task *task) {
    return rk_offer_pool(stream, task, FOR_REAL_TYPE(own_pool));
}

static rk_status pool_grad(rk_stream *stream, const rk_task *task) {
    return rk_offer_pool_grad(stream, task, FOR_REAL_TYPE(own_pool_grad));
}

RK_GPU_KERNEL(pool, pool)
RK_GPU_KERNEL(pool_grad, pool_grad)
