/* The matmul and linear kernels. OpenBLAS takes matrices that are large in every dimension, and
 * gemm.c the rest. */
#include "cpu/cpu.h"
#include "cpu/floating/gemm.h"
#include "cpu/workspace.h"
#include "kernel/fused.h"

#include <cblas.h>
#include <limits.h>
#include <rekindle/arithmetic.h>

enum { LEAST_BLAS_SIDE = 256, LEAST_BLAS_VOLUME = 1 << 26, ROW_UNIT = 12 };

typedef struct job {
    gemm first;
    int64_t batch, a_step, b_step, c_step; /* from each matrix to the next */
    int64_t row_parts, column_parts;       /* of each gemm */
    rk_workspace space;
} job;

static gemm gemm_at(const job *work, int64_t index) {
    gemm p = work->first;
    p.a.data += index * work->a_step;
    p.b.data += index * work->b_step;
    p.c += index * work->c_step;
    return p;
}

static int64_t leading_size(matrix m) {
    return rk_max(m.row, m.column);
}

static bool suits_blas(const gemm *p) {
    const int64_t widest = rk_max(rk_max(leading_size(p->a), leading_size(p->b)), p->c_row);
    return rk_min(rk_min(p->rows, p->columns), p->depth) >= LEAST_BLAS_SIDE &&
           p->rows * p->columns >= LEAST_BLAS_VOLUME / p->depth &&
           rk_max(rk_max(p->rows, p->depth), widest) <= INT_MAX && rk_blas_is_fast(RK_ISA);
}

static void multiply_by_blas(const gemm *p) {
    _Generic((element)0, float
             : cblas_sgemm, default
             : cblas_dgemm)(CblasRowMajor, p->a.column == 1 ? CblasNoTrans : CblasTrans,
                            p->b.column == 1 ? CblasNoTrans : CblasTrans, (int)p->rows,
                            (int)p->columns, (int)p->depth, p->alpha, p->a.data,
                            (int)leading_size(p->a), p->b.data, (int)leading_size(p->b), p->beta,
                            p->c, (int)p->c_row);
}

/* Where a part of `count` begins: at the multiple of `unit` that is nearest to an equal share. */
static int64_t start_of_part(int64_t count, int64_t unit, int64_t part, int64_t parts) {
    return part == parts ? count : rk_min(count, (count * part / parts + unit / 2) / unit * unit);
}

static void multiply_parts(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t down = unit / work->column_parts % work->row_parts;
        const int64_t across = unit % work->column_parts;
        gemm p = gemm_at(work, unit / work->column_parts / work->row_parts);
        const int64_t i = start_of_part(p.rows, ROW_UNIT, down, work->row_parts);
        const int64_t j = start_of_part(p.columns, PANEL, across, work->column_parts);
        p.rows = start_of_part(p.rows, ROW_UNIT, down + 1, work->row_parts) - i;
        p.columns = start_of_part(p.columns, PANEL, across + 1, work->column_parts) - j;
        p.a.data += i * p.a.row;
        p.b.data += j * p.b.column;
        p.c += i * p.c_row + j;
        if (work->space.memory) p.pack_buffer = rk_workspace_own(&work->space, 0);
        if (p.rows > 0 && p.columns > 0) multiply(&p);
    }
}

/* The cost in element operations. Each element of an operand must be read, however little it is
 * used. */
static int64_t cost_of(const gemm *p) {
    const double rows = (double)p->rows, columns = (double)p->columns;
    return rk_truncate((rows * columns / (2 * LANES) + (rows + columns) / 2) * (double)p->depth);
}

RK_INLINE bool is_small(const gemm *p) {
    return cost_of(p) < 2 * RK_GRAIN;
}

static rk_status multiply_batch(job *work) {
    const gemm *p = &work->first;
    const int64_t batch = work->batch;
    if (suits_blas(p)) {
        for (int64_t index = 0; index < batch; index++) {
            const gemm one = gemm_at(work, index);
            multiply_by_blas(&one);
        }
        return RK_OK;
    }
    const int threads = rk_thread_count();
    const int64_t parts = batch >= 4 * threads || batch % threads == 0 ? 1 : threads;
    const bool by_columns = p->columns >= parts * PANEL && (2 * p->columns >= p->rows);
    work->row_parts = by_columns ? 1 : parts;
    work->column_parts = by_columns ? parts : 1;
    if (wants_pack_buffer(p)) {
        rk_workspace_add(&work->space.own_bytes, PACK_BUFFER_SIZE, sizeof(element));
        RK_TRY(rk_workspace_reserve(&work->space));
    }
    rk_balanced_for(batch * parts, cost_of(p) / parts + 1, multiply_parts, work);
    return RK_OK;
}

