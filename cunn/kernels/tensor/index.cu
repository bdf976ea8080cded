/* The gather and scatter kernels. An index out of range gathers 0 and scatters nothing.
 *
 * A short index is scattered in order, as on the CPU, by one thread for each line. A long one has
 * a thread for each element: where an index comes twice, any one value is stored, and sums are
 * added in any order. */
#include "kernels/operands.cuh"

constexpr int LONGEST_IN_ORDER = 64;

/* The walk's operands: the tensor that is walked in step with the index, the index, and the tensor
 * that it indexes. */
enum { PLAIN, INDEX, ADDRESSED };

struct index_job {
    operand plain, addressed;
    const int64_t *index;
    int64_t limit, step[3]; /* along the dimension */
    int64_t length;         /* how much of it each thread covers */
    bool accumulate;
    volatile rk_fault *fault;
    walk loop;
};

template <class T> KERNEL gather_elements(JOB(index_job) job) {
    if (thread_number() >= job.loop.count) return;
    const offsets place = job.loop.at(thread_number());
    const int64_t position = job.index[place.of[INDEX]];
    T value = 0;
    if (in_range(position, job.limit, job.fault, RK_FAULT_INDEX))
        value = job.addressed.load<T>(place.of[ADDRESSED] + (position - 1) * job.step[ADDRESSED]);
    job.plain.store(place.of[PLAIN], value);
}

static __host__ DEVICE bool adds_atomically(rk_dtype dtype) {
    return rk_dtype_size(dtype) >= 4;
}

template <class T> static DEVICE void add_to(const operand &sums, int64_t offset, T value) {
    if (!adds_atomically(sums.dtype))
        sums.store(offset, sums.load<T>(offset) + value);
    else if constexpr (!std::is_integral_v<T>)
        atomicAdd(static_cast<T *>(sums.data) + offset, value);
    else if (sums.dtype == RK_INT)
        atomicAdd(static_cast<int *>(sums.data) + offset, int(value));
    else
        atomicAdd(static_cast<unsigned long long *>(sums.data) + offset,
                  static_cast<unsigned long long>(value));
}

template <class T> KERNEL scatter_elements(JOB(index_job) job) {
    if (thread_number() >= job.loop.count) return;
    const offsets place = job.loop.at(thread_number());
    for (int64_t i = 0; i < job.length; i++) {
        const int64_t position = job.index[place.of[INDEX] + i * job.step[INDEX]];
        if (!in_range(position, job.limit, job.fault, RK_FAULT_INDEX)) continue;
        const int64_t target = place.of[ADDRESSED] + (position - 1) * job.step[ADDRESSED];
        const T value = job.plain.load<T>(place.of[PLAIN] + i * job.step[PLAIN]);
        if (job.accumulate)
            add_to(job.addressed, target, value);
        else
            job.addressed.store(target, value);
    }
}

static rk_status move(rk_stream *stream, void (*kernel)(index_job), const rk_task *task,
                      const rk_tensor *plain, const rk_tensor *addressed, bool in_order) {
    const auto [dim, accumulate] = args_of<rk_index_args>(task);
    const rk_tensor *index = task->in[1];
    index_job job = {operand::of(plain),
                     operand::of(addressed),
                     data_of<int64_t>(index),
                     addressed->size[dim],
                     {plain->stride[dim], index->stride[dim], addressed->stride[dim]},
                     in_order ? index->size[dim] : 1,
                     accumulate,
                     stream->gpu->fault};
    rk_tensor first_slice = *addressed;
    first_slice.stride[dim] = 0;
    job.loop.plan({plain, index, &first_slice}, unsigned(in_order) << dim);
    return launch_each(stream, kernel, job, job.loop.count);
}

template <class T> static rk_status gather(rk_stream *stream, const rk_task *task) {
    return move(stream, gather_elements<T>, task, task->out[0], task->in[0], false);
}

template <class T> static rk_status scatter(rk_stream *stream, const rk_task *task) {
    const rk_index_args &args = args_of<rk_index_args>(task);
    const bool in_order = task->in[1]->size[args.dim] <= LONGEST_IN_ORDER ||
                          (args.accumulate && !adds_atomically(task->out[0]->dtype));
    return move(stream, scatter_elements<T>, task, task->in[0], task->out[0], in_order);
}

RK_GPU_KERNEL(gather, FOR_ANY_TYPE(gather))
RK_GPU_KERNEL(scatter, FOR_ANY_TYPE(scatter))
