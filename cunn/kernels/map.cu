/* The elementwise kernel. Contiguous floats have one for each op, which moves four at a time. */
#include "formula.cuh"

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

using floats = pack<float, 4>;

struct dense_job {
    float *result;
    const float *in[FORMULA_OPERANDS];
    float a, b, number;
    int64_t count;
    int64_t packed; /* the elements before this one lie in whole, aligned packs */

    DEVICE floats load(int k, int64_t i) const {
        if (in[k] && i < packed) return *reinterpret_cast<const floats *>(in[k] + i);
        floats some;
        for (int j = 0; j < 4; j++) some.item[j] = in[k] && i + j < count ? in[k][i + j] : number;
        return some;
    }

    DEVICE void store(int64_t i, const floats &values) const {
        if (i < packed)
            *reinterpret_cast<floats *>(result + i) = values;
        else
            for (int j = 0; j < 4; j++)
                if (i + j < count) result[i + j] = values.item[j];
    }
};

template <float (*op)(float, float, float, float, float), int operands>
KERNEL map_dense(JOB(dense_job) job) {
    const int64_t i = 4 * thread_number();
    if (i >= job.count) return;
    const floats x = job.load(0, i);
    const floats u = operands > 1 ? job.load(1, i) : x, v = operands > 2 ? job.load(2, i) : x;
    floats y;
    for (int j = 0; j < 4; j++) y.item[j] = op(x.item[j], u.item[j], v.item[j], job.a, job.b);
    job.store(i, y);
}

static bool is_dense_float(const rk_tensor *tensor) {
    return !tensor || (tensor->dtype == RK_FLOAT && rk_is_contiguous(tensor));
}

static rk_status map_floats(rk_stream *stream, const rk_task *task) {
    static void (*const kernels[RK_OP_COUNT])(dense_job) = {
#define RK_OP(name, types, operands, value) map_dense<scalar<float>::op_##name, operands>,
#include "ops/each_op.h"
    };
    const rk_formula &source = args_of<rk_formula>(task);
    dense_job job = {
        data_of<float>(task->out[0]), {}, float(source.a), float(source.b), float(source.number),
        rk_count(task->out[0])};
    bool aligned = packs_of_four(job.result, sizeof(float));
    for (int k = 0; k < FORMULA_OPERANDS; k++) {
        job.in[k] = data_of<float>(task->in[k]);
        aligned &= packs_of_four(job.in[k], sizeof(float));
    }
    job.packed = aligned ? job.count / 4 * 4 : 0;
    return launch_each(stream, kernels[source.op], job, rk_ceil_div(job.count, 4));
}

template <class T> static rk_status map(rk_stream *stream, const rk_task *task) {
    const rk_tensor *result = task->out[0], *const *in = task->in;
    if (std::is_same_v<T, float> && is_dense_float(result) && is_dense_float(in[0]) &&
        is_dense_float(in[1]) && is_dense_float(in[2]))
        return map_floats(stream, task);
    map_job<T> job;
    job.value = formula<T>::of(args_of<rk_formula>(task), task);
    job.result = operand::of(result);
    job.loop.plan({result, in[0], in[1], in[2]}, 0);
    return launch_each(stream, map_strided<T>, job, job.loop.count);
}

RK_GPU_KERNEL(map, FOR_ANY_TYPE(map))
