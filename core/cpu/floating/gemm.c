/* gemm. A tile of the result stays in registers while the rows of one panel of b are multiplied by
 * single elements of a. So a is read in place, with any strides. So is b, unless its rows are not
 * contiguous or end within a vector. Either is packed if its rows would evict each other from the
 * cache. */
#include "cpu/floating/gemm.h"

enum {
    REGISTERS = VECTOR_BYTES == 64 ? 32 : 16,
    TALLEST = 8,
    SHALLOW = 32,
    CACHE_BYTES = 32 << 10,
};

RK_INLINE void write_tile(int rows, int vectors, const gemm *p, element *c,
                          vector sums[TALLEST][PANEL_VECTORS]) {
    const int64_t c_row = p->c_row, columns = p->columns;
    const element alpha = p->alpha, beta = p->beta;
    if (columns == vectors * LANES && alpha == 1 && beta == 0) {
        UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
            UNROLLED for (int j = 0; j < vectors; j++) store(c + j * LANES, sums[i][j]);
        }
    } else if (columns == vectors * LANES && beta == 1) {
        UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
            UNROLLED for (int j = 0; j < vectors; j++) {
                store(c + j * LANES, load(c + j * LANES) + alpha * sums[i][j]);
            }
        }
    } else {
        vector spilled[TALLEST][PANEL_VECTORS];
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) spilled[i][j] = alpha * sums[i][j];
        }
        _Pragma("GCC unroll 1") for (int i = 0; i < rows; i++, c += c_row) {
            UNROLLED for (int j = 0; j < vectors; j++) {
                const int64_t count = j < vectors - 1 ? LANES : columns - j * LANES;
                vector values = spilled[i][j];
                if (beta != 0) values += beta * load_first(c + j * LANES, count);
                store_first(c + j * LANES, values, count);
            }
        }
    }
}

RK_INLINE void prefetch_tile(int rows, int vectors, const element *c, int64_t c_row) {
    UNROLLED for (int i = 0; i < rows; i++, c += c_row) {
        UNROLLED for (int j = 0; j < vectors * LANES; j += LINE) __builtin_prefetch(c + j, 1);
        __builtin_prefetch(c + vectors * LANES - 1, 1);
    }
}

RK_INLINE void multiply_tile(int rows, int vectors, const gemm *p, int64_t first) {
    const int64_t a_row = p->a.row, a_column = p->a.column, b_row = p->b.row;
    const element *a = p->a.data + first * a_row, *b = p->b.data;
    vector sums[TALLEST][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        const vector start = splat(p->bias ? p->bias[first + i] : 0);
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = start;
    }
    if (p->depth > 2 * SHALLOW) prefetch_tile(rows, vectors, p->c + first * p->c_row, p->c_row);
#pragma GCC unroll 4
    for (int64_t left = p->depth; left > 0; left--, a += a_column, b += b_row) {
        vector across[PANEL_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) across[j] = load(b + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += a[i * a_row] * across[j];
        }
    }
    write_tile(rows, vectors, p, p->c + first * p->c_row, sums);
}

/* A tile of few rows has too few sums to keep the multipliers busy, so the last rows are divided
 * evenly where they can be: 25 make five tiles of 5, and 14 make 6, 4 and 4. */
RK_INLINE void multiply_tiles(int vectors, const gemm *p) {
    const int tall = (TALLEST + 1) * vectors < REGISTERS ? TALLEST : 6;
    const int64_t lacking = (tall - p->rows % tall) % tall;
    const int64_t lowered = lacking * (tall - 1) <= p->rows ? lacking * (tall - 1) : 0;
    int64_t i = 0;
    for (; i + tall <= p->rows - lowered && (tall == 8 || p->rows - i != 8); i += tall)
        multiply_tile(tall, vectors, p, i);
    for (; lowered > 0 && i < p->rows; i += tall - 1) multiply_tile(tall - 1, vectors, p, i);
    for (; i + 4 <= p->rows; i += 4) multiply_tile(4, vectors, p, i);
    if ((p->rows - i) & 2) multiply_tile(2, vectors, p, i);
    if ((p->rows - i) & 1) multiply_tile(1, vectors, p, p->rows - 1);
}

/* For a panel whose rows in b can be read as whole vectors. */
__attribute__((noinline)) static void multiply_panel(const gemm *restrict p) {
    if (p->columns <= LANES)
        multiply_tiles(1, p);
    else if (PANEL_VECTORS == 2 || p->columns <= 2 * LANES)
        multiply_tiles(2, p);
    else if (p->columns <= 3 * LANES)
        multiply_tiles(PANEL_VECTORS - 1, p);
    else
        multiply_tiles(PANEL_VECTORS, p);
}

static void pack_rows(element *packed, const gemm *p) {
    for (int64_t j = 0; j < p->columns; j += LANES)
        for (int64_t k = 0; k < p->depth; k++)
            store(packed + k * PANEL + j, load_first(p->b.data + k * p->b.row + j, p->columns - j));
}

static void pack_columns(element *packed, const gemm *p) {
    for (int64_t j = 0; j < p->columns; j += LANES)
        for (int64_t k = 0; k < p->depth; k += LANES) {
            vector square[LANES];
            load_transposed(square, p->b.data + j * p->b.column + k, p->b.column, p->columns - j,
                            p->depth - k);
            UNROLLED for (int i = 0; i < LANES; i++) store(packed + (k + i) * PANEL + j, square[i]);
        }
}

