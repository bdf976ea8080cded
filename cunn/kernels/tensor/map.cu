/* The elementwise kernels. Operands that are dense in one order, as Float or bfloat16, move four
 * elements at a time: through a kernel for their op, or through the one for chains. */
#include "kernels/formula.cuh"

/* ---- Any strides ---- */

template <class T> struct map_job {
    formula<T> value;
    operand result;
    walk loop; /* the result, then the formula's operands */
};

template <class T> KERNEL map_strided(JOB(map_job<T>) job) {
    const int64_t i = thread_number();
    if (i >= job.loop.count) return;
    const offsets place = job.loop.at(i);
    job.result.store(place.of[0], job.value.at(place.of + 1));
}

/* ---- Dense operands ---- */

constexpr int FOUR = 4;

using floats = several<float, FOUR>;

/* Each method is for pack `i`, which starts before `count`. */
struct dense_job {
    operand result, in[FORMULA_OPERANDS];
    rk_op op;
    float a, b, number;
    int64_t count;
    int64_t whole; /* the packs before this one are full and aligned */

    static dense_job of(const rk_task *task) {
        const formula<float> value = formula<float>::of(args_of<rk_formula>(task), task);
        const rk_tensor *y = task->out[0];
        const bool aligned = start_packs(FOUR, {y, task->in[0], task->in[1], task->in[2]});
        return {operand::of(y), {value.in[0], value.in[1], value.in[2]},
                value.op,       value.a,
                value.b,        value.number,
                rk_count(y),    aligned ? rk_count(y) / FOUR : 0};
    }

    template <class S> DEVICE floats load_as(void *data, int64_t i) const {
        if (i < whole) return packs<S, FOUR>{static_cast<pack<S, FOUR> *>(data)}.load(i);
        floats some = {};
#pragma unroll
        for (int j = 0; j < FOUR; j++)
            if (FOUR * i + j < count) some.item[j] = float(static_cast<S *>(data)[FOUR * i + j]);
        return some;
    }

    template <class S> DEVICE void store_as(int64_t i, const floats &some) const {
        if (i < whole)
            return packs<S, FOUR>{static_cast<pack<S, FOUR> *>(result.data)}.store(i, some);
#pragma unroll
        for (int j = 0; j < FOUR; j++)
            if (FOUR * i + j < count) static_cast<S *>(result.data)[FOUR * i + j] = S(some.item[j]);
    }

    DEVICE floats load(int k, int64_t i) const {
        if (!in[k].data) return {{number, number, number, number}};
        return in[k].dtype == RK_FLOAT ? load_as<float>(in[k].data, i)
                                       : load_as<bfloat16>(in[k].data, i);
    }

    template <int operands, class Op> DEVICE void run(int64_t i, Op compute) const {
        const floats x = load(0, i);
        const floats u = operands > 1 ? load(1, i) : x, v = operands > 2 ? load(2, i) : x;
        floats y;
#pragma unroll
        for (int j = 0; j < FOUR; j++) y.item[j] = compute(x.item[j], u.item[j], v.item[j]);
        result.dtype == RK_FLOAT ? store_as<float>(i, y) : store_as<bfloat16>(i, y);
    }
};

template <float (*op)(float, float, float, float, float), int operands>
KERNEL map_dense(JOB(dense_job) job) {
    if (FOUR * thread_number() >= job.count) return;
    job.run<operands>(thread_number(),
                      [&](float x, float u, float v) { return op(x, u, v, job.a, job.b); });
}

static bool is_dense(const rk_task *task, const walk &loop) {
    const rk_operands operands = {task->out[0], task->in[0], task->in[1], task->in[2]};
    for (int k = 0; k < RK_LOOP_OPERANDS; k++)
        if (operands[k] &&
            (rk_plain_dtype(operands[k]->dtype) != RK_FLOAT || loop.axis[0].stride[k] != 1))
            return false;
    return task->type == RK_FLOAT && loop.ndim == 1;
}

static rk_status map_floats(rk_stream *stream, const rk_task *task) {
    static void (*const kernels[RK_OP_COUNT])(dense_job) = {
#define RK_OP(name, types, operands, value) map_dense<scalar<float>::op_##name, operands>,
#include "kernel/each_op.h"
    };
    const dense_job job = dense_job::of(task);
    return launch_each(stream, kernels[job.op], job, rk_ceil_div(job.count, FOUR));
}

/* ---- Chains ---- */

struct chain_job {
    dense_job link[RK_LONGEST_CHAIN];
    int length;
};