rk_status multiply_on_threads(const gemm *p) {
    if (!is_small(p)) return multiply_batch(&(job){*p, 1});
    multiply(p);
    return RK_OK;
}

static matrix matrix_of(const rk_tensor *x) {
    return (matrix){rk_data(x), x->stride[1], x->stride[2]};
}

static rk_status matmul(const rk_task *task) {
    const rk_matmul_args *args = task->args;
    const rk_tensor *c = task->out[0], *a = task->in[0], *b = task->in[1];
    const gemm p = {
        .rows = c->size[1],
        .columns = c->size[2],
        .depth = a->size[2],
        .a = matrix_of(a),
        .b = matrix_of(b),
        .c = rk_data(c),
        .c_row = c->stride[1],
        .alpha = args->alpha,
        .beta = args->beta,
    };
    if (c->size[0] == 1) return multiply_on_threads(&p);
    return multiply_batch(&(job){p, c->size[0], a->stride[0], b->stride[0], c->stride[0]});
}

RK_CPU_KERNEL(matmul)

/* ---- A linear layer in one call each way ---- */

enum { COLUMNS_AT_ONCE = 256, ROWS_AT_ONCE = 128 };

static rk_status linear(const rk_task *task) {
    const rk_tensor *weight = task->in[1];
    const int64_t outputs = weight->size[0], inputs = weight->size[1];
    const int64_t rows = rk_count(task->in[0]) / inputs;
    const element *bias = rk_data(task->in[2]);
    element *y = rk_data(task->out[0]);
    for (int64_t i = 0; bias && i < rows; i++)
        for (int64_t j = 0; j < outputs; j += LANES)
            store_first(y + i * outputs + j, load_first(bias + j, outputs - j), outputs - j);
    return multiply_on_threads(
        &(gemm){rows, outputs, inputs, .a = {rk_data(task->in[0]), inputs, 1},
                .b = {rk_data(weight), 1, inputs}, y, outputs, .alpha = 1, .beta = bias != NULL});
}

/* Sums of a few rows at a time keep the rounding error small. */
static void add_columns(element *sum, element scale, const element *dy, int64_t rows,
                        int64_t columns) {
    for (int64_t j = 0; j < columns; j += COLUMNS_AT_ONCE)
        for (int64_t first = 0; first < rows; first += ROWS_AT_ONCE) {
            const int64_t width = rk_min(COLUMNS_AT_ONCE, columns - j);
            const int64_t end = rk_min(rows, first + ROWS_AT_ONCE);
            for (int64_t k = j; k < j + width; k += LANES) {
                vector part = splat(0);
                for (int64_t i = first; i < end; i++)
                    part += load_first(dy + i * columns + k, columns - k);
                store_first(sum + k, load_first(sum + k, columns - k) + scale * part, columns - k);
            }
        }
}

static rk_status linear_grad(const rk_task *task) {
    const element scale = ((const rk_linear_args *)task->args)->scale;
    const rk_tensor *weight = task->in[2];
    const int64_t outputs = weight->size[0], inputs = weight->size[1];
    const int64_t rows = rk_count(task->in[0]) / inputs;
    const element *x = rk_data(task->in[0]), *dy = rk_data(task->in[1]);
    if (task->out[0])
        RK_TRY(multiply_on_threads(&(gemm){rows, inputs, outputs, .a = {dy, outputs, 1},
                                           .b = {rk_data(weight), inputs, 1}, rk_data(task->out[0]),
                                           inputs, .alpha = 1}));
    if (task->out[2]) add_columns(rk_data(task->out[2]), scale, dy, rows, outputs);
    if (!task->out[1]) return RK_OK;
    return multiply_on_threads(&(gemm){outputs, inputs, rows, .a = {dy, 1, outputs},
                                       .b = {x, inputs, 1}, rk_data(task->out[1]), inputs,
                                       .alpha = scale, .beta = 1});
}

RK_CPU_KERNEL(linear)
RK_CPU_KERNEL(linear_grad)
