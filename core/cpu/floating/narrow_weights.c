/* The kernels for weights in types narrower than Float: converting quantised blocks, and a linear
 * layer that reads such a weight as it is stored. They exist only for Float. */
#include "cpu/generic/vector.h"
#include "kernel/fused.h"

enum { FLOATS = VECTOR_BYTES / sizeof(float), BLOCK_VECTORS = RK_QINT8_BLOCK / FLOATS };

typedef float floats __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(float))));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));

/* GCC widens vectors of integers in several steps, where x86 has one instruction for it. */

RK_INLINE floats load_int8(const int8_t *from) {
#if defined __AVX512F__
    const ints wide = (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
#elif defined __AVX2__
    const ints wide = (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from));
#else
    const ints wide = {from[0], from[1], from[2], from[3]};
#endif
    return __builtin_convertvector(wide, floats);
}

RK_INLINE floats load_bfloat16(const uint16_t *from) {
#if defined __AVX512F__
    const ints wide = (ints)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
#elif defined __AVX2__
    const ints wide = (ints)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
#else
    const ints wide = {from[0], from[1], from[2], from[3]};
#endif
    return (floats)(wide << 16);
}

/* ---- Converting blocks ---- */

/* A block with an infinity or a NaN decodes as NaN throughout. */
static void encode_blocks(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    for (int64_t b = begin; b < end; b++) {
        rk_qint8 *block = (rk_qint8 *)rk_data(task->out[0]) + b;
        const float *values = (const float *)rk_data(task->in[0]) + b * RK_QINT8_BLOCK;
        uint32_t largest = 0; /* magnitudes are ordered as their bits are */
        for (int i = 0; i < RK_QINT8_BLOCK; i++) {
            const uint32_t magnitude = rk_float_bits(values[i]) & RK_FLOAT_MAGNITUDE;
            largest = magnitude > largest ? magnitude : largest;
        }
        const float scale = rk_float_from_bits(largest) / INT8_MAX;
        *block = (rk_qint8){scale};
        if (!isnormal(scale)) continue;
        for (int i = 0; i < RK_QINT8_BLOCK; i++) {
            const float level = values[i] / scale;
            block->level[i] = (int8_t)(int32_t)(level + copysignf(0.5F, level));
        }
    }
}

static void decode_blocks(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_qint8 *blocks = rk_data(task->in[0]);
    floats *values = rk_data(task->out[0]);
    for (int64_t b = begin; b < end; b++) {
        UNROLLED for (int64_t v = 0; v < BLOCK_VECTORS; v++) {
            values[b * BLOCK_VECTORS + v] =
                blocks[b].scale * load_int8(blocks[b].level + v * FLOATS);
        }
    }
}

static rk_status convert_blocks(const rk_task *task) {
    rk_parallel_for(rk_count(task->out[0]) / RK_QINT8_BLOCK, RK_QINT8_BLOCK,
                    task->out[0]->dtype == RK_FLOAT ? decode_blocks : encode_blocks, task);
    return RK_OK;
}

/* ---- A linear layer ---- */

/* Reading the weight from memory is most of the work. Its rows are taken in order, and the memory
 * this far ahead is requested early. */
enum { AHEAD_BYTES = 2048, CACHE_LINE = 64 };

RK_INLINE float total(floats sums) {
    UNROLLED for (int half = FLOATS / 2; half > 0; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) sums[i] += sums[i + half];
    }
    return sums[0];
}

RK_INLINE float dot_bfloat16(const uint16_t *weights, const float *x, int64_t count) {
    enum { STEP = CACHE_LINE / sizeof *weights, VECTORS = STEP / FLOATS };
    floats sums[VECTORS] = {{0}};
    int64_t k = 0;
    for (; k + STEP <= count; k += STEP) {
        __builtin_prefetch((const char *)(weights + k) + AHEAD_BYTES);
        UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
            sums[v] += load_bfloat16(weights + k + v * FLOATS) * ((const floats *)(x + k))[v];
        }
    }
    UNROLLED for (int v = 1; v < VECTORS; v++) sums[0] += sums[v];
    float sum = total(sums[0]);
    for (; k < count; k++) sum += rk_bfloat16_to_float(weights[k]) * x[k];
    return sum;
}

RK_INLINE float dot_qint8(const rk_qint8 *blocks, const float *x, int64_t count) {
    floats sums = {0};
    for (int64_t b = 0; b < count / RK_QINT8_BLOCK; b++) {
        const floats *inputs = (const floats *)(x + b * RK_QINT8_BLOCK);
        __builtin_prefetch((const char *)(blocks + b) + AHEAD_BYTES);
        floats part = load_int8(blocks[b].level) * inputs[0];
        UNROLLED for (int64_t v = 1; v < BLOCK_VECTORS; v++) {
            part += load_int8(blocks[b].level + v * FLOATS) * inputs[v];
        }
        sums += blocks[b].scale * part;
    }
    return total(sums);
}

static void multiply_rows(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const rk_tensor *weight = task->in[1];
    const int64_t outputs = weight->size[0], inputs = weight->size[1];
    const int64_t rows = rk_count(task->in[0]) / inputs;
    const int64_t row_bytes = rk_dtype_bytes(weight->dtype, inputs);
    const bool is_quantized = weight->dtype == RK_QINT8;
    const float *x = rk_data(task->in[0]), *bias = rk_data(task->in[2]);
    const char *weights = rk_data(weight);
    float *y = rk_data(task->out[0]);
    for (int64_t j = begin; j < end; j++)
        for (int64_t i = 0; i < rows; i++) {
            const void *row = weights + j * row_bytes;
            const float sum = is_quantized ? dot_qint8(row, x + i * inputs, inputs)
                                           : dot_bfloat16(row, x + i * inputs, inputs);
            y[i * outputs + j] = bias ? bias[j] + sum : sum;
        }
}

static rk_status linear_stored(const rk_task *task) {
    rk_balanced_for(task->in[1]->size[0], rk_count(task->in[0]) / 2 + 1, multiply_rows, task);
    return RK_OK;
}

RK_AT_LOAD void register_kernels(void) {
    const rk_dtype type = ELEMENT_TYPE;
    if (type != RK_FLOAT) return;
    rk_cpu_register(rk_kernel_convert_blocks, RK_FLOAT, RK_ISA, convert_blocks);
    rk_cpu_register(rk_kernel_linear_stored, RK_FLOAT, RK_ISA, linear_stored);
}
