/* Matrix products of Long elements, by a plain loop; reals/matmul.c has the others. */
#include "cpu/cpu.h"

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
