/* The gates of recurrent layers: a thread for each unit of each sequence. */
#include "launch.cuh"

extern "C" {
#include "device/sequence_kernels.h"
}

template <class element> struct cells {
#include "ops/scalar.h"

#include "ops/cells.h"
};

template <class T> struct cell_job {
    typename cells<T>::cell_operands operands;
    divisor units;
    bool gradient;
};

template <class T> KERNEL run_units(JOB(cell_job<T>) job) {
    const auto *p = &job.operands;
    int64_t row = thread_number();
    const int64_t j = job.units.split(row);
    if (row >= p->batch) return;
    if (!cells<T>::takes_step(p, row))
        job.gradient ? cells<T>::cell_rest_grad(p, row, j) : cells<T>::cell_rest(p, row, j);
    else if (job.gradient)
        cells<T>::cell_step_grad(p->stage, p, row, j);
    else
        cells<T>::cell_step(p->stage, p, row, j);
}

/* The gradient is the task that has a fifth input. */
template <class T> static rk_status cell(rk_stream *stream, const rk_task *task) {
    const bool gradient = task->in[4] != nullptr;
    const cell_job<T> job = {cells<T>::cell_operands_of(task, gradient),
                             divisor::of(task->out[1]->size[1]), gradient};
    return launch_each(stream, run_units<T>, job, rk_count(task->out[1]));
}

RK_GPU_KERNEL(cell, FOR_REAL_TYPE(cell))
RK_GPU_KERNEL(cell_grad, FOR_REAL_TYPE(cell))