/* A thread has the same elements in every link, so it reads only what it wrote itself. */
KERNEL map_links(JOB(chain_job) job) {
    if (FOUR * thread_number() >= job.link[0].count) return;
#pragma unroll 1
    for (int k = 0; k < job.length; k++) {
        const dense_job &link = job.link[k];
        link.run<FORMULA_OPERANDS>(thread_number(), [&](float x, float u, float v) {
            return scalar<float>::compute(link.op, x, u, v, link.a, link.b);
        });
    }
}

static rk_status map_chain(rk_stream *stream, const rk_task *task) {
    const rk_chain_args &args = args_of<rk_chain_args>(task);
    chain_job job = {{}, args.count};
    for (int k = 0; k < args.count; k++) job.link[k] = dense_job::of(&args.maps[k]);
    return launch_each(stream, map_links, job, rk_ceil_div(job.link[0].count, FOUR));
}

/* ---- Copies that transpose ---- */

/* A block transposes a square of this side in shared memory, so that reads and writes both
 * coalesce. For a side of less than half that, the cache serves better. */
constexpr int SIDE = 32;

/* The result is dense along the columns, and the source along the rows. */
struct transpose_job {
    operand to, from;
    int64_t rows, columns;
    int64_t to_row, from_column; /* strides */
    divisor squares_across, squares_down;
    walk rest;
};

template <class T> KERNEL transpose_squares(JOB(transpose_job) job) {
    __shared__ T square[SIDE][SIDE + 1]; /* one more, so that a column lies in all the banks */
    int64_t number = blockIdx.x;
    const int64_t left = job.squares_across.split(number) * SIDE;
    const int64_t top = job.squares_down.split(number) * SIDE;
    const offsets start = job.rest.at(number);
    const int lane = threadIdx.x % SIDE;
    for (int i = threadIdx.x / SIDE; i < SIDE; i += THREADS / SIDE)
        if (top + lane < job.rows && left + i < job.columns)
            square[i][lane] =
                job.from.load<T>(start.of[1] + (left + i) * job.from_column + top + lane);
    __syncthreads();
    for (int i = threadIdx.x / SIDE; i < SIDE; i += THREADS / SIDE)
        if (top + i < job.rows && left + lane < job.columns)
            job.to.store(start.of[0] + (top + i) * job.to_row + left + lane, square[lane][i]);
}

/* The axis of the rows, if the copy is worth transposing in shared memory; otherwise 0. */
static int find_rows(const walk &loop) {
    if (loop.axis[0].stride[0] != 1 || loop.axis[0].size.value < SIDE / 2) return 0;
    for (int d = 1; d < loop.ndim; d++)
        if (loop.axis[d].stride[1] == 1 && loop.axis[d].size.value >= SIDE / 2) return d;
    return 0;
}

template <class T>
static rk_status transpose(rk_stream *stream, const map_job<T> &copy, int rows_axis) {
    const auto &columns = copy.loop.axis[0], &rows = copy.loop.axis[rows_axis];
    transpose_job job = {copy.result,
                         copy.value.in[0],
                         rows.size.value,
                         columns.size.value,
                         rows.stride[0],
                         columns.stride[1],
                         divisor::of(rk_ceil_div(columns.size.value, SIDE)),
                         divisor::of(rk_ceil_div(rows.size.value, SIDE))};
    job.rest.count = copy.loop.count / job.rows / job.columns;
    for (int d = 1; d < copy.loop.ndim; d++)
        if (d != rows_axis) job.rest.axis[job.rest.ndim++] = copy.loop.axis[d];
    return launch(stream, transpose_squares<T>, job,
                  job.rest.count * job.squares_across.value * job.squares_down.value);
}

/* ---- Choosing ---- */

template <class T> static rk_status map(rk_stream *stream, const rk_task *task) {
    map_job<T> job;
    job.loop.plan({task->out[0], task->in[0], task->in[1], task->in[2]}, 0);
    if (is_dense(task, job.loop)) return map_floats(stream, task);
    job.value = formula<T>::of(args_of<rk_formula>(task), task);
    job.result = operand::of(task->out[0]);
    const int rows_axis = job.value.op == rk_op_copy ? find_rows(job.loop) : 0;
    if (rows_axis > 0) return transpose(stream, job, rows_axis);
    return launch_each(stream, map_strided<T>, job, job.loop.count);
}

RK_GPU_KERNEL(map, FOR_ANY_TYPE(map))
RK_GPU_KERNEL(map_chain, map_chain)