static bool needs_packing(const gemm *p) {
    if (p->b.column != 1 || p->columns % LANES != 0) return true;
    const int64_t stride = p->b.row * (int64_t)sizeof(element);
    return p->rows > 2 * TALLEST && stride % 256 == 0 && stride * p->depth > CACHE_BYTES;
}

static void multiply_block(const gemm *block) {
    _Alignas(64) element packed[DEEPEST * PANEL];
    gemm panel = *block;
    for (int64_t j = 0; j < block->columns; j += PANEL) {
        panel.columns = rk_min(PANEL, block->columns - j);
        panel.b = (matrix){block->b.data + j * block->b.column, block->b.row, block->b.column};
        panel.c = block->c + j;
        if (needs_packing(&panel)) {
            (panel.b.column == 1 ? pack_rows : pack_columns)(packed, &panel);
            panel.b = (matrix){packed, PANEL, 1};
        }
        multiply_panel(&panel);
    }
}

static element dot(const element *a, const element *b, int64_t count) {
    vector sums[4] = {{0}};
    int64_t k = 0;
    for (; k + 4 * LANES <= count; k += 4 * LANES) {
        UNROLLED for (int i = 0; i < 4; i++) {
            sums[i] += load(a + k + i * LANES) * load(b + k + i * LANES);
        }
    }
    for (; k < count; k += LANES)
        sums[0] += load_first(a + k, count - k) * load_first(b + k, count - k);
    return sum_of_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
}

/* Whether to use plain dot products. With so few rows or columns, transposing b would cost more
 * than it saves. */
static bool suits_dots(const gemm *p) {
    return p->a.column == 1 && p->b.row == 1 && p->depth >= 4 * LANES &&
           (p->rows <= 3 || p->columns <= LANES / 2);
}

static void multiply_by_dots(const gemm *p) {
    for (int64_t j = 0; j < p->columns; j++)
        for (int64_t i = 0; i < p->rows; i++) {
            element *c = p->c + i * p->c_row + j;
            const element sum =
                dot(p->a.data + i * p->a.row, p->b.data + j * p->b.column, p->depth);
            *c = chain(*c, p->beta) + p->alpha * (p->bias ? p->bias[i] + sum : sum);
        }
}

/* The size of the fewest equal parts of `count`, rounded up to `unit`, that are at most `most`. */
RK_INLINE int64_t part_size(int64_t count, int64_t most, int64_t unit) {
    return count <= most ? count : rk_ceil_div(count, rk_ceil_div(count, most) * unit) * unit;
}

/* Copies a's part of a block into rows that do not evict each other from the cache. */
static matrix pack_left(element *pack_buffer, const gemm *block) {
    const matrix a = block->a;
    const int64_t stride = DEEPEST + LINE;
    if (a.column == 1) {
        for (int64_t i = 0; i < block->rows; i++)
            memcpy(pack_buffer + i * stride, a.data + i * a.row, block->depth * sizeof(element));
        return (matrix){pack_buffer, stride, 1};
    }
    for (int64_t k = 0; k < block->depth; k += LANES)
        for (int64_t i = 0; i < block->rows; i += LANES) {
            vector square[LANES];
            load_transposed(square, a.data + k * a.column + i, a.column, block->depth - k,
                            block->rows - i);
            UNROLLED for (int j = 0; j < LANES; j++)
                store(pack_buffer + (i + j) * stride + k, square[j]);
        }
    return (matrix){pack_buffer, stride, 1};
}

bool wants_pack_buffer(const gemm *p) {
    const int64_t stride = rk_max(p->a.row, p->a.column) * (int64_t)sizeof(element);
    return p->columns >= 64 && p->rows > 2 * TALLEST && p->depth > SHALLOW &&
           (p->a.column == 1 ? stride % 2048 == 0 : stride >= 1024);
}

void multiply(const gemm *p) {
    if (suits_dots(p)) {
        multiply_by_dots(p);
        return;
    }
    /* Where little is done with each element of b or c, reading them is the work, and that is
     * quickest along a few rows at a time. */
    const bool long_rows = p->b.column == 1 && p->columns > 4 * PANEL;
    const bool streams_b = long_rows && p->rows <= TALLEST && p->b.row * p->depth > CACHE_BYTES;
    const bool streams_c = long_rows && p->depth <= SHALLOW;
    const int64_t depth = streams_b ? 16 : part_size(p->depth, DEEPEST, LANES);
    const int64_t rows = streams_c ? part_size(p->rows, 16, 4) : part_size(p->rows, MOST_ROWS, 24);
    gemm block = *p;
    for (int64_t i = 0; i < p->rows; i += rows)
        for (int64_t k = 0; k < p->depth; k += depth) {
            block.rows = rk_min(rows, p->rows - i);
            block.depth = rk_min(depth, p->depth - k);
            block.a = (matrix){p->a.data + i * p->a.row + k * p->a.column, p->a.row, p->a.column};
            if (p->pack_buffer && wants_pack_buffer(p)) block.a = pack_left(p->pack_buffer, &block);
            block.b.data = p->b.data + k * p->b.row;
            block.c = p->c + i * p->c_row;
            block.beta = k == 0 ? p->beta : 1;
            block.bias = k == 0 && p->bias ? p->bias + i : NULL;
            multiply_block(&block);
        }
}
