/* Blocks: short contiguous arrays of `element`, on which all elementwise arithmetic is done.
 * A strided operand, or one of another type, passes through a buffer, so each op has one loop. */
#ifndef RK_CPU_GENERIC_BLOCK_H
#define RK_CPU_GENERIC_BLOCK_H

#include "cpu/variant.h"

enum { BLOCK = 1024, FORMULA_OPERANDS = 3 };

/* `count` elements of a tensor, from `offset` past its first and `stride` apart. */
typedef struct run {
    int64_t offset, stride, count;
} run;

/* Whether a run with this stride is already a contiguous array of `element`. */
RK_INLINE bool is_direct(const rk_tensor *tensor, int64_t stride) {
    return tensor && tensor->dtype == ELEMENT_TYPE && stride == 1;
}

/* The run as an array: in place if it can be, else converted into `buffer`. */
const element *load_block(element *buffer, const rk_tensor *tensor, run from)
    RK_PER_VARIANT(load_block);

void store_block(const rk_tensor *tensor, run to, const element *values)
    RK_PER_VARIANT(store_block);

/* Computes an op on arrays of any length. `result` may be one of them. */
void apply_op(const rk_formula *formula, element *result, const element *const *in, int64_t count)
    RK_PER_VARIANT(apply_op);

/* Computes a formula over its operands, one block at a time. */
typedef struct evaluator {
    const rk_formula *formula;
    const rk_tensor *const *operand;
    int64_t constants; /* how many of `constant` are filled */
    _Alignas(64) element constant[BLOCK], buffer[FORMULA_OPERANDS][BLOCK];
} evaluator;

RK_INLINE void start_evaluator(evaluator *e, const rk_formula *formula,
                               const rk_tensor *const *operands) {
    e->formula = formula;
    e->operand = operands;
    e->constants = 0;
}

/* Returns the values: `result`, or for a plain copy perhaps the operand's own memory. `offset` and
 * `stride` have an entry for each operand. */
const element *evaluate(evaluator *e, element *result, const int64_t *offset, const int64_t *stride,
                        int64_t count) RK_PER_VARIANT(evaluate);

#endif
