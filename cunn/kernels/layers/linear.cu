/* Linear layers so small that the launches would cost more than the arithmetic. Forward is one
 * launch with the bias and the activation, and backward is one for all three gradients. */
#include "kernels/formula.cuh"
#include "kernels/teams.cuh"
#include "libraries/libraries.h"

/* Where one factor of a matmul has the terms of its result (row, column). */
struct strides {
    int apart; /* of the rows for the first factor, and of the columns for the second */
    int step;  /* of the terms */
};

/* A matmul with a team for each result. libraries/linear.c ensures that every offset fits an
 * int. */
struct matmul {
    teams team;
    divisor columns;
    strides a, b;

    /* Neighbouring threads read neighbouring elements of b. */
    static matmul of(int rows, int columns, int terms, strides a, strides b) {
        const bool across = b.step != 1;
        const int lanes = power_of_two(rk_ceil_div(terms, 4), across ? 8 : 32);
        return {teams::of(lanes, int64_t(rows) * columns, terms, across), divisor::of(columns), a,
                b};
    }

    /* Adds up `term(place in a, place in b)`. For each result, one thread then calls
     * `keep(its place, its column, the sum)`. */
    template <class Term, class Keep> DEVICE void run(Term term, Keep keep) const {
        if (int64_t(blockIdx.x) * team.per_block >= team.lines) return;
        int64_t row = team.line();
        const int column = int(columns.split(row)), terms = int(team.length);
        const int in_a = int(row) * a.apart, in_b = column * b.apart;
        decltype(term(0, 0)) sum = 0;
#pragma unroll 4
        for (int k = team.line() < team.lines ? team.lane() : terms; k < terms; k += team.lanes)
            sum += term(in_a + k * a.step, in_b + k * b.step);
        sum = team.sum(sum);
        if (team.leads()) keep(team.line(), column, sum);
    }
};

/* A weight with the precision of the activations that it multiplies. */
template <class S> static DEVICE widened<S> rounded(widened<S> weight) {
    return widened<S>(S(weight));
}

/* ---- Forward ---- */

template <class S> struct forward_job {
    matmul sums;
    S *y;
    const S *x;
    const widened<S> *weight;
    epilogue<widened<S>> finish;
};

template <class S> KERNEL multiply_rows(JOB(forward_job<S>) job) {
    using T = widened<S>;
    job.sums.run([&](int i, int j) { return T(job.x[i]) * rounded<S>(job.weight[j]); },
                 [&](int64_t i, int unit, T sum) { job.y[i] = S(job.finish(sum, unit)); });
}

template <class S> static rk_status forward(rk_stream *stream, const rk_task *task) {
    using T = widened<S>;
    const rk_tensor *x = task->in[0], *weight = task->in[1];
    const int outputs = int(weight->size[0]), inputs = int(weight->size[1]);
    const forward_job<S> job = {
        matmul::of(int(rk_count(x) / inputs), outputs, inputs, {inputs, 1}, {inputs, 1}),
        data_of<S>(task->out[0]), data_of<S>(x), data_of<T>(weight),
        epilogue<T>::of(task->in[2], args_of<rk_linear_args>(task).activation)};
    return launch(stream, multiply_rows<S>, job, job.sums.team.blocks());
}

/* ---- Backward ---- */

enum { DX, DWEIGHT, DBIAS, GRADIENTS };

template <class S> struct backward_job {
    matmul sums[GRADIENTS]; /* one that is not wanted has no lines */
    S *dx;
    widened<S> *dweight, *dbias;
    const S *x, *dy;
    const widened<S> *weight;
    widened<S> scale;
};

/* Each gradient has the blocks of one blockIdx.y. */
template <class S> KERNEL multiply_gradients(JOB(backward_job<S>) job) {
    using T = widened<S>;
    const matmul &sums = job.sums[blockIdx.y];
    if (blockIdx.y == DX)
        sums.run([&](int i, int j) { return T(job.dy[i]) * rounded<S>(job.weight[j]); },
                 [&](int64_t i, int, T sum) { job.dx[i] = S(sum); });
    else if (blockIdx.y == DWEIGHT)
        sums.run([&](int i, int j) { return T(job.dy[i]) * T(job.x[j]); },
                 [&](int64_t i, int, T sum) { job.dweight[i] += job.scale * sum; });
    else
        sums.run([&](int, int j) { return T(job.dy[j]); },
                 [&](int64_t i, int, T sum) { job.dbias[i] += job.scale * sum; });
}

template <class S> static rk_status backward(rk_stream *stream, const rk_task *task) {
    using T = widened<S>;
    const rk_tensor *x = task->in[0], *weight = task->in[2];
    const int outputs = int(weight->size[0]), inputs = int(weight->size[1]);
    const int rows = int(rk_count(x) / inputs);
    backward_job<S> job = {{matmul::of(rows, inputs, outputs, {outputs, 1}, {1, inputs}),
                            matmul::of(outputs, inputs, rows, {1, outputs}, {1, inputs}),
                            matmul::of(1, outputs, rows, {0, 0}, {1, outputs})},
                           data_of<S>(task->out[DX]),
                           data_of<T>(task->out[DWEIGHT]),
                           data_of<T>(task->out[DBIAS]),
                           data_of<S>(x),
                           data_of<S>(task->in[1]),
                           data_of<T>(weight),
                           T(args_of<rk_linear_args>(task).scale)};
    int64_t blocks = 0;
    for (int k = 0; k < GRADIENTS; k++) {
        if (!task->out[k]) job.sums[k].team.lines = 0;
        blocks = rk_max(blocks, job.sums[k].team.blocks());
    }
    return launch(stream, multiply_gradients<S>, job, blocks, GRADIENTS);
}

RK_LIBRARY_KERNEL(linear, FOR_STORED_TYPE(forward))
RK_LIBRARY_KERNEL(linear_grad, FOR_STORED_TYPE(backward))
