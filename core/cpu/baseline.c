/* The kernels that are compiled only once, for the baseline instruction set: nonzero, arange, and
 * matmul of Long elements. */
#include "cpu/cpu.h"

static rk_status nonzero(const rk_task *task) {
    const uint8_t *mask = rk_data(task->in[0]);
    int64_t *indices = rk_data(task->out[0]);
    const int64_t count = rk_count(task->in[0]), room = rk_count(task->out[0]);
    /* Always writing spares a branch that a random mask would make unpredictable. */
    for (int64_t i = 0, found = 0; i < count && found < room; i++) {
        indices[found] = i + 1;
        found += mask[i] != 0;
    }
    return RK_OK;
}

/* This is not compiled per instruction set, since a fused multiply-add would make -1 + 10 * 0.1
 * miss 0. */
static void arange_range(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_arange_args args = *(const rk_arange_args *)task->args;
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

static rk_status arange(const rk_task *task) {
    rk_parallel_for(rk_count(task->out[0]), 1, arange_range, task);
    return RK_OK;
}

RK_CPU_KERNEL_FOR_ALL_TYPES(nonzero)
RK_CPU_KERNEL_FOR_ALL_TYPES(arange)

static void multiply_rows(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_matmul_args *args = task->args;
    const rk_tensor *c = task->out[0], *a = task->in[0], *b = task->in[1];
    const int64_t alpha = rk_truncate(args->alpha), beta = rk_truncate(args->beta);
    const int64_t columns = c->size[2], step = b->stride[2];
    for (int64_t number = begin; number < end; number++) {
        const int64_t n = number / c->size[1], i = number % c->size[1];
        const int64_t *left = (int64_t *)rk_data(a) + n * a->stride[0] + i * a->stride[1];
        const int64_t *right = (int64_t *)rk_data(b) + n * b->stride[0];
        int64_t *row = (int64_t *)rk_data(c) + n * c->stride[0] + i * c->stride[1];
        for (int64_t j = 0; j < columns; j++) row[j] *= beta;
        for (int64_t k = 0; k < a->size[2]; k++, right += b->stride[1]) {
            const int64_t factor = alpha * left[k * a->stride[2]];
            for (int64_t j = 0; j < columns; j++) row[j] += factor * right[j * step];
        }
    }
}

static rk_status matmul(const rk_task *task) {
    const rk_tensor *c = task->out[0];
    rk_parallel_for(c->size[0] * c->size[1], c->size[2] * task->in[0]->size[2], multiply_rows,
                    task);
    return RK_OK;
}

RK_AT_LOAD void register_matmul(void) {
    rk_cpu_register(rk_kernel_matmul, RK_LONG, RK_ISA_BASELINE, matmul);
}
