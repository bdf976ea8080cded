/* A linear layer in one call each way. */
#include "cpu/reals/product.h"
#include "kernel/fused.h"

enum { COLUMNS_AT_ONCE = 256, ROWS_AT_ONCE = 128 };

static rk_status dense(const rk_task *task) {
    const rk_tensor *weight = task->in[1];
    const int64_t outputs = weight->size[0], inputs = weight->size[1];
    const int64_t rows = rk_count(task->in[0]) / inputs;
    const element *bias = rk_data(task->in[2]);
    element *y = rk_data(task->out[0]);
    for (int64_t i = 0; bias && i < rows; i++)
        for (int64_t j = 0; j < outputs; j += LANES)
            store_first(y + i * outputs + j, load_first(bias + j, outputs - j), outputs - j);
    return multiply_on_threads(&(product){
        rows, outputs, inputs, .a = {rk_data(task->in[0]), inputs, 1},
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
                vector part = repeated(0);
                for (int64_t i = first; i < end; i++)
                    part += load_first(dy + i * columns + k, columns - k);
                store_first(sum + k, load_first(sum + k, columns - k) + scale * part, columns - k);
            }
        }
}

static rk_status dense_grad(const rk_task *task) {
    const element scale = ((const rk_dense_args *)task->args)->scale;
    const rk_tensor *weight = task->in[2];
    const int64_t outputs = weight->size[0], inputs = weight->size[1];
    const int64_t rows = rk_count(task->in[0]) / inputs;
    const element *x = rk_data(task->in[0]), *dy = rk_data(task->in[1]);
    if (task->out[0])
        RK_TRY(multiply_on_threads(&(product){rows, inputs, outputs, .a = {dy, outputs, 1},
                                              .b = {rk_data(weight), inputs, 1},
                                              rk_data(task->out[0]), inputs, .alpha = 1}));
    if (task->out[2]) add_columns(rk_data(task->out[2]), scale, dy, rows, outputs);
    if (!task->out[1]) return RK_OK;
    return multiply_on_threads(&(product){outputs, inputs, rows, .a = {dy, 1, outputs},
                                          .b = {x, inputs, 1}, rk_data(task->out[1]), inputs,
                                          .alpha = scale, .beta = 1});
}

RK_CPU_KERNEL(dense)
RK_CPU_KERNEL(dense_grad)
