/* Matrix products: OpenBLAS for Float and Double, and a plain loop for Long. */
#include "cpu/cpu.h"

#include <cblas.h>
#include <limits.h>

#define BLAS(type, routine, ...)                                                                   \
    ((type) == RK_FLOAT ? cblas_s##routine(__VA_ARGS__) : cblas_d##routine(__VA_ARGS__))

static bool is_row_major(const rk_tensor *x) {
    return x->stride[2] == 1 && x->stride[1] >= x->size[2];
}

static int leading_size(const rk_tensor *x) {
    return (int)x->stride[is_row_major(x) ? 1 : 2];
}

static void *matrix(const rk_tensor *x, int64_t index) {
    return (char *)rk_data(x) + index * x->stride[0] * rk_dtype_size(x->dtype);
}

static void multiply_reals(const rk_task *task, int64_t index) {
    const rk_matmul_args *args = task->args;
    const rk_tensor *c = task->out[0], *a = task->in[0], *b = task->in[1];
    BLAS(task->type, gemm, CblasRowMajor, is_row_major(a) ? CblasNoTrans : CblasTrans,
         is_row_major(b) ? CblasNoTrans : CblasTrans, (int)c->size[1], (int)c->size[2],
         (int)a->size[2], args->alpha, matrix(a, index), leading_size(a), matrix(b, index),
         leading_size(b), args->beta, matrix(c, index), (int)c->stride[1]);
}

static void multiply_integers(const rk_task *task, int64_t index) {
    const rk_matmul_args *args = task->args;
    const rk_tensor *c = task->out[0], *a = task->in[0], *b = task->in[1];
    const int64_t *left = matrix(a, index), *right = matrix(b, index);
    for (int64_t i = 0; i < c->size[1]; i++) {
        int64_t *row = (int64_t *)matrix(c, index) + i * c->stride[1];
        for (int64_t j = 0; j < c->size[2]; j++) row[j] *= rk_truncate(args->beta);
        for (int64_t k = 0; k < a->size[2]; k++) {
            const int64_t factor =
                rk_truncate(args->alpha) * left[i * a->stride[1] + k * a->stride[2]];
            for (int64_t j = 0; j < c->size[2]; j++)
                row[j] += factor * right[k * b->stride[1] + j * b->stride[2]];
        }
    }
}

static rk_status check_fits_int(const rk_tensor *x) {
    for (int d = 1; d < 3; d++)
        if (x->size[d] > INT_MAX || x->stride[d] > INT_MAX)
            return rk_fail(RK_ERROR_SHAPE, "a matrix of %s is too large: BLAS counts to %d",
                           RK_SIZES(x), INT_MAX);
    return RK_OK;
}

static rk_status matmul(const rk_task *task) {
    RK_TRY(check_fits_int(task->out[0]));
    RK_TRY(check_fits_int(task->in[0]));
    RK_TRY(check_fits_int(task->in[1]));
    for (int64_t index = 0; index < task->out[0]->size[0]; index++)
        (task->type == RK_LONG ? multiply_integers : multiply_reals)(task, index);
    return RK_OK;
}

RK_CPU_KERNEL_FOR_ALL_TYPES(matmul)
