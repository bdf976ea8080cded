/* Batch normalisation and its gradients. Both are two sums over each channel and then a pass that
 * writes it, in one launch if a channel is one team's work and otherwise in two. The rectified
 * kernels are the same with more operands.
 *
 * The plain kernels run only what cuDNN does not take. */
#include "offers/offers.h"
#include "teams.cuh"

/* A channel as a line of packs of N elements. */
template <class T, int N> struct channels {
    using items = pack<T, N>;

    teams team;
    divisor inner; /* in packs */
    double count;  /* of a channel's elements */
    two_sums *partial;
    const items *rectified; /* in backward, the output of a ReLU that follows */

    DEVICE items passed(const items *terms, int64_t i) const {
        items some = terms[i];
        if (!rectified) return some;
        const items y = rectified[i];
        for (int j = 0; j < N; j++) some.item[j] = y.item[j] > 0 ? some.item[j] : 0;
        return some;
    }

    DEVICE int64_t channel() const {
        return rk_min(team.line(), team.lines - 1);
    }

    /* Calls `visit` with the place of each of this thread's packs. */
    template <class Visit> DEVICE void each(Visit visit) const {
        const int64_t c = channel(), end = team.end();
#pragma unroll 2
        for (int64_t i = team.first(); i < end; i += team.lanes) {
            int64_t sample = i;
            const int64_t within = inner.split(sample);
            visit((sample * team.lines + c) * inner.value + within);
        }
    }

    /* The sums of `terms` and of terms * (x - centre) over this part. Without terms of their own,
     * they are x - centre. */
    DEVICE two_sums sum_part(const items *x, T centre, const items *terms) const {
        two_sums sums = {0, 0};
        each([&](int64_t i) {
            const items some = x[i], given = terms ? passed(terms, i) : some;
            T plain = 0, product = 0;
            for (int j = 0; j < N; j++) {
                const T gap = some.item[j] - centre, term = terms ? given.item[j] : gap;
                plain += term;
                product += term * gap;
            }
            sums = sums + two_sums{plain, product};
        });
        return team.sum(sums);
    }

    DEVICE void record_part(two_sums sums) const {
        if (team.leads()) partial[channel() * team.parts + blockIdx.y] = sums;
    }

    /* The same over the whole channel, whose parts, if it has any, have been recorded. */
    DEVICE two_sums sum(const items *x, T centre, const items *terms) const {
        if (team.parts == 1) return sum_part(x, centre, terms);
        two_sums sums = {0, 0};
        for (int part = team.lane(); part < team.parts; part += team.lanes)
            sums = sums + partial[channel() * team.parts + part];
        return team.sum(sums);
    }

    /* Whether this thread writes what there is one of for each channel. */
    DEVICE bool keeps_books() const {
        return team.leads() && blockIdx.y == 0;
    }
};

template <class T, int N> struct norm_job {
    channels<T, N> all;
    rk_batch_norm_args args;
    const pack<T, N> *x, *dy, *residual;
    pack<T, N> *result, *dresidual;
    bool rectifies;
    const T *weight, *bias;
    T *mean, *inverse_deviation, *running_mean, *running_variance, *dweight, *dbias;

    /* Measuring from a channel's first element keeps one pass accurate. */
    DEVICE T centre() const {
        return dy ? mean[all.channel()] : x[all.channel() * all.inner.value].item[0];
    }

    __host__ DEVICE bool needs_sums() const {
        return args.training || dweight || dbias;
    }
};

template <class T, int N> KERNEL sum_parts(JOB(norm_job<T, N>) job) {
    job.all.record_part(job.all.sum_part(job.x, job.centre(), job.dy));
}

template <class T>
static DEVICE void move_toward(T *running, int64_t c, double value, double rate) {
    if (running) running[c] = T(rate * value + (1 - rate) * running[c]);
}

template <class T, int N> KERNEL normalise(JOB(norm_job<T, N>) job) {
    const int64_t c = job.all.channel();
    const double count = job.all.count;
    double mean = 0, variance = 1;
    if (job.args.training) {
        const two_sums sums = job.all.sum(job.x, job.centre(), nullptr);
        const double drift = sums.first / count, squares = sums.second - count * drift * drift;
        const double scatter = squares < 0 ? 0 : squares;
        mean = job.centre() + drift;
        variance = scatter / count;
        if (job.all.keeps_books()) {
            move_toward(job.running_mean, c, mean, job.args.momentum);
            move_toward(job.running_variance, c, scatter / fmax(count - 1, 1.0), job.args.momentum);
        }
    } else {
        if (job.running_mean) mean = job.running_mean[c];
        if (job.running_variance) variance = job.running_variance[c];
    }
    const T spread = T(variance + job.args.epsilon), inverse = spread == 0 ? 0 : 1 / sqrt(spread);
    const T centre = T(mean), slope = job.weight ? inverse * job.weight[c] : inverse;
    const T shift = job.bias ? job.bias[c] : 0;
    if (job.all.keeps_books()) {
        job.mean[c] = centre;
        job.inverse_deviation[c] = inverse;
    }
    job.all.each([&](int64_t i) {
        pack<T, N> some = job.x[i];
        for (T &item : some.item) item = (item - centre) * slope + shift;
        if (job.residual) {
            const pack<T, N> added = job.residual[i];
            for (int j = 0; j < N; j++) some.item[j] += added.item[j];
        }
        for (T &item : some.item) item = job.rectifies && item <= 0 ? 0 : item;
        job.result[i] = some;
    });
}

