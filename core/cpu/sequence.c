/* The kernels that list numbers: compact and ramp. */
#include "cpu/cpu.h"

static rk_status compact(const rk_task *task) {
    const uint8_t *mask = rk_data(task->in[0]);
    int64_t *positions = rk_data(task->out[0]);
    const int64_t count = rk_count(task->in[0]), room = rk_count(task->out[0]);
    /* Always writing spares a branch that a random mask would make unpredictable. */
    for (int64_t i = 0, found = 0; i < count && found < room; i++) {
        positions[found] = i + 1;
        found += mask[i] != 0;
    }
    return RK_OK;
}

/* Not among the variants, whose fused multiply-add would make -1 + 10 * 0.1 miss 0. */
static void ramp_range(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_ramp_args args = *(const rk_ramp_args *)task->args;
    void *data = rk_data(task->out[0]);
    switch (task->out[0]->dtype) {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, compute, decode, encode)            \
    case tag:                                                                                      \
        for (int64_t i = begin; i < end; i++)                                                      \
            ((stored *)data)[i] =                                                                  \
                RK_ENCODED(stored, kind, encode, args.first + (double)i * args.step);              \
        break;
#include "tensor/dtypes.def"
    }
}

static rk_status ramp(const rk_task *task) {
    rk_parallel_for(rk_count(task->out[0]), 1, ramp_range, task);
    return RK_OK;
}

RK_CPU_KERNEL_FOR_ALL_TYPES(compact)
RK_CPU_KERNEL_FOR_ALL_TYPES(ramp)
