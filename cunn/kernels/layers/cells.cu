/* The gates of recurrent layers: a thread for each unit of each sequence. */
#include "kernels/launch.cuh"

extern "C" {
#include "kernel/fused.h"
#include "kernel/kernels.h"
}

template <class element> struct cells {
#include "kernel/scalar.h"

#include "kernel/cells.h"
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
        job.gradient ? cells<T>::cell_skip_grad(p, row, j) : cells<T>::cell_skip(p, row, j);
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

template <class T> struct lstm_cells_job {
    T *gates, *spare, *cells;
    const T *bias, *step_mask;
    int64_t steps, batch, units;
    bool reversed;
};

template <class T> KERNEL follow_cells(JOB(lstm_cells_job<T>) job) {
    const int64_t row = thread_number() / job.units, j = thread_number() % job.units;
    if (row >= job.batch) return;
    typename cells<T>::cell_operands p = {};
    p.h = job.spare;
    p.bias = job.bias;
    p.units = job.units;
    p.width = 4 * job.units;
    for (int64_t taken = 0; taken < job.steps; taken++) {
        const int64_t time = job.reversed ? job.steps - 1 - taken : taken;
        p.gates = job.gates + time * job.batch * p.width;
        p.c_before = job.cells + (time + job.reversed) * job.batch * job.units;
        p.c = job.cells + (time + !job.reversed) * job.batch * job.units;
        p.step_mask = job.step_mask ? job.step_mask + time * job.batch : nullptr;
        if (cells<T>::takes_step(&p, row))
            cells<T>::cell_step(RK_CELL_LSTM, &p, row, j);
        else
            p.c[row * job.units + j] = p.c_before[row * job.units + j];
    }
}

template <class T> static rk_status lstm_cells(rk_stream *stream, const rk_task *task) {
    const rk_tensor *spare = task->out[1];
    const lstm_cells_job<T> job = {data_of<T>(task->out[0]),
                                   data_of<T>(spare),
                                   data_of<T>(task->out[2]),
                                   data_of<T>(task->in[0]),
                                   data_of<T>(task->in[1]),
                                   task->out[0]->size[0],
                                   spare->size[0],
                                   spare->size[1],
                                   args_of<rk_lstm_cells_args>(task).reversed};
    return launch_each(stream, follow_cells<T>, job, rk_count(spare));
}

RK_GPU_KERNEL(lstm_cells, FOR_FLOATING_TYPE(lstm_cells))
RK_GPU_KERNEL(cell, FOR_FLOATING_TYPE(cell))
RK_GPU_KERNEL(cell_grad, FOR_FLOATING_TYPE(cell))