template <class T, int N> KERNEL differentiate(JOB(norm_job<T, N>) job) {
    const int64_t c = job.all.channel();
    const T centre = job.centre(), inverse = job.inverse_deviation[c];
    const two_sums sums = job.needs_sums() ? job.all.sum(job.x, centre, job.dy) : two_sums{0, 0};
    const double dbias = sums.first, dweight = sums.second * inverse;
    if (job.all.keeps_books()) {
        if (job.dweight) job.dweight[c] += T(job.args.scale * dweight);
        if (job.dbias) job.dbias[c] += T(job.args.scale * dbias);
    }
    if (!job.result) return;
    const T gain = job.weight ? inverse * job.weight[c] : inverse;
    const T shift = T(dbias / job.all.count), slope = T(dweight * inverse / job.all.count);
    job.all.each([&](int64_t i) {
        pack<T, N> some = job.all.passed(job.dy, i);
        if (job.dresidual) job.dresidual[i] = some;
        if (job.args.training) {
            const pack<T, N> x = job.x[i];
            for (int j = 0; j < N; j++) some.item[j] -= shift + (x.item[j] - centre) * slope;
        }
        for (T &item : some.item) item *= gain;
        job.result[i] = some;
    });
}

template <class T, int N>
static rk_status run(rk_stream *stream, const rk_task *task, bool backward, bool rectifies) {
    const auto *in = task->in;
    const auto *out = task->out;
    const int64_t *size = in[0]->size, inner = size[2] / N;
    const teams team = teams::for_lines(size[1], size[0] * inner, inner == 1).in_parts();
    norm_job<T, N> job = {{team, divisor::of(inner), double(size[0] * size[2])},
                          args_of<rk_batch_norm_args>(task),
                          data_of<pack<T, N>>(in[0])};
    job.result = data_of<pack<T, N>>(out[0]);
    job.weight = data_of<T>(in[backward ? 4 : 1]);
    job.mean = data_of<T>(backward ? in[2] : out[1]);
    job.inverse_deviation = data_of<T>(backward ? in[3] : out[2]);
    if (backward) {
        job.dy = data_of<pack<T, N>>(in[1]);
        job.all.rectified = data_of<pack<T, N>>(in[5]);
        job.dresidual = data_of<pack<T, N>>(out[3]);
        job.dweight = data_of<T>(out[1]);
        job.dbias = data_of<T>(out[2]);
    } else {
        job.rectifies = rectifies;
        job.residual = data_of<pack<T, N>>(in[3]);
        job.bias = data_of<T>(in[2]);
        job.running_mean = data_of<T>(out[3]);
        job.running_variance = data_of<T>(out[4]);
    }
    if (team.parts > 1 && job.needs_sums()) {
        RK_TRY(take_scratch(stream, &job.all.partial, team.lines * team.parts));
        RK_TRY(launch(stream, sum_parts<T, N>, job, team.blocks(), team.parts));
    }
    return launch(stream, backward ? differentiate<T, N> : normalise<T, N>, job, team.blocks(),
                  job.result ? team.parts : 1);
}

static rk_status choose(rk_stream *stream, const rk_task *task, bool backward, bool rectifies) {
    if (task->type == RK_DOUBLE) return run<double, 1>(stream, task, backward, rectifies);
    const auto aligned = [](const rk_tensor *x) {
        return packs_of_four(rk_data(x), sizeof(float));
    };
    const bool packed =
        task->in[0]->size[2] % 4 == 0 && aligned(task->in[0]) && aligned(task->out[0]) &&
        (backward ? aligned(task->in[1]) && aligned(task->in[5]) && aligned(task->out[3])
                  : aligned(task->in[3]));
    return packed ? run<float, 4>(stream, task, backward, rectifies)
                  : run<float, 1>(stream, task, backward, rectifies);
}

static rk_status own_norm(rk_stream *stream, const rk_task *task) {
    return choose(stream, task, false, false);
}

static rk_status own_norm_grad(rk_stream *stream, const rk_task *task) {
    return choose(stream, task, true, false);
}

static rk_status rectified_norm(rk_stream *stream, const rk_task *task) {
    return choose(stream, task, false, true);
}

static rk_status batch_norm(rk_stream *stream, const rk_task *task) {
    return rk_offer_batch_norm(stream, task, own_norm);
}

static rk_status batch_norm_grad(rk_stream *stream, const rk_task *task) {
    return rk_offer_batch_norm_grad(stream, task, own_norm_grad);
}

RK_GPU_KERNEL(rectified_norm, rectified_norm)
RK_GPU_KERNEL(rectified_norm_grad, own_norm_grad)
RK_GPU_KERNEL(batch_norm, batch_norm)
RK_GPU_KERNEL(batch_norm_grad, batch_norm_grad)
