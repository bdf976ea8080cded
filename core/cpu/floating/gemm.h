/* gemm on one thread, for operands that are small or already in the cache. For those, the locking
 * and packing with which a BLAS begins cost as much as the arithmetic. */
#ifndef RK_CPU_FLOATING_GEMM_H
#define RK_CPU_FLOATING_GEMM_H

#include "cpu/generic/vector.h"

/* Results are made in panels of this many columns, so multiples of it are quickest. */
enum { PANEL_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, PANEL = PANEL_VECTORS * LANES };

/* A block of the work has a panel of b in the first-level cache, and rows of a in the second. */
enum {
    LINE = 64 / sizeof(element),
    DEEPEST = VECTOR_BYTES == 64 ? 128 : 256,
    MOST_ROWS = 1152 / sizeof(element),
    PACK_BUFFER_SIZE = MOST_ROWS * (DEEPEST + LINE),
};

/* One of the two strides is 1. */
typedef struct matrix {
    const element *data;
    int64_t row, column;
} matrix;

/* c = beta * c + alpha * (a b + bias), where a is rows x depth and b is depth x columns. A beta of
 * 0 ignores what c held. The bias, which may be NULL, has an entry for each row. */
typedef struct gemm {
    int64_t rows, columns, depth;
    matrix a, b;
    element *c;
    int64_t c_row;
    element alpha, beta;
    const element *bias;
    element *pack_buffer; /* optional: PACK_BUFFER_SIZE elements, to copy parts of a to */
} gemm;

void multiply(const gemm *p) RK_PER_VARIANT(multiply);

/* Splits a gemm without bias or pack_buffer between the threads, or gives it to OpenBLAS. */
rk_status multiply_on_threads(const gemm *p) RK_PER_VARIANT(multiply_on_threads);

/* Whether `multiply` would use a pack_buffer. */
bool wants_pack_buffer(const gemm *p) RK_PER_VARIANT(wants_pack_buffer);

/* A stride for rows of `count` elements with which a column spreads over all of the cache's sets:
 * an odd number of cache lines. */
RK_INLINE int64_t spread_stride(int64_t count) {
    return (rk_ceil_div(count, LINE) | 1) * LINE;
}

#endif
