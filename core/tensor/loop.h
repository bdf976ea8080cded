/* The iterator. A loop is the fewest nested dimensions that visit several operands in step, and a
 * cursor walks any part of it in runs along the innermost one. */
#ifndef RK_TENSOR_LOOP_H
#define RK_TENSOR_LOOP_H

#include "tensor/tensor.h"

enum { RK_LOOP_OPERANDS = 4 };

struct rk_axis {
    int64_t size, stride[RK_LOOP_OPERANDS];
};

/* Dimensions are listed innermost first, and there is at least one. Strides count elements. */
typedef struct rk_loop {
    int ndim;
    int64_t count;
    struct rk_axis axis[RK_MAX_DIMS];
} rk_loop;

/* Operands of one shape. The first is required; any other may be NULL, and then stays at 0. */
typedef const rk_tensor *rk_operands[RK_LOOP_OPERANDS];

/* Leaves out the dimensions whose bits are set in `skipped`. Unless `row_major` is asked for, the
 * order is the one in which the first operand lies in memory. */
void rk_loop_plan(rk_loop *loop, const rk_operands operands, unsigned skipped, bool row_major);

/* Whether two of its elements may share an address, as in an expanded or unfolded tensor. */
bool rk_overlaps_itself(const rk_tensor *tensor);

typedef struct rk_cursor {
    const rk_loop *loop;
    int64_t offset[RK_LOOP_OPERANDS]; /* where the current run starts in each operand */
    int64_t length;                   /* of the current run */
    int64_t left;                     /* elements after it */
    int64_t index[RK_MAX_DIMS];
} rk_cursor;

/* Prepares to walk elements [begin, end) of the loop. */
static inline void rk_cursor_start(rk_cursor *at, const rk_loop *loop, int64_t begin, int64_t end) {
    at->loop = loop;
    at->length = 0;
    at->left = end - begin;
    for (int k = 0; k < RK_LOOP_OPERANDS; k++) at->offset[k] = 0;
    for (int d = 0; d < loop->ndim; d++) {
        const struct rk_axis *axis = &loop->axis[d];
        at->index[d] = begin > 0 ? begin % axis->size : 0;
        if (begin > 0) begin /= axis->size;
        for (int k = 0; k < RK_LOOP_OPERANDS; k++) at->offset[k] += at->index[d] * axis->stride[k];
    }
}

static inline void rk_cursor_move(rk_cursor *at, int dim, int64_t steps) {
    at->index[dim] += steps;
    for (int k = 0; k < RK_LOOP_OPERANDS; k++)
        at->offset[k] += steps * at->loop->axis[dim].stride[k];
}

/* Moves to the next run of at most `longest` elements; false at the end. */
static inline bool rk_cursor_next(rk_cursor *at, int64_t longest) {
    if (at->left <= 0) return false;
    const struct rk_axis *axis = at->loop->axis;
    rk_cursor_move(at, 0, at->length);
    for (int d = 0; at->index[d] == axis[d].size; d++) {
        rk_cursor_move(at, d, -axis[d].size);
        rk_cursor_move(at, d + 1, 1);
    }
    at->length = rk_min(rk_min(longest, at->left), axis[0].size - at->index[0]);
    at->left -= at->length;
    return true;
}

#endif
